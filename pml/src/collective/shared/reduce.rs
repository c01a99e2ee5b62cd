//! Reductions. Each combines in the order of an algorithm that uses messages, so a result is the
//! same with and without a segment.

use super::{
    super::{Elements, Operation, Schedule, after, before, scratch::ALIGNMENT},
    area::{CELL, SHORT, Slot},
    steps::{Call, Kind, Level, Steps},
};
use crate::raw::Buffer;

/// Pieces are cut between elements, so one may be longer than planned by two of them.
pub(super) const LARGEST_ELEMENT: usize = CELL / 4;

/// What is combined before it is copied on, so that it is still in the nearest cache.
const BLOCK: usize = 8 << 10;

/// Packed elements in the segment, and the room in which they are laid out if they are not dense.
struct Operand<'t> {
    packed: Buffer<'static>,
    elements: Elements<'t>,
}

impl<'t> Operand<'t> {
    #[inline]
    fn new(data: *mut u8, like: Elements<'t>, room: Option<Elements<'t>>) -> Self {
        let elements = like.at(room.map_or(data, |room| room.data));
        Self { packed: Buffer::bytes(data, like.len()), elements }
    }

    #[inline]
    fn unpack(&self, s: &mut Schedule) -> Elements<'t> {
        if self.elements.data != self.packed.data {
            s.copy(self.packed, self.elements.buffer());
        }
        self.elements
    }

    fn pack(&self, s: &mut Schedule) {
        if self.elements.data != self.packed.data {
            s.copy(self.elements.buffer(), self.packed);
        }
    }
}

#[inline]
fn room_to_unpack<'t>(s: &mut Schedule, like: Elements<'t>) -> Option<Elements<'t>> {
    (!like.is_dense()).then(|| s.like(like))
}

impl Steps<'_, '_> {
    /// At most [`SHORT`] bytes, up the tree. Every member combines the top level for itself.
    #[inline]
    pub(in crate::collective) fn allreduce_by_tree<'t>(
        mut self,
        operation: &Operation,
        send: Elements<'t>,
        recv: Elements<'t>,
    ) {
        let (area, rank, len) = (self.area, self.rank, send.len());
        assert!(len <= SHORT);
        // Data that is long enough to need more than a slot's alignment starts on a new line.
        let padding = if len > size_of::<Slot>() { ALIGNMENT - size_of::<Slot>() } else { 0 };
        let data =
            |meeting, level, member| area.slot(meeting, level, member).1.wrapping_add(padding);
        self.has_one_meeting = true;
        self.s.copy(send.buffer(), Buffer::bytes(data(area.meetings.get(), 0, rank), len));
        let (room, mut own) = (room_to_unpack(self.s, send), send);
        self.meet_by_levels(Call::new(Kind::Allreduce, 0, len), |s, level| {
            let Level { meeting, number, members, is_top } = level;
            let total = if is_top && own.data != recv.data { recv } else { s.like(send) };
            for (index, member) in members.rev().enumerate() {
                // Its own slot has left its cache by now.
                let operand = match member == rank {
                    true => own,
                    false => Operand::new(data(meeting, number, member), send, room).unpack(s),
                };
                match index {
                    0 => s.assign(operand, total),
                    _ => s.combine(operation, operand, total),
                }
            }
            own = total;
            match is_top {
                true => s.assign(total, recv),
                false => {
                    s.copy(total.buffer(), Buffer::bytes(data(meeting, number + 1, rank), len))
                }
            }
        });
    }

    /// A commutative operation. Each member's share of the data lies in a cell, into which the others
    /// combine theirs in turn, round the ring. The result goes to `root`, or with none to all.
    pub(in crate::collective) fn reduce_by_ring<'t>(
        mut self,
        operation: &Operation,
        send: Elements<'t>,
        recv: Elements<'t>,
        root: Option<u32>,
    ) {
        let Self { area, rank, size, .. } = self;
        let kind = if root.is_some() { Kind::Reduce } else { Kind::Allreduce };
        let call = Call::new(kind, root.unwrap_or(0), send.len());
        let wants_result = root.is_none_or(|root| root == rank);
        let rounds = send.len().div_ceil(size as usize * self.piece_len().min(CELL / 2)).max(1);
        let piece = |whole: Elements<'t>, share, round| {
            whole.share(share, size).share(round, rounds as u32)
        };
        let room = room_to_unpack(self.s, piece(send, 0, 0));
        for round in 0..rounds as u32 {
            let number = area.rounds.get();
            let cell =
                |share| Buffer::bytes(area.cell(number, share), piece(send, share, round).len());
            let first = before(rank, 1, size);
            assert!(cell(0).len <= CELL);
            self.s.copy(piece(send, first, round).buffer(), cell(first));
            if !self.meet(call) {
                return;
            }
            area.rounds.add(1);
            for share in (2..size + 1).map(|step| before(rank, step, size)) {
                if share != before(rank, 2, size) && !self.step_after(first) {
                    return;
                }
                let result = (share == rank && wants_result).then(|| piece(recv, share, round));
                combine(
                    self.s,
                    operation,
                    piece(send, share, round),
                    cell(share).data,
                    room,
                    result,
                );
            }
            if !self.meet(call) {
                return;
            }
            for share in (1..size).map(|step| after(rank, step, size)).filter(|_| wants_result) {
                self.s.copy(cell(share), piece(recv, share, round).buffer());
            }
        }
    }
}

/// Combines `own` into a cell, and copies the outcome to `result`.
fn combine<'t>(
    s: &mut Schedule,
    operation: &Operation,
    own: Elements<'t>,
    cell: *mut u8,
    room: Option<Elements<'t>>,
    result: Option<Elements<'t>>,
) {
    let size = own.size();
    let each = (BLOCK / size.max(1)).max(1);
    for first in (0..own.count).step_by(each) {
        let own = own.slice(first, each.min(own.count - first));
        let total = Operand::new(cell.wrapping_add(first * size), own, room);
        let elements = total.unpack(s);
        s.combine(operation, own, elements);
        total.pack(s);
        if let Some(result) = result {
            s.assign(elements, result.slice(first, own.count));
        }
    }
}
