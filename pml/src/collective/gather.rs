//! Gather and scatter. Small even blocks travel together along a tree; others go straight.

use super::{Blocks, Elements, FEW, SMALL, Schedule, after, tree::Tree};
use crate::{Comm, raw::Buffer};

/// The tree to use, and room for the packed blocks of this member's subtree.
fn subtree(
    s: &mut Schedule,
    comm: &Comm,
    own: Option<Buffer<'_>>,
    all: Blocks<'_>,
    root: u32,
) -> Option<(Tree, Elements<'static>)> {
    let Blocks::Even(first) = all else { return None };
    let len = own.filter(|_| comm.rank().0 != root).map_or(first.len(), |own| own.len);
    (comm.size() > FEW && len < SMALL).then(|| {
        let tree = Tree::new(comm, root, 0);
        let members = tree.members() as usize;
        (tree, Elements::dense(s.bytes(members * len).data, members, len))
    })
}

fn blocks(packed: Elements<'static>, first: u32, count: u32) -> Buffer<'static> {
    packed.slice(first as usize, count as usize).buffer()
}

pub(super) fn gather(
    s: &mut Schedule,
    comm: &Comm,
    send: Option<Buffer<'_>>,
    recv: Blocks<'_>,
    root: u32,
) {
    let (size, is_root) = (comm.size(), comm.rank().0 == root);
    let others = (1..size).map(|place| (place, after(root, place, size)));
    if let Some((tree, packed)) = subtree(s, comm, send, recv, root) {
        tree.each_child(|child| {
            s.recv(comm, blocks(packed, child.distance, child.members), child.rank)
        });
        s.wait();
        if let (Some(parent), Some(send)) = (tree.parent(), send) {
            s.copy(send, blocks(packed, 0, 1));
            s.send(comm, packed.buffer(), parent);
        } else {
            others.for_each(|(place, rank)| s.copy(blocks(packed, place, 1), recv.get(rank)));
        }
    } else if is_root {
        others.for_each(|(_, rank)| s.recv(comm, recv.get(rank), rank));
    } else if let Some(send) = send {
        s.send(comm, send, root);
    }
    if is_root && let Some(send) = send {
        s.copy(send, recv.get(root));
    }
}

pub(super) fn scatter(
    s: &mut Schedule,
    comm: &Comm,
    send: Blocks<'_>,
    recv: Option<Buffer<'_>>,
    root: u32,
) {
    let (size, is_root) = (comm.size(), comm.rank().0 == root);
    let others = (1..size).map(|place| (place, after(root, place, size)));
    if let Some((tree, packed)) = subtree(s, comm, recv, send, root) {
        if let (Some(parent), Some(recv)) = (tree.parent(), recv) {
            s.recv_and_wait(comm, packed.buffer(), parent);
            s.copy(blocks(packed, 0, 1), recv);
        } else {
            others.for_each(|(place, rank)| s.copy(send.get(rank), blocks(packed, place, 1)));
        }
        tree.each_child(|child| {
            s.send(comm, blocks(packed, child.distance, child.members), child.rank)
        });
    } else if is_root {
        others.for_each(|(_, rank)| s.send(comm, send.get(rank), rank));
    } else if let Some(recv) = recv {
        s.recv_and_wait(comm, recv, root);
    }
    if is_root && let Some(recv) = recv {
        s.copy(send.get(root), recv);
    }
}
