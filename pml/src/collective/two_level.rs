//! Collectives in two levels: within each host, and among one leader of each.
//!
//! Each phase is a collective of its own on a view, and chooses its own algorithm. A phase may
//! leave transfers under way, so a wait follows each but the last.

use super::{
    Blocks, Elements, Max, Operation, Schedule, Shares, allgather, allreduce, alltoall, barrier,
    broadcast, gather,
    hosts::{Layout, Levels},
    reduce, reduce_scatter, scan,
};
use crate::{Comm, raw::Buffer};

fn layout(comm: &Comm) -> &Layout {
    comm.layout().expect("two levels are chosen only where there are two")
}

pub(super) fn barrier(s: &mut Schedule, comm: &Comm) {
    // A collective with no data need not make anyone wait.
    static TOKEN: u8 = 0;
    let Levels { local, across, .. } = layout(comm).levels(comm, 0);
    let (token, passed) = (Elements::dense((&raw const TOKEN).cast_mut(), 1, 1), s.bytes(1));
    reduce::reduce(s, &local, &Operation::of::<u8, Max>(), token, passed, 0);
    s.wait();
    if let Some(across) = &across {
        barrier::barrier(s, across);
        s.wait();
    }
    broadcast::broadcast(s, &local, passed.buffer(), 0);
}

pub(super) fn broadcast(s: &mut Schedule, comm: &Comm, buffer: Buffer<'_>, root: u32) {
    let Levels { local, leader, across, root } = layout(comm).levels(comm, root);
    if let Some(across) = &across {
        broadcast::broadcast(s, across, buffer, root);
        s.wait();
    }
    broadcast::broadcast(s, &local, buffer, leader);
}

pub(super) fn reduce<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    (send, recv): (Elements<'t>, Elements<'t>),
    root: u32,
) {
    let is_root = comm.rank().0 == root;
    let Levels { local, leader, across, root } = layout(comm).levels(comm, root);
    let partial = if across.is_some() && !is_root { s.like(send) } else { recv };
    reduce::reduce(s, &local, operation, send, partial, leader);
    if let Some(across) = &across {
        s.wait();
        reduce::reduce(s, across, operation, partial, recv, root);
    }
}

pub(super) fn allreduce<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    (send, recv): (Elements<'t>, Elements<'t>),
) {
    let Levels { local, across, .. } = layout(comm).levels(comm, 0);
    reduce::reduce(s, &local, operation, send, recv, 0);
    s.wait();
    if let Some(across) = &across {
        allreduce::allreduce(s, across, operation, recv, recv);
        s.wait();
    }
    broadcast::broadcast(s, &local, recv.buffer(), 0);
}

/// An allreduce in which every host has as many leaders as the emptiest has members, each for one
/// share. So all of them combine, and drive the link.
pub(super) fn multi_leader<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    (send, recv): (Elements<'t>, Elements<'t>),
) {
    let ((local, lane), lanes) = (layout(comm).lanes(comm), layout(comm).shape.fewest);
    let share = |index| if index < lanes { recv.share(index, lanes) } else { recv.slice(0, 0) };
    let (shares, own) = ((0..local.size()).map(share), share(local.rank().0));
    let are_even = local.size() == lanes && recv.count.is_multiple_of(lanes as usize);
    let counts = (!are_even).then(|| Vec::from_iter(shares.clone().map(|share| share.count)));
    let partial = s.like(own);
    reduce_scatter::reduce_scatter(s, &local, operation, send, partial.data, counts.as_deref());
    s.wait();
    if let Some(lane) = &lane {
        allreduce::allreduce(s, lane, operation, partial, own);
        s.wait();
    }
    Blocks::lend(shares, are_even, |blocks| allgather::allgather(s, &local, None, blocks));
}

pub(super) fn reduce_scatter(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    shares: &Shares<'_>,
    recv: *mut u8,
) {
    let (layout @ Layout { order, shape, .. }, send) = (layout(comm), shares.whole);
    let Levels { local, across, .. } = layout.levels(comm, 0);
    let count_at = |place| shares.get(order.rank_at(place)).count;
    let counts = Vec::from_iter(order.places_on(layout.host).map(count_at));
    let mut of_host = send.slice(0, counts.iter().sum());
    let mut partial = if across.is_some() { s.like(send) } else { send };
    reduce::reduce(s, &local, operation, send, partial, 0);
    s.wait();
    if let Some(across) = &across {
        if !shape.is_contiguous {
            let sorted = Shares::listed(s.like(send), (0..shape.size).map(count_at));
            for (place, rank) in (0..shape.size).map(|place| (place, order.rank_at(place))) {
                let share = partial.slice(shares.range(0..rank).count, count_at(place));
                s.assign(share, sorted.get(place));
            }
            partial = sorted.whole;
        }
        let by_host = order.each_host().map(|places| places.map(count_at).sum());
        let by_host = (!(shares.are_even() && shape.is_even())).then(|| Vec::from_iter(by_host));
        of_host = s.like(of_host);
        let counts = by_host.as_deref();
        reduce_scatter::reduce_scatter(s, across, operation, partial, of_host.data, counts);
        s.wait();
    }
    let counts = (!shares.are_even()).then_some(&*counts);
    reduce_scatter::scatter_shares(s, &local, of_host, recv, counts);
}

/// Each leader puts the total of the hosts before its own in front of its operand.
pub(super) fn scan<'t>(
    s: &mut Schedule,
    comm: &Comm,
    operation: &Operation,
    (send, recv): (Elements<'t>, Elements<'t>),
    inclusive: bool,
) {
    let Levels { local, across, .. } = layout(comm).levels(comm, 0);
    let [total, prefix] = [(); 2].map(|()| if across.is_some() { s.like(send) } else { send });
    reduce::reduce(s, &local, operation, send, total, 0);
    s.wait();
    if let Some(across) = &across {
        scan::scan(s, across, operation, total, prefix, false);
        s.wait();
    }
    if across.is_none_or(|across| across.rank().0 == 0) {
        return scan::scan(s, &local, operation, send, recv, inclusive);
    }
    s.assign(send, total);
    s.combine(operation, prefix, total);
    scan::scan(s, &local, operation, total, recv, inclusive);
    if !inclusive {
        s.assign(prefix, recv);
    }
}

/// Every member's block, sorted by host, as far as this member holds them.
struct Sorted<'a, 't> {
    layout: &'a Layout,
    blocks: Shares<'t>,
    /// Whether they lie in working memory, and not in the program's.
    is_staged: bool,
}

impl<'a, 't> Sorted<'a, 't> {
    /// For a member that has `all` of them.
    fn of(s: &mut Schedule, layout: &'a Layout, all: Blocks<'t>) -> Self {
        let size = layout.shape.size;
        let in_order = all.even().filter(|_| layout.shape.is_contiguous);
        let blocks = match in_order {
            Some(first) => Shares::balanced(first.repeated(size), size),
            None => allgather::room_to_pack(s, all, size, |place| layout.order.rank_at(place)),
        };
        Self { layout, blocks, is_staged: in_order.is_none() }
    }

    /// For a member other than the root. Only a leader has memory for any: those of its own host.
    fn of_host(s: &mut Schedule, layout: &'a Layout, len: usize, leads: bool) -> Self {
        let (places, size) = (layout.order.places_on(layout.host), layout.shape.size);
        let held = s.blocks(if leads { places.len() } else { 0 }, len);
        let origin = held.data.wrapping_sub(places.start as usize * len);
        let blocks = Shares::balanced(Elements::dense(origin, size as usize, len), size);
        Self { layout, blocks, is_staged: true }
    }

    /// This host's blocks, as one.
    fn own_host(&self) -> Buffer<'t> {
        self.blocks.range(self.layout.order.places_on(self.layout.host)).buffer()
    }

    /// Lends a block for each member of this host.
    fn by_neighbour(&self, act: impl FnOnce(Blocks<'_>)) {
        let places = self.layout.order.places_on(self.layout.host);
        Blocks::lend(places.map(|place| self.blocks.get(place)), self.blocks.are_even(), act);
    }

    /// Lends a block for each host.
    fn by_host(&self, act: impl FnOnce(Blocks<'_>)) {
        let hosts = self.layout.order.each_host().map(|places| self.blocks.range(places));
        Blocks::lend(hosts, self.blocks.are_even() && self.layout.shape.is_even(), act);
    }

    /// Each staged block, and the same one in `all`.
    fn staged(&self, all: Blocks<'t>) -> impl Iterator<Item = (Buffer<'t>, Buffer<'t>)> {
        let places = 0..if self.is_staged { self.layout.shape.size } else { 0 };
        places.map(move |at| (self.blocks.get(at).buffer(), all.get(self.layout.order.rank_at(at))))
    }

    /// Gathers this host's blocks at its leader.
    fn gather_own(&self, s: &mut Schedule, levels: &Levels, own: Option<Buffer<'_>>) {
        self.by_neighbour(|blocks| gather::gather(s, &levels.local, own, blocks, levels.leader));
        s.wait();
    }
}

pub(super) fn gather<'t>(
    s: &mut Schedule,
    comm: &Comm,
    (send, recv): (Option<Buffer<'t>>, Blocks<'t>),
    len: usize,
    root: u32,
) {
    let (layout, is_root) = (layout(comm), comm.rank().0 == root);
    let levels = layout.levels(comm, root);
    let sorted = match is_root {
        true => Sorted::of(s, layout, recv),
        false => Sorted::of_host(s, layout, len, levels.across.is_some()),
    };
    sorted.gather_own(s, &levels, send.or_else(|| sorted.is_staged.then(|| recv.get(root))));
    if let Some(across) = &levels.across {
        let own = (!is_root).then(|| sorted.own_host());
        sorted.by_host(|blocks| gather::gather(s, across, own, blocks, levels.root));
    }
    if is_root {
        s.wait();
        sorted.staged(recv).for_each(|(from, to)| s.copy(from, to));
    }
}

pub(super) fn scatter<'t>(
    s: &mut Schedule,
    comm: &Comm,
    (send, recv): (Blocks<'t>, Option<Buffer<'t>>),
    len: usize,
    root: u32,
) {
    let (layout, is_root) = (layout(comm), comm.rank().0 == root);
    let Levels { local, leader, across, root } = layout.levels(comm, root);
    let sorted = match is_root {
        true => Sorted::of(s, layout, send),
        false => Sorted::of_host(s, layout, len, across.is_some()),
    };
    if is_root {
        sorted.staged(send).for_each(|(to, from)| s.copy(from, to));
    }
    if let Some(across) = &across {
        let own = (!is_root).then(|| sorted.own_host());
        sorted.by_host(|blocks| gather::scatter(s, across, blocks, own, root));
        s.wait();
    }
    sorted.by_neighbour(|blocks| gather::scatter(s, &local, blocks, recv, leader));
}

pub(super) fn allgather<'t>(
    s: &mut Schedule,
    comm: &Comm,
    send: Option<Buffer<'t>>,
    recv: Blocks<'t>,
) {
    let (levels, sorted) = (layout(comm).levels(comm, 0), Sorted::of(s, layout(comm), recv));
    let is_in_place = send.is_none() && !sorted.is_staged && levels.across.is_some();
    let own = (!is_in_place).then(|| send.unwrap_or(recv.get(comm.rank().0)));
    sorted.gather_own(s, &levels, own);
    if let Some(across) = &levels.across {
        sorted.by_host(|blocks| allgather::allgather(s, across, None, blocks));
        s.wait();
    }
    broadcast::broadcast(s, &levels.local, sorted.blocks.whole.buffer(), 0);
    s.wait();
    sorted.staged(recv).for_each(|(from, to)| s.copy(from, to));
}

/// The leaders gather their hosts' blocks, exchange one message for each pair of hosts, and scatter.
pub(super) fn alltoall(s: &mut Schedule, comm: &Comm, (send, recv): (Elements<'_>, Elements<'_>)) {
    let layout @ Layout { order, shape, .. } = layout(comm);
    let Levels { local, across, .. } = layout.levels(comm, 0);
    let (size, here, len) = (shape.size as usize, local.size() as usize, recv.len());
    // A row has a neighbour's blocks, in rank order. A message has its blocks by receiver.
    let [rows, messages] =
        [(); 2].map(|()| s.blocks(across.as_ref().map_or(0, |_| here * size), len));
    let each_row = Blocks::Even(rows.slice(0, size));
    gather::gather(s, &local, Some(send.repeated(shape.size).buffer()), each_row, 0);
    s.wait();
    if let Some(across) = &across {
        let places = order.clone();
        let outgoing = (0..size).flat_map(move |to| {
            let column = places.rank_at(to as u32) as usize;
            (0..here).map(move |from| [from * size + column, to * here + from, 1])
        });
        s.copy_runs(rows, messages, outgoing);
        let arrived = s.blocks(here * size, len);
        let by_host =
            |area| Sorted { layout, blocks: Shares::balanced(area, shape.size), is_staged: true };
        by_host(messages).by_host(|send| {
            by_host(arrived).by_host(|recv| alltoall::alltoall(s, across, Some(send), recv));
        });
        s.wait();
        let places = order.clone();
        let incoming = (0..shape.size).flat_map(move |from| {
            let (host, index) = places.locate(from);
            let senders = places.places_on(host);
            let (first, each) = (senders.start as usize * here + index as usize, senders.len());
            (0..here).map(move |to| [first + to * each, to * size + from as usize, 1])
        });
        s.copy_runs(arrived, rows, incoming);
    }
    gather::scatter(s, &local, each_row, Some(recv.repeated(shape.size).buffer()), 0);
}
