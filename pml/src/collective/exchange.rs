//! Allgather and alltoall.

use super::{Blocks, Elements, FEW, SMALL, Schedule, after, before};
use crate::{Comm, raw::Buffer};

/// How many members one exchanges with at a time.
const AT_A_TIME: u32 = 32;

/// The longest alltoall block that is worth forwarding several times to save messages.
const FORWARDED: usize = 256;

/// The longest alltoall block that is worth sending through one member, to save messages.
const SORTED: usize = 64;

/// The powers of two below `size`.
pub(super) fn doublings(size: u32) -> impl Iterator<Item = u32> {
    (0..u32::BITS).map(|bit| 1 << bit).take_while(move |&distance| distance < size)
}

pub(super) fn allgather(s: &mut Schedule, comm: &Comm, send: Option<Buffer<'_>>, recv: Blocks<'_>) {
    let (rank, size) = (comm.rank().0, comm.size());
    let total = || (0..size).map(|rank| recv.get(rank).len).sum::<usize>();
    if size > FEW && total() < SMALL * size as usize {
        return allgather_by_doubling(s, comm, send, recv);
    }
    if let Some(send) = send {
        s.copy(send, recv.get(rank));
    }
    let own = send.unwrap_or(recv.get(rank));
    circulate(s, comm, (rank, size), |rank| rank, own, |rank| recv.get(rank));
}

/// Gives each of `size` members every other one's block, moving each byte to each of them once.
/// This member has number `index`, and `member` gives the rank of a number.
pub(super) fn circulate<'t>(
    s: &mut Schedule,
    comm: &Comm,
    (index, size): (u32, u32),
    member: impl Fn(u32) -> u32,
    own: Buffer<'t>,
    block: impl Fn(u32) -> Buffer<'t>,
) {
    if size <= FEW {
        (1..size).for_each(|step| s.send(comm, own, member(after(index, step, size))));
        let sources = (1..size).map(|step| before(index, step, size));
        return sources.for_each(|from| s.recv(comm, block(from), member(from)));
    }
    // A ring needs two connections, however many members there are.
    let (next, previous) = (member(after(index, 1, size)), member(before(index, 1, size)));
    let mut latest = own;
    for step in 1..size {
        s.send(comm, latest, next);
        latest = block(before(index, step, size));
        s.recv_and_wait(comm, latest, previous);
    }
}

/// Bruck's algorithm: each round doubles the blocks held, which are packed from one's own on.
fn allgather_by_doubling(
    s: &mut Schedule,
    comm: &Comm,
    send: Option<Buffer<'_>>,
    recv: Blocks<'_>,
) {
    let (rank, size) = (comm.rank().0, comm.size());
    let block = |step| recv.get(after(rank, step, size));
    let len = |steps: std::ops::Range<u32>| steps.map(|step| block(step).len).sum::<usize>();
    let packed = s.bytes(len(0..size));
    s.copy(send.unwrap_or(block(0)), packed.slice(0, block(0).len).buffer());
    for held in doublings(size) {
        let more = held.min(size - held);
        s.send(comm, packed.slice(0, len(0..more)).buffer(), before(rank, held, size));
        let arriving = packed.slice(len(0..held), len(held..held + more));
        s.recv_and_wait(comm, arriving.buffer(), after(rank, held, size));
    }
    let mut offset = 0;
    for block in (0..size).map(block) {
        s.copy(packed.slice(offset, block.len).buffer(), block);
        offset += block.len;
    }
}

#[inline]
pub(super) fn alltoall(s: &mut Schedule, comm: &Comm, send: Option<Blocks<'_>>, recv: Blocks<'_>) {
    let (rank, size) = (comm.rank().0, comm.size());
    match (send, recv) {
        (_, Blocks::Even(first)) if size > 2 * FEW && first.len() <= FORWARDED => {
            alltoall_by_forwarding(s, comm, send.unwrap_or(recv), recv, first.len());
        }
        (None, Blocks::Even(recv @ send)) | (Some(Blocks::Even(send)), Blocks::Even(recv))
            if size > 4 && recv.len() <= SORTED && comm.is_oversubscribed() =>
        {
            alltoall_through_one(s, comm, send, recv);
        }
        (None, _) => alltoall_in_place(s, comm, recv),
        (Some(send), Blocks::Even(_)) if size == 2 => {
            s.send(comm, send.get(1 - rank), 1 - rank);
            s.copy(send.get(rank), recv.get(rank));
            s.recv_and_wait(comm, recv.get(1 - rank), 1 - rank);
        }
        (Some(send), _) => {
            for first in (1..size).step_by(AT_A_TIME as usize) {
                s.wait();
                let steps = first..size.min(first.saturating_add(AT_A_TIME));
                // Empty blocks are not sent, so a sparse exchange connects only those who talk.
                let targets = steps.clone().map(|step| after(rank, step, size));
                for to in targets.filter(|&to| send.get(to).len > 0) {
                    s.send(comm, send.get(to), to);
                }
                let sources = steps.map(|step| before(rank, step, size));
                for from in sources.filter(|&from| recv.get(from).len > 0) {
                    s.recv(comm, recv.get(from), from);
                }
            }
            s.copy(send.get(rank), recv.get(rank));
        }
    }
}

/// Where ranks share cores, the work of them all counts, not the longest path. So each sends all
/// its blocks to rank 0, which sorts them.
fn alltoall_through_one(s: &mut Schedule, comm: &Comm, send: Elements<'_>, recv: Elements<'_>) {
    let (size, len) = (comm.size(), recv.len());
    let [send, recv] =
        [send, recv].map(|first| first.slice(0, first.count * size as usize).buffer());
    if comm.rank().0 != 0 {
        s.send(comm, send, 0);
        s.wait();
        return s.recv_and_wait(comm, recv, 0);
    }
    let [by_sender, by_receiver] = [(); 2].map(|()| s.bytes((size * size) as usize * len));
    let blocks = |area: Elements<'static>, row: u32, column: u32, count: u32| {
        area.slice((row * size + column) as usize * len, count as usize * len).buffer()
    };
    (1..size).for_each(|from| s.recv(comm, blocks(by_sender, from, 0, size), from));
    s.copy(send, blocks(by_sender, 0, 0, size));
    s.wait();
    for to in (0..size).rev() {
        for from in 0..size {
            s.copy(blocks(by_sender, from, to, 1), blocks(by_receiver, to, from, 1));
        }
        match to {
            0 => s.copy(blocks(by_receiver, 0, 0, size), recv),
            _ => s.send(comm, blocks(by_receiver, to, 0, size), to),
        }
    }
}

/// In each step the members whose ranks add up to it swap blocks, so one spare block is enough.
fn alltoall_in_place(s: &mut Schedule, comm: &Comm, blocks: Blocks<'_>) {
    let (rank, size) = (comm.rank().0, comm.size());
    let spare = s.bytes((0..size).map(|rank| blocks.get(rank).len).max().unwrap_or(0));
    for partner in (0..size).map(|step| before(step, rank, size)) {
        let block = blocks.get(partner);
        if partner != rank && block.len > 0 {
            let outgoing = spare.slice(0, block.len).buffer();
            s.copy(block, outgoing);
            s.send(comm, outgoing, partner);
            s.recv_and_wait(comm, block, partner);
        }
    }
}

/// Bruck's algorithm: a block that has `d` ranks to go moves in the round of each bit of `d`.
fn alltoall_by_forwarding(
    s: &mut Schedule,
    comm: &Comm,
    send: Blocks<'_>,
    recv: Blocks<'_>,
    len: usize,
) {
    let (rank, size) = (comm.rank().0, comm.size());
    let mut area = |blocks: u32| Elements::dense(s.bytes(blocks as usize * len).data, 0, len);
    let (held, outgoing, incoming) = (area(size), area(size / 2), area(size / 2));
    let blocks = |area: Elements<'static>, first: u32, count: u32| {
        area.slice(first as usize, count as usize).buffer()
    };
    (0..size).for_each(|step| s.copy(send.get(after(rank, step, size)), blocks(held, step, 1)));
    for bit in doublings(size) {
        // (where in `held`, where in the message, how many)
        let runs = (bit..size)
            .step_by(2 * bit as usize)
            .map(|at| (at, (at - bit) / 2, bit.min(size - at)));
        let moved = runs.clone().map(|run| run.2).sum();
        runs.clone().for_each(|(at, to, n)| s.copy(blocks(held, at, n), blocks(outgoing, to, n)));
        s.send(comm, blocks(outgoing, 0, moved), after(rank, bit, size));
        s.recv_and_wait(comm, blocks(incoming, 0, moved), before(rank, bit, size));
        runs.for_each(|(at, from, n)| s.copy(blocks(incoming, from, n), blocks(held, at, n)));
    }
    (0..size).for_each(|step| s.copy(blocks(held, step, 1), recv.get(before(rank, step, size))));
}
