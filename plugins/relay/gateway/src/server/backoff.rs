//! When the gateway polls instead of sleeping: being woken takes as long as passing a short message on.

use std::time::{Duration, Instant};

/// How long it polls after an event.
const AWAKE: Duration = Duration::from_micros(200);
/// After so long a yield, the core is shared with something that does not yield back. Only a
/// sleeper gets such a core quickly.
const LONG_YIELD: Duration = Duration::from_micros(500);
const SHUN_POLLING_FOR: Duration = Duration::from_millis(100);

pub(super) struct Backoff {
    polls_from: Instant,
    polls_until: Instant,
}

impl Backoff {
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self { polls_from: now, polls_until: now }
    }

    pub(super) fn polls(&self, now: Instant) -> bool {
        (self.polls_from..self.polls_until).contains(&now)
    }

    pub(super) fn note_events(&mut self) {
        self.polls_until = Instant::now() + AWAKE;
    }

    /// A poll has found nothing, so others may have the core.
    pub(super) fn give_way(&mut self) {
        let start = Instant::now();
        std::thread::yield_now();
        if start.elapsed() > LONG_YIELD {
            self.polls_from = Instant::now() + SHUN_POLLING_FOR;
        }
    }
}
