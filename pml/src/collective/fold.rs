//! Receiving operands and combining them.

use super::{Elements, Operation, Schedule, after, tree::Tree};
use crate::Comm;

/// The order in which operands are combined.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    /// `x0 op (x1 op (... op xn))`, so that whoever combines the same ones gets the same bits.
    Strict,
    /// Any that the operation allows and that saves a copy. It is the same on every run.
    Cheapest,
}

/// The operands of one combination, in order: this member's own, and the others' by rank.
pub(super) struct Operands<'t, F> {
    pub count: u32,
    pub own: Elements<'t>,
    pub own_index: u32,
    pub rank: F,
}

/// Receives the operands, ends the round, and combines them into `result`, which may be `own`.
/// `room` keeps the working memory, for a later fold that differs only in being no longer.
pub(super) fn fold<'t>(
    s: &mut Schedule,
    comm: &Comm,
    (operation, order): (&Operation, Order),
    Operands { count, own, own_index, rank }: Operands<'t, impl Fn(u32) -> u32>,
    result: Elements<'t>,
    room: &mut Option<Elements<'t>>,
) {
    let (last, in_place) = (count - 1, own.data == result.data);
    // An operation overwrites its right operand, so the others are combined into the last one.
    // If order is free, any one that can start out in `result` saves a copy.
    let base = match operation.commutative && order == Order::Cheapest {
        true if in_place => own_index,
        true if own_index == last => 0,
        _ => last,
    };
    let spares = count - 1 - u32::from(base != own_index);
    let needs_total = in_place && base != own_index;
    let spare = *room.get_or_insert_with(|| s.like(own.repeated(spares + u32::from(needs_total))));
    let spare = |index: u32| spare.slice(own.count * index as usize, own.count);
    let total = if needs_total { spare(spares) } else { result };
    let operand = |index: u32| {
        spare(index - u32::from(index > base) - u32::from(index > own_index && base != own_index))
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
pub(super) fn up_the_tree<'t>(
    s: &mut Schedule,
    comm: &Comm,
    how: (&Operation, Order),
    tree: Tree,
    mut own: Elements<'t>,
    mut room: Option<Elements<'t>>,
) -> Elements<'t> {
    for level in tree.levels().filter(|&level| tree.width(level) > 0) {
        let result = *room.get_or_insert_with(|| s.like(own));
        let rank = |number| tree.child(level, number).rank;
        let operands = Operands { count: tree.width(level) + 1, own, own_index: 0, rank };
        fold(s, comm, how, operands, result, &mut None);
        own = result;
    }
    if let Some(parent) = tree.parent() {
        s.send(comm, own.buffer(), parent);
    }
    own
}

/// Sends each member its share, and combines this member's into `result`.
pub(super) fn combine_shares<'t>(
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
    fold(s, comm, (operation, Order::Cheapest), operands, result, room);
}
