//! Ordered sets of processes.

use super::{Block, PeerId};
use crate::Rank;
use std::sync::Arc;

/// The processes of a communicator, in rank order.
///
/// A process of another job has a "world rank" too, from the job's size up. That number means
/// something only in this process, and only while a group that Weft has made holds it.
#[derive(Clone, Debug)]
pub struct Group {
    len: u32,
    /// `None` for `0..len`, so that the world takes no memory at any size.
    world_ranks: Option<Arc<[u32]>>,
    /// It keeps the numbers of its members from other jobs, if it has any.
    blocks: Option<Arc<Vec<Arc<Block>>>>,
}

impl Group {
    pub(crate) fn first(len: u32) -> Self {
        Self { len, world_ranks: None, blocks: None }
    }

    pub(super) fn keeping(self, blocks: Vec<Arc<Block>>) -> Self {
        Self { blocks: (!blocks.is_empty()).then(|| Arc::new(blocks)), ..self }
    }

    /// Whether it has a member of another job. A communicator's groups know.
    #[inline]
    pub(crate) fn has_later_peers(&self) -> bool {
        self.blocks.is_some()
    }

    /// The group of these ranks of the world, in this order.
    pub fn from_world_ranks(ranks: Vec<u32>) -> Self {
        let len = ranks.len() as u32;
        if ranks.iter().copied().eq(0..len) {
            Self::first(len)
        } else {
            Self { len, world_ranks: Some(ranks.into()), blocks: None }
        }
    }

    /// The number of members.
    #[inline]
    pub fn len(&self) -> u32 {
        self.len
    }

    /// Whether it has no member.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A member's rank in the world.
    #[inline(always)]
    pub fn world_rank(&self, rank: Rank) -> Option<u32> {
        match &self.world_ranks {
            None => (rank.0 < self.len).then_some(rank.0),
            Some(ranks) => ranks.get(rank.0 as usize).copied(),
        }
    }

    /// The process that a member is.
    #[inline(always)]
    pub(crate) fn peer(&self, rank: Rank) -> Option<PeerId> {
        self.world_rank(rank).map(PeerId::from_index)
    }

    pub(crate) fn peers(&self) -> impl Iterator<Item = PeerId> + '_ {
        self.iter().map(PeerId::from_index)
    }

    pub(crate) fn contains(&self, peer: PeerId) -> bool {
        self.rank_of(peer.index()).is_some()
    }

    /// The rank in this group of a rank of the world. It takes time by the group's size.
    pub fn rank_of(&self, world_rank: u32) -> Option<Rank> {
        match &self.world_ranks {
            None => (world_rank < self.len).then_some(Rank(world_rank)),
            Some(ranks) => {
                ranks.iter().position(|&rank| rank == world_rank).map(|rank| Rank(rank as u32))
            }
        }
    }

    /// Each member's rank in the world.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = u32> + '_ {
        (0..self.len)
            .map(|rank| self.world_ranks.as_ref().map_or(rank, |ranks| ranks[rank as usize]))
    }
}

impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len && self.world_ranks == other.world_ranks
    }
}

impl Eq for Group {}
