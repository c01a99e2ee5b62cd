//! The collectives that only move data. In each round every member writes, they meet, and they read.

use super::{
    super::{Blocks, after, before},
    area::{CELL, SHORT},
    steps::{Call, Kind, Steps},
};
use crate::raw::Buffer;
use std::ops::Range;

/// On a core of its own, a member moves this much at a time, which stays in that core's cache.
const PIECE: usize = 32 << 10;

/// One round: some of the bytes of every block.
struct Round {
    bytes: Range<usize>,
    meeting: u64,
    /// Its number, if it is a long collective's. A short one's data lies in the slots.
    long: Option<u64>,
}

impl Round {
    /// A line is cheap to write for the core that has read it last. So every other time that a cell
    /// is used, writers and readers change places.
    fn is_turned(&self) -> bool {
        self.long.is_some_and(|number| number & 2 != 0)
    }
}

impl Steps<'_, '_> {
    pub(in crate::collective) fn broadcast(self, buffer: Buffer<'_>, root: u32) {
        let (call, is_root) = (Call::new(Kind::Broadcast, root, buffer.len), self.rank == root);
        self.in_rounds(
            (call, buffer.len, 1),
            |steps, round| {
                if is_root {
                    steps.write(buffer, round, root, 0);
                }
            },
            |steps, round| {
                if !is_root {
                    steps.read(buffer, round, root, 0);
                }
            },
        );
    }

    /// The blocks are even.
    pub(in crate::collective) fn allgather(self, send: Option<Buffer<'_>>, blocks: Blocks<'_>) {
        let (rank, size, own) = (self.rank, self.size, blocks.get(self.rank));
        send.into_iter().for_each(|send| self.s.copy(send, own));
        let place = |round: &Round, member| after(member, round.is_turned().into(), size);
        self.in_rounds(
            (Call::new(Kind::Allgather, 0, own.len), own.len, 1),
            |steps, round| steps.write(own, round, place(round, rank), 0),
            |steps, round| {
                for from in (1..size).map(|step| before(rank, step, size)) {
                    steps.read(blocks.get(from), round, place(round, from), 0);
                }
            },
        );
    }

    /// The blocks are even.
    pub(in crate::collective) fn alltoall(self, send: Option<Blocks<'_>>, recv: Blocks<'_>) {
        let (rank, size, len) = (self.rank, self.size, recv.get(0).len);
        // If the lengths differ, this spoils the call before any block is read.
        send.into_iter().for_each(|send| self.s.copy(send.get(rank), recv.get(rank)));
        let send = send.unwrap_or(recv);
        let others = || (1..size).map(|step| after(rank, step, size));
        let place =
            |round: &Round, from, to| if round.is_turned() { (to, from) } else { (from, to) };
        self.in_rounds(
            (Call::new(Kind::Alltoall, 0, len), len, size),
            |steps, round| {
                for to in others() {
                    let (owner, index) = place(round, rank, to);
                    steps.write(send.get(to), round, owner, index);
                }
            },
            |steps, round| {
                for from in others() {
                    let (owner, index) = place(round, from, rank);
                    steps.read(recv.get(from), round, owner, index);
                }
            },
        );
    }

    /// Where members share cores, each round costs them all a turn, so rounds are as long as can be.
    pub(super) fn piece_len(&self) -> usize {
        if self.is_oversubscribed() { CELL } else { PIECE }
    }

    /// Moves blocks of `len` bytes, of which each member writes at most so many.
    fn in_rounds(
        mut self,
        (call, len, blocks): (Call, usize, u32),
        write: impl Fn(&Self, &Round),
        read: impl Fn(&Self, &Round),
    ) {
        let (area, is_long) = (self.area, len > SHORT / blocks as usize);
        let piece = self.piece_len().min((CELL / blocks as usize) & !63);
        for start in (0..len.max(1)).step_by(piece) {
            let (meeting, long) = (area.meetings.get(), is_long.then(|| area.rounds.get()));
            let round = Round { bytes: start..len.min(start + piece), meeting, long };
            if self.s.is_sound() {
                write(&self, &round);
            }
            if !self.meet(call) {
                return;
            }
            area.rounds.add(is_long.into());
            read(&self, &round);
        }
    }

    /// Piece `index` of the cell or the slot of `owner`.
    fn piece(&self, round: &Round, owner: u32, index: u32) -> *mut u8 {
        let len = round.bytes.len();
        let (start, offset, room) = match round.long {
            Some(number) => {
                (self.area.cell(number, owner), index as usize * len.next_multiple_of(64), CELL)
            }
            None => (self.area.slot(round.meeting, 0, owner).1, index as usize * len, SHORT),
        };
        assert!(offset + len <= room);
        start.wrapping_add(offset)
    }

    fn write(&self, block: Buffer<'_>, round: &Round, owner: u32, index: u32) {
        assert!(round.bytes.end <= block.len);
        // SAFETY: the buffers of a blocking schedule are valid, and until the meeting the piece is
        // this member's alone.
        unsafe {
            let piece = self.piece(round, owner, index);
            block.read(round.bytes.start, std::slice::from_raw_parts_mut(piece, round.bytes.len()));
        }
    }

    fn read(&self, block: Buffer<'_>, round: &Round, owner: u32, index: u32) {
        assert!(round.bytes.end <= block.len);
        // SAFETY: as above. Until the next meeting, no member writes the piece.
        unsafe {
            let piece = self.piece(round, owner, index);
            block.write(round.bytes.start, std::slice::from_raw_parts(piece, round.bytes.len()));
        }
    }
}
