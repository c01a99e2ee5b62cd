//! Gather and scatter.

use super::{
    Blocks, Elements, Schedule, Shares, after,
    choice::{Call, Choice, choose},
    tree::Tree,
    two_level,
};
use crate::{
    Comm,
    loader::{Algorithm, CollectiveKind},
    raw::Buffer,
};

/// Also gives the length of a block, if they are even. Only the root's `all` has it.
#[inline(always)]
fn choose_for(
    s: &mut Schedule,
    comm: &Comm,
    kind: CollectiveKind,
    (own, all): (Option<Buffer<'_>>, Blocks<'_>),
    root: u32,
) -> (Choice, usize) {
    let own = own.filter(|_| comm.rank().0 != root);
    let len = all.even().map(|first| own.map_or(first.len(), |own| own.len));
    (choose(s, comm, Call::of_blocks(kind, len)), len.unwrap_or(0))
}

fn blocks(packed: Elements<'static>, first: u32, count: u32) -> Buffer<'static> {
    packed.slice(first as usize, count as usize).buffer()
}

/// The other members' blocks at the root, in two runs: each as it is `packed`, and as it is in `all`.
fn runs<'t>(
    packed: Elements<'static>,
    all: Blocks<'t>,
    root: u32,
) -> [(Buffer<'static>, Buffer<'t>); 2] {
    let (size, first) = (packed.count as u32, all.even().expect("a tree takes even blocks"));
    let all = Shares::balanced(first.repeated(size), size);
    [(1, root + 1..size), (size - root, 0..root)].map(|(place, ranks)| {
        (blocks(packed, place, ranks.len() as u32), all.range(ranks).buffer())
    })
}

pub(super) fn gather(
    s: &mut Schedule,
    comm: &Comm,
    send: Option<Buffer<'_>>,
    recv: Blocks<'_>,
    root: u32,
) {
    let (size, is_root) = (comm.size(), comm.rank().0 == root);
    let (choice, len) = choose_for(s, comm, CollectiveKind::Gather, (send, recv), root);
    match choice.algorithm {
        Algorithm::Direct if is_root => {
            let others = (1..size).map(|place| after(root, place, size));
            others.for_each(|rank| s.recv(comm, recv.get(rank), rank));
        }
        Algorithm::Direct => send.into_iter().for_each(|send| s.send(comm, send, root)),
        Algorithm::Knomial => {
            let tree = Tree::new(comm, root, choice.radix);
            let packed = s.blocks(tree.members() as usize, len);
            tree.each_child(|child| {
                s.recv(comm, blocks(packed, child.distance, child.members), child.rank)
            });
            s.wait();
            if let (Some(parent), Some(send)) = (tree.parent(), send) {
                s.copy(send, blocks(packed, 0, 1));
                s.send(comm, packed.buffer(), parent);
            } else {
                runs(packed, recv, root).into_iter().for_each(|(from, to)| s.copy(from, to));
            }
        }
        Algorithm::TwoLevel => return two_level::gather(s, comm, (send, recv), len, root),
        other => unreachable!("{other:?} is no gather"),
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
    let (choice, len) = choose_for(s, comm, CollectiveKind::Scatter, (recv, send), root);
    match choice.algorithm {
        Algorithm::Direct if is_root => {
            let others = (1..size).map(|place| after(root, place, size));
            others.for_each(|rank| s.send(comm, send.get(rank), rank));
        }
        Algorithm::Direct => recv.into_iter().for_each(|recv| s.recv_and_wait(comm, recv, root)),
        Algorithm::Knomial => {
            let tree = Tree::new(comm, root, choice.radix);
            let packed = s.blocks(tree.members() as usize, len);
            if let (Some(parent), Some(recv)) = (tree.parent(), recv) {
                s.recv_and_wait(comm, packed.buffer(), parent);
                s.copy(blocks(packed, 0, 1), recv);
            } else {
                runs(packed, send, root).into_iter().for_each(|(to, from)| s.copy(from, to));
            }
            tree.each_child(|child| {
                s.send(comm, blocks(packed, child.distance, child.members), child.rank)
            });
        }
        Algorithm::TwoLevel => return two_level::scatter(s, comm, (send, recv), len, root),
        other => unreachable!("{other:?} is no scatter"),
    }
    if is_root && let Some(recv) = recv {
        s.copy(send.get(root), recv);
    }
}
