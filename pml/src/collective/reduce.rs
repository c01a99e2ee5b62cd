//! Reduce.

use super::{
    Elements, Operation, Schedule,
    butterfly::Butterfly,
    choice::{Call, Choice, choose, is_shared},
    fold::{Order, combine_shares, up_the_tree},
    pipeline, reduce_scatter, shared,
    tree::Tree,
    two_level,
};
use crate::{
    Comm,
    loader::{Algorithm, CollectiveKind},
};

pub(super) fn reduce<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    send: Elements<'t>,
    recv: Elements<'t>,
    root: u32,
) {
    let call = Call::new(CollectiveKind::Reduce, send.len()).by(operation);
    if is_shared(s, comm, call) {
        return through_segment(s, comm, operation, (send, recv), root);
    }
    let choice = choose(s, comm, call);
    match choice.algorithm {
        Algorithm::Direct => by_shares(s, comm, (send, recv), root, |s, own| {
            let share = |rank| send.share(rank, comm.size());
            combine_shares(s, comm, operation, share, own, &mut None);
        }),
        Algorithm::Rabenseifner => {
            let work = if comm.rank().0 == root { recv } else { s.like(send) };
            Butterfly::new(comm, operation, choice.radix, root).rabenseifner(
                s,
                (send, work),
                false,
            );
        }
        Algorithm::TwoLevel => two_level::reduce(s, comm, operation, (send, recv), root),
        _ => along_a_tree(s, comm, (operation, choice), (send, recv), root),
    }
}

/// While there is no segment, messages combine in the same order, and so give the same bits.
fn through_segment<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    (send, recv): (Elements<'t>, Elements<'t>),
    root: u32,
) {
    if let Some(steps) = shared::begin_reduction(s, comm, send) {
        return steps.reduce_by_ring(operation, send, recv, Some(root));
    }
    let share = |rank| send.share(rank, comm.size());
    by_shares(s, comm, (send, recv), root, |s, own| {
        reduce_scatter::ring(s, comm, operation, (share, share(0)), own);
    });
}

/// Each member has `combine` give it one share of the result, and sends that to the root.
fn by_shares<'t>(
    s: &mut Schedule,
    comm: &Comm,
    (send, recv): (Elements<'t>, Elements<'t>),
    root: u32,
    combine: impl FnOnce(&mut Schedule, Elements<'t>),
) {
    let (rank, size) = (comm.rank().0, comm.size());
    let own = if rank == root { recv.share(rank, size) } else { s.like(send.share(rank, size)) };
    combine(s, own);
    if rank != root {
        return s.send(comm, own.buffer(), root);
    }
    for from in (0..size).filter(|&from| from != root) {
        s.recv(comm, recv.share(from, size).buffer(), from);
    }
}

#[inline]
fn along_a_tree<'t>(
    s: &mut Schedule,
    comm: &Comm,
    (operation, choice): (&Operation, Choice),
    (send, recv): (Elements<'t>, Elements<'t>),
    root: u32,
) {
    // Only a tree that starts at rank 0 keeps rank order.
    let (rank, top) = (comm.rank().0, if operation.commutative { root } else { 0 });
    let result = match choice.algorithm {
        Algorithm::Knomial => {
            let (tree, room) = (Tree::new(comm, top, choice.radix), (rank == root).then_some(recv));
            up_the_tree(s, comm, (operation, Order::Cheapest), tree, send, room)
        }
        Algorithm::Pipeline => {
            let result = if rank == top && rank != root { s.like(send) } else { recv };
            pipeline::reduce(s, comm, (operation, choice), (send, result), top);
            result
        }
        other => unreachable!("{other:?} is no reduce"),
    };
    if rank == top && rank == root {
        s.assign(result, recv);
    } else if rank == top {
        s.send(comm, result.buffer(), root);
    } else if rank == root {
        s.wait();
        s.recv(comm, recv.buffer(), top);
    }
}
