//! Prefix reductions.

use super::{Elements, Operation, Schedule, after, exchange::doublings, worth_sharing};
use crate::Comm;

pub(super) fn scan<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    send: Elements<'t>,
    recv: Elements<'t>,
    inclusive: bool,
) {
    let (rank, size) = (comm.rank().0, comm.size());
    // With four members or fewer, doubling moves no more than sharing does.
    if size > 4 && worth_sharing(send.len(), comm) {
        return by_shares(s, comm, operation, send, recv, inclusive);
    }
    let arriving = s.like(send);
    // An exclusive scan is an inclusive one of the values moved up by a rank.
    let first = u32::from(!inclusive);
    if inclusive {
        s.assign(send, recv);
    } else {
        if rank + 1 < size {
            s.send(comm, send.buffer(), rank + 1);
        }
        if rank == 0 {
            return;
        }
        s.recv_and_wait(comm, arriving.buffer(), rank - 1);
        s.assign(arriving, recv);
    }
    for distance in doublings(size - first) {
        if distance < size - rank {
            s.send(comm, recv.buffer(), rank + distance);
        }
        if distance <= rank - first {
            s.recv_and_wait(comm, arriving.buffer(), rank - distance);
            s.combine(operation, arriving, recv);
        }
    }
}

/// Each member computes every rank's prefix of one share.
fn by_shares(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    send: Elements<'_>,
    recv: Elements<'_>,
    inclusive: bool,
) {
    let (rank, size) = (comm.rank().0, comm.size());
    let own = send.share(rank, size);
    let room = s.like(own.slice(0, own.count * size as usize));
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
