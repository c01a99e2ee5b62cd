//! How long each algorithm would take, by the LogGP model.
//!
//! Times are whole picoseconds, since floating point would follow each member's rounding mode.

use super::{Call, Choice};
use crate::{
    collective::{
        butterfly,
        hosts::{Hosts, Shape},
        multiples, pipeline, powers,
    },
    loader::{Algorithm, CollectiveKind, Rule},
    process::{Rating, Ratings},
};

type Time = u128;

/// A recorded pipeline takes memory for each segment.
const MOST_SEGMENTS: u32 = 4096;

/// A network that is rated at so many nanoseconds makes system calls, and so has more overhead.
const THROUGH_THE_KERNEL: u32 = 4000;

/// What a message costs on one kind of link.
#[derive(Clone, Copy)]
struct Link {
    latency: Time,
    /// The processor's time, at each end.
    overhead: Time,
    /// The link's time for each message, and for each byte.
    gap: Time,
    per_byte: Time,
}

impl Link {
    /// A rating gives the time of a whole short message. One of so many `parts` of that is taken to
    /// be the overhead at each end.
    fn rated(rating: Rating, parts: Time) -> Self {
        let whole = Time::from(rating.latency_ns.max(1)) * 1000;
        let per_byte = (1_000_000 / Time::from(rating.bandwidth.max(1))).max(1);
        let overhead = whole / parts;
        Self { latency: whole - 2 * overhead, overhead, gap: overhead / 16, per_byte }
    }

    /// The same link as one member finds it, while so many use it alike.
    fn shared(self, members: u32) -> Self {
        let members = Time::from(members);
        Self { gap: self.gap * members, per_byte: self.per_byte * members, ..self }
    }

    fn occupied(self, len: u128) -> Time {
        self.gap + len * self.per_byte
    }

    /// One member sends `count` messages, or receives them.
    fn fan(self, count: u32, len: u128) -> Time {
        let (overhead, occupied) = (self.overhead, self.occupied(len));
        let others = |more| Time::from(more) * overhead.max(occupied);
        count.checked_sub(1).map_or(0, |more| self.latency + 2 * overhead + occupied + others(more))
    }

    /// Every member sends `count` messages, and receives as many.
    fn exchange(self, count: u32, len: u128) -> Time {
        self.fan(count, len).max(2 * Time::from(count) * self.overhead)
    }
}

/// A round of an algorithm that has a radix.
#[derive(Clone, Copy)]
struct Round {
    /// How many members each has reached before it, and after it.
    before: u32,
    after: u32,
    partners: u32,
}

impl Round {
    /// How many of `len`-byte blocks each message has, where blocks add up.
    fn gathered(self, len: u128) -> u128 {
        len * u128::from(self.after - self.before) / u128::from(self.partners)
    }
}

fn over_rounds(size: u32, radix: u32, time: impl Fn(Round) -> Time) -> Time {
    let round = |before: u32| Round {
        before,
        after: size.min(before.saturating_mul(radix)),
        partners: multiples(before, radix, size).count() as u32,
    };
    powers(radix, size).map(round).map(time).sum()
}

/// Those that are tried where the configuration names none. A wider one takes more connections.
fn radixes(kind: CollectiveKind, algorithm: Algorithm) -> &'static [u32] {
    match (kind, algorithm, algorithm.radixes()) {
        (.., []) => &[0],
        (CollectiveKind::Scan, Algorithm::Pipeline, _) => &[1],
        (CollectiveKind::Alltoall, _, all) | (_, Algorithm::Pipeline, all) => all,
        // In a narrower tree, shares arrive at times too far apart.
        (_, Algorithm::ScatterAllgather, _) => &[8],
        _ => &[2, 4, 8, 16],
    }
}

/// Of times that hardly differ, the first.
fn least<T>(all: impl Iterator<Item = (Time, T)>) -> (Time, T) {
    let best = all.reduce(|best, next| if next.0 + next.0 / 64 < best.0 { next } else { best });
    best.expect("some algorithm serves every call")
}

/// Members on their hosts, and the links between them.
#[derive(Clone, Copy)]
pub(super) struct Machine {
    shape: Shape,
    local: Link,
    network: Link,
}

impl Machine {
    pub(super) fn new(hosts: &Hosts, Ratings { local, network, .. }: Ratings) -> Self {
        let parts = if network.latency_ns < THROUGH_THE_KERNEL { 8 } else { 6 };
        let network = Link::rated(network, parts).shared(hosts.lanes);
        Self { shape: hosts.shape, local: Link::rated(local, 4), network }
    }

    /// The best of what `rule` leaves open. Its algorithm must be able to serve the call.
    pub(super) fn fastest(self, call: Call, rule: Rule) -> (Time, Choice) {
        let is_open = |algorithm: &&Algorithm| {
            rule.algorithm.is_none_or(|it| it == **algorithm)
                && call.allows(**algorithm, self.shape)
        };
        let time_each_radix = |&algorithm: &Algorithm| {
            let radixes =
                rule.radix.map_or(radixes(call.kind, algorithm), |_| rule.radix.as_slice());
            least(radixes.iter().map(|&radix| match Choice::new(algorithm, radix) {
                choice if algorithm == Algorithm::Pipeline => self.best_pipeline(call, choice),
                choice => (self.time(call, choice), choice),
            }))
        };
        least(call.kind.algorithms().iter().filter(is_open).map(time_each_radix))
    }

    fn time(self, call: Call, Choice { algorithm, radix, .. }: Choice) -> Time {
        use {Algorithm::*, CollectiveKind::*};
        let (size, len, link) = (self.shape.size, call.len as u128, self.busy_link());
        let (share, total) = (len / u128::from(size), len * u128::from(size));
        let tree = |len| over_rounds(size, radix, |it| link.fan(it.partners, len));
        let gather = |len| over_rounds(size, radix, |it| link.fan(it.partners, it.gathered(len)));
        let bruck =
            |len| over_rounds(size, radix, |it| link.exchange(it.partners, it.gathered(len)));
        let doubling = |size| over_rounds(size, radix, |it| link.exchange(it.partners, len));
        // The members that a butterfly has no place for hand their data over first.
        let wings = butterfly::places(size, radix.max(2));
        let handover = |len| if wings == size { 0 } else { link.fan(1, len) };
        let halving = |len: u128| {
            over_rounds(wings, radix, |it| self.butterfly(it, wings, len / u128::from(it.after)))
        };
        match (call.kind, algorithm) {
            (_, TwoLevel) => self.two_level(call),
            (_, MultiLeader) => self.multi_leader(call),
            (Barrier, Knomial) => 2 * tree(0),
            (Barrier, _) | (Scan, RecursiveDoubling) => doubling(size),
            (Broadcast | Reduce, Knomial) => tree(len),
            (Broadcast, ScatterAllgather) => {
                // Members whose share comes early get in the way of the others' shares.
                let share = share + share / 8;
                gather(share) + bruck(share)
            }
            (Broadcast | Gather | Scatter, Direct) => self.with_root(len),
            (Reduce, Rabenseifner) => handover(len) + 2 * halving(len),
            (Reduce, _) => self.with_all(share) + self.with_root(share),
            (Allreduce, Knomial) => 2 * tree(len),
            (Allreduce, RecursiveDoubling) => 2 * handover(len) + doubling(wings),
            (Allreduce, Rabenseifner) => 2 * (handover(len) + halving(len)),
            (Allreduce, Ring) => 2 * self.ring(share),
            (Allreduce | Scan, _) => 2 * self.with_all(share),
            (ReduceScatter, Knomial) => {
                tree(total) + self.phase(Call { kind: Scatter, ..call }, Scatter, len)
            }
            (ReduceScatter, RecursiveHalving) => {
                let part = |it: Round| total * u128::from(it.before) / u128::from(wings);
                let halving = over_rounds(wings, radix, |it| link.exchange(it.partners, part(it)));
                handover(total) + halving + handover(len)
            }
            (Gather | Scatter, _) => gather(len),
            // Uneven blocks are packed first.
            (Allgather, Bruck) => {
                bruck(len) + Time::from(!call.is_even) * self.local.occupied(total)
            }
            (Alltoall, Bruck) => over_rounds(size, radix, |it| self.forwarding(it, radix, len)),
            (_, GatherScatter) => 2 * self.with_root(total),
            (_, Pairwise) => Time::from(size - 1) * link.exchange(1, len),
            (_, Ring) => self.ring(len),
            _ => self.with_all(len),
        }
    }

    /// The link of an algorithm that does not know of hosts, and keeps all members busy.
    fn busy_link(self) -> Link {
        if self.shape.hosts == 1 { self.local } else { self.network.shared(self.shape.most) }
    }

    /// One member exchanges a message with each other one.
    fn with_root(self, len: u128) -> Time {
        let Shape { size, most, .. } = self.shape;
        let remote =
            self.network.fan(size - most, len) + Time::from(most - 1) * self.local.overhead;
        remote.max(self.local.fan(most - 1, len))
    }

    /// Every member does.
    fn with_all(self, len: u128) -> Time {
        let Shape { size, most, .. } = self.shape;
        self.network.shared(most).exchange(size - most, len) + self.local.exchange(most - 1, len)
    }

    /// A block goes once round, unless the links between hosts hold it up.
    fn ring(self, len: u128) -> Time {
        let (size, hosts) = (Time::from(self.shape.size), Time::from(self.shape.hosts));
        if hosts == 1 {
            return (size - 1) * self.local.fan(1, len);
        }
        let lap = hosts * self.network.fan(1, len) + (size - hosts) * self.local.fan(1, len);
        let step = self.network.occupied(len).max(self.network.overhead + self.local.overhead);
        (size - 1) * step.max(lap / size)
    }

    /// A round of a butterfly. The first stay within a host, if they divide it evenly. In the later
    /// ones, a host's link carries one member's messages while another's are on their way.
    fn butterfly(self, Round { after, partners, .. }: Round, places: u32, len: u128) -> Time {
        let Shape { size, most, is_contiguous, .. } = self.shape;
        if !(is_contiguous && self.shape.is_even() && places == size) {
            self.busy_link().exchange(partners, len)
        } else if most.is_multiple_of(after) {
            self.local.exchange(partners, len)
        } else {
            let occupied = Time::from(partners) * self.busy_link().occupied(len);
            occupied.max(self.network.exchange(partners, len))
        }
    }

    /// A round of Bruck's alltoall. While partners are near, only some are on another host, and the
    /// others go on meanwhile.
    fn forwarding(self, Round { before, after, partners }: Round, radix: u32, block: u128) -> Time {
        let Shape { size, hosts, most, is_contiguous, .. } = self.shape;
        let period = before.saturating_mul(radix);
        let staying = size / period * before + (size % period).min(before);
        let len = block * u128::from(size - staying) / u128::from(partners);
        let crossing = (before * (partners + 1) / 2).min(most);
        let remote = match is_contiguous {
            _ if hosts == 1 => 0,
            true if after <= most => {
                Time::from(partners) * self.network.shared(crossing).occupied(len)
            }
            true => self.network.shared(crossing).exchange(partners, len),
            false => self.busy_link().exchange(partners, len),
        };
        remote.max(self.local.exchange(partners, len))
    }

    fn best_pipeline(self, call: Call, choice: Choice) -> (Time, Choice) {
        let (Shape { size, hosts, most, is_contiguous, .. }, radix) = (self.shape, choice.radix);
        // Each kind of link, with the members that it joins and the hops that it takes.
        let by_depth = |link, members| (link, members, pipeline::depth(members, radix));
        let stages = match call.kind {
            CollectiveKind::Scan if is_contiguous => {
                [(self.network, hosts, hosts - 1), (self.local, most, size - hosts)]
            }
            CollectiveKind::Scan => [by_depth(self.busy_link(), size), by_depth(self.local, 1)],
            _ => [by_depth(self.network, hosts), by_depth(self.local, most)],
        };
        let time = |segments: u32| {
            let len = call.len.div_ceil(segments as usize) as u128;
            let (mut first, mut slowest, mut overhead) = (0, 0, 0);
            for (link, members, hops) in stages.into_iter().filter(|stage| stage.2 > 0) {
                let children = radix.min(members - 1);
                first += Time::from(hops) * link.fan(children, len);
                slowest = slowest.max(Time::from(children) * link.occupied(len));
                overhead += Time::from(children + 1) * link.overhead;
            }
            // In a scan's chain, no member has both kinds of link at both ends.
            if call.kind == CollectiveKind::Scan && self.shape.has_levels() {
                overhead /= 2;
            }
            // An empty segment ends them.
            first + Time::from(segments - 1) * slowest.max(overhead) + overhead
        };
        let counts = powers(2, MOST_SEGMENTS + 1).take_while(|&count| count as usize <= call.len);
        least(counts.map(|segments| (time(segments), Choice { segments, ..choice })))
    }

    /// The time of a collective that is part of `call`.
    fn phase(self, call: Call, kind: CollectiveKind, len: u128) -> Time {
        let len = len.clamp(1, 1 << 60) as usize;
        self.fastest(Call { kind, len, is_in_place: false, ..call }, Rule::AUTO).0
    }

    /// The fullest host, and one member of each host.
    fn levels(self, lanes: u32) -> (Self, Self) {
        let (shape, network) = (Shape::apart(self.shape.hosts), self.network.shared(lanes));
        (Self { shape: Shape::one_host(self.shape.most), ..self }, Self { shape, network, ..self })
    }

    fn two_level(self, call: Call) -> Time {
        use CollectiveKind::*;
        let ((local, across), len) = (self.levels(1), call.len as u128);
        let Shape { size, hosts, most, .. } = self.shape;
        let total = len * u128::from(size);
        let (of_host, of_fullest) = (total / u128::from(hosts), len * u128::from(most));
        let within = |kind, len| local.phase(call, kind, len);
        let by_host = call.even(call.is_even && self.shape.is_even());
        let between = |len| across.phase(by_host, call.kind, len);
        match call.kind {
            Barrier => within(Reduce, 1) + between(0) + within(Broadcast, 1),
            Broadcast | Reduce => within(call.kind, len) + between(len),
            Allreduce => within(Reduce, len) + between(len) + within(Broadcast, len),
            ReduceScatter => within(Reduce, total) + between(of_host) + within(Scatter, len),
            Scan => within(Reduce, len) + between(len) + within(Scan, len),
            Gather | Scatter => within(call.kind, len) + between(of_host),
            Allgather => within(Gather, len) + between(of_host) + within(Broadcast, total),
            Alltoall => 2 * within(Gather, total) + between(of_fullest * of_host / len),
        }
    }

    fn multi_leader(self, call: Call) -> Time {
        use CollectiveKind::*;
        let Shape { most, fewest, .. } = self.shape;
        let ((local, lane), len) = (self.levels(fewest), call.len as u128);
        let share = len / u128::from(fewest);
        // Where some members have no share, the others take longer than an average one would.
        let block = if most == fewest { share } else { share.min(2 * len / u128::from(most)) };
        let within = |kind| local.phase(call.even(most == fewest), kind, block);
        // Lanes drift apart, and then get in each other's way on their link.
        let between = lane.phase(call, Allreduce, share + share / 8);
        within(ReduceScatter) + between + within(Allgather)
    }
}
