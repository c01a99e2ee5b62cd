//! The layout of a ring's segment: shared words, then the ring's lines, then room for the last
//! frame of a lap to run past the end.

use crate::{
    frame::MAX_ENTRY,
    memory::{File, Mapping},
    piece_queue::SLOTS,
    ring::LINE,
};
use rustix::{
    io::{Errno, Result},
    mm::MapFlags,
};
pub(crate) use std::sync::atomic::{AtomicU64, fence};
use std::sync::{
    Arc,
    atomic::Ordering::{Acquire, Release},
};

pub(crate) const SMALLEST_SEGMENT: usize = 8 << 10;
pub(crate) const LARGEST_SEGMENT: usize = 16 << 20;

/// Processors fetch lines in pairs, so words with different writers are two lines apart.
#[repr(C, align(128))]
struct CachePadded<T>(T);

/// Words that are read often and written seldom.
#[repr(C)]
pub(crate) struct Flags {
    pub(crate) consumer_sleeps: AtomicU64,
    pub(crate) producer_sleeps: AtomicU64,
    /// How many of the two sides have disconnected.
    closed: AtomicU64,
}

#[repr(C)]
struct Words {
    flags: CachePadded<Flags>,
    consumed: CachePadded<AtomicU64>,
    baton: CachePadded<[AtomicU64; LINE / 8]>,
    piece_queues: [CachePadded<AtomicU64>; SLOTS],
}

/// One side's mapping of a segment.
#[derive(Clone)]
pub(crate) struct Segment {
    base: *mut u8,
    mapping: Arc<Mapping>,
}

// SAFETY: the pointer is the mapping's, which belongs to the process.
unsafe impl Send for Segment {}

impl Segment {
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
        self.mapping.len() - size_of::<Words>() - MAX_ENTRY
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

    /// Tells the other side that this one has disconnected. Each side does so once.
    pub(crate) fn close(&self) {
        self.flags().closed.fetch_add(1, Release);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.flags().closed.load(Acquire) != 0
    }

    pub(crate) fn is_closed_by_both(&self) -> bool {
        self.flags().closed.load(Acquire) > 1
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

    /// The word of the piece queue in `slot`, for a get that this ring's producer began.
    pub(crate) fn piece_queue(&self, slot: usize) -> Option<&AtomicU64> {
        self.words().piece_queues.get(slot).map(|word| &word.0)
    }

    #[inline]
    fn words(&self) -> &Words {
        // SAFETY: the mapping is page-aligned and longer than the words, which are all atomic.
        unsafe { &*self.base.cast() }
    }
}
