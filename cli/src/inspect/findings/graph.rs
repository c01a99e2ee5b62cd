//! Who waits for whom, and the cycles in that.

use super::{
    Finding, Snapshots, TOLD,
    offers::{Offers, unmatched},
    words,
};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use weft_pml::{Awaited, Pending, Snapshot, Wait};

/// Of a cycle, so many steps are told.
const STEPS_TOLD: usize = 12;

#[derive(Clone, Copy)]
enum Reason<'a> {
    /// A thread is blocked by it.
    Wait(&'a Wait),
    Operation(&'a Pending),
    Lock {
        window: u64,
        target: &'a Snapshot,
    },
    Finalize,
}

pub(super) struct WaitGraph<'a> {
    snapshots: &'a Snapshots<'a>,
    /// Per rank, the ranks that it waits for, each with the first reason.
    edges: BTreeMap<u32, BTreeMap<u32, Reason<'a>>>,
}

/// The wait that `pending` is all or a part of.
fn wait_of<'a>(own: &'a Snapshot, pending: &Pending) -> Option<&'a Wait> {
    own.waits.iter().find(|wait| match &wait.awaited {
        Some(Awaited::Message(awaited)) => awaited == pending,
        Some(Awaited::Collective { context, .. }) => {
            pending.tag.is_some_and(|tag| tag < 0)
                && own.communicator(pending.context).is_some_and(|it| it.context == *context)
        }
        _ => false,
    })
}

/// The wait of a rank for the lock of `target` on `window`.
fn wait_for_lock(own: &Snapshot, window: u64, target: u32) -> Option<&Wait> {
    own.waits.iter().find(|wait| match wait.awaited {
        Some(
            Awaited::Lock { context, target: it, .. } | Awaited::Access { context, target: it },
        ) => (context, it) == (window, target),
        _ => false,
    })
}

impl<'a> WaitGraph<'a> {
    pub(super) fn new(snapshots: &'a Snapshots<'a>, offers: &Offers<'_>) -> Self {
        let mut graph = Self { snapshots, edges: BTreeMap::new() };
        for own in snapshots.values() {
            graph.add_messages(own, offers);
            graph.add_windows(own);
        }
        // A rank in finalize waits for all others, but closes a cycle only with those that wait for it.
        let is_finalizing = |rank| snapshots.get(&rank).is_some_and(|it| it.finalizing);
        let pairs =
            graph.edges.iter().flat_map(|(&from, all)| all.keys().map(move |&to| (from, to)));
        let pairs = pairs.filter(|&(from, to)| is_finalizing(to) && !is_finalizing(from));
        for (from, to) in Vec::from_iter(pairs) {
            graph.add(to, from, Reason::Finalize);
        }
        graph
    }

    fn add(&mut self, from: u32, to: u32, reason: Reason<'a>) {
        self.edges.entry(from).or_default().entry(to).or_insert(reason);
    }

    fn add_messages(&mut self, own: &'a Snapshot, offers: &Offers<'_>) {
        // A rank that computes has only posted its operations early.
        let operations = unmatched(own).filter(|_| !own.away).map(|it| (it, wait_of(own, it)));
        let (blocking, others): (Vec<_>, Vec<_>) = operations.partition(|(_, wait)| wait.is_some());
        for (pending, wait) in blocking.into_iter().chain(others) {
            let Some(peer) = pending.peer.or_else(|| only_sender(own, pending)) else { continue };
            let is_known = self.edges.get(&own.rank).is_some_and(|all| all.contains_key(&peer));
            if peer < own.size && !is_known && !offers.will_meet(own, pending) {
                self.add(own.rank, peer, wait.map_or(Reason::Operation(pending), Reason::Wait));
            }
        }
    }

    fn add_windows(&mut self, own: &'a Snapshot) {
        let snapshots = self.snapshots;
        let wait_of = |rank, window, target| wait_for_lock(snapshots.get(&rank)?, window, target);
        for wait in &own.waits {
            match wait.awaited {
                Some(Awaited::Lock { context, target, ref claimants }) => {
                    let holds =
                        |&&rank: &&u32| rank < own.size && wait_of(rank, context, target).is_none();
                    claimants
                        .iter()
                        .filter(holds)
                        .for_each(|&it| self.add(own.rank, it, Reason::Wait(wait)));
                }
                // A target that answers this tool serves accesses too.
                Some(Awaited::Access { target, .. }) if !snapshots.contains_key(&target) => {
                    self.add(own.rank, target, Reason::Wait(wait))
                }
                _ => {}
            }
        }
        for lock in &own.locks {
            // One that has asked for a lock may go on for a while without it.
            let is_blocked =
                |rank: &&u32| snapshots.get(rank).is_some_and(|it| !it.waits.is_empty());
            for &waiter in lock.waiters.iter().filter(is_blocked) {
                let reason = wait_of(waiter, lock.context, own.rank)
                    .map_or(Reason::Lock { window: lock.context, target: own }, Reason::Wait);
                let holders = lock.holders.iter().filter(|&&rank| rank < own.size);
                holders.for_each(|&holder| self.add(waiter, holder, reason));
            }
        }
    }

    /// The other ranks that wait for any of `ranks`, which are ascending.
    pub(super) fn waiting_for(&self, ranks: &[u32]) -> Vec<u32> {
        let is_among = |rank: &u32| ranks.binary_search(rank).is_ok();
        let waits = |own: &&&Snapshot| {
            own.finalizing || self.edges.get(&own.rank).is_some_and(|all| all.keys().any(is_among))
        };
        self.snapshots
            .values()
            .filter(waits)
            .map(|own| own.rank)
            .filter(|it| !is_among(it))
            .collect()
    }

    fn awaited_by(&self, rank: u32) -> impl Iterator<Item = u32> {
        self.edges.get(&rank).into_iter().flat_map(BTreeMap::keys).copied()
    }

    /// The shortest cycle through each rank that is not in one already told.
    pub(super) fn cycles(&self) -> Vec<Finding> {
        let (mut findings, mut told) = (Vec::new(), BTreeSet::new());
        for start in self.suspects() {
            if findings.len() < TOLD
                && !told.contains(&start)
                && let Some(ranks) = self.shortest_cycle(start)
            {
                told.extend(ranks.iter().copied());
                findings.push(Finding { kind: "cycle", text: self.describe(&ranks), ranks });
            }
        }
        findings
    }

    /// The ranks that are left once those that no one waits for are taken away, again and again.
    fn suspects(&self) -> impl Iterator<Item = u32> {
        let mut waiters = BTreeMap::<u32, usize>::new();
        self.edges
            .values()
            .flat_map(BTreeMap::keys)
            .for_each(|&to| *waiters.entry(to).or_default() += 1);
        let mut cleared =
            Vec::from_iter(self.edges.keys().copied().filter(|it| !waiters.contains_key(it)));
        while let Some(rank) = cleared.pop() {
            for to in self.awaited_by(rank) {
                let count = waiters.entry(to).or_default();
                *count -= 1;
                cleared.extend((*count == 0).then_some(to));
            }
        }
        waiters.into_iter().filter(|&(_, count)| count != 0).map(|(rank, _)| rank)
    }

    fn shortest_cycle(&self, start: u32) -> Option<Vec<u32>> {
        let (mut came_from, mut queue) = (BTreeMap::new(), VecDeque::from([start]));
        while let Some(rank) = queue.pop_front() {
            for next in self.awaited_by(rank) {
                if next == start {
                    let back =
                        std::iter::successors(Some(rank), |rank| came_from.get(rank).copied());
                    return Some(back.collect::<Vec<_>>().into_iter().rev().collect());
                }
                came_from.entry(next).or_insert_with(|| {
                    queue.push_back(next);
                    rank
                });
            }
        }
        None
    }

    fn describe(&self, cycle: &[u32]) -> String {
        let step = |(from, to)| {
            let own = self.snapshots[from];
            let why = match self.edges[from][to] {
                Reason::Wait(wait) => words::wait(own, wait),
                Reason::Operation(pending) => words::operation(own, pending),
                Reason::Lock { window, target } => words::lock(target, window, target.rank),
                Reason::Finalize => "finalize".into(),
            };
            format!("rank {from} waits for rank {to} ({why})")
        };
        let steps = cycle.iter().zip(cycle.iter().cycle().skip(1));
        let mut steps = Vec::from_iter(steps.take(STEPS_TOLD).map(step));
        if cycle.len() > STEPS_TOLD {
            steps.push(format!("and so on, through {} ranks", cycle.len()));
        }
        format!("wait cycle: {}", steps.join("; "))
    }
}

/// Any sender can end a wildcard's wait, so it names one only if there is no other.
fn only_sender(own: &Snapshot, pending: &Pending) -> Option<u32> {
    let it = own.communicator(pending.context)?;
    let senders = if it.remote_members.is_empty() { &it.members } else { &it.remote_members };
    let mut others = words::members(senders).filter(|&rank| rank != own.rank);
    others.next().filter(|_| others.next().is_none())
}
