//! Which members of a communicator share a host.

use super::{View, after, state::Scope};
use crate::{Comm, Result};
use std::{ops::Range, sync::Arc};

/// How members are spread over hosts, as far as the choice of an algorithm goes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub size: u32,
    pub hosts: u32,
    /// The members on the fullest host, and on the emptiest.
    pub most: u32,
    pub fewest: u32,
    /// Whether each host has a range of ranks, so that going by hosts keeps rank order.
    pub is_contiguous: bool,
}

impl Shape {
    pub(super) fn one_host(size: u32) -> Self {
        Self { size, hosts: 1, most: size, fewest: size, is_contiguous: true }
    }

    pub(super) fn apart(size: u32) -> Self {
        Self { size, hosts: size, most: 1, fewest: 1, is_contiguous: true }
    }

    /// Whether there are several hosts, and some members share one.
    pub(super) fn has_levels(self) -> bool {
        self.hosts > 1 && self.most > 1
    }

    pub(super) fn is_even(self) -> bool {
        self.most == self.fewest
    }
}

/// The hosts of an intracommunicator.
pub(super) struct Hosts {
    pub shape: Shape,
    /// How many communicators like this one use the same links in one collective.
    pub lanes: u32,
    layout: Option<Layout>,
}

impl Comm {
    /// Finds them at the first call, without waiting for any member.
    #[inline]
    pub(super) fn hosts(&self) -> Result<&Hosts> {
        match self.state().hosts.get() {
            Some(hosts) => Ok(hosts),
            None => Hosts::find(self).map(|hosts| self.state().hosts.get_or_init(|| hosts)),
        }
    }

    /// There is one if the shape has levels, once an algorithm has been chosen.
    pub(super) fn layout(&self) -> Option<&Layout> {
        self.state().hosts.get()?.layout.as_ref()
    }
}

impl Hosts {
    fn flat(shape: Shape, lanes: u32) -> Self {
        Self { shape, lanes, layout: None }
    }

    #[cold]
    fn find(comm: &Comm) -> Result<Self> {
        let directory = comm.weft().runtime().directory();
        if directory.loopback_only() && !comm.spans_jobs() {
            return Ok(Self::flat(Shape::one_host(comm.size()), 1));
        }
        let order = Order::of(&directory.number_hosts(comm.group())?);
        let shape = order.shape();
        Ok(Self { shape, lanes: 1, layout: shape.has_levels().then(|| Layout::new(comm, order)) })
    }
}

/// The members, sorted by host and then by rank. A member's number in that order is its place.
pub(super) struct Order {
    /// The first place of each host, and the number of members.
    starts: Vec<u32>,
    /// The rank at each place, and the place of each rank. Both are empty where those are the same.
    ranks: Vec<u32>,
    places: Vec<u32>,
}

impl Order {
    /// `hosts` has each member's, numbered in the order of their first members.
    fn of(hosts: &[u32]) -> Self {
        let mut starts = vec![0; hosts.iter().max().map_or(0, |&last| last as usize) + 2];
        hosts.iter().for_each(|&host| starts[host as usize + 1] += 1);
        (1..starts.len()).for_each(|host| starts[host] += starts[host - 1]);
        if hosts.is_sorted() {
            return Self { starts, ranks: Vec::new(), places: Vec::new() };
        }
        let (mut next, mut ranks, mut places) = (starts.clone(), vec![0; hosts.len()], Vec::new());
        for (rank, &host) in (0..).zip(hosts) {
            let place = &mut next[host as usize];
            ranks[*place as usize] = rank;
            places.push(*place);
            *place += 1;
        }
        Self { starts, ranks, places }
    }

    fn shape(&self) -> Shape {
        let counts = self.each_host().map(|places| places.len() as u32);
        Shape {
            size: self.starts[self.hosts() as usize],
            hosts: self.hosts(),
            most: counts.clone().max().unwrap_or(0),
            fewest: counts.min().unwrap_or(0),
            is_contiguous: self.ranks.is_empty(),
        }
    }

    pub(super) fn hosts(&self) -> u32 {
        self.starts.len() as u32 - 1
    }

    pub(super) fn places_on(&self, host: u32) -> Range<u32> {
        self.starts[host as usize]..self.starts[host as usize + 1]
    }

    /// The places on each host.
    pub(super) fn each_host(&self) -> impl Iterator<Item = Range<u32>> + Clone {
        (0..self.hosts()).map(|host| self.places_on(host))
    }

    pub(super) fn rank_at(&self, place: u32) -> u32 {
        self.ranks.get(place as usize).copied().unwrap_or(place)
    }

    pub(super) fn place_of(&self, rank: u32) -> u32 {
        self.places.get(rank as usize).copied().unwrap_or(rank)
    }

    /// A member's host, and its number among those there.
    pub(super) fn locate(&self, rank: u32) -> (u32, u32) {
        let place = self.place_of(rank);
        let host = self.starts.partition_point(|&start| start <= place) - 1;
        (host as u32, place - self.starts[host])
    }

    /// The opposite of [`locate`](Self::locate).
    pub(super) fn member(&self, host: u32, index: u32) -> u32 {
        self.rank_at(self.starts[host as usize] + index)
    }
}

/// One member's view of hosts that have levels.
pub(super) struct Layout {
    pub shape: Shape,
    pub order: Arc<Order>,
    pub host: u32,
    /// This member's number on its host.
    pub index: u32,
    local: View,
    /// The first member of each host, if this is one.
    leaders: Option<View>,
    /// The member of each host that has this one's number, if all hosts have one.
    lane: Option<View>,
}

/// The two levels of a collective, as one member takes part in them.
pub(super) struct Levels {
    /// The members on this host.
    pub local: Comm,
    /// Which of those leads it: the root, on its own host.
    pub leader: u32,
    /// For a leader, the leaders of all hosts.
    pub across: Option<Comm>,
    /// The root's rank among those.
    pub root: u32,
}

impl Layout {
    fn new(comm: &Comm, order: Order) -> Self {
        let ((host, index), shape) = (order.locate(comm.rank().0), order.shape());
        let neighbours = order.places_on(host).map(|place| order.rank_at(place));
        let one_host = Hosts::flat(Shape::one_host(neighbours.len() as u32), 1);
        let local = View::new(comm, Scope::Host, neighbours, one_host);
        let leaders = (index == 0).then(|| across(comm, &order, 1, |_| 0));
        let lane = (index < shape.fewest).then(|| across(comm, &order, shape.fewest, |_| index));
        Self { shape, order: Arc::new(order), host, index, local, leaders, lane }
    }

    /// The levels of a collective with this `root`. Rank 0 stands in where there is none.
    pub(super) fn levels(&self, comm: &Comm, root: u32) -> Levels {
        let (root_host, root_index) = self.order.locate(root);
        let leader_of = |host| if host == root_host { root_index } else { 0 };
        let leader = leader_of(self.host);
        let across = match root_index {
            _ if self.index != leader => None,
            0 => self.leaders.as_ref().map(|leaders| comm.view(leaders)),
            _ => Some(comm.view(&across(comm, &self.order, 1, leader_of))),
        };
        Levels { local: comm.view(&self.local), leader, across, root: root_host }
    }

    /// The members on this host, and this member's lane.
    pub(super) fn lanes(&self, comm: &Comm) -> (Comm, Option<Comm>) {
        (comm.view(&self.local), self.lane.as_ref().map(|lane| comm.view(lane)))
    }
}

/// One member of each host, given by its number there.
fn across(comm: &Comm, order: &Order, lanes: u32, index: impl Fn(u32) -> u32) -> View {
    let ranks = (0..order.hosts()).map(|host| order.member(host, index(host)));
    View::new(comm, Scope::AcrossHosts, ranks, Hosts::flat(Shape::apart(order.hosts()), lanes))
}

/// The members round a ring that enters each host once, starting with this one.
pub(super) fn ring(comm: &Comm) -> impl Fn(u32) -> u32 {
    let (rank, size) = (comm.rank().0, comm.size());
    let order = comm.layout().map(|layout| &layout.order);
    let own = order.map_or(rank, |order| order.place_of(rank));
    move |steps| {
        let place = after(own, steps, size);
        order.map_or(place, |order| order.rank_at(place))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scattered_members_are_sorted_by_host_and_then_by_rank() {
        let order = Order::of(&[0, 1, 0, 2, 1, 0]);
        assert!((0..6).map(|place| order.rank_at(place)).eq([0, 2, 5, 1, 4, 3]));
        assert_eq!((order.locate(4), order.member(1, 1)), ((1, 1), 4));
        let Shape { size, hosts, most, fewest, is_contiguous } = order.shape();
        assert_eq!((size, hosts, most, fewest, is_contiguous), (6, 3, 3, 1, false));
    }

    #[test]
    fn hosts_with_ranges_of_ranks_take_no_memory_for_each_member() {
        let order = Order::of(&Vec::from_iter((0..100_000).map(|rank| rank / 64)));
        assert_eq!((order.starts.len(), order.ranks.len() + order.places.len()), (1564, 0));
        assert_eq!(order.locate(99_999), (1562, 31));
    }
}
