//! Barrier.

use super::{
    Schedule, after, before, broadcast,
    choice::{Call, choose, is_shared},
    multiples, powers, shared,
    tree::Tree,
    two_level,
};
use crate::{
    Comm,
    loader::{Algorithm, CollectiveKind},
    raw::Buffer,
};

#[inline]
pub(super) fn barrier(s: &mut Schedule, comm: &Comm) {
    let call = Call::new(CollectiveKind::Barrier, 0);
    if is_shared(s, comm, call)
        && let Some(steps) = shared::begin(s, comm)
    {
        return steps.barrier();
    }
    let choice = choose(s, comm, call);
    match choice.algorithm {
        Algorithm::Dissemination if comm.size() == 2 => {
            let other = 1 - comm.rank().0;
            s.send(comm, Buffer::EMPTY, other);
            s.recv_and_wait(comm, Buffer::EMPTY, other);
        }
        Algorithm::Dissemination => dissemination(s, comm, choice.radix),
        Algorithm::Knomial => knomial(s, comm, choice.radix),
        Algorithm::TwoLevel => two_level::barrier(s, comm),
        other => unreachable!("{other:?} is no barrier"),
    }
}

fn dissemination(s: &mut Schedule, comm: &Comm, radix: u32) {
    let (rank, size) = (comm.rank().0, comm.size());
    for distances in powers(radix, size).map(|power| multiples(power, radix, size)) {
        distances.clone().for_each(|by| s.send(comm, Buffer::EMPTY, after(rank, by, size)));
        distances.for_each(|by| s.recv(comm, Buffer::EMPTY, before(rank, by, size)));
        s.wait();
    }
}

fn knomial(s: &mut Schedule, comm: &Comm, radix: u32) {
    let tree = Tree::new(comm, 0, radix);
    tree.each_child(|child| s.recv(comm, Buffer::EMPTY, child.rank));
    s.wait();
    if let Some(parent) = tree.parent() {
        s.send(comm, Buffer::EMPTY, parent);
    }
    broadcast::down_the_tree(s, comm, tree, Buffer::EMPTY);
}
