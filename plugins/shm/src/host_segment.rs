//! The layout of the segment that a job's ranks on one host all map: a header, a line for each
//! rank, and then pages that any of them may take.

use crate::{
    memory::{File, Mapping},
    ring::LINE,
};
use rustix::{
    io::{Errno, Result},
    mm::MapFlags,
};
use std::{
    num::NonZeroU64,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

const PAGE: usize = 4 << 10;
/// What one rank may write here for one other.
pub(crate) const ALLOWANCE: usize = 1 << 10;
/// The pages are holes until they are taken.
const MOST_PAGES: usize = 16 << 10;

#[repr(C, align(64))]
struct Header {
    /// Random, and in the address of each rank that has an inbox here.
    id: AtomicU64,
    pages_taken: AtomicU64,
}

#[repr(C, align(64))]
struct Slot {
    inbox: AtomicU64,
    is_claimed: AtomicU64,
}

pub(crate) struct HostSegment {
    file: File,
    mapping: Mapping,
    ranks: u32,
    /// Where the pages are.
    pages: Range<usize>,
}

impl HostSegment {
    /// One for a job of so many `ranks`.
    pub(crate) fn create(label: &str, ranks: u32, id: NonZeroU64) -> Result<Self> {
        let file = File::create(label, pages(ranks).end as u64)?;
        file.back(0, size_of::<Header>())?;
        let segment = Self::map(file, ranks)?;
        segment.header().id.store(id.get(), Relaxed);
        Ok(segment)
    }

    pub(crate) fn map(file: File, ranks: u32) -> Result<Self> {
        let pages = pages(ranks);
        let mapping = file.map(0, pages.end, MapFlags::empty())?;
        mapping.keep_out_of_core_dumps();
        Ok(Self { file, mapping, ranks, pages })
    }

    pub(crate) fn id(&self) -> Option<NonZeroU64> {
        NonZeroU64::new(self.header().id.load(Relaxed))
    }

    /// Makes the inbox of `rank` this module's. `EXIST` means that another job's rank has it.
    pub(crate) fn claim(&self, rank: u32) -> Result<()> {
        self.file.back(slot_offset(rank) as u64, size_of::<Slot>())?;
        if self.slot(rank).is_claimed.swap(1, Relaxed) == 0 { Ok(()) } else { Err(Errno::EXIST) }
    }

    /// The word of an inbox that has been claimed.
    #[inline]
    pub(crate) fn inbox(&self, rank: u32) -> &AtomicU64 {
        &self.slot(rank).inbox
    }

    /// The offsets of a page that is this module's for good, unless there is none or no memory.
    pub(crate) fn take_page(&self) -> Option<Range<usize>> {
        let index = self.header().pages_taken.fetch_add(1, Relaxed) as usize;
        let start = self.pages.clone().step_by(PAGE).nth(index)?;
        self.file.back(start as u64, PAGE).ok().map(|()| start..start + PAGE)
    }

    /// The `len` bytes at `offset`, if they start a line and lie in the pages.
    pub(crate) fn lines(&self, offset: usize, len: usize) -> Option<*mut u8> {
        let is_inside = offset >= self.pages.start && offset.checked_add(len)? <= self.pages.end;
        (is_inside && offset.is_multiple_of(LINE)).then(|| self.mapping.base().wrapping_add(offset))
    }

    /// How many lines the pages hold.
    pub(crate) fn line_count(&self) -> usize {
        self.pages.len() / LINE
    }

    fn header(&self) -> &Header {
        // SAFETY: the mapping is page-aligned and longer than the header, which is all atomic.
        unsafe { &*self.mapping.base().cast() }
    }

    #[inline]
    fn slot(&self, rank: u32) -> &Slot {
        assert!(rank < self.ranks);
        // SAFETY: each rank's slot is mapped and aligned, and all atomic.
        unsafe { &*self.mapping.base().add(slot_offset(rank)).cast() }
    }
}

fn slot_offset(rank: u32) -> usize {
    size_of::<Header>() + rank as usize * size_of::<Slot>()
}

fn pages(ranks: u32) -> Range<usize> {
    let start = slot_offset(ranks).next_multiple_of(PAGE);
    let each = (ranks as usize * ALLOWANCE).div_ceil(PAGE);
    start..start + (ranks as usize * each).min(MOST_PAGES) * PAGE
}
