//! Control frames that are kept until they are acked, for rails that can fail.
//!
//! Keeping a frame is one copy, and hearing an ack one store. The acked frames are dropped only
//! when room runs out, or when the channel needs to know what is left.

use crate::{
    buffer,
    wire::{BadFrame, SEQUENCE_MASK, Words},
};
use weft_abi::Header;

/// A record is a header and the payload's length, then the payload.
const PREFIX: usize = size_of::<Header>() + 8;
const FIRST_ROOM: usize = 2 << 10;
/// Past this a sender looks for acks before it sends more.
const PLENTY: usize = 2 << 20;
/// Sequence numbers wrap, so fewer than half of them may be in flight.
const MOST_FRAMES: u64 = SEQUENCE_MASK / 4;

#[derive(Default)]
pub(super) struct Replay {
    is_needed: bool,
    /// The latest ack that came, which may not have been applied yet.
    heard: u64,
    records: Vec<u8>,
    /// The number after the newest frame's.
    end: u64,
    /// The oldest frame that is kept.
    oldest: Position,
    /// The next frame to send again, while there is one.
    unsent: Option<Position>,
}

#[derive(Clone, Copy, Default)]
struct Position {
    offset: usize,
    sequence: u64,
}

impl Replay {
    /// From now on every frame must be kept.
    pub(super) fn begin(&mut self) {
        self.is_needed = true;
    }

    #[inline(always)]
    pub(super) fn is_needed(&self) -> bool {
        self.is_needed
    }

    pub(super) fn is_long(&self) -> bool {
        self.records.len() - self.oldest.offset > PLENTY
    }

    pub(super) fn is_full(&self) -> bool {
        self.end - self.oldest.sequence >= MOST_FRAMES
    }

    /// The number of frames that have been dropped as acked.
    pub(super) fn acked(&self) -> u64 {
        self.oldest.sequence
    }

    /// Whether `keep` has room for a payload of `len` bytes as it is.
    #[inline(always)]
    pub(super) fn has_room(&self, len: usize) -> bool {
        self.records.capacity() - self.records.len() >= PREFIX + len
    }

    #[cold]
    pub(super) fn make_room(&mut self, len: usize) {
        // A bad ack fails its sender when it comes with a frame that is checked in full.
        let _ = self.apply_ack();
        self.compact();
        // Room for as much again keeps such moves rare.
        self.records.reserve((self.records.len() + PREFIX + len).max(FIRST_ROOM));
    }

    /// Keeps a frame that has just been sent, after every earlier one.
    #[inline(always)]
    pub(super) fn keep(&mut self, header: &Header, payload: &[u8]) {
        assert!(self.has_room(payload.len()));
        let len = self.records.len();
        // SAFETY: the vector has room for the record, all of which is written.
        unsafe {
            let record = self.records.as_mut_ptr().add(len);
            record.cast::<Header>().write(*header);
            record.add(size_of::<Header>()).cast::<u64>().write_unaligned(payload.len() as u64);
            self.records.set_len(len + PREFIX + payload.len());
            self.end += 1;
            buffer::copy(payload.as_ptr(), record.add(PREFIX), payload.len());
        }
    }

    #[inline(always)]
    pub(super) fn hear(&mut self, ack: u64) {
        self.heard = ack;
    }

    /// Whether the latest ack is for at least so many frames.
    pub(super) fn has_heard_of(&self, frames: u64) -> bool {
        self.heard.wrapping_sub(frames) & SEQUENCE_MASK <= SEQUENCE_MASK / 2
    }

    /// Drops the frames before the latest ack. A stale one, from another rail, drops none.
    pub(super) fn apply_ack(&mut self) -> Result<(), BadFrame> {
        let newly = self.heard.wrapping_sub(self.oldest.sequence) & SEQUENCE_MASK;
        if self.oldest.sequence == self.end || newly > SEQUENCE_MASK / 2 {
            return Ok(());
        }
        match (self.oldest.sequence + newly).cmp(&self.end) {
            std::cmp::Ordering::Greater => return Err("an ack for a frame that was never sent"),
            std::cmp::Ordering::Equal => {
                self.oldest = Position { offset: self.records.len(), sequence: self.end }
            }
            std::cmp::Ordering::Less => {
                (0..newly).for_each(|_| self.oldest = self.after(self.oldest))
            }
        }
        if self.unsent.is_some_and(|unsent| unsent.sequence < self.oldest.sequence) {
            self.resume_at(self.oldest);
        }
        if self.oldest.offset >= self.records.len() / 2 {
            self.compact();
        }
        Ok(())
    }

    fn compact(&mut self) {
        let dropped = std::mem::take(&mut self.oldest.offset);
        self.records.drain(..dropped);
        self.records.shrink_to(2 * PLENTY.max(self.records.len()));
        self.unsent.iter_mut().for_each(|unsent| unsent.offset -= dropped);
    }

    /// Everything that is not acked must be sent again.
    pub(super) fn rewind(&mut self) {
        let _ = self.apply_ack();
        self.resume_at(self.oldest);
    }

    fn resume_at(&mut self, position: Position) {
        self.unsent = (position.sequence != self.end).then_some(position);
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.unsent.is_some()
    }

    /// The next frame to send again, with its number.
    pub(super) fn unsent(&self) -> Option<(u64, Words, &[u8])> {
        let (words, payload) = self.record(self.unsent?);
        Some((self.unsent?.sequence, words, payload))
    }

    /// That frame has been sent.
    pub(super) fn advance(&mut self) {
        if let Some(unsent) = self.unsent {
            self.resume_at(self.after(unsent));
        }
    }

    fn record(&self, at: Position) -> (Words, &[u8]) {
        let (prefix, rest) = self.records[at.offset..].split_at(PREFIX);
        let (bytes, len) = prefix.split_first_chunk().expect("it is longer than a header");
        (
            Words::read(&Header { bytes: *bytes }),
            &rest[..bytemuck::pod_read_unaligned::<u64>(len) as usize],
        )
    }

    fn after(&self, at: Position) -> Position {
        Position { offset: at.offset + PREFIX + self.record(at).1.len(), sequence: at.sequence + 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keep(replay: &mut Replay, number: u64, len: usize) {
        if !replay.has_room(len) {
            replay.make_room(len);
        }
        replay.keep(&Words::new(1, number, 0).header(), &vec![number as u8; len]);
    }

    #[test]
    fn replay_starts_at_the_first_unacked_frame_across_a_wrap() {
        let start = Position { offset: 0, sequence: SEQUENCE_MASK - 1 };
        let mut replay = Replay {
            oldest: start,
            end: start.sequence,
            heard: start.sequence,
            ..Replay::default()
        };
        (0..5).for_each(|number| keep(&mut replay, number, number as usize));
        for (ack, is_possible) in [(1, true), (SEQUENCE_MASK, true), (4, false)] {
            replay.hear(ack);
            assert_eq!(replay.apply_ack().is_ok(), is_possible);
        }
        replay.rewind();
        for number in 3..5 {
            let payload = vec![number as u8; number as usize];
            let expected = (start.sequence + number, Words::new(1, number, 0), &payload[..]);
            assert_eq!(replay.unsent(), Some(expected));
            replay.advance();
        }
        assert_eq!(replay.unsent(), None);
    }

    #[test]
    fn acks_that_are_only_heard_keep_the_memory_small() {
        let mut replay = Replay::default();
        for number in 0..100_000 {
            keep(&mut replay, number, 8);
            replay.hear(number.saturating_sub(3));
        }
        assert!(replay.records.capacity() <= 4 * FIRST_ROOM);
        replay.rewind();
        assert_eq!(replay.unsent().map(|(sequence, ..)| sequence), Some(99_996));
    }
}
