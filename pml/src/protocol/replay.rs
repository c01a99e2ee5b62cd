//! Control frames that are kept until they are acked, for rails that can fail.

use crate::wire::{BadFrame, SEQUENCE_MASK, Words};

/// A record is a header's three words and the payload's length, then the payload.
const PREFIX: usize = 32;
/// Past this a sender looks for acks before it sends more.
const PLENTY: usize = 2 << 20;
/// Sequence numbers wrap, so fewer than half of them may be in flight.
const MOST_FRAMES: u64 = SEQUENCE_MASK / 4;

#[derive(Default)]
pub(crate) struct Replay {
    records: Vec<u8>,
    /// The oldest frame that is not acked.
    oldest: Position,
    /// The next frame to send again.
    cursor: Position,
    /// The number after the newest frame's.
    end: u64,
}

#[derive(Clone, Copy, Default)]
struct Position {
    offset: usize,
    sequence: u64,
}

impl Replay {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.oldest.sequence == self.end
    }

    pub(super) fn is_long(&self) -> bool {
        self.records.len() - self.oldest.offset > PLENTY
    }

    pub(super) fn is_full(&self) -> bool {
        self.end - self.oldest.sequence >= MOST_FRAMES
    }

    /// The number of frames that the peer has acked.
    pub(crate) fn acked(&self) -> u64 {
        self.oldest.sequence
    }

    /// Keeps a frame that has just been sent, after every earlier one.
    #[inline]
    pub(super) fn keep(&mut self, words: Words, payload: &[u8]) {
        let [stamp, first, second] = words.0;
        self.records.extend_from_slice(bytemuck::bytes_of(&[
            stamp,
            first,
            second,
            payload.len() as u64,
        ]));
        self.records.extend_from_slice(payload);
        self.end += 1;
        self.cursor = Position { offset: self.records.len(), sequence: self.end };
    }

    /// Drops the frames before `ack`. A stale ack, from another rail, drops none.
    pub(super) fn acknowledge(&mut self, ack: u64) -> Result<(), BadFrame> {
        let newly = ack.wrapping_sub(self.oldest.sequence) & SEQUENCE_MASK;
        if newly > SEQUENCE_MASK / 2 {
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
        if self.cursor.sequence < self.oldest.sequence {
            self.cursor = self.oldest;
        }
        if self.oldest.offset >= self.records.len() / 2 {
            self.records.drain(..self.oldest.offset);
            self.records.shrink_to(2 * PLENTY.max(self.records.len()));
            self.cursor.offset -= std::mem::take(&mut self.oldest.offset);
        }
        Ok(())
    }

    /// Everything that is not acked must be sent again.
    pub(crate) fn rewind(&mut self) {
        self.cursor = self.oldest;
    }

    #[inline]
    pub(super) fn has_unsent(&self) -> bool {
        self.cursor.sequence != self.end
    }

    /// The next frame to send again, with its number.
    pub(super) fn unsent(&self) -> Option<(u64, Words, &[u8])> {
        self.has_unsent().then(|| {
            let (words, payload) = self.record(self.cursor);
            (self.cursor.sequence, words, payload)
        })
    }

    pub(super) fn advance(&mut self) {
        self.cursor = self.after(self.cursor);
    }

    fn record(&self, at: Position) -> (Words, &[u8]) {
        let (prefix, rest) = self.records[at.offset..].split_at(PREFIX);
        let [stamp, first, second, len]: [u64; 4] = bytemuck::pod_read_unaligned(prefix);
        (Words([stamp, first, second]), &rest[..len as usize])
    }

    fn after(&self, at: Position) -> Position {
        Position { offset: at.offset + PREFIX + self.record(at).1.len(), sequence: at.sequence + 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replay_starts_at_the_first_unacked_frame_across_a_wrap() {
        let start = Position { offset: 0, sequence: SEQUENCE_MASK - 1 };
        let mut replay =
            Replay { records: Vec::new(), oldest: start, cursor: start, end: start.sequence };
        for number in 0..5u8 {
            replay.keep(Words::new(1, number.into(), 0), &vec![number; number.into()]);
        }
        replay.acknowledge(1).unwrap();
        replay.acknowledge(SEQUENCE_MASK).unwrap();
        assert!(replay.acknowledge(4).is_err());
        replay.rewind();
        for number in 3..5u8 {
            let expected = (
                start.sequence + u64::from(number),
                Words::new(1, number.into(), 0),
                &vec![number; number.into()][..],
            );
            assert_eq!(replay.unsent(), Some(expected));
            replay.advance();
        }
        assert_eq!(replay.unsent(), None);
    }
}
