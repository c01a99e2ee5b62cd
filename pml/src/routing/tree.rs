//! A tree over the whole job, under rank 0, that goes round lost ranks.
//!
//! A lost child's children take its place. A lost parent's is taken by the next ancestor, or else
//! by the lowest rank left. So `above` gives only lower ranks, and `below` only higher ones.

use std::collections::BTreeSet;

/// The children of a rank.
const RADIX: u32 = 4;

/// One rank's view of the tree.
pub(crate) struct Tree {
    rank: u32,
    size: u32,
    lost: BTreeSet<u32>,
}

impl Tree {
    pub(crate) fn new(rank: u32, size: u32) -> Self {
        Self { rank, size, lost: BTreeSet::new() }
    }

    /// Takes `rank` out, and says whether it was still in.
    pub(crate) fn lose(&mut self, rank: u32) -> bool {
        self.lost.insert(rank)
    }

    pub(crate) fn has_lost(&self, rank: u32) -> bool {
        self.lost.contains(&rank)
    }

    /// This rank's parent, or the candidates for it: no one, if it is the root.
    pub(crate) fn above(&self) -> Vec<u32> {
        let is_left = |rank: &u32| !self.lost.contains(rank);
        let parent = |rank: &u32| Some(rank.checked_sub(1)? / RADIX);
        if let Some(ancestor) = std::iter::successors(parent(&self.rank), parent).find(is_left) {
            return vec![ancestor];
        }
        // A loss takes seconds to show, and a host takes many ranks with it. So each round tries
        // as many ranks as have been lost before them.
        let lowest = (0..self.rank).find(is_left).unwrap_or(self.rank);
        (lowest..self.rank).take(lowest as usize).filter(is_left).collect()
    }

    /// This rank's children. The root's cover the whole job.
    pub(crate) fn below(&self) -> Vec<u32> {
        let mut unseen = vec![if self.above().is_empty() { 0 } else { self.rank }];
        let mut below = Vec::new();
        while let Some(rank) = unseen.pop() {
            if rank == self.rank || self.lost.contains(&rank) {
                let first_child = rank.saturating_mul(RADIX).saturating_add(1);
                unseen.extend((first_child..self.size).take(RADIX as usize));
            } else {
                below.push(rank);
            }
        }
        below
    }
}
