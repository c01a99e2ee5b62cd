//! Reduce-scatter.

use super::{
    Blocks, Elements, Operation, Schedule, Shares,
    butterfly::Butterfly,
    choice::{Call, choose},
    fold::{Order, combine_shares, up_the_tree},
    gather, hosts,
    tree::Tree,
    two_level,
};
use crate::{
    Comm, Error, ErrorKind, Result,
    loader::{Algorithm, CollectiveKind},
};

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
fn cut<'t>(whole: Elements<'t>, counts: Option<&[usize]>, members: u32) -> Shares<'t> {
    match counts {
        Some(counts) => Shares::listed(whole, counts.iter().copied()),
        None => Shares::balanced(whole, members),
    }
}

/// In place, programs expect all but the front of the buffer to stay as it was.
pub(super) fn reduce_scatter(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    send: Elements<'_>,
    recv: *mut u8,
    counts: Option<&[usize]>,
) {
    let (rank, size) = (comm.rank().0, comm.size());
    let call = Call::new(CollectiveKind::ReduceScatter, send.len() / size as usize);
    let choice = choose(s, comm, call.by(operation).even(counts.is_none()));
    let shares = cut(send, counts, size);
    let (own, share) = (shares.get(rank), |rank| shares.get(rank));
    match choice.algorithm {
        Algorithm::Direct => {
            // In place, the front of the buffer is still being sent while the operands arrive.
            let is_in_the_way = recv == send.data && own.data != recv;
            let result = if is_in_the_way { s.like(own) } else { own.at(recv) };
            combine_shares(s, comm, operation, share, result, &mut None);
            s.assign(result, result.at(recv));
        }
        Algorithm::Knomial => {
            let tree = Tree::new(comm, 0, choice.radix);
            let result = up_the_tree(s, comm, (operation, Order::Cheapest), tree, send, None);
            s.wait();
            scatter_shares(s, comm, result, recv, counts);
        }
        Algorithm::RecursiveHalving => {
            Butterfly::new(comm, operation, choice.radix, 0).recursive_halving(s, &shares, recv);
        }
        Algorithm::Ring => {
            let longest = counts.and_then(|counts| counts.iter().max()).unwrap_or(&own.count);
            ring(s, comm, operation, (share, send.slice(0, *longest)), own.at(recv));
        }
        Algorithm::TwoLevel => two_level::reduce_scatter(s, comm, operation, &shares, recv),
        other => unreachable!("{other:?} is no reduce-scatter"),
    }
}

/// A share starts at the member after its owner, and each one on its way puts its own operand on
/// the left. So the operation must be commutative. `result` may overlap the operands.
pub(super) fn ring<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    (share, longest): (impl Fn(u32) -> Elements<'t>, Elements<'t>),
    result: Elements<'t>,
) {
    let (member, size) = (hosts::ring(comm), comm.size());
    let (next, previous) = (member(1), member(size - 1));
    let spares = [(); 2].map(|()| s.like(longest));
    let mut latest = share(previous);
    for step in 1..size {
        s.send(comm, latest.buffer(), next);
        let own = share(member(size - 1 - step));
        latest = own.at(spares[step as usize % 2].data);
        s.recv_and_wait(comm, latest.buffer(), previous);
        s.combine(operation, own, latest);
    }
    s.assign(latest, result);
}

/// Hands out the shares of `whole`, which rank 0 has.
pub(super) fn scatter_shares(
    s: &mut Schedule,
    comm: &Comm,
    whole: Elements<'_>,
    recv: *mut u8,
    counts: Option<&[usize]>,
) {
    let shares = cut(whole, counts, comm.size());
    let own = shares.get(comm.rank().0).at(recv).buffer();
    Blocks::lend((0..comm.size()).map(|rank| shares.get(rank)), counts.is_none(), |blocks| {
        gather::scatter(s, comm, blocks, Some(own), 0);
    });
}
