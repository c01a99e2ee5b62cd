//! What lies where in a communicator's segment. Only the pages that are used take memory.

use super::super::FEW;
use crate::segment::Segment;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The most data that a slot holds.
pub(in crate::collective) const SHORT: usize = 4 << 10;
/// The most that a member writes in one round of a long collective.
pub(super) const CELL: usize = 256 << 10;
pub(in crate::collective) const MOST_MEMBERS: u32 = 1 << 10;
/// A level of a meeting has groups of `1 << RADIX_BITS`.
pub(super) const RADIX_BITS: u32 = FEW.ilog2();

/// Processors fetch lines in pairs, so words with different writers are this far apart.
const APART: usize = 128;
const SLOT: usize = SHORT + APART;

/// What a member shows at one level of a meeting. Its data follows, so that a little of it shares
/// the line.
#[repr(C)]
pub(super) struct Slot {
    /// It is written last.
    pub stamp: AtomicU64,
    pub call: AtomicU64,
}

/// A count that is this process's own. Collective calls on a communicator never overlap.
#[derive(Default)]
pub(super) struct Count(AtomicU64);

impl Count {
    #[inline]
    pub(super) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Gives the count before.
    #[inline]
    pub(super) fn add(&self, more: u64) -> u64 {
        let before = self.get();
        self.0.store(before + more, Relaxed);
        before
    }
}

/// The offsets of the segment's parts. It begins with the number of sleepers, and their requests.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    members: usize,
    pub levels: u32,
    progress: usize,
    slots: usize,
    cells: usize,
}

impl Layout {
    pub(super) fn new(members: u32) -> Self {
        let levels = (members.max(2) - 1).ilog2() / RADIX_BITS + 1;
        let members = members as usize;
        let progress = APART + (members * size_of::<u64>()).next_multiple_of(APART);
        let slots = progress + members * APART;
        let cells = (slots + 2 * levels as usize * members * SLOT).next_multiple_of(4096);
        Self { members, levels, progress, slots, cells }
    }

    pub(super) fn len(&self) -> usize {
        self.cells + 2 * self.members * CELL
    }
}

/// One member's view of the segment. There are two of each slot and cell, used in turn: a member
/// that has come to one meeting has done with the data of the one before.
pub(super) struct Area {
    segment: Segment,
    pub layout: Layout,
    /// The steps, meetings and long rounds so far. All members count alike.
    pub steps: Count,
    pub meetings: Count,
    pub rounds: Count,
}

impl Area {
    pub(super) fn new(segment: Segment, layout: Layout) -> Self {
        assert!(segment.len() >= layout.len());
        let (steps, meetings, rounds) = Default::default();
        Self { segment, layout, steps, meetings, rounds }
    }

    /// How many members have asked to be woken.
    #[inline]
    pub(super) fn sleepers(&self) -> &AtomicU64 {
        self.word(0)
    }

    /// What `member` sleeps for, or 0.
    pub(super) fn wakeup(&self, member: u32) -> &AtomicU64 {
        self.word(APART + member as usize * size_of::<u64>())
    }

    /// The last step that `member` has taken between two meetings.
    pub(super) fn progress(&self, member: u32) -> &AtomicU64 {
        self.word(self.layout.progress + member as usize * APART)
    }

    /// A slot, and its data.
    #[inline]
    pub(super) fn slot(&self, meeting: u64, level: u32, member: u32) -> (&Slot, *mut u8) {
        let row = 2 * level as usize + (meeting & 1) as usize;
        let index = row * self.layout.members + member as usize;
        let slot = self.segment.at(self.layout.slots + index * SLOT).cast::<Slot>();
        // SAFETY: a slot is aligned and inside the segment, and has only atomics.
        (unsafe { slot.as_ref() }, slot.as_ptr().wrapping_add(1).cast())
    }

    /// One of the cells of a round, of which there are as many as members.
    pub(super) fn cell(&self, round: u64, index: u32) -> *mut u8 {
        let index = (round & 1) as usize * self.layout.members + index as usize;
        self.segment.at(self.layout.cells + index * CELL).as_ptr()
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: each offset above is that of an aligned word, which is only used as an atomic.
        unsafe { self.segment.at(offset).cast().as_ref() }
    }
}
