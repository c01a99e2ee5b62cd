//! Asking peers for a wake-up, and deciding how long the host may sleep.

use crate::{module::ShmModule, ring};
use std::time::{Duration, Instant};
use weft_abi::Sleep;

/// A peer may miss a sleep flag that is younger than this.
pub(crate) const SHORT_SLEEP: Duration = Duration::from_millis(1);
/// Bounds the harm of a doorbell that could not be rung.
const LONG_SLEEP: Duration = Duration::from_secs(1);

impl ShmModule {
    pub(crate) fn prepare_to_sleep(&mut self) -> Sleep {
        if self.raise_flags() {
            self.flag_raised_at = Instant::now();
        }
        ring::before_last_look();
        // Read before the look: only a look that is late enough proves that no flag was missed.
        let is_settled = self.flag_raised_at.elapsed() >= SHORT_SLEEP;
        if self.has_work() {
            return Sleep::No;
        }
        Sleep::AtMost(if is_settled && self.unposted.is_empty() { LONG_SLEEP } else { SHORT_SLEEP })
    }

    #[cold]
    pub(crate) fn disarm(&mut self) {
        self.armed = false;
        self.poll_set.inlets.iter().for_each(|inlet| inlet.ring.announce_waking());
    }

    /// Raises the flag of every ring that we wait on, and returns whether any was down.
    fn raise_flags(&mut self) -> bool {
        self.armed = true;
        let blocked = self.blocked.iter().map(|&(peer, _)| peer);
        let awaited = blocked.chain(self.shared_gets.iter().map(|get| get.peer));
        let outlets = awaited.filter_map(|peer| self.endpoints.get(peer)?.outlet.as_ref());
        let raised = outlets.map(|outlet| outlet.ring.announce_sleep());
        let raised =
            raised.chain(self.poll_set.inlets.iter().map(|inlet| inlet.ring.announce_sleep()));
        raised.fold(false, |any, raised| any | raised)
    }

    fn has_work(&mut self) -> bool {
        let blocked = self.blocked.len();
        self.blocked.retain(|&(peer, consumed)| {
            let endpoint = self.endpoints.get_mut(peer).filter(|endpoint| !endpoint.has_failed());
            let outlet = endpoint.and_then(|endpoint| endpoint.outlet.as_mut());
            outlet.is_some_and(|outlet| outlet.ring.refresh() == consumed)
        });
        self.poll_set.heat_ready();
        self.blocked.len() < blocked
            || self.poll_set.next_ready(0).is_some()
            || self.shared_gets.iter().any(|get| !self.awaits_helper(get))
            || self.stagings.iter().any(|(peer, _)| self.blocked.iter().all(|(it, _)| it != peer))
            || !self.completions.is_empty()
            || !self.news.is_empty()
            || self.may_unpark
    }
}
