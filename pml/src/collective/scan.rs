//! Prefix reductions.

use super::{
    Elements, Operation, Schedule, after,
    choice::{Call, choose},
    multiples, pipeline, powers, two_level,
};
use crate::{
    Comm,
    loader::{Algorithm, CollectiveKind},
};

pub(super) fn scan<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    send: Elements<'t>,
    recv: Elements<'t>,
    inclusive: bool,
) {
    let choice = choose(s, comm, Call::new(CollectiveKind::Scan, send.len()).by(operation));
    let buffers = (send, recv);
    match choice.algorithm {
        Algorithm::RecursiveDoubling => {
            recursive_doubling(s, comm, (operation, choice.radix), buffers, inclusive);
        }
        Algorithm::Direct => direct(s, comm, operation, buffers, inclusive),
        Algorithm::Pipeline => pipeline::scan(s, comm, (operation, choice), buffers, inclusive),
        Algorithm::TwoLevel => two_level::scan(s, comm, operation, buffers, inclusive),
        other => unreachable!("{other:?} is no scan"),
    }
}

fn recursive_doubling<'t>(
    s: &mut Schedule,
    comm: &Comm,
    (operation, radix): (&Operation, u32),
    (send, recv): (Elements<'t>, Elements<'t>),
    inclusive: bool,
) {
    let (rank, size) = (comm.rank().0, comm.size());
    let room = s.like(send.repeated(radix.min(size) - 1));
    let arriving = |index: usize| room.slice(index * send.count, send.count);
    // What is passed on includes this member's operand.
    let through = if inclusive { recv } else { s.like(send) };
    s.assign(send, through);
    for power in powers(radix, size) {
        let higher = multiples(power, radix, size - rank);
        higher.for_each(|by| s.send(comm, through.buffer(), rank + by));
        let lower = multiples(power, radix, rank + 1).enumerate();
        lower.clone().for_each(|(index, by)| s.recv(comm, arriving(index).buffer(), rank - by));
        if power <= rank {
            s.wait();
        }
        for (index, by) in lower {
            if inclusive || power.saturating_mul(radix) < size - rank {
                s.combine(operation, arriving(index), through);
            }
            match (inclusive, by) {
                (true, _) => {}
                (false, 1) => s.assign(arriving(index), recv),
                (false, _) => s.combine(operation, arriving(index), recv),
            }
        }
    }
}

/// Each member computes every rank's prefix of one share.
fn direct(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    (send, recv): (Elements<'_>, Elements<'_>),
    inclusive: bool,
) {
    let (rank, size) = (comm.rank().0, comm.size());
    let own = send.share(rank, size);
    let room = s.like(own.repeated(size));
    let prefix = |rank: u32| room.slice(own.count * rank as usize, own.count);
    let others = (1..size).map(|step| after(rank, step, size));
    s.assign(own, prefix(rank));
    for other in others.clone() {
        s.send(comm, send.share(other, size).buffer(), other);
        s.recv(comm, prefix(other).buffer(), other);
    }
    s.wait();
    (1..size).for_each(|rank| s.combine(operation, prefix(rank - 1), prefix(rank)));
    let result = |rank: u32| rank.checked_sub(u32::from(!inclusive)).map(prefix);
    if let Some(result) = result(rank) {
        s.assign(result, recv.share(rank, size));
        others.clone().for_each(|from| s.recv(comm, recv.share(from, size).buffer(), from));
    }
    for (to, result) in others.filter_map(|to| Some((to, result(to)?))) {
        s.send(comm, result.buffer(), to);
    }
}
