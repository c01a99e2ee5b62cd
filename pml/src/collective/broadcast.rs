//! Barrier and broadcast.

use super::{Elements, Schedule, exchange, memory::NOTHING, tree::Tree, worth_sharing};
use crate::{Comm, raw::Buffer};

#[inline]
pub(super) fn barrier(s: &mut Schedule, comm: &Comm) {
    if comm.size() == 2 {
        let other = 1 - comm.rank().0;
        s.send(comm, NOTHING, other);
        return s.recv_and_wait(comm, NOTHING, other);
    }
    let tree = Tree::new(comm, 0, 0);
    tree.each_child(|child| s.recv(comm, NOTHING, child.rank));
    s.wait();
    if let Some(parent) = tree.parent() {
        s.send(comm, NOTHING, parent);
    }
    down_the_tree(s, comm, tree, NOTHING);
}

#[inline]
pub(super) fn broadcast(s: &mut Schedule, comm: &Comm, buffer: Buffer<'_>, root: u32) {
    if comm.size() > 2 && worth_sharing(buffer.len / 4, comm) {
        scatter_and_allgather(s, comm, buffer, root);
    } else {
        down_the_tree(s, comm, Tree::new(comm, root, buffer.len), buffer);
    }
}

#[inline]
pub(super) fn down_the_tree(s: &mut Schedule, comm: &Comm, tree: Tree, buffer: Buffer<'_>) {
    if let Some(parent) = tree.parent() {
        s.recv_and_wait(comm, buffer, parent);
    }
    tree.each_child(|child| s.send(comm, buffer, child.rank));
}

/// The root sends each byte once: a share to each of the others, who then exchange them.
fn scatter_and_allgather(s: &mut Schedule, comm: &Comm, buffer: Buffer<'_>, root: u32) {
    let (rank, others) = (comm.rank().0, comm.size() - 1);
    // Members may lay the data out differently, so shares are cut from its packed form.
    let is_dense = buffer.datatype.is_none();
    let whole =
        if is_dense { Elements::dense(buffer.data, buffer.len, 1) } else { s.bytes(buffer.len) };
    let share = |index| whole.share(index, others).buffer();
    let member = |index| index + u32::from(index >= root);
    if rank == root {
        if !is_dense {
            s.copy(buffer, whole.buffer());
        }
        return (0..others).for_each(|index| s.send(comm, share(index), member(index)));
    }
    let own = rank - u32::from(rank > root);
    s.recv_and_wait(comm, share(own), root);
    exchange::circulate(s, comm, (own, others), member, share(own), share);
    if !is_dense {
        s.wait();
        s.copy(whole.buffer(), buffer);
    }
}
