//! How the engine names a process.

use crate::{Context, Error, ErrorKind, Rank, Tag, envelope::Envelope};
use serde::{Deserialize, Serialize};
use std::fmt;
use weft_abi::PeerTable;

/// A process that this one can talk to. Its index is what transports know it by. The job's own
/// ranks have the first indices, in the world's order; only this layer relies on that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PeerId(u32);

impl PeerId {
    /// For a wildcard receive, and for a request that has no one peer.
    pub(crate) const ANY: Self = Self(Rank::ANY.0);
    pub(crate) const NULL: Self = Self(Rank::NULL.0);

    /// Check an index from outside with `Directory::is_peer` before anything is made for it.
    #[inline(always)]
    pub(crate) const fn from_index(index: u32) -> Self {
        Self(index)
    }

    #[inline(always)]
    pub(crate) const fn index(self) -> u32 {
        self.0
    }

    /// A rank of this job's world.
    pub(crate) fn of_rank(world_rank: u32) -> Self {
        Self(world_rank)
    }

    /// Its rank in the world, for reports.
    pub(crate) fn world_rank(self) -> u32 {
        self.0
    }

    /// The error of whatever needs this peer, which has failed. The worker relabels a later one.
    #[cold]
    pub(crate) fn failed(self, cause: impl fmt::Display) -> Error {
        Label::Rank(self.0).failed(cause)
    }
}

/// What messages call a process. A later peer's number would mean nothing to their reader.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Label {
    Rank(u32),
    /// With its rank there, if that is still known.
    OfAnotherJob(Option<u32>),
}

impl Label {
    pub(crate) const GONE: Self = Self::OfAnotherJob(None);

    /// The error of whatever needs this process, which has failed.
    #[cold]
    pub(crate) fn failed(self, cause: impl fmt::Display) -> Error {
        Error::new(ErrorKind::PeerFailed, format_args!("{self} has failed: {cause}"))
    }

    /// The error of whatever needs this process of another job, which has left in good order.
    #[cold]
    pub(crate) fn left(self) -> Error {
        Error::departure(format!("{self} has disconnected or finalized"))
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rank(rank) => write!(f, "rank {rank}"),
            Self::OfAnotherJob(Some(rank)) => write!(f, "rank {rank} of another job"),
            Self::OfAnotherJob(None) => f.write_str("a process of another job"),
        }
    }
}

/// Which ids name a process of this job.
#[derive(Clone, Copy)]
pub(crate) struct Roster {
    me: PeerId,
    len: u32,
}

impl Roster {
    pub(super) fn of_job(rank: u32, size: u32) -> Self {
        Self { me: PeerId(rank), len: size }
    }

    #[inline(always)]
    pub(crate) fn me(self) -> PeerId {
        self.me
    }

    pub(crate) fn len(self) -> u32 {
        self.len
    }

    pub(crate) fn is_other(self, peer: PeerId) -> bool {
        peer.0 < self.len && peer != self.me
    }

    /// Whether it has the kind of number that a process of another job gets.
    #[inline]
    pub(crate) fn is_later(self, peer: PeerId) -> bool {
        (self.len..PeerId::NULL.0).contains(&peer.0)
    }
}

/// An envelope, and the process at its other end.
#[derive(Clone, Copy)]
pub(crate) struct Addressed {
    pub(crate) envelope: Envelope,
    pub(crate) peer: PeerId,
}

impl Addressed {
    /// For Weft's own messages among all ranks. They borrow the context of each rank's own
    /// communicator: it has no other member, so a failure ends only those that name the failed peer.
    pub(crate) fn among_all(source: Rank, tag: Tag, peer: PeerId) -> Self {
        Self {
            envelope: Envelope { context: Context(1 << Context::DERIVED_BITS), source, tag },
            peer,
        }
    }
}

/// What a layer keeps for each peer that it has dealt with. Any other costs at most one pointer.
pub(crate) struct PeerMap<T>(PeerTable<T>);

impl<T> Default for PeerMap<T> {
    fn default() -> Self {
        Self(PeerTable::default())
    }
}

impl<T> PeerMap<T> {
    #[inline(always)]
    pub(crate) fn get(&self, peer: PeerId) -> Option<&T> {
        self.0.get(peer.0)
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, peer: PeerId) -> Option<&mut T> {
        self.0.get_mut(peer.0)
    }

    #[inline]
    pub(crate) fn get_or_insert_with(&mut self, peer: PeerId, make: impl FnOnce() -> T) -> &mut T {
        debug_assert!(peer < PeerId::NULL);
        self.0.get_or_insert_with(peer.0, make)
    }

    pub(crate) fn remove(&mut self, peer: PeerId) -> Option<Box<T>> {
        self.0.remove(peer.0)
    }

    /// This takes time by the highest index, so keep it off hot paths.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (PeerId, &T)> {
        self.0.iter().map(|(index, entry)| (PeerId(index), entry))
    }
}

impl<T: Default> PeerMap<T> {
    #[inline]
    pub(crate) fn entry(&mut self, peer: PeerId) -> &mut T {
        self.get_or_insert_with(peer, T::default)
    }
}
