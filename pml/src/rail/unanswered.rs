//! A first connection that gets no answer.
//!
//! Only the peer's process can answer, so a transport cannot tell a busy peer from a network that
//! passes no packets. Trying the next transport as well serves both: the best rail that is up wins.

use super::{Rails, peer::Link};
use crate::{clock, logging::note, process::PeerId, transport::Modules};
use std::time::{Duration, Instant};

impl Rails {
    /// Looks again after `wait`, if the best transport has not answered and there is another.
    pub(super) fn await_answer(&mut self, modules: &Modules, peer: PeerId, wait: Duration) {
        let rails = self.peers.entry(peer);
        if rails.awaits_best_transport(modules) {
            self.timers.schedule(peer, *rails.unanswered_at.insert(clock::now() + wait));
        }
    }

    /// The peer has answered on some rail, so it is no longer busy. The best one gets time to follow.
    pub(super) fn await_answer_anew(&mut self, modules: &Modules, peer: PeerId) {
        if let Some(when) = self.peers.entry(peer).unanswered_at.take() {
            self.timers.cancel(peer, when);
        }
        self.await_answer(modules, peer, self.timers.patience());
    }

    pub(super) fn stop_awaiting_if_answered(&mut self, modules: &Modules, peer: PeerId) {
        let rails = self.peers.entry(peer);
        if let Some(when) = rails.unanswered_at.filter(|_| !rails.awaits_best_transport(modules)) {
            rails.unanswered_at = None;
            self.timers.cancel(peer, when);
        }
    }

    pub(super) fn check_unanswered(&mut self, modules: &mut Modules, peer: PeerId, now: Instant) {
        let rails = self.peers.entry(peer);
        if rails.unanswered_at.take_if(|when| *when <= now).is_none() {
            return;
        }
        let (best, is_waiting) = (rails.list[0].module, rails.list[0].link == Link::Connecting);
        let Some(used) = rails.control else {
            // The peer may have brought the next one up already.
            rails.may_fail = true;
            if rails.connect_next_transport(modules, peer) {
                self.await_answer(modules, peer, self.timers.patience());
            }
            return;
        };
        // The peer is not busy, since it has answered another way.
        if is_waiting && !self.unanswered.contains(&best) {
            self.unanswered.push(best);
            let (best, used) = (modules[best].label(), modules[used].label());
            let peer = self.directory.label(peer);
            note!(Warn, "{peer} does not answer on {best}, which may not reach it: using {used}");
        }
    }
}
