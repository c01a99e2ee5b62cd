//! Reduce, allreduce and reduce-scatter.
//!
//! Little data is combined up a tree. Of much data each member combines one share. Either way an
//! element of the result is computed once or in one order, so all members get the same bits.

use super::{
    Blocks, Elements, FEW, Operation, Schedule, after, broadcast, exchange, gather, tree::Tree,
    worth_sharing,
};
use crate::{Comm, Error, ErrorKind, Result};

/// What one member combines at a time, of a long allreduce among four or more.
const SEGMENT_SHARE: usize = 64 << 10;

/// The operands of one combination, in order: this member's own, and the others' by rank.
struct Operands<'t, F> {
    count: u32,
    own: Elements<'t>,
    own_index: u32,
    rank: F,
}

/// Receives the operands, ends the round, and combines them into `result`, which may be `own`.
/// `room` keeps the working memory, for a later fold that differs only in being no longer.
fn fold<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    Operands { count, own, own_index, rank }: Operands<'t, impl Fn(u32) -> u32>,
    result: Elements<'t>,
    room: &mut Option<Elements<'t>>,
) {
    let (last, in_place) = (count - 1, own.data == result.data);
    // An operation overwrites its right operand, so the others are combined into the last one.
    // If order is free, any one that can start out in `result` saves a copy.
    let base = match operation.commutative {
        true if in_place => own_index,
        true if own_index == last => 0,
        _ => last,
    };
    let spares = (count - 1 - u32::from(base != own_index)) as usize;
    let needs_total = in_place && base != own_index;
    let whole = own.slice(0, own.count * (spares + usize::from(needs_total)));
    let spare = *room.get_or_insert_with(|| s.like(whole));
    let total = if needs_total { spare.slice(own.count * spares, own.count) } else { result };
    let operand = |index: u32| {
        let skipped = u32::from(index > base) + u32::from(index > own_index && base != own_index);
        spare.slice(own.count * (index - skipped) as usize, own.count)
    };
    for index in (0..count).filter(|&index| index != own_index) {
        s.recv(comm, if index == base { total } else { operand(index) }.buffer(), rank(index));
    }
    s.wait();
    if base == own_index {
        s.assign(own, total);
    }
    for index in (0..count).rev().filter(|&index| index != base) {
        s.combine(operation, if index == own_index { own } else { operand(index) }, total);
    }
    s.assign(total, result);
}

/// Combines this member's subtree and passes it up. At the top, returns where the result is:
/// in `room`, if that is given and there was anything to combine.
fn up_the_tree<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    tree: Tree,
    mut own: Elements<'t>,
    mut room: Option<Elements<'t>>,
) -> Elements<'t> {
    for level in tree.levels().filter(|&level| tree.width(level) > 0) {
        let result = *room.get_or_insert_with(|| s.like(own));
        let rank = |number| tree.child(level, number).rank;
        let operands = Operands { count: tree.width(level) + 1, own, own_index: 0, rank };
        fold(s, comm, operation, operands, result, &mut None);
        own = result;
    }
    if let Some(parent) = tree.parent() {
        s.send(comm, own.buffer(), parent);
    }
    own
}

/// Sends each member its share, and combines this member's into `result`.
fn combine_shares<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    share: impl Fn(u32) -> Elements<'t>,
    result: Elements<'t>,
    room: &mut Option<Elements<'t>>,
) {
    let (rank, size) = (comm.rank().0, comm.size());
    for to in (1..size).map(|step| after(rank, step, size)) {
        s.send(comm, share(to).buffer(), to);
    }
    let operands = Operands { count: size, own: share(rank), own_index: rank, rank: |rank| rank };
    fold(s, comm, operation, operands, result, room);
}

pub(super) fn reduce<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    send: Elements<'t>,
    recv: Elements<'t>,
    root: u32,
) {
    let (rank, size) = (comm.rank().0, comm.size());
    if worth_sharing(send.len() / 4, comm) {
        let own =
            if rank == root { recv.share(rank, size) } else { s.like(send.share(rank, size)) };
        combine_shares(s, comm, operation, |rank| send.share(rank, size), own, &mut None);
        if rank != root {
            return s.send(comm, own.buffer(), root);
        }
        for from in (0..size).filter(|&from| from != root) {
            s.recv(comm, recv.share(from, size).buffer(), from);
        }
        return;
    }
    // Only a tree that starts at rank 0 keeps rank order.
    let top = if operation.commutative { root } else { 0 };
    let tree = Tree::new(comm, top, send.len());
    let result = up_the_tree(s, comm, operation, tree, send, (rank == root).then_some(recv));
    if rank == top && rank == root {
        s.assign(result, recv);
    } else if rank == top {
        s.send(comm, result.buffer(), root);
    } else if rank == root {
        s.wait();
        s.recv(comm, recv.buffer(), top);
    }
}

#[inline]
pub(super) fn allreduce<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    send: Elements<'t>,
    recv: Elements<'t>,
) {
    let (rank, size) = (comm.rank().0, comm.size());
    if worth_sharing(send.len(), comm) {
        allreduce_by_shares(s, comm, operation, send, recv);
    } else if size == 2 {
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
    } else {
        let tree = Tree::new(comm, 0, send.len());
        let result = up_the_tree(s, comm, operation, tree, send, Some(recv));
        s.wait();
        if rank == 0 {
            s.assign(result, recv);
        }
        broadcast::down_the_tree(s, comm, tree, recv.buffer());
    }
}

/// Among a few members the data goes in segments, each of which stays in the cache while it is
/// worked on. One's results travel in the same round as the next one's operands.
fn allreduce_by_shares<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    send: Elements<'t>,
    recv: Elements<'t>,
) {
    let (rank, size, mut room) = (comm.rank().0, comm.size(), None);
    // Each segment waits for an answer, which a member that computes meanwhile is slow to give.
    let is_segmented = size <= FEW && s.is_blocking();
    let most = if is_segmented { (send.count / size as usize).clamp(1, 1 << 16) } else { 1 };
    let segments = send.len().div_ceil(SEGMENT_SHARE * size.max(4) as usize).min(most) as u32;
    for segment in 0..segments {
        let (send, recv) = (send.share(segment, segments), recv.share(segment, segments));
        let own = recv.share(rank, size);
        combine_shares(s, comm, operation, |rank| send.share(rank, size), own, &mut room);
        let share = |rank| recv.share(rank, size).buffer();
        exchange::circulate(s, comm, (rank, size), |rank| rank, own.buffer(), share);
    }
}

pub(super) fn check_shares(total: usize, counts: Option<&[usize]>, members: u32) -> Result<()> {
    let sum =
        |counts: &[usize]| counts.iter().try_fold(0usize, |sum, &count| sum.checked_add(count));
    let adds_up = match counts {
        Some(counts) => counts.len() == members as usize && sum(counts) == Some(total),
        None => total.is_multiple_of(members as usize),
    };
    let message = format_args!("the shares of {members} ranks do not add up to {total} elements");
    if adds_up { Ok(()) } else { Err(Error::new(ErrorKind::Count, message)) }
}

/// Cuts `whole` as a reduce-scatter's `counts` say.
fn cut<'t>(whole: Elements<'t>, counts: &[usize]) -> Vec<Elements<'t>> {
    let mut next = 0;
    let share = |&count: &usize| {
        next += count;
        whole.slice(next - count, count)
    };
    counts.iter().map(share).collect()
}

pub(super) fn reduce_scatter(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    send: Elements<'_>,
    recv: *mut u8,
    counts: Option<&[usize]>,
) {
    let (rank, size) = (comm.rank().0, comm.size());
    if size > FEW && !worth_sharing(send.len(), comm) {
        let result = up_the_tree(s, comm, operation, Tree::new(comm, 0, send.len()), send, None);
        s.wait();
        return scatter_shares(s, comm, result, recv, counts);
    }
    let listed = counts.map(|counts| cut(send, counts));
    let share = |rank| listed.as_ref().map_or(send.share(rank, size), |all| all[rank as usize]);
    // In place, the front of the buffer is still being sent while the operands arrive.
    // Programs also expect the rest of it to stay as it was.
    let own = share(rank);
    let result = if recv == send.data && own.data != recv { s.like(own) } else { own.at(recv) };
    combine_shares(s, comm, operation, share, result, &mut None);
    s.assign(result, result.at(recv));
}

/// Hands out the shares of `whole`, which rank 0 has.
pub(super) fn scatter_shares(
    s: &mut Schedule,
    comm: &Comm,
    whole: Elements<'_>,
    recv: *mut u8,
    counts: Option<&[usize]>,
) {
    let Some(counts) = counts else {
        let first = whole.share(0, comm.size());
        return gather::scatter(s, comm, Blocks::Even(first), Some(first.at(recv).buffer()), 0);
    };
    let shares: Vec<_> = cut(whole, counts).into_iter().map(Elements::buffer).collect();
    let own = whole.at(recv).slice(0, counts[comm.rank().0 as usize]);
    gather::scatter(s, comm, Blocks::Listed(&shares), Some(own.buffer()), 0);
}
