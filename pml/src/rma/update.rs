//! What an access does to the bytes of a window.

use crate::buffer;

/// What an accumulate does to each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    /// Nothing.
    Keep,
    /// Stores the origin's.
    Replace,
    /// Combines the origin's with it, by the [`Combiner`] of this number.
    Combine(u16),
}

/// A reduction on packed elements. It may run on any thread, under Weft's lock.
#[derive(Clone, Copy)]
pub struct Combiner {
    /// Takes the combiner's number, `left`, `right` and a length in bytes, and stores each combined
    /// element over the one in `right`. Neither need be aligned.
    pub apply: unsafe fn(u16, *const u8, *mut u8, usize),
    /// The length of one element.
    pub element: usize,
}

/// A window's combiners by number, which must be the same in every member.
pub type Combiners = fn(u16) -> Option<Combiner>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Update(Update),
    /// Its data is the expected bytes, and then the new ones.
    CompareAndSwap,
}

impl Action {
    pub(crate) const KEEP: Self = Self::Update(Update::Keep);
    pub(crate) const REPLACE: Self = Self::Update(Update::Replace);

    /// The data that it takes for `len` bytes of the window.
    #[inline]
    pub(super) fn data_len(self, len: usize) -> usize {
        match self {
            Self::KEEP => 0,
            Self::Update(_) => len,
            Self::CompareAndSwap => 2 * len,
        }
    }

    /// There is none if the window lacks its combiner.
    #[inline(always)]
    pub(crate) fn kernel(self, combiners: Combiners) -> Option<Kernel> {
        Some(match self {
            Self::Update(Update::Keep) => Kernel::Keep,
            Self::Update(Update::Replace) => Kernel::Replace,
            Self::Update(Update::Combine(number)) => Kernel::Combine(number, combiners(number)?),
            Self::CompareAndSwap => Kernel::CompareAndSwap,
        })
    }
}

/// An action, with its combiner looked up.
#[derive(Clone, Copy)]
pub(crate) enum Kernel {
    Keep,
    Replace,
    Combine(u16, Combiner),
    CompareAndSwap,
}

impl Kernel {
    /// Whether it works on elements of this length.
    #[inline(always)]
    pub(crate) fn suits(self, element: usize) -> bool {
        !matches!(self, Self::Combine(_, it) if it.element != element)
    }

    /// Whether `len` bytes are whole elements.
    #[inline(always)]
    pub(crate) fn takes(self, len: usize) -> bool {
        match self {
            Self::Combine(_, it) => len == it.element || len.is_multiple_of(it.element),
            _ => true,
        }
    }

    /// # Safety
    /// It must take the `len` bytes at `target`, which must be writable, and `data` must hold what
    /// its action takes for them.
    #[inline(always)]
    pub(crate) unsafe fn apply(self, data: *const u8, target: *mut u8, len: usize) {
        // SAFETY: the caller's.
        unsafe {
            match self {
                Self::Keep => {}
                Self::Replace => buffer::copy(data, target, len),
                Self::Combine(number, combiner) => (combiner.apply)(number, data, target, len),
                Self::CompareAndSwap => {
                    if (0..len).all(|at| *data.add(at) == *target.add(at)) {
                        buffer::copy(data.add(len), target, len);
                    }
                }
            }
        }
    }
}
