//! Broadcast.

use super::{
    Elements, Schedule, Shares, after, allgather,
    choice::{Call, Choice, choose, is_shared},
    pipeline, shared,
    tree::Tree,
    two_level,
};
use crate::{
    Comm,
    loader::{Algorithm, CollectiveKind},
    raw::Buffer,
};

#[inline]
pub(super) fn broadcast(s: &mut Schedule, comm: &Comm, buffer: Buffer<'_>, root: u32) {
    let call = Call::new(CollectiveKind::Broadcast, buffer.len);
    if is_shared(s, comm, call)
        && let Some(steps) = shared::begin(s, comm)
    {
        return steps.broadcast(buffer, root);
    }
    let (choice, size) = (choose(s, comm, call), comm.size());
    match choice.algorithm {
        Algorithm::Direct if comm.rank().0 != root => s.recv_and_wait(comm, buffer, root),
        Algorithm::Direct => (1..size).for_each(|by| s.send(comm, buffer, after(root, by, size))),
        Algorithm::Knomial => down_the_tree(s, comm, Tree::new(comm, root, choice.radix), buffer),
        Algorithm::TwoLevel => two_level::broadcast(s, comm, buffer, root),
        _ => in_pieces(s, comm, choice, buffer, root),
    }
}

#[inline]
pub(super) fn down_the_tree(s: &mut Schedule, comm: &Comm, tree: Tree, buffer: Buffer<'_>) {
    if let Some(parent) = tree.parent() {
        s.recv_and_wait(comm, buffer, parent);
    }
    tree.each_child(|child| s.send(comm, buffer, child.rank));
}

/// Members may lay the data out differently, so pieces are cut from its packed form.
fn in_pieces(s: &mut Schedule, comm: &Comm, choice: Choice, buffer: Buffer<'_>, root: u32) {
    let (is_dense, is_root) = (buffer.datatype.is_none(), comm.rank().0 == root);
    let whole =
        if is_dense { Elements::dense(buffer.data, buffer.len, 1) } else { s.bytes(buffer.len) };
    if !is_dense && is_root {
        s.copy(buffer, whole.buffer());
    }
    match choice.algorithm {
        Algorithm::Pipeline => pipeline::broadcast(s, comm, choice, whole, root),
        Algorithm::ScatterAllgather => scatter_allgather(s, comm, choice.radix, whole, root),
        other => unreachable!("{other:?} is no broadcast"),
    }
    if !is_dense && !is_root {
        s.wait();
        s.copy(whole.buffer(), buffer);
    }
}

/// The root sends each byte once: a share goes to each of the others, who then exchange them.
fn scatter_allgather(s: &mut Schedule, comm: &Comm, radix: u32, whole: Elements<'_>, root: u32) {
    let (tree, size) = (Tree::new(comm, root, radix), comm.size());
    let shares = Shares::balanced(whole, size - 1);
    let of_subtree = |place: u32, members| shares.range(place - 1..place - 1 + members).buffer();
    if let Some(parent) = tree.parent() {
        s.recv_and_wait(comm, of_subtree(tree.place, tree.members()), parent);
    }
    tree.each_child(|child| {
        s.send(comm, of_subtree(tree.place + child.distance, child.members), child.rank);
    });
    if tree.place > 0 {
        // The shares that were passed on arrive again.
        s.wait();
        let member = |index| after(root, index + 1, size);
        allgather::bruck_in_place(s, comm, radix, (tree.place - 1, size - 1), member, &shares);
    }
}
