//! Buffers that can be cut into elements, or into one block for each member.

use std::ops::Range;

use crate::{Datatype, Error, ErrorKind, Result, raw::Buffer};

/// Consecutive elements in memory. It borrows nothing but their datatype.
#[derive(Clone, Copy)]
pub struct Elements<'t> {
    pub(super) data: *mut u8,
    pub(super) count: usize,
    size: usize,
    /// Only where the elements are not plain runs of `size` bytes.
    datatype: Option<&'t Datatype>,
}

impl<'t> Elements<'t> {
    /// `count` elements of `size` bytes each, with no gaps.
    #[inline]
    pub const fn dense(data: *mut u8, count: usize, size: usize) -> Self {
        Self { data, count, size, datatype: None }
    }

    /// `count` elements of `datatype`, whose displacements count from `data`.
    #[inline]
    pub fn typed(data: *mut u8, count: usize, datatype: &'t Datatype) -> Self {
        let is_dense = datatype.dense_offset(2) == Some(0);
        Self { data, count, size: datatype.size(), datatype: (!is_dense).then_some(datatype) }
    }

    #[inline]
    pub(super) fn at(self, data: *mut u8) -> Self {
        Self { data, ..self }
    }

    #[inline]
    pub(super) fn len(self) -> usize {
        self.count * self.size
    }

    /// The packed length of one.
    pub(super) fn size(self) -> usize {
        self.size
    }

    #[inline]
    pub(super) fn is_dense(self) -> bool {
        self.datatype.is_none()
    }

    #[inline]
    pub(super) fn buffer(self) -> Buffer<'t> {
        match self.datatype {
            None => Buffer::bytes(self.data, self.len()),
            Some(datatype) => Buffer::typed(self.data, self.count, datatype),
        }
    }

    /// `count` elements from number `first` on.
    #[inline]
    pub(super) fn slice(self, first: usize, count: usize) -> Self {
        let extent = self.datatype.map_or(self.size as isize, Datatype::extent);
        Self { data: self.data.wrapping_offset(extent.wrapping_mul(first as isize)), count, ..self }
    }

    /// These elements and those that follow, `times` as many in all.
    #[inline]
    pub(super) fn repeated(self, times: u32) -> Self {
        self.slice(0, self.count * times as usize)
    }

    /// Share `index` of `shares` that are as equal as can be.
    pub(super) fn share(self, index: u32, shares: u32) -> Self {
        let (each, extra) = (self.count / shares as usize, self.count % shares as usize);
        let index = index as usize;
        self.slice(index * each + index.min(extra), each + usize::from(index < extra))
    }

    /// The offsets that an operation may touch: the data, and the padding of each element.
    #[inline]
    pub(super) fn footprint(self) -> Range<isize> {
        let Some(datatype) = self.datatype else { return 0..self.len() as isize };
        let span = datatype.span(self.count);
        span.start..span.end.saturating_add(datatype.padding() as isize)
    }
}

/// Elements that are cut into consecutive shares.
pub(super) struct Shares<'t> {
    pub(super) whole: Elements<'t>,
    count: u32,
    /// Where each share starts, and the last one ends, unless they are as equal as can be.
    starts: Option<Vec<usize>>,
}

impl<'t> Shares<'t> {
    pub(super) fn balanced(whole: Elements<'t>, count: u32) -> Self {
        Self { whole, count, starts: None }
    }

    /// Shares of so many elements each.
    pub(super) fn listed(whole: Elements<'t>, counts: impl Iterator<Item = usize>) -> Self {
        let mut starts = vec![0];
        counts.for_each(|count| starts.push(starts[starts.len() - 1] + count));
        Self { whole, count: starts.len() as u32 - 1, starts: Some(starts) }
    }

    pub(super) fn get(&self, index: u32) -> Elements<'t> {
        self.range(index..index + 1)
    }

    /// Several shares as one.
    pub(super) fn range(&self, shares: Range<u32>) -> Elements<'t> {
        let (total, count) = (self.whole.count, self.count as usize);
        let [start, end] = [shares.start, shares.end].map(|at| match (&self.starts, at as usize) {
            (Some(starts), at) => starts[at],
            (None, at) => at * (total / count) + at.min(total % count),
        });
        self.whole.slice(start, end - start)
    }

    /// Whether all have the same length, and would have on a member with another datatype.
    pub(super) fn are_even(&self) -> bool {
        self.starts.is_none() && self.whole.count.is_multiple_of(self.count as usize)
    }
}

/// One block of memory for each member of a communicator.
#[derive(Clone, Copy)]
pub enum Blocks<'a> {
    /// The first block. The others have the same length, and follow it.
    Even(Elements<'a>),
    /// Each block, in rank order.
    Listed(&'a [Buffer<'a>]),
}

impl<'a> Blocks<'a> {
    /// Lends `act` a block for each of `parts`. If they `are_even`, each follows the one before.
    pub(super) fn lend(
        mut parts: impl Iterator<Item = Elements<'a>>,
        are_even: bool,
        act: impl FnOnce(Blocks<'_>),
    ) {
        match are_even {
            true => act(Blocks::Even(parts.next().expect("a communicator has a member"))),
            false => act(Blocks::Listed(&parts.map(Elements::buffer).collect::<Vec<_>>())),
        }
    }

    /// The first block, if they are even.
    #[inline]
    pub(super) fn even(self) -> Option<Elements<'a>> {
        if let Self::Even(first) = self { Some(first) } else { None }
    }

    #[inline]
    pub(super) fn get(self, rank: u32) -> Buffer<'a> {
        match self {
            Self::Even(first) => first.slice(first.count * rank as usize, first.count).buffer(),
            Self::Listed(blocks) => blocks[rank as usize],
        }
    }

    #[inline]
    pub(super) fn check(self, members: u32) -> Result<()> {
        let fits = match self {
            Self::Even(first) => first.len() as u128 * u128::from(members) <= isize::MAX as u128,
            Self::Listed(blocks) => blocks.len() == members as usize,
        };
        match fits {
            true => Ok(()),
            false => Err(Error::new(
                ErrorKind::Count,
                format_args!("the buffer cannot hold one block for each of {members} ranks"),
            )),
        }
    }
}
