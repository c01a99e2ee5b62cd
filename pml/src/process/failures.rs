//! The peers that have failed, and the operations that can therefore never be matched.

use super::{Addressed, Communicators, PeerId};
use crate::{Error, ErrorKind};
use hashbrown::HashMap;

/// A peer that has failed stays so, until it is forgotten.
#[derive(Default)]
pub(crate) struct Failures {
    errors: HashMap<PeerId, Error>,
    /// Each with the count of the failures before it.
    in_order: Vec<(usize, PeerId)>,
    count: usize,
}

impl Failures {
    /// The failure must be news.
    pub(crate) fn record(&mut self, peer: PeerId, error: &Error) {
        self.errors.insert(peer, error.clone());
        self.in_order.push((self.count, peer));
        self.count += 1;
    }

    pub(crate) fn forget(&mut self, peer: PeerId) {
        self.errors.remove(&peer);
        self.in_order.retain(|&(_, other)| other != peer);
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.in_order.is_empty()
    }

    /// How many there have ever been.
    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn of(&self, peer: PeerId) -> Option<&Error> {
        self.errors.get(&peer)
    }

    /// Oldest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (PeerId, &Error)> {
        self.since(0)
    }

    /// Those that have come since [`count`](Self::count) gave this.
    pub(crate) fn since(&self, count: usize) -> impl Iterator<Item = (PeerId, &Error)> {
        let first = self.in_order.partition_point(|&(before, _)| before < count);
        self.in_order[first..].iter().map(|(_, peer)| (*peer, &self.errors[peer]))
    }

    /// Why an operation of the process `me` will never be matched, if that is so.
    pub(crate) fn blocking(
        &self,
        operation: &Addressed,
        me: PeerId,
        communicators: &Communicators,
    ) -> Option<Error> {
        if let Some(error) = self.of(operation.peer) {
            return Some(error.clone());
        }
        let members = communicators.members(operation.envelope.context)?;
        if operation.envelope.tag.is_internal() {
            // A collective needs every member, and its survivors must not wait for each other.
            // One that has left in good order has done its part.
            let mut dead = self.iter().filter(|(_, error)| !error.is_departure());
            dead.find(|&(peer, _)| members.includes(peer)).map(|(_, error)| error.clone())
        } else if operation.peer == PeerId::ANY {
            let mut others = members.senders().peers().filter(|&peer| peer != me);
            let last = others.try_fold(None, |_, peer| self.of(peer).map(Some))??;
            let message = format_args!("no rank is left to send to a wildcard receive; {last}");
            Some(Error::new(ErrorKind::PeerFailed, message))
        } else {
            None
        }
    }
}
