//! Barrier and broadcast.

use super::{Elements, FEW, Schedule, exchange, tree::Tree, worth_sharing};
use crate::{Comm, raw::Buffer};

/// Within a host, a longer message is fetched by its receiver. Several can do that at once, at no
/// cost to the sender.
const FETCHED: usize = 256 << 10;

#[inline]
pub(super) fn barrier(s: &mut Schedule, comm: &Comm) {
    if comm.size() == 2 {
        let other = 1 - comm.rank().0;
        s.send(comm, Buffer::EMPTY, other);
        return s.recv_and_wait(comm, Buffer::EMPTY, other);
    }
    let tree = Tree::new(comm, 0, 0);
    tree.each_child(|child| s.recv(comm, Buffer::EMPTY, child.rank));
    s.wait();
    if let Some(parent) = tree.parent() {
        s.send(comm, Buffer::EMPTY, parent);
    }
    down_the_tree(s, comm, tree, Buffer::EMPTY);
}

#[inline]
pub(super) fn broadcast(s: &mut Schedule, comm: &Comm, buffer: Buffer<'_>, root: u32) {
    if comm.size() <= 2 || !worth_sharing(buffer.len / 4, comm) {
        down_the_tree(s, comm, Tree::new(comm, root, buffer.len), buffer);
    } else if buffer.len > FETCHED && comm.size() <= FEW && is_on_one_host(comm) {
        // The tree for the shortest messages is flat.
        down_the_tree(s, comm, Tree::new(comm, root, 0), buffer);
    } else {
        scatter_and_allgather(s, comm, buffer, root);
    }
}

/// Every member finds the same.
fn is_on_one_host(comm: &Comm) -> bool {
    let directory = comm.weft().runtime().directory();
    let is_here =
        |rank| directory.record(rank).is_ok_and(|record| record.host_id == directory.host_id());
    (directory.loopback_only() && !comm.spans_jobs()) || comm.group().iter().all(is_here)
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
