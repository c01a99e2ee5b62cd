//! Long data in segments, which follow each other along a narrow tree.
//!
//! The hosts' leaders form one tree, and each leads another on its host, so every byte enters or
//! leaves a host once for each of its branches.

use super::{
    Elements, Operation, Schedule, after, before,
    choice::Choice,
    fold::{Operands, Order, fold},
};
use crate::Comm;

/// How many members each child's subtree has at most, below the top of one of `members`.
fn branch_size(members: u32, radix: u32) -> u32 {
    (members - 1).div_ceil(radix)
}

/// The hops from the top of a tree to its deepest member.
pub(super) fn depth(members: u32, radix: u32) -> u32 {
    if radix == 1 || members == 1 {
        members - 1
    } else {
        1 + depth(branch_size(members, radix), radix)
    }
}

/// One member's neighbours. Its children's subtrees are in rank order, if the root is rank 0 and
/// each host has a range of ranks.
#[derive(Default)]
struct Node {
    parent: Option<u32>,
    children: Vec<u32>,
    /// How many of those are on its own host, if it leads that. They come first.
    near: usize,
}

impl Node {
    fn new(comm: &Comm, root: u32, radix: u32) -> Self {
        let mut node = Self::default();
        let Some(layout) = comm.layout() else {
            node.join((comm.rank().0, comm.size()), root, radix, |rank| rank);
            return node;
        };
        let (order, (root_host, root_index)) = (&layout.order, layout.order.locate(root));
        let leader = |host| if host == root_host { root_index } else { 0 };
        let (host, index) = (layout.host, layout.index);
        let neighbours = order.places_on(host).len() as u32;
        node.join((index, neighbours), leader(host), radix, |index| order.member(host, index));
        if index == leader(host) {
            node.near = node.children.len();
            let rank = |host| order.member(host, leader(host));
            node.join((host, order.hosts()), root_host, radix, rank);
        }
        node
    }

    /// Adds its neighbours in a tree of `size` members, among which it has number `own`.
    fn join(&mut self, (own, size): (u32, u32), top: u32, radix: u32, rank: impl Fn(u32) -> u32) {
        let (own, rank) = (before(own, top, size), |place| rank(after(top, place, size)));
        let (mut subtree, mut parent) = (0..size, None);
        while subtree.start != own {
            let each = branch_size(subtree.len() as u32, radix);
            let child = own - (own - subtree.start - 1) % each;
            (parent, subtree) = (Some(subtree.start), child..subtree.end.min(child + each));
        }
        let each = branch_size(subtree.len() as u32, radix).max(1);
        self.parent = parent.map(&rank).or(self.parent);
        self.children.extend((own + 1..subtree.end).step_by(each as usize).map(rank));
    }
}

/// An empty segment follows the last, so that members which count differently do not succeed.
fn segments(whole: Elements<'_>, count: u32) -> impl Iterator<Item = Elements<'_>> {
    (0..count).map(move |index| whole.share(index, count)).chain([whole.slice(whole.count, 0)])
}

pub(super) fn broadcast(
    s: &mut Schedule,
    comm: &Comm,
    choice: Choice,
    all: Elements<'_>,
    root: u32,
) {
    let mut node = Node::new(comm, root, choice.radix);
    // Those with the longest way ahead are served first.
    node.children.rotate_left(node.near);
    for segment in segments(all, choice.segments).map(Elements::buffer) {
        match node.parent {
            Some(parent) => s.recv_and_wait(comm, segment, parent),
            None => s.wait(),
        }
        node.children.iter().for_each(|&child| s.send(comm, segment, child));
    }
}

/// Leaves the result in the `recv` of the member `top`.
pub(super) fn reduce<'t>(
    s: &mut Schedule,
    comm: &Comm,
    (operation, choice): (&Operation, Choice),
    (send, recv): (Elements<'t>, Elements<'t>),
    top: u32,
) {
    let (Node { parent, children, .. }, mut room) = (Node::new(comm, top, choice.radix), None);
    // One segment is sent while the next one arrives.
    let longest = send.share(0, choice.segments);
    let spares = parent.filter(|_| !children.is_empty()).map(|_| [(); 2].map(|()| s.like(longest)));
    let both = segments(send, choice.segments).zip(segments(recv, choice.segments));
    for (index, (mut own, result)) in both.enumerate() {
        if children.is_empty() {
            s.wait();
        } else {
            let result = spares.map_or(result, |spares| own.at(spares[index % 2].data));
            let (count, rank) = (children.len() as u32 + 1, |at| children[at as usize - 1]);
            let operands = Operands { count, own, own_index: 0, rank };
            fold(s, comm, (operation, Order::Cheapest), operands, result, &mut room);
            own = result;
        }
        parent.into_iter().for_each(|parent| s.send(comm, own.buffer(), parent));
    }
}

/// Along the chain of all ranks, whatever their hosts.
pub(super) fn scan<'t>(
    s: &mut Schedule,
    comm: &Comm,
    (operation, choice): (&Operation, Choice),
    (send, recv): (Elements<'t>, Elements<'t>),
    inclusive: bool,
) {
    let (rank, longest) = (comm.rank().0, send.share(0, choice.segments));
    let [arriving, spare] = [(); 2].map(|()| s.like(longest));
    for (own, result) in segments(send, choice.segments).zip(segments(recv, choice.segments)) {
        let (prefix, through) =
            (own.at(arriving.data), if inclusive { result } else { own.at(spare.data) });
        match rank {
            0 => s.wait(),
            _ => s.recv_and_wait(comm, prefix.buffer(), rank - 1),
        }
        s.assign(own, through);
        if rank > 0 {
            s.combine(operation, prefix, through);
        }
        if rank > 0 && !inclusive {
            s.assign(prefix, result);
        }
        if rank + 1 < comm.size() {
            s.send(comm, through.buffer(), rank + 1);
        }
    }
}
