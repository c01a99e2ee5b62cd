//! Alltoall.

use super::{
    Blocks, Elements, Schedule, Shares, after, before,
    choice::{Call, choose, is_shared},
    multiples, powers, shared, two_level,
};
use crate::{
    Comm,
    loader::{Algorithm, CollectiveKind},
};

/// How many members one exchanges with at a time.
const AT_A_TIME: u32 = 32;

#[inline]
pub(super) fn alltoall(s: &mut Schedule, comm: &Comm, send: Option<Blocks<'_>>, recv: Blocks<'_>) {
    let even = send.unwrap_or(recv).even().zip(recv.even());
    let call = Call::of_blocks(CollectiveKind::Alltoall, even.map(|(_, recv)| recv.len()));
    if is_shared(s, comm, call)
        && let Some(steps) = shared::begin(s, comm)
    {
        return steps.alltoall(send, recv);
    }
    let choice = choose(s, comm, call.in_place(send.is_none()));
    match (choice.algorithm, send, even) {
        (Algorithm::Direct, Some(send), Some(_)) if comm.size() == 2 => {
            let rank = comm.rank().0;
            s.send(comm, send.get(1 - rank), 1 - rank);
            s.copy(send.get(rank), recv.get(rank));
            s.recv_and_wait(comm, recv.get(1 - rank), 1 - rank);
        }
        (Algorithm::Direct, Some(send), _) => direct(s, comm, send, recv),
        (Algorithm::Pairwise, ..) => pairwise(s, comm, send, recv),
        (Algorithm::Bruck, _, Some(firsts)) => bruck(s, comm, choice.radix, firsts),
        (Algorithm::GatherScatter, _, Some(firsts)) => gather_scatter(s, comm, firsts),
        (Algorithm::TwoLevel, _, Some(firsts)) => two_level::alltoall(s, comm, firsts),
        (other, ..) => unreachable!("{other:?} cannot serve this alltoall"),
    }
}

fn direct(s: &mut Schedule, comm: &Comm, send: Blocks<'_>, recv: Blocks<'_>) {
    let (rank, size) = (comm.rank().0, comm.size());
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

/// Where ranks share cores, the work of them all counts, not the longest path. So each sends all
/// its blocks to rank 0, which sorts them.
fn gather_scatter(s: &mut Schedule, comm: &Comm, (send, recv): (Elements<'_>, Elements<'_>)) {
    let (size, len) = (comm.size(), recv.len());
    let [send, recv] = [send, recv].map(|first| first.repeated(size).buffer());
    if comm.rank().0 != 0 {
        s.send(comm, send, 0);
        s.wait();
        return s.recv_and_wait(comm, recv, 0);
    }
    let side = size as usize;
    let [by_sender, by_receiver] = [(); 2].map(|()| s.blocks(side * side, len));
    let row = |area: Elements<'static>, rank: u32| area.slice(rank as usize * side, side).buffer();
    (1..size).for_each(|from| s.recv(comm, row(by_sender, from), from));
    s.copy(send, row(by_sender, 0));
    s.wait();
    for to in (0..size).rev() {
        let column = to as usize;
        let runs = (0..side).map(move |from| [from * side + column, column * side + from, 1]);
        s.copy_runs(by_sender, by_receiver, runs);
        match to {
            0 => s.copy(row(by_receiver, 0), recv),
            _ => s.send(comm, row(by_receiver, to), to),
        }
    }
}

/// In each step the members whose ranks add up to it swap blocks. So in place, one spare block is
/// enough.
fn pairwise(s: &mut Schedule, comm: &Comm, send: Option<Blocks<'_>>, recv: Blocks<'_>) {
    let (rank, size) = (comm.rank().0, comm.size());
    let lengths = (0..size).filter(|_| send.is_none()).map(|rank| recv.get(rank).len);
    let spare = s.bytes(lengths.max().unwrap_or(0));
    for partner in (0..size).map(|step| before(step, rank, size)).filter(|&it| it != rank) {
        let block = recv.get(partner);
        let outgoing = send.map_or(spare.slice(0, block.len).buffer(), |send| send.get(partner));
        if outgoing.len > 0 {
            if send.is_none() {
                s.copy(block, outgoing);
            }
            s.send(comm, outgoing, partner);
        }
        if block.len > 0 {
            s.recv_and_wait(comm, block, partner);
        }
    }
    send.into_iter().for_each(|send| s.copy(send.get(rank), recv.get(rank)));
}

/// Bruck's algorithm: a block that has `d` ranks to go moves in the round of each digit of `d`.
fn bruck(s: &mut Schedule, comm: &Comm, radix: u32, (send, recv): (Elements<'_>, Elements<'_>)) {
    let (rank, size, count) = (comm.rank().0, comm.size(), comm.size() as usize);
    let [held, outgoing, incoming] = [(); 3].map(|()| s.blocks(count, recv.len()));
    let (given, rotated) =
        (Shares::balanced(send.repeated(size), size), Shares::balanced(held, size));
    s.copy(given.range(rank..size).buffer(), rotated.range(0..size - rank).buffer());
    s.copy(given.range(0..rank).buffer(), rotated.range(size - rank..size).buffer());
    for power in powers(radix, size) {
        let (run, period) = (power as usize, power as usize * radix as usize);
        // For each distance: the runs of `held` that go so far, and where their message lies.
        let messages = multiples(power, radix, size).scan(0, |next, by| {
            let (first, offset) = (by as usize, *next);
            let runs = (first..count).step_by(period);
            let runs = runs.map(move |at| [at, offset + at / period * run, run.min(count - at)]);
            *next = runs.clone().next_back().map_or(offset, |[_, at, len]| at + len);
            Some((by, runs, offset, *next - offset))
        });
        for (by, runs, offset, len) in messages.clone() {
            s.copy_runs(held, outgoing, runs);
            s.send(comm, outgoing.slice(offset, len).buffer(), after(rank, by, size));
        }
        for (by, _, offset, len) in messages.clone() {
            s.recv(comm, incoming.slice(offset, len).buffer(), before(rank, by, size));
        }
        s.wait();
        for (_, runs, ..) in messages {
            s.copy_runs(incoming, held, runs.map(|[to, from, len]| [from, to, len]));
        }
    }
    let by_sender = (0..size).map(move |by| [by as usize, before(rank, by, size) as usize, 1]);
    s.copy_runs(held, incoming, by_sender);
    s.copy(incoming.buffer(), recv.repeated(size).buffer());
}
