//! The lock on one part of a window, as its target keeps it.

use crate::process::PeerId;
use std::collections::VecDeque;

/// How a part of a window is locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// Beside any other shared locks.
    Shared,
    /// Alone.
    Exclusive,
}

/// What an origin asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    One(Lock),
    /// A shared lock, as part of one on every member. Those are taken in the order of the accesses,
    /// so two origins that each waited behind a writer could wait for each other.
    All,
}

/// It is granted in the order of asking, but [`Claim::All`] goes first. Each waiter has a `T` kept.
pub(super) struct LockQueue<T> {
    holders: Vec<PeerId>,
    kind: Lock,
    waiters: VecDeque<(PeerId, Lock, T)>,
    /// A holder that has failed, and so holds it for good.
    dead_holder: Option<PeerId>,
}

impl<T> Default for LockQueue<T> {
    fn default() -> Self {
        Self {
            holders: Vec::new(),
            kind: Lock::Shared,
            waiters: VecDeque::new(),
            dead_holder: None,
        }
    }
}

impl<T> LockQueue<T> {
    fn try_grant(&mut self, peer: PeerId, kind: Lock) -> bool {
        let is_free = self.holders.is_empty() || (self.kind, kind) == (Lock::Shared, Lock::Shared);
        if is_free {
            self.holders.push(peer);
            self.kind = kind;
        }
        is_free
    }

    /// Says whether `peer` has it now. If not, it waits.
    pub(super) fn acquire(&mut self, peer: PeerId, claim: Claim, kept: impl FnOnce() -> T) -> bool {
        let (kind, place) = match claim {
            Claim::One(kind) => (kind, self.waiters.len()),
            Claim::All => (Lock::Shared, 0),
        };
        let is_granted = place == 0 && self.try_grant(peer, kind);
        if !is_granted {
            self.waiters.insert(place, (peer, kind, kept()));
        }
        is_granted
    }

    /// Its holders and its waiters, if anyone waits.
    pub(super) fn contention(&self) -> Option<[Vec<PeerId>; 2]> {
        let waiters: Vec<_> = self.waiters.iter().map(|&(peer, ..)| peer).collect();
        (!waiters.is_empty()).then(|| [self.holders.clone(), waiters])
    }

    pub(super) fn release(&mut self, peer: PeerId) {
        self.holders.retain(|&holder| holder != peer);
    }

    /// The next waiter whose wait is over: it has the lock, or this dead holder keeps it from it.
    pub(super) fn next(&mut self) -> Option<(PeerId, T, Result<(), PeerId>)> {
        let &(peer, kind, _) = self.waiters.front()?;
        let outcome = if self.try_grant(peer, kind) { Ok(()) } else { Err(self.dead_holder?) };
        self.waiters.pop_front().map(|(peer, _, kept)| (peer, kept, outcome))
    }

    pub(super) fn lose(&mut self, failed: PeerId) {
        self.waiters.retain(|&(peer, ..)| peer != failed);
        if self.holders.contains(&failed) {
            self.dead_holder = Some(failed);
        }
    }

    pub(super) fn dismiss_waiters(&mut self) -> impl Iterator<Item = (PeerId, T)> + use<T> {
        std::mem::take(&mut self.waiters).into_iter().map(|(peer, _, kept)| (peer, kept))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_does_not_pass_a_writer_and_a_dead_holder_turns_away_only_those_that_it_blocks() {
        let ([a, b, c], mut lock) = ([0, 1, 2].map(PeerId::from_index), LockQueue::default());
        assert!(lock.acquire(a, Claim::One(Lock::Shared), || ()));
        assert!(
            !lock.acquire(b, Claim::One(Lock::Exclusive), || ())
                && !lock.acquire(c, Claim::One(Lock::Shared), || ())
        );
        assert_eq!(lock.next(), None);
        lock.lose(a);
        assert_eq!([lock.next(), lock.next()], [Some((b, (), Err(a))), Some((c, (), Ok(())))]);
    }
}
