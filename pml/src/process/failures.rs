//! The peers that have failed, and the operations that can therefore never be matched.

use super::{Addressed, Communicators, PeerId};
use crate::{Error, ErrorKind};
use hashbrown::{HashMap, hash_map::Entry};

/// A peer that has failed stays so.
#[derive(Default)]
pub(crate) struct Failures {
    errors: HashMap<PeerId, Error>,
    in_order: Vec<PeerId>,
}

impl Failures {
    /// Says whether the failure is news.
    pub(crate) fn record(&mut self, peer: PeerId, error: &Error) -> bool {
        let Entry::Vacant(entry) = self.errors.entry(peer) else { return false };
        entry.insert(error.clone());
        self.in_order.push(peer);
        true
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.in_order.is_empty()
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.in_order.len()
    }

    pub(crate) fn of(&self, peer: PeerId) -> Option<&Error> {
        self.errors.get(&peer)
    }

    /// Oldest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (PeerId, &Error)> {
        self.in_order.iter().map(|peer| (*peer, &self.errors[peer]))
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
            self.iter().find(|&(peer, _)| members.includes(peer)).map(|(_, error)| error.clone())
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
