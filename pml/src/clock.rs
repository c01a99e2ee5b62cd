//! The time by which rails are retried and slow sources polled. A simulation sets it by hand, so
//! that a seed repeats a run.

use rustix::time::{ClockId, clock_gettime};
use std::{cell::Cell, time::Instant};

thread_local! {
    static SIMULATED: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub(crate) fn now() -> Instant {
    SIMULATED.get().unwrap_or_else(Instant::now)
}

/// Stops this thread's clock at `time`, or with `None` lets it run again.
pub fn set_clock(time: Option<Instant>) {
    SIMULATED.set(time);
}

/// A count that changes every few milliseconds, and is much quicker to read than the time. A
/// simulation has none.
pub(crate) fn tick() -> Option<i64> {
    let tick = || clock_gettime(ClockId::MonotonicCoarse);
    SIMULATED.get().is_none().then(tick).map(|time| time.tv_sec ^ time.tv_nsec)
}
