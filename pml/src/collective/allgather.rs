//! Allgather.

use super::{
    Blocks, SMALL, Schedule, Shares, after, before,
    choice::{Call, choose, is_shared},
    hosts, multiples, powers, shared, two_level,
};
use crate::{
    Comm,
    loader::{Algorithm, CollectiveKind},
    raw::Buffer,
};

pub(super) fn allgather(s: &mut Schedule, comm: &Comm, send: Option<Buffer<'_>>, recv: Blocks<'_>) {
    let (rank, size) = (comm.rank().0, comm.size());
    let len = match recv {
        Blocks::Even(first) => first.len(),
        Blocks::Listed(all) => all.iter().map(|block| block.len).sum::<usize>() / size as usize,
    };
    let call = Call::new(CollectiveKind::Allgather, len).even(recv.even().is_some());
    if is_shared(s, comm, call)
        && let Some(steps) = shared::begin(s, comm)
    {
        return steps.allgather(send, recv);
    }
    let (choice, own) = (choose(s, comm, call), send.unwrap_or(recv.get(rank)));
    match choice.algorithm {
        Algorithm::TwoLevel => return two_level::allgather(s, comm, send, recv),
        Algorithm::Bruck if len < SMALL || recv.even().is_none() => {
            return bruck_packed(s, comm, choice.radix, own, recv);
        }
        _ => send.into_iter().for_each(|send| s.copy(send, recv.get(rank))),
    }
    match (choice.algorithm, recv) {
        (Algorithm::Direct, _) => direct(s, comm, own, |rank| recv.get(rank)),
        (Algorithm::Ring, _) => ring(s, comm, own, |rank| recv.get(rank)),
        (Algorithm::Bruck, Blocks::Even(first)) => {
            let shares = Shares::balanced(first.repeated(size), size);
            bruck_in_place(s, comm, choice.radix, (rank, size), |rank| rank, &shares);
        }
        (other, _) => unreachable!("{other:?} is no allgather"),
    }
}

/// Sends `own` to every other member, and receives each one's `block`.
pub(super) fn direct<'t>(
    s: &mut Schedule,
    comm: &Comm,
    own: Buffer<'t>,
    block: impl Fn(u32) -> Buffer<'t>,
) {
    let (rank, size) = (comm.rank().0, comm.size());
    (1..size).for_each(|step| s.send(comm, own, after(rank, step, size)));
    let sources = (1..size).map(|step| before(rank, step, size));
    sources.for_each(|from| s.recv(comm, block(from), from));
}

/// The same with two connections, however many members there are.
pub(super) fn ring<'t>(
    s: &mut Schedule,
    comm: &Comm,
    own: Buffer<'t>,
    block: impl Fn(u32) -> Buffer<'t>,
) {
    let (member, size, mut latest) = (hosts::ring(comm), comm.size(), own);
    let (next, previous) = (member(1), member(size - 1));
    for step in 1..size {
        s.send(comm, latest, next);
        latest = block(member(size - step));
        s.recv_and_wait(comm, latest, previous);
    }
}

/// Bruck's algorithm: each round multiplies the blocks that a member has, from its own on.
/// `pieces` gives the memory of so many blocks, from so many places after its own.
fn bruck<'t, P: IntoIterator<Item = Buffer<'t>>>(
    s: &mut Schedule,
    comm: &Comm,
    radix: u32,
    (own, size): (u32, u32),
    member: impl Fn(u32) -> u32,
    pieces: impl Fn(u32, u32) -> P,
) {
    for held in powers(radix, size) {
        let moves = multiples(held, radix, size).map(|by| (by, held.min(size - by)));
        for (by, count) in moves.clone() {
            let to = member(before(own, by, size));
            pieces(0, count).into_iter().for_each(|piece| s.send(comm, piece, to));
        }
        for (by, count) in moves {
            let from = member(after(own, by, size));
            pieces(by, count).into_iter().for_each(|piece| s.recv(comm, piece, from));
        }
        s.wait();
    }
}

/// Among `size` members, of which this one has number `own`. Blocks that go round the end of the
/// `shares` take a second message.
pub(super) fn bruck_in_place(
    s: &mut Schedule,
    comm: &Comm,
    radix: u32,
    (own, size): (u32, u32),
    member: impl Fn(u32) -> u32,
    shares: &Shares<'_>,
) {
    bruck(s, comm, radix, (own, size), member, |by, count| {
        let first = after(own, by, size);
        let ranges = [first..size.min(first + count), 0..(first + count).saturating_sub(size)];
        ranges.into_iter().filter(|range| !range.is_empty()).map(|it| shares.range(it).buffer())
    });
}

/// Short or uneven blocks are packed, from this member's own on.
fn bruck_packed(s: &mut Schedule, comm: &Comm, radix: u32, own: Buffer<'_>, recv: Blocks<'_>) {
    let (rank, size) = (comm.rank().0, comm.size());
    let block = |step| after(rank, step, size);
    let packed = room_to_pack(s, recv, size, block);
    s.copy(own, packed.get(0).buffer());
    let pieces = |by, count| [packed.range(by..by + count).buffer()];
    bruck(s, comm, radix, (rank, size), |rank| rank, pieces);
    let Blocks::Even(first) = recv else {
        return (0..size).for_each(|step| s.copy(packed.get(step).buffer(), recv.get(block(step))));
    };
    let all = Shares::balanced(first.repeated(size), size);
    s.copy(packed.range(0..size - rank).buffer(), all.range(rank..size).buffer());
    s.copy(packed.range(size - rank..size).buffer(), all.range(0..rank).buffer());
}

/// Working memory for the `size` blocks of `all`, packed. `rank` gives the owner of each place.
pub(super) fn room_to_pack(
    s: &mut Schedule,
    all: Blocks<'_>,
    size: u32,
    rank: impl Fn(u32) -> u32,
) -> Shares<'static> {
    if let Blocks::Even(first) = all {
        return Shares::balanced(s.blocks(size as usize, first.len()), size);
    }
    let lengths = (0..size).map(|place| all.get(rank(place)).len);
    Shares::listed(s.bytes(lengths.clone().sum()), lengths)
}
