//! Allreduce. An element of the result is computed once, or in one order, so all members get the
//! same bits.

use super::{
    Elements, FEW, Operation, Schedule, allgather, broadcast,
    butterfly::Butterfly,
    choice::{Call, Choice, choose, is_shared},
    fold::{Order, combine_shares, up_the_tree},
    reduce_scatter, shared,
    tree::Tree,
    two_level,
};
use crate::{
    Comm,
    loader::{Algorithm, CollectiveKind},
};

/// What one member combines at a time, of a long allreduce among four or more.
const SEGMENT_SHARE: usize = 64 << 10;

#[inline]
pub(super) fn allreduce<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    send: Elements<'t>,
    recv: Elements<'t>,
) {
    let call = Call::new(CollectiveKind::Allreduce, send.len()).by(operation);
    if is_shared(s, comm, call) {
        return through_segment(s, comm, operation, (send, recv));
    }
    let choice = choose(s, comm, call);
    if choice.algorithm == Algorithm::RecursiveDoubling && comm.size() == 2 {
        swap(s, comm, operation, (send, recv));
    } else {
        among_more(s, comm, (operation, choice), (send, recv));
    }
}

/// While there is no segment, messages combine in the same order, and so give the same bits.
#[inline(always)]
fn through_segment<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    (send, recv): (Elements<'t>, Elements<'t>),
) {
    let is_short = send.len() <= shared::SHORT;
    if let Some(steps) = shared::begin_reduction(s, comm, send) {
        return match is_short {
            true => steps.allreduce_by_tree(operation, send, recv),
            false => steps.reduce_by_ring(operation, send, recv, None),
        };
    }
    match is_short {
        true if comm.size() == 2 => swap(s, comm, operation, (send, recv)),
        true => knomial(s, comm, operation, FEW, (send, recv)),
        false => ring(s, comm, operation, (send, recv)),
    }
}

#[inline(always)]
fn swap<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    (send, recv): (Elements<'t>, Elements<'t>),
) {
    let rank = comm.rank().0;
    s.send(comm, send.buffer(), 1 - rank);
    let theirs = if rank == 0 && send.data != recv.data { recv } else { s.like(send) };
    s.recv_and_wait(comm, theirs.buffer(), 1 - rank);
    if rank == 0 {
        s.combine(operation, send, theirs);
        s.assign(theirs, recv);
    } else {
        s.assign(send, recv);
        s.combine(operation, theirs, recv);
    }
}

#[inline(never)]
fn among_more<'t>(
    s: &mut Schedule,
    comm: &Comm,
    (operation, Choice { algorithm, radix, .. }): (&Operation, Choice),
    (send, recv): (Elements<'t>, Elements<'t>),
) {
    let butterfly = || Butterfly::new(comm, operation, radix, 0);
    match algorithm {
        Algorithm::Knomial => knomial(s, comm, operation, radix, (send, recv)),
        Algorithm::RecursiveDoubling => butterfly().recursive_doubling(s, send, recv),
        Algorithm::Rabenseifner => butterfly().rabenseifner(s, (send, recv), true),
        Algorithm::Ring => ring(s, comm, operation, (send, recv)),
        Algorithm::Direct => direct(s, comm, operation, (send, recv)),
        Algorithm::TwoLevel => two_level::allreduce(s, comm, operation, (send, recv)),
        Algorithm::MultiLeader => two_level::multi_leader(s, comm, operation, (send, recv)),
        other => unreachable!("{other:?} is no allreduce"),
    }
}

/// Up a tree and down again. Each node combines in [strict](Order::Strict) order, nearest first.
pub(super) fn knomial<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    radix: u32,
    (send, recv): (Elements<'t>, Elements<'t>),
) {
    let tree = Tree::new(comm, 0, radix);
    let result = up_the_tree(s, comm, (operation, Order::Strict), tree, send, Some(recv));
    s.wait();
    if comm.rank().0 == 0 {
        s.assign(result, recv);
    }
    broadcast::down_the_tree(s, comm, tree, recv.buffer());
}

/// Each member's share goes round a ring to be combined, and then round again.
pub(super) fn ring<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    (send, recv): (Elements<'t>, Elements<'t>),
) {
    let (rank, size) = (comm.rank().0, comm.size());
    let own = recv.share(rank, size);
    let longest = send.share(0, size);
    reduce_scatter::ring(s, comm, operation, (|rank| send.share(rank, size), longest), own);
    allgather::ring(s, comm, own.buffer(), |rank| recv.share(rank, size).buffer());
}

/// Each member combines one share, and sends it to all. Among a few members of one host the data
/// goes in segments, each of which stays in the cache while it is worked on. One's results travel
/// in the same round as the next one's operands.
fn direct<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    (send, recv): (Elements<'t>, Elements<'t>),
) {
    let (rank, size, mut room) = (comm.rank().0, comm.size(), None);
    let Ok(hosts) = comm.hosts().map_err(|error| s.fail(error)) else { return };
    // Each segment waits for an answer, which a member that computes meanwhile is slow to give.
    let is_segmented = size <= FEW && hosts.shape.hosts == 1 && s.is_blocking();
    let most = if is_segmented { (send.count / size as usize).clamp(1, 1 << 16) } else { 1 };
    let segments = send.len().div_ceil(SEGMENT_SHARE * size.max(4) as usize).clamp(1, most) as u32;
    for segment in 0..segments {
        let (send, recv) = (send.share(segment, segments), recv.share(segment, segments));
        let own = recv.share(rank, size);
        combine_shares(s, comm, operation, |rank| send.share(rank, size), own, &mut room);
        allgather::direct(s, comm, own.buffer(), |rank| recv.share(rank, size).buffer());
    }
}
