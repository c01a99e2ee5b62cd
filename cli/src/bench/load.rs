//! Notices that other work takes a measuring rank's CPU.

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// A rank had no CPU for this share of its time.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("a rank had no CPU for {percent}% of its time")]
pub(crate) struct Disturbed {
    pub(super) percent: u32,
}

/// Compares the CPU time of a thread that never sleeps with the clock. What is missing went to
/// other processes, to a control group's quota, or to other guests of the hypervisor.
pub(super) struct LoadMeter {
    start: Instant,
    cpu_at_start: Duration,
    max_percent: u8,
}

fn cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl LoadMeter {
    pub(super) fn start(max_percent: u8) -> Self {
        Self { cpu_at_start: cpu_time(), start: Instant::now(), max_percent }
    }

    /// Judges the time since the start.
    pub(super) fn check(&self) -> Result<(), Disturbed> {
        let elapsed = self.start.elapsed();
        let lost = elapsed.saturating_sub(cpu_time() - self.cpu_at_start);
        let percent = (100.0 * lost.div_duration_f64(elapsed)) as u32;
        if percent > self.max_percent.into() { Err(Disturbed { percent }) } else { Ok(()) }
    }

    /// As [`check`](Self::check), but only once a short burst of other work cannot decide.
    pub(super) fn check_so_far(&self) -> Result<(), Disturbed> {
        if self.start.elapsed() < Duration::from_millis(500) { Ok(()) } else { self.check() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_off_the_cpu_counts_as_load_and_time_on_it_does_not() {
        let meter = LoadMeter::start(20);
        std::thread::sleep(Duration::from_millis(50));
        assert!(meter.check().unwrap_err().percent > 50);

        // Even a loaded machine leaves a thread alone for a part of one time slice.
        let spins_undisturbed = |_| {
            let meter = LoadMeter::start(20);
            while meter.start.elapsed() < Duration::from_micros(200) {}
            meter.check().is_ok()
        };
        assert!((0..10_000).any(spins_undisturbed));
    }
}
