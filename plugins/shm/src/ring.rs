//! A ring of cache lines with one producer and one consumer, who may be different processes.
//!
//! An entry is one or more lines. Its first word, the stamp, holds the lap's number and a label,
//! and is written last. The consumer polls that word and never writes a line, so a one-line
//! entry costs one transfer between caches. An entry may run past the end of the ring; the next
//! one then starts a new lap.
//!
//! The two rings of a pair also share one line, the baton. Whoever read it last may write the
//! next one-line entry there. That saves a transfer when messages go to and fro, since the line
//! is in the writer's cache. Its stamp names the place in the ring that it comes before, and
//! passing it flips a bit in the ring's stamps, so neither overtakes the other.
//!
//! To sleep, a side raises its flag, calls [`before_last_look`] and looks again. The other side
//! reads the flag after each write with no fence between, so it can miss a flag raised in the
//! same instant. The sleeper must therefore look once more, a moment after raising a flag.

use crate::segment::{AtomicU64, Segment, fence};
use std::sync::atomic::{
    Ordering::{Acquire, Relaxed, Release, SeqCst},
    compiler_fence,
};

pub(crate) const LINE: usize = 64;

/// The bit of a lap's number that passing the baton flips.
const PASSES: u32 = 2;
/// A baton's stamp is a position, with the label in its low bits and these three on top. The
/// guest is the side whose own segment does not hold the baton.
const BATON_PASSES: u64 = 1 << 61;
const BATON_BY_GUEST: u64 = 1 << 62;
const BATON_WRITTEN: u64 = 1 << 63;

/// Orders the raising of sleep flags before the look that follows.
pub(crate) fn before_last_look() {
    fence(SeqCst);
}

/// Raises a sleep flag, and returns whether it was down.
fn raise(flag: &AtomicU64) -> bool {
    flag.load(Relaxed) == 0 && flag.swap(1, Relaxed) == 0
}

/// Lowers a sleep flag, and returns whether it was up: its owner must then be woken.
#[inline]
fn lower(flag: &AtomicU64) -> bool {
    compiler_fence(SeqCst);
    flag.load(Relaxed) != 0 && flag.swap(0, Relaxed) != 0
}

/// A place in the ring.
struct Cursor {
    /// A multiple of [`LINE`], below `capacity`.
    offset: usize,
    capacity: usize,
    /// Always odd, so that a zeroed word is never a stamp.
    lap: u32,
    /// The bytes in all earlier laps.
    lap_start: u64,
    /// The segment whose baton the pair uses.
    baton: Segment,
    /// The high bits of the baton's next stamp.
    baton_bits: u64,
}

impl Cursor {
    fn new(segment: &Segment) -> Self {
        let (baton, baton_bits) = (segment.clone(), BATON_WRITTEN);
        Self { offset: 0, capacity: segment.capacity(), lap: 1, lap_start: 0, baton, baton_bits }
    }

    /// From now on, uses the baton in the segment of the opposite ring.
    fn use_baton_of(&mut self, opposite: &Segment) {
        self.baton = opposite.clone();
        self.baton_bits |= BATON_BY_GUEST;
    }

    #[inline]
    fn baton_stamp(&self) -> u64 {
        self.position() | self.baton_bits
    }

    #[inline]
    fn pass_baton(&mut self) {
        self.lap ^= PASSES;
        self.baton_bits ^= BATON_PASSES;
    }

    #[inline]
    fn position(&self) -> u64 {
        self.lap_start + self.offset as u64
    }

    #[inline]
    fn stamp<'a>(&self, segment: &'a Segment) -> &'a AtomicU64 {
        // SAFETY: `advance` keeps the offset on a line below the capacity.
        unsafe { segment.stamp(self.offset) }
    }

    /// Moves past an entry, and returns whether that began a new lap.
    #[inline]
    fn advance(&mut self, bytes: usize) -> bool {
        self.offset += bytes & !(LINE - 1);
        let wraps = self.offset >= self.capacity;
        if wraps {
            self.offset = 0;
            self.lap = self.lap.wrapping_add(2 * PASSES);
            self.lap_start += self.capacity as u64;
        }
        wraps
    }
}

pub(crate) struct Producer {
    segment: Segment,
    cursor: Cursor,
    /// Lines of this lap below this offset are known to be free.
    free_below: usize,
    /// The consumer's position when it was last read.
    consumed: u64,
    /// For this many laps, a line may still start with payload instead of an old stamp.
    laps_with_payload: u8,
    holds_baton: bool,
}

impl Producer {
    pub(crate) fn new(segment: Segment) -> Self {
        let cursor = Cursor::new(&segment);
        let free_below = cursor.capacity;
        Self { free_below, cursor, segment, consumed: 0, laps_with_payload: 0, holds_baton: false }
    }

    /// Joins the two rings of a pair, once. The side that `hosts` the baton holds it first.
    pub(crate) fn join(&mut self, opposite: &mut Consumer, hosts: bool) {
        if hosts {
            opposite.cursor.use_baton_of(&self.segment);
            self.holds_baton = true;
        } else {
            self.cursor.use_baton_of(&opposite.segment);
        }
    }

    #[inline]
    pub(crate) fn baton(&self) -> &Segment {
        &self.cursor.baton
    }

    /// Whether this side may write the baton.
    #[inline(always)]
    pub(crate) fn holds_baton(&self) -> bool {
        self.holds_baton
    }

    /// Takes the baton, which this side's consumer must have read since it was last passed.
    #[inline(always)]
    pub(crate) fn hold_baton(&mut self) {
        self.holds_baton = true;
    }

    /// As `publish`, for the baton, which this side must hold. The label is below [`LINE`].
    #[inline(always)]
    #[must_use]
    pub(crate) fn pass_baton(&mut self, label: u32) -> bool {
        self.baton().baton().store(self.cursor.baton_stamp() | u64::from(label), Release);
        self.cursor.pass_baton();
        self.holds_baton = false;
        lower(&self.segment.flags().consumer_sleeps)
    }

    #[inline]
    pub(crate) fn segment(&self) -> &Segment {
        &self.segment
    }

    /// Where the next entry goes.
    #[inline]
    pub(crate) fn offset(&self) -> usize {
        self.cursor.offset
    }

    /// The bytes written so far.
    #[inline]
    pub(crate) fn position(&self) -> u64 {
        self.cursor.position()
    }

    /// Whether `bytes` are known to be free, and the line after them, which `publish` may clear.
    #[inline]
    pub(crate) fn has_room(&self, bytes: usize) -> bool {
        self.cursor.offset + bytes < self.free_below
    }

    /// Reads the consumer's position, and returns it.
    pub(crate) fn refresh(&mut self) -> u64 {
        self.consumed = self.segment.consumed().load(Acquire).clamp(self.consumed, self.position());
        let free_until = self.consumed + self.cursor.capacity as u64;
        self.free_below = free_until.saturating_sub(self.cursor.lap_start) as usize;
        self.consumed
    }

    /// The consumer's position as of the last `refresh`.
    pub(crate) fn consumed(&self) -> u64 {
        self.consumed
    }

    /// Leaves no room until the next `refresh`.
    pub(crate) fn forget_room(&mut self) {
        self.free_below = 0;
    }

    /// Hands over an entry of whole lines, for which there was room. Returns whether the
    /// consumer must be woken.
    #[inline(always)]
    #[must_use]
    pub(crate) fn publish(&mut self, bytes: usize, label: u32) -> bool {
        let (stamp, lap) = (self.cursor.stamp(&self.segment), self.cursor.lap);
        if bytes > LINE {
            self.laps_with_payload = 2;
        }
        if self.cursor.advance(bytes) {
            self.free_below = self.free_below.saturating_sub(self.cursor.capacity);
            self.laps_with_payload = self.laps_with_payload.saturating_sub(1);
        } else if self.laps_with_payload != 0 {
            // The consumer looks here next. Reading first leaves the line in both caches.
            let next = self.cursor.stamp(&self.segment);
            if next.load(Relaxed) as u32 | PASSES == lap | PASSES {
                next.store(0, Relaxed);
            }
        }
        stamp.store(u64::from(label) << 32 | u64::from(lap), Release);
        lower(&self.segment.flags().consumer_sleeps)
    }

    /// Asks to be woken when the consumer moves. Returns whether the flag was down.
    pub(crate) fn request_wakeup(&self) -> bool {
        raise(&self.segment.flags().producer_sleeps)
    }
}

pub(crate) struct Consumer {
    segment: Segment,
    cursor: Cursor,
    /// The position at which lines are next given back.
    release_at: u64,
}

impl Consumer {
    pub(crate) fn new(segment: Segment) -> Self {
        let cursor = Cursor::new(&segment);
        Self { release_at: cursor.capacity as u64 / 4, cursor, segment }
    }

    #[inline]
    pub(crate) fn segment(&self) -> &Segment {
        &self.segment
    }

    /// The next entry's offset and label.
    #[inline]
    pub(crate) fn peek(&self) -> Option<(usize, u32)> {
        let stamp = self.cursor.stamp(&self.segment).load(Acquire);
        (stamp as u32 == self.cursor.lap).then_some((self.cursor.offset, (stamp >> 32) as u32))
    }

    /// The baton's label, if it is the next entry.
    #[inline]
    pub(crate) fn peek_baton(&self) -> Option<u32> {
        let label = self.baton().baton().load(Acquire) ^ self.cursor.baton_stamp();
        (label < LINE as u64).then_some(label as u32)
    }

    #[inline]
    pub(crate) fn has_entry(&self) -> bool {
        self.peek_baton().is_some() || self.peek().is_some()
    }

    #[inline]
    pub(crate) fn baton(&self) -> &Segment {
        &self.cursor.baton
    }

    /// Moves past the baton, which the opposite producer may hold once it has been read.
    #[inline]
    pub(crate) fn take_baton(&mut self) {
        self.cursor.pass_baton();
    }

    /// Moves past an entry, which stays readable until it is released.
    #[inline]
    pub(crate) fn advance(&mut self, bytes: usize) {
        self.cursor.advance(bytes);
    }

    /// Gives back the entries passed, if they are a quarter of the ring or the producer needs to
    /// know `now`. Returns whether the producer must be woken.
    #[inline]
    #[must_use]
    pub(crate) fn release(&mut self, now: bool) -> bool {
        let position = self.cursor.position();
        if !now && position < self.release_at {
            return false;
        }
        self.release_at = position + self.cursor.capacity as u64 / 4;
        self.segment.consumed().store(position, Release);
        self.take_sleeper()
    }

    /// Whether the producer sleeps, in which case the caller must wake it.
    #[inline]
    #[must_use]
    pub(crate) fn take_sleeper(&self) -> bool {
        lower(&self.segment.flags().producer_sleeps)
    }

    /// Asks to be woken by the next entry. Returns whether the flag was down.
    pub(crate) fn request_wakeup(&self) -> bool {
        raise(&self.segment.flags().consumer_sleeps)
    }

    /// Lowers the sleep flag, so that the producer need not ring the doorbell.
    pub(crate) fn cancel_wakeup(&self) {
        lower(&self.segment.flags().consumer_sleeps);
    }
}
