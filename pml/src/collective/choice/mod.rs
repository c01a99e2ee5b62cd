//! The one place where algorithms are chosen.
//!
//! It goes only by what all members know: the call, their hosts, whether they share cores, what
//! rank 0's transports are rated at, and the configuration. So all choose alike, on every run.

mod estimate;
mod explain;

pub use explain::Algorithms;

use super::{FEW, Operation, SMALL, Schedule, hosts::Shape, shared};
use crate::{
    Comm, Result,
    loader::{Algorithm, CollectiveKind, Rule},
};
use estimate::Machine;
use std::sync::{Mutex, PoisonError};

/// Within a host, a longer message is fetched by its receiver. Several can do that at once, at no
/// cost to the sender.
const FETCHED: usize = 256 << 10;

/// The longest alltoall block that is worth forwarding several times to save messages.
const FORWARDED: usize = 256;

/// The longest alltoall block that is worth sending through one member, to save messages.
const SORTED: usize = 64;

/// What all members know of a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Call {
    kind: CollectiveKind,
    /// In bytes. Where each member has a block or a share, that of one, on average.
    len: usize,
    is_commutative: bool,
    is_even: bool,
    is_in_place: bool,
}

impl Call {
    #[inline(always)]
    pub(super) fn new(kind: CollectiveKind, len: usize) -> Self {
        Self { kind, len, is_commutative: true, is_even: true, is_in_place: false }
    }

    /// A call whose blocks have the length `len`, if they are even.
    #[inline(always)]
    pub(super) fn of_blocks(kind: CollectiveKind, len: Option<usize>) -> Self {
        Self::new(kind, len.unwrap_or(0)).even(len.is_some())
    }

    #[inline(always)]
    pub(super) fn by(self, operation: &Operation) -> Self {
        Self { is_commutative: operation.commutative, ..self }
    }

    #[inline(always)]
    pub(super) fn even(self, is_even: bool) -> Self {
        Self { is_even, ..self }
    }

    /// Only for an alltoall, where either all members are or none.
    #[inline(always)]
    pub(super) fn in_place(self, is_in_place: bool) -> Self {
        Self { is_in_place, ..self }
    }

    /// Whether `algorithm`, which is one of its kind's, can serve it.
    fn allows(self, algorithm: Algorithm, shape: Shape) -> bool {
        use {Algorithm::*, CollectiveKind::*};
        let may_go_by_host = shape.is_contiguous || (self.is_commutative && self.kind != Scan);
        match (self.kind, algorithm) {
            // It is chosen before any that sends messages.
            (_, Shared) => false,
            (_, TwoLevel | MultiLeader) if !(shape.has_levels() && may_go_by_host) => false,
            (Reduce, Pipeline) => may_go_by_host,
            (_, Ring | RecursiveHalving) => self.is_commutative,
            (Alltoall, Direct) => !self.is_in_place,
            (_, Direct | Pairwise) => true,
            // No member knows the lengths of the blocks that it would pass on.
            (Gather | Scatter | Alltoall, _) => self.is_even,
            _ => true,
        }
    }

    /// The same call with its length rounded up by at most an eighth. Calls of nearly the same
    /// length thus share an estimate, and so do members that disagree a little.
    fn rounded(self) -> Self {
        use CollectiveKind::*;
        let least = if let Broadcast | Reduce | Allreduce | Scan = self.kind { 64 } else { 8 };
        let len = self.len.clamp(least, 1 << 40);
        Self { len: len.next_multiple_of(1 << (len.ilog2() - 3)), ..self }
    }
}

/// An algorithm, with the numbers that it needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Choice {
    pub algorithm: Algorithm,
    pub radix: u32,
    /// How many a pipeline cuts the data into.
    pub segments: u32,
}

impl Choice {
    #[inline(always)]
    fn new(algorithm: Algorithm, radix: u32) -> Self {
        Self { algorithm, radix, segments: 1 }
    }
}

/// Whether a call goes through the communicator's segment. If not, [`choose`] says what it does.
#[inline(always)]
pub(super) fn is_shared(s: &mut Schedule, comm: &Comm, call: Call) -> bool {
    if !s.is_blocking() || !may_share(comm) {
        return false;
    }
    // Making the segment has all members wait for each other, which these calls do anyway. They
    // count whatever their length, on which the members may disagree.
    if call.is_even && !matches!(call.kind, CollectiveKind::Broadcast | CollectiveKind::Reduce) {
        comm.state().segment.count_call(s, comm);
    }
    suits_segment(comm, call)
}

#[inline(always)]
fn may_share(comm: &Comm) -> bool {
    (2..=shared::MOST_MEMBERS).contains(&comm.size())
        && comm.ratings().shares_memory
        && comm.hosts().is_ok_and(|hosts| hosts.shape.hosts == 1)
}

#[inline(always)]
fn suits_segment(comm: &Comm, Call { kind, len, is_commutative, is_even, .. }: Call) -> bool {
    use CollectiveKind::*;
    let size = comm.size();
    // Each step round the ring may need a turn on a core.
    let suits_ring =
        || size <= FEW || !comm.is_oversubscribed() || len >= 8 * SMALL * size as usize;
    // The others would make the root, or the members that only send, wait for all.
    let is_long = len >= 8 * SMALL;
    let (can, pays) = match kind {
        Barrier => (true, true),
        Broadcast => (true, is_long && size > 2),
        Reduce => (is_commutative, is_long && suits_ring()),
        Allreduce if len <= shared::SHORT => (true, true),
        Allreduce => (is_commutative, suits_ring()),
        Allgather | Alltoall => (is_even, true),
        _ => (false, false),
    };
    let wanted = comm.weft().algorithms().of(kind, len).algorithm;
    can && wanted.map_or(pays, |it| it == Algorithm::Shared)
}

/// Chooses for an intracommunicator. If its hosts cannot be found, the collective fails.
#[inline(always)]
pub(super) fn choose(s: &mut Schedule, comm: &Comm, call: Call) -> Choice {
    if needs_no_hosts(comm) {
        return by_thresholds(comm, call);
    }
    choose_by_hosts(s, comm, call)
}

#[inline(always)]
fn needs_no_hosts(comm: &Comm) -> bool {
    comm.size() == 1 || (comm.size() == 2 && comm.weft().algorithms().is_empty())
}

#[inline(never)]
fn choose_by_hosts(s: &mut Schedule, comm: &Comm, call: Call) -> Choice {
    by_hosts(comm, call).unwrap_or_else(|error| {
        s.fail(error);
        by_thresholds(comm, call)
    })
}

#[inline]
fn by_hosts(comm: &Comm, call: Call) -> Result<Choice> {
    let (hosts, size) = (comm.hosts()?, comm.size());
    let rule = comm.weft().algorithms().of(call.kind, call.len);
    let rule = rule.algorithm.filter(|&it| call.allows(it, hosts.shape)).map(|_| rule);
    // The estimates know nothing of turns on a core, or of caches.
    let is_measured = size <= 2
        || hosts.shape.hosts == 1 && (comm.is_oversubscribed() || size <= FEW && call.len > SMALL);
    if rule.is_none() && is_measured {
        return Ok(by_thresholds(comm, call));
    }
    let (call, rule) = (call.rounded(), rule.unwrap_or(Rule::AUTO));
    let estimate = || Machine::new(hosts, comm.ratings()).fastest(call, rule).1;
    Ok(comm.state().choices.get_or_make((call, rule), estimate))
}

/// For two members, and for those of one host that are few or share cores. A wide tree needs the
/// fewest turns on a core.
#[inline(always)]
fn by_thresholds(comm: &Comm, Call { kind, len, is_even, is_in_place, .. }: Call) -> Choice {
    use {Algorithm::*, CollectiveKind::*};
    let size = comm.size();
    // Whether every member would get a share that is worth a message.
    let is_long = |len: usize| len >= 2 * SMALL * size as usize;
    let tree = |len| Choice::new(Knomial, if len <= SMALL { FEW } else { 2 });
    let direct = Choice::new(Direct, 0);
    match kind {
        Barrier if size == 2 => Choice::new(Dissemination, 2),
        Barrier => tree(0),
        Broadcast if size <= 2 => direct,
        Broadcast if !is_long(len / 4) => tree(len),
        Broadcast if size <= FEW && len > FETCHED => direct,
        Broadcast => Choice::new(ScatterAllgather, FEW),
        Reduce if !is_long(len / 4) => tree(len),
        Allreduce if size == 2 && !is_long(len) => Choice::new(RecursiveDoubling, 2),
        Allreduce if !is_long(len) => tree(len),
        ReduceScatter if size > FEW && len < 2 * SMALL => tree(len * size as usize),
        // With four members or fewer, doubling moves no more than sharing does.
        Scan if size <= 4 || !is_long(len) => Choice::new(RecursiveDoubling, 2),
        Gather | Scatter if is_even && size > FEW && len < SMALL => tree(0),
        Allgather if size > FEW && len < SMALL => Choice::new(Bruck, 2),
        Allgather if size > FEW => Choice::new(Ring, 0),
        Alltoall if is_even && size > 2 * FEW && len <= FORWARDED => Choice::new(Bruck, 2),
        Alltoall if is_even && size > 4 && len <= SORTED && comm.is_oversubscribed() => {
            Choice::new(GatherScatter, 0)
        }
        Alltoall if is_in_place => Choice::new(Pairwise, 0),
        _ => direct,
    }
}

/// A communicator's latest choices by estimate, since programs repeat their calls.
#[derive(Default)]
pub(super) struct Recent(Mutex<Vec<((Call, Rule), Choice)>>);

impl Recent {
    const KEPT: usize = 32;

    fn get_or_make(&self, question: (Call, Rule), make: impl FnOnce() -> Choice) -> Choice {
        let mut recent = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, choice)) = recent.iter().find(|(asked, _)| *asked == question) {
            return choice;
        }
        recent.truncate(Self::KEPT - 1);
        recent.insert(0, (question, make()));
        recent[0].1
    }
}
