//! When rails are tried again, and the clock by which outages are timed.

use crate::{clock, process::PeerId};
use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

pub(super) struct Timers {
    peer_timeout: Duration,
    retries: BTreeSet<(Instant, PeerId)>,
    attended: Duration,
    last_attended: Instant,
}

impl Timers {
    pub(super) fn new(peer_timeout: Duration) -> Self {
        Self {
            peer_timeout,
            retries: BTreeSet::new(),
            attended: Duration::ZERO,
            last_attended: clock::now(),
        }
    }

    /// How long a peer with no rail is tried for.
    pub(super) fn grace(&self) -> Duration {
        self.peer_timeout / 4
    }

    /// The pause before the next attempt: none at first, and at most a fifth of the timeout.
    pub(super) fn pause_after(&self, failures: u32) -> Duration {
        (Duration::from_millis(5) * ((1 << (failures - 1).min(16)) - 1)).min(self.peer_timeout / 5)
    }

    /// The pause of a rail that is unlikely to work, while another serves: up to six timeouts.
    pub(super) fn pause_for_dead_end(&self, failures: u32) -> Duration {
        (self.peer_timeout / 10 * (1 << (failures - 1).min(6))).min(self.peer_timeout * 6)
    }

    /// How long a first connection has, before the next transport is tried too.
    pub(super) fn patience(&self) -> Duration {
        self.peer_timeout / 20
    }

    /// The time that this rank has spent polling or asleep on its transports, up to its last poll.
    /// It all but stops while the program computes and no thread makes progress.
    pub(super) fn attended(&self) -> Duration {
        self.attended
    }

    /// Notes a poll. An absence before it still counts a little, so that a program which seldom
    /// calls gives a peer up in the end.
    pub(super) fn attend(&mut self, now: Instant) {
        self.advance(now, self.grace() / 8);
    }

    /// Notes a sleep, which any news of a rail would have ended, and which thus counts in full.
    pub(super) fn attend_asleep(&mut self, now: Instant) {
        self.advance(now, Duration::MAX);
    }

    fn advance(&mut self, now: Instant, most: Duration) {
        self.attended += now.saturating_duration_since(self.last_attended).min(most);
        self.last_attended = self.last_attended.max(now);
    }

    pub(super) fn schedule(&mut self, peer: PeerId, when: Instant) {
        self.retries.insert((when, peer));
    }

    pub(super) fn cancel(&mut self, peer: PeerId, when: Instant) {
        self.retries.remove(&(when, peer));
    }

    pub(super) fn cancel_all(&mut self, peer: PeerId) {
        self.retries.retain(|&(_, other)| other != peer);
    }

    pub(super) fn next_retry(&self) -> Option<Instant> {
        self.retries.first().map(|&(when, _)| when)
    }

    pub(super) fn take_due(&mut self, now: Instant) -> Option<PeerId> {
        self.next_retry().filter(|&when| when <= now)?;
        self.retries.pop_first().map(|(_, peer)| peer)
    }
}
