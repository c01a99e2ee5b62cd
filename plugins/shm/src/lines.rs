//! The layout of a ring's segment: shared words, then the ring's lines, then room for the last
//! frame of a lap to run past the end.

use crate::{
    claims::SLOTS,
    frame::LONGEST,
    memory::{File, Mapping},
    ring::LINE,
};
use rustix::{
    io::{Errno, Result},
    mm::MapFlags,
};
use std::sync::Arc;
pub(crate) use std::sync::atomic::{AtomicU64, fence};

pub(crate) const SMALLEST_SEGMENT: usize = 8 << 10;
pub(crate) const LARGEST_SEGMENT: usize = 16 << 20;

/// Processors fetch lines in pairs, so words with different writers are two lines apart.
#[repr(C, align(128))]
pub(crate) struct Apart<T>(pub(crate) T);

/// Words that are read often and written seldom.
#[repr(C)]
pub(crate) struct Flags {
    pub(crate) consumer_sleeps: AtomicU64,
    pub(crate) producer_sleeps: AtomicU64,
    /// Either side has disconnected.
    pub(crate) closed: AtomicU64,
}

#[repr(C)]
struct Words {
    flags: Apart<Flags>,
    consumed: Apart<AtomicU64>,
    baton: Apart<[AtomicU64; LINE / 8]>,
    claims: [Apart<AtomicU64>; SLOTS],
}

/// One side's mapping of a segment.
#[derive(Clone)]
pub(crate) struct Lines {
    base: *mut u8,
    mapping: Arc<Mapping>,
}

// SAFETY: the pointer is the mapping's, which belongs to the process.
unsafe impl Send for Lines {}

impl Lines {
    pub(crate) fn create(len: usize) -> Result<(Self, File)> {
        let file = File::create("weft-ring", len.next_multiple_of(LINE) as u64)?;
        file.back(0, file.len() as usize)?;
        Ok((Self::map(&file)?, file))
    }

    pub(crate) fn map(file: &File) -> Result<Self> {
        let len = file.len() as usize;
        if !(SMALLEST_SEGMENT..=LARGEST_SEGMENT).contains(&len) || !len.is_multiple_of(LINE) {
            return Err(Errno::INVAL);
        }
        file.map(0, len, MapFlags::POPULATE)
            .map(|it| Self { base: it.base(), mapping: Arc::new(it) })
    }

    /// The bytes in one lap.
    pub(crate) fn capacity(&self) -> usize {
        self.mapping.len() - size_of::<Words>() - LONGEST
    }

    /// The line at `offset`. A frame of any length fits at every offset below the capacity.
    #[inline]
    pub(crate) fn line(&self, offset: usize) -> *mut u8 {
        debug_assert!(offset < self.capacity() && offset.is_multiple_of(LINE));
        self.base.wrapping_add(size_of::<Words>() + offset)
    }

    /// The first word of a line.
    ///
    /// # Safety
    /// `offset` must be a multiple of [`LINE`] below the capacity.
    #[inline]
    pub(crate) unsafe fn stamp(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: such a line is mapped and aligned.
        unsafe { AtomicU64::from_ptr(self.line(offset).cast()) }
    }

    #[inline]
    pub(crate) fn flags(&self) -> &Flags {
        &self.words().flags.0
    }

    /// The position up to which the producer may reuse lines.
    #[inline]
    pub(crate) fn consumed(&self) -> &AtomicU64 {
        &self.words().consumed.0
    }

    /// The first word of the baton's line.
    #[inline]
    pub(crate) fn baton(&self) -> &AtomicU64 {
        &self.words().baton.0[0]
    }

    #[inline]
    pub(crate) fn baton_line(&self) -> *mut u8 {
        self.base.wrapping_add(std::mem::offset_of!(Words, baton))
    }

    /// The word through which both sides share a transfer that the producer began.
    pub(crate) fn claims(&self, slot: usize) -> Option<&AtomicU64> {
        self.words().claims.get(slot).map(|word| &word.0)
    }

    #[inline]
    fn words(&self) -> &Words {
        // SAFETY: the mapping is page-aligned and longer than the words, which are all atomic.
        unsafe { &*self.base.cast() }
    }
}
