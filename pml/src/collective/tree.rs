//! The k-nomial tree. Members are numbered from the root, and each subtree is a range of them.

use super::{after, before};
use crate::Comm;

/// One member's view of the tree.
#[derive(Clone, Copy)]
pub(super) struct Tree {
    size: u32,
    root: u32,
    /// The radix is `1 << bits`.
    bits: u32,
    /// This member's number.
    pub place: u32,
    /// The levels below this member.
    height: u32,
}

/// A child, and its subtree.
#[derive(Clone, Copy)]
pub(super) struct Branch {
    pub rank: u32,
    /// How many places after its parent it is.
    pub distance: u32,
    pub members: u32,
}

impl Tree {
    /// `radix` is a power of two.
    #[inline]
    pub(super) fn new(comm: &Comm, root: u32, radix: u32) -> Self {
        Self::among(comm.rank().0, comm.size(), root, radix)
    }

    #[inline]
    pub(super) fn among(rank: u32, size: u32, root: u32, radix: u32) -> Self {
        let place = before(rank, root, size);
        let bits = radix.ilog2();
        let height = match place {
            0 => (u32::BITS - (size - 1).leading_zeros()).div_ceil(bits),
            _ => place.trailing_zeros() / bits,
        };
        Self { size, root, bits, place, height }
    }

    #[inline]
    pub(super) fn parent(self) -> Option<u32> {
        let above = || (u64::from(self.place) & (!0 << ((self.height + 1) * self.bits))) as u32;
        (self.place > 0).then(|| after(self.root, above(), self.size))
    }

    /// The members of this member's subtree, itself included.
    pub(super) fn members(self) -> u32 {
        u64::from(self.size - self.place).min(1 << (self.height * self.bits)) as u32
    }

    /// The levels below this member, nearest children first.
    #[inline]
    pub(super) fn levels(self) -> std::ops::Range<u32> {
        0..self.height
    }

    /// How many children it has on `level`.
    #[inline]
    pub(super) fn width(self, level: u32) -> u32 {
        ((self.size - 1 - self.place) >> (level * self.bits)).min((1 << self.bits) - 1)
    }

    /// Child `number`, counted from 1, of `level`.
    #[inline]
    pub(super) fn child(self, level: u32, number: u32) -> Branch {
        let distance = number << (level * self.bits);
        let place = self.place + distance;
        let members = (self.size - place).min(1 << (level * self.bits));
        Branch { rank: after(self.root, place, self.size), distance, members }
    }

    /// Visits every child, those with the largest subtrees first.
    #[inline]
    pub(super) fn each_child(self, mut visit: impl FnMut(Branch)) {
        for level in self.levels().rev() {
            for number in 1..self.width(level) + 1 {
                visit(self.child(level, number));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_member_is_reached_once_and_subtrees_add_up() {
        for (size, radix) in
            (1..=130).chain([513, 4097]).flat_map(|size| [2, 4, 8, 64].map(|radix| (size, radix)))
        {
            let root = size / 3;
            let tree = |rank| Tree::among(rank, size, root, radix);
            assert_eq!((tree(root).parent(), tree(root).members()), (None, size));
            for rank in 0..size {
                let mut members = 1;
                tree(rank).each_child(|child| {
                    assert_eq!(tree(child.rank).parent(), Some(rank));
                    assert_eq!(tree(child.rank).members(), child.members);
                    assert_eq!(tree(child.rank).place, tree(rank).place + child.distance);
                    members += child.members;
                });
                assert_eq!(members, tree(rank).members());
            }
        }
    }
}
