//! How long the host may sleep, given that a peer can miss a sleep flag that has just been raised.

use crate::ring;
use std::time::{Duration, Instant};

/// A peer may miss a sleep flag that is younger than this.
const SHORT_SLEEP: Duration = Duration::from_millis(1);
/// Bounds the harm of a doorbell that could not be rung.
const LONG_SLEEP: Duration = Duration::from_secs(1);

pub(crate) struct SleepLimit {
    flag_raised_at: Instant,
}

impl SleepLimit {
    pub(crate) fn new() -> Self {
        Self { flag_raised_at: Instant::now() }
    }

    /// The longest sleep, or `None` if a last look finds work. The sleep flags must be up, and
    /// `any_raised` says whether one was down until now.
    pub(crate) fn after_last_look(
        &mut self,
        any_raised: bool,
        finds_work: impl FnOnce() -> bool,
    ) -> Option<Duration> {
        if any_raised {
            self.flag_raised_at = Instant::now();
        }
        ring::before_last_look();
        // Read before the look: only a look that is late enough proves that no flag was missed.
        let is_settled = self.flag_raised_at.elapsed() >= SHORT_SLEEP;
        (!finds_work()).then_some(if is_settled { LONG_SLEEP } else { SHORT_SLEEP })
    }
}
