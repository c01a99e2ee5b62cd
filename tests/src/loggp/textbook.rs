//! The literature's algorithms, as bare schedules.
//!
//! They are the usual ones: binomial trees, dissemination, recursive doubling and halving,
//! Rabenseifner's, Bruck's, scatter and allgather, rings, linear and pairwise exchanges, and
//! pipelined chains and binary trees. Each is tried in radix 2, 4 and 8 or with every segment size.
//! Where ranks share hosts, so is the scheme with one leader on each host, whose time is the sum
//! of the best for each of its phases. Rings, chains and linear exchanges are given a lower bound on
//! their time, in place of a replay.

use super::{
    Kind, Link, Machine, Time,
    replay::{Step, Steps, replay},
};
use std::iter::{once, repeat_n, successors};

/// A parent or a child in a tree.
type Relative = (u32, usize);

/// The least time that any of them takes, and its name.
pub fn best(machine: Machine, kind: Kind, len: usize) -> (Time, String) {
    let mut best = (Time::MAX, String::new());
    let mut offer = |name: String, floor: Time, time: &dyn Fn(Time) -> Option<Time>| {
        if let Some(time) = (floor < best.0).then(|| time(best.0)).flatten() {
            best = (time, name);
        }
    };
    if machine.hosts() > 1 && machine.per_host > 1 {
        let (time, name) = with_leaders(machine, kind, len);
        offer(name, time, &|_| Some(time));
    }
    if let Kind::Allgather | Kind::ReduceScatter | Kind::Alltoall = kind {
        let time = all_at_once(machine, len);
        offer("linear (lower bound)".into(), time, &|_| Some(time));
    }
    let mut all = candidates(machine, kind, len);
    all.sort_by_key(|candidate| candidate.floor);
    for Candidate { name, floor, steps } in all {
        // These have very many messages, and come close to their floors.
        if name.starts_with("ring") || name.starts_with("chain") {
            offer(format!("{name} (lower bound)"), floor, &|_| Some(floor));
        } else {
            offer(name, floor, &|limit| replay(machine, &steps, limit));
        }
    }
    best
}

fn with_leaders(machine: Machine, kind: Kind, len: usize) -> (Time, String) {
    use Kind::*;
    let local = Machine { ranks: machine.per_host, ..machine };
    let leaders = Machine { ranks: machine.hosts(), per_host: 1, ..machine };
    let (of_host, total) = (len * local.ranks as usize, len * machine.ranks as usize);
    let phases = match kind {
        Barrier => vec![(local, Reduce, 0), (leaders, Barrier, 0), (local, Broadcast, 0)],
        Broadcast | Reduce => vec![(leaders, kind, len), (local, kind, len)],
        Allreduce => vec![(local, Reduce, len), (leaders, kind, len), (local, Broadcast, len)],
        // An exclusive scan among the leaders would take no less.
        Scan => vec![(local, Scan, len), (leaders, Scan, len), (local, Broadcast, len)],
        ReduceScatter => {
            vec![(local, Reduce, total), (leaders, kind, of_host), (local, Scatter, len)]
        }
        Gather | Scatter => vec![(local, kind, len), (leaders, kind, of_host)],
        Allgather => {
            vec![(local, Gather, len), (leaders, kind, of_host), (local, Broadcast, total)]
        }
        Alltoall => {
            let between = of_host * local.ranks as usize;
            vec![(local, Gather, total), (leaders, kind, between), (local, Scatter, total)]
        }
    };
    // Some of those are too long to replay, and lose by far.
    if phases.iter().any(|&(.., len)| len > 64 << 20) {
        return (Time::MAX, String::new());
    }
    let (times, names): (Vec<_>, Vec<_>) =
        phases.into_iter().map(|(machine, kind, len)| best(machine, kind, len)).unzip();
    (times.iter().sum(), format!("leaders: {}", names.join("; ")))
}

/// No order in which each rank sends a message to each other one takes less.
fn all_at_once(Machine { ranks, per_host, network }: Machine, len: usize) -> Time {
    let (near, far) = (Time::from(per_host - 1), Time::from(ranks - per_host));
    // The last message waits for its sender's others, and for all others on its link.
    let last = |link: Link, own: Time, sharers: Time| match own {
        0 => 0,
        _ => {
            link.hop(len)
                + ((own - 1) * link.overhead).max((own * sharers - 1) * link.occupied(len))
        }
    };
    let busy = 2 * (near * Link::MEMORY.overhead + far * network.overhead);
    busy.max(last(network, far, per_host.into())).max(last(Link::MEMORY, near, 1))
}

struct Candidate {
    name: String,
    /// It takes no less, so it need not be replayed once another has.
    floor: Time,
    steps: Box<dyn Fn(u32) -> Steps>,
}

fn candidate<I: IntoIterator<Item = Step> + 'static>(
    name: impl Into<String>,
    floor: Time,
    steps: impl Fn(u32) -> I + 'static,
) -> Candidate {
    let steps = Box::new(move |rank| Box::new(steps(rank).into_iter()) as Steps);
    Candidate { name: name.into(), floor, steps }
}

fn candidates(machine: Machine, kind: Kind, len: usize) -> Vec<Candidate> {
    use Kind::*;
    let (size, mut all) = (machine.ranks, Vec::new());
    let (share, total) = (len.div_ceil(size as usize), len * size as usize);
    for radix in [2, 4, 8] {
        let mut add = |name: &str, steps: Box<dyn Fn(Member) -> Vec<Step>>| {
            let steps = move |rank| steps(Member { rank, size, radix });
            all.push(candidate(format!("{name}, radix {radix}"), 0, steps));
        };
        match kind {
            Barrier => {
                add("dissemination", Box::new(|it| it.bruck(|_| 0)));
                add("recursive doubling", Box::new(|it| it.doubling(0)));
                add("tree", Box::new(|it| [it.up(|_| 0), it.down(|_| 0)].concat()));
            }
            Broadcast => {
                add("tree", Box::new(move |it| it.down(|_| len)));
                let both =
                    move |it: Member| [it.down(|n| n * share), it.bruck(|n| n * share)].concat();
                add("scatter and allgather", Box::new(both));
            }
            Reduce => {
                add("tree", Box::new(move |it| it.up(|_| len)));
                add("Rabenseifner", Box::new(move |it| it.rabenseifner(len, false)));
            }
            Allreduce => {
                add("tree", Box::new(move |it| [it.up(|_| len), it.down(|_| len)].concat()));
                add("recursive doubling", Box::new(move |it| it.doubling(len)));
                add("Rabenseifner", Box::new(move |it| it.rabenseifner(len, true)));
            }
            Scan => add("recursive doubling", Box::new(move |it| it.prefix(len))),
            ReduceScatter => {
                let both = move |it: Member| [it.up(|_| total), it.down(|n| n * len)].concat();
                add("reduce and scatter", Box::new(both));
                add("recursive halving", Box::new(move |it| it.halving(len)));
            }
            Gather => add("tree", Box::new(move |it| it.up(|n| n * len))),
            Scatter => add("tree", Box::new(move |it| it.down(|n| n * len))),
            Allgather => {
                add("Bruck", Box::new(move |it| it.bruck(|n| n * len)));
                if size.is_power_of_two() {
                    add("recursive doubling", Box::new(move |it| it.gathering(len)));
                }
            }
            Alltoall => add("Bruck", Box::new(move |it| it.forwarding(len))),
        }
    }
    let flat = move |rank| Member { rank, size, radix: size };
    let lap = move |len| move |rank| ring(rank, size, len);
    match kind {
        Barrier | Scan | Reduce | Alltoall => {}
        Broadcast => {
            let steps = move |rank| {
                let scatter = Member { rank, size, radix: 2 }.down(|n| n * share);
                scatter.into_iter().chain(lap(share)(rank))
            };
            all.push(candidate("scatter and ring", ring_floor(machine, share), steps));
        }
        Allreduce => {
            let steps = move |rank| lap(share)(rank).chain(lap(share)(rank));
            all.push(candidate("ring", 2 * ring_floor(machine, share), steps));
        }
        ReduceScatter | Allgather => {
            all.push(candidate("ring", ring_floor(machine, len), lap(len)))
        }
        Gather => all.push(candidate("linear", 0, move |rank| flat(rank).up(|_| len))),
        Scatter => all.push(candidate("linear", 0, move |rank| flat(rank).down(|_| len))),
    }
    let segments = successors(Some(256), |segment| Some(segment * 2)).take_while(|&it| it < len);
    for count in segments.map(|segment| len.div_ceil(segment)).filter(|&count| count <= 16_384) {
        match kind {
            Broadcast | Reduce => {
                all.extend([1, 2].map(|it| pipeline(machine, kind, it, count, len)))
            }
            Scan => all.push(pipeline(machine, Broadcast, 1, count, len)),
            _ => {}
        }
    }
    all
}

fn ring(rank: u32, size: u32, len: usize) -> impl Iterator<Item = Step> {
    let [next, previous] = [rank + 1, rank + size - 1].map(|it| it % size);
    let step = [Step::send(next, len), Step::receive(previous), Step::Wait];
    repeat_n(step, size as usize - 1).flatten()
}

/// The slowest kind of link that a collective must use.
fn narrowest(machine: Machine) -> Link {
    if machine.hosts() > 1 { machine.network } else { Link::MEMORY }
}

/// From the first rank to the last, by way of all.
fn through_all(machine: Machine, len: usize) -> Time {
    Time::from(machine.hosts() - 1) * machine.network.hop(len)
        + Time::from(machine.ranks - machine.hosts()) * Link::MEMORY.hop(len)
}

/// No less passes between two segments at a rank that receives each and sends it on `fan` times.
fn period(machine: Machine, fan: u32, len: usize) -> Time {
    let (link, fan) = (narrowest(machine), Time::from(fan));
    let busy = match machine {
        Machine { ranks: ..=4, .. } => link.overhead,
        _ if machine.per_host == 1 || machine.hosts() == 1 => (fan + 1) * link.overhead,
        _ => link.overhead + fan * Link::MEMORY.overhead,
    };
    busy.max(fan * link.occupied(len))
}

fn ring_floor(machine: Machine, len: usize) -> Time {
    through_all(machine, len).max(Time::from(machine.ranks - 1) * period(machine, 1, len))
}

/// Along a chain, or a binary tree that is numbered as a heap.
fn pipeline(machine: Machine, kind: Kind, fan: u32, count: usize, len: usize) -> Candidate {
    let (size, link, segment) = (machine.ranks, narrowest(machine), len.div_ceil(count));
    let each = period(machine, fan.min(size - 1), segment);
    let (first, each) = match (fan, machine.per_host) {
        (1, _) => (through_all(machine, segment), each),
        (_, per_host) if per_host == 1 || per_host == size => {
            (Time::from(size.ilog2()) * link.hop(segment), each)
        }
        // The children of the later half of the first host's ranks are elsewhere.
        (_, per_host) => (0, each.max(Time::from(per_host) * link.occupied(segment))),
    };
    let steps = move |rank: u32| {
        let parent = Vec::from_iter(rank.checked_sub(1).map(|it| it / fan));
        let children = Vec::from_iter(fan * rank + 1..size.min(fan * rank + fan + 1));
        let (from, to) = if kind == Kind::Reduce { (children, parent) } else { (parent, children) };
        let receives = from.into_iter().map(Step::receive).chain(once(Step::Wait));
        let round =
            Vec::from_iter(receives.chain(to.into_iter().map(|to| Step::send(to, segment))));
        (0..count * round.len()).map(move |index| round[index % round.len()])
    };
    let name = format!("{}, {count} segments", ["chain", "binary tree"][fan as usize - 1]);
    candidate(name, first + (count as Time - 1) * each, steps)
}

/// One rank of an algorithm that has a radix. `len` maps a number of ranks to bytes.
#[derive(Clone, Copy)]
struct Member {
    rank: u32,
    size: u32,
    radix: u32,
}

impl Member {
    /// Each digit's weight, and the values above 0 that it takes, times that weight.
    fn digits(self) -> Vec<(u32, Vec<u32>)> {
        let weights = successors(Some(1), |weight| Some(weight * self.radix));
        let values =
            |weight| (1..self.radix).map(move |it| it * weight).filter(|&it| it < self.size);
        weights.take_while(|&it| it < self.size).map(|it| (it, values(it).collect())).collect()
    }

    /// The parent and the children of a k-nomial tree, each with the ranks below the edge to it.
    fn family(self) -> (Option<Relative>, Vec<Relative>) {
        let subtree = |top: u32, weight: u32| weight.min(self.size - top) as usize;
        let mut children = Vec::new();
        for (weight, values) in self.digits() {
            let digit = self.rank % (weight * self.radix);
            if digit != 0 {
                return (Some((self.rank - digit, subtree(self.rank, weight))), children);
            }
            let ranks = values.into_iter().map(|it| self.rank + it).filter(|&it| it < self.size);
            children.extend(ranks.map(|child| (child, subtree(child, weight))));
        }
        (None, children)
    }

    fn up(self, len: impl Fn(usize) -> usize) -> Vec<Step> {
        let (parent, children) = self.family();
        let receives = children.into_iter().map(|(child, _)| Step::receive(child));
        let send = parent.map(|(parent, ranks)| Step::send(parent, len(ranks)));
        receives.chain([Step::Wait]).chain(send).collect()
    }

    fn down(self, len: impl Fn(usize) -> usize) -> Vec<Step> {
        let (parent, mut children) = self.family();
        children.sort_by_key(|&(child, ranks)| std::cmp::Reverse((ranks, child)));
        let sends = children.into_iter().map(|(child, ranks)| Step::send(child, len(ranks)));
        let receive = parent.map(|(parent, _)| Step::receive(parent));
        receive.into_iter().chain([Step::Wait]).chain(sends).collect()
    }

    /// Rounds in which each rank sends so far ahead, and receives from as far behind.
    fn shifts(self, len: impl Fn(u32, u32) -> usize) -> Vec<Step> {
        let (Self { rank, size, .. }, mut steps) = (self, Vec::new());
        for (weight, values) in self.digits() {
            steps.extend(values.iter().map(|&by| Step::send((rank + by) % size, len(weight, by))));
            steps.extend(values.iter().map(|&by| Step::receive((rank + size - by) % size)));
            steps.push(Step::Wait);
        }
        steps
    }

    /// Bruck's allgather, and with no data the dissemination barrier.
    fn bruck(self, len: impl Fn(usize) -> usize) -> Vec<Step> {
        self.shifts(|weight, by| len(weight.min(self.size - by) as usize))
    }

    /// Bruck's alltoall.
    fn forwarding(self, len: usize) -> Vec<Step> {
        self.shifts(|weight, by| {
            let (period, size) = (weight * self.radix, self.size);
            (size / period * weight + (size % period).saturating_sub(by).min(weight)) as usize * len
        })
    }

    /// Hillis and Steele's scan.
    fn prefix(self, len: usize) -> Vec<Step> {
        let mut steps = Vec::new();
        for (_, values) in self.digits() {
            let higher = values.iter().map(|by| self.rank + by).filter(|&to| to < self.size);
            steps.extend(higher.map(|to| Step::send(to, len)));
            steps.extend(
                values.iter().filter_map(|&by| self.rank.checked_sub(by)).map(Step::receive),
            );
            steps.push(Step::Wait);
        }
        steps
    }

    /// Runs `inner` on a power of two of the ranks. Each of the others first sends `given` bytes to
    /// a neighbour, and at the end gets `taken` back.
    fn on_hypercube(
        self,
        (given, taken): (usize, Option<usize>),
        inner: impl Fn(Hypercube) -> Vec<Step>,
    ) -> Vec<Step> {
        let (rank, size) = (self.rank, 1 << self.size.ilog2());
        let extra = self.size - size;
        let cube = |rank| inner(Hypercube { member: Self { rank, size, ..self }, extra });
        if rank >= 2 * extra {
            cube(rank - extra)
        } else if rank % 2 == 1 {
            once(Step::send(rank - 1, given))
                .chain(taken.map(|_| Step::receive(rank - 1)))
                .collect()
        } else {
            let answer = Vec::from_iter(taken.map(|len| Step::send(rank + 1, len)));
            [vec![Step::receive(rank + 1), Step::Wait], cube(rank / 2), answer].concat()
        }
    }

    fn doubling(self, len: usize) -> Vec<Step> {
        self.on_hypercube((len, Some(len)), |cube| cube.exchanges(|_, _, _| len).concat())
    }

    /// An allgather by recursive doubling.
    fn gathering(self, len: usize) -> Vec<Step> {
        self.on_hypercube((0, None), |cube| {
            cube.exchanges(|_, held, _| held as usize * len).concat()
        })
    }

    fn halving(self, len: usize) -> Vec<Step> {
        let total = len * self.size as usize;
        self.on_hypercube((total, Some(len)), |cube| {
            // A corner gets the blocks of the ranks whose corners it has yet to hear from.
            let ranks = |first, corners| cube.rank_of(first + corners) - cube.rank_of(first);
            let rounds = cube.exchanges(|to, held, _| ranks(to / held * held, held) as usize * len);
            rounds.into_iter().rev().flatten().collect()
        })
    }

    fn rabenseifner(self, len: usize, for_all: bool) -> Vec<Step> {
        self.on_hypercube((len, for_all.then_some(len)), |cube| {
            let halving = cube.exchanges(|_, _, reached| len.div_ceil(reached as usize));
            let back = halving.iter().rev().flatten().copied().collect();
            [halving.concat(), if for_all { back } else { cube.gather(len) }].concat()
        })
    }
}

#[derive(Clone, Copy)]
struct Hypercube {
    member: Member,
    extra: u32,
}

impl Hypercube {
    fn rank_of(self, corner: u32) -> u32 {
        corner + corner.min(self.extra)
    }

    /// A round for each digit, lowest first. `len` gets the receiver, and how many corners each
    /// has heard from before the round, and after.
    fn exchanges(self, len: impl Fn(u32, u32, u32) -> usize) -> Vec<Vec<Step>> {
        let round = |(weight, values): (u32, Vec<u32>)| {
            let len = |to| len(to, weight, weight * (values.len() as u32 + 1));
            let partners = values.iter().map(|value| self.member.rank ^ value);
            let sends = partners.clone().map(|to| Step::send(self.rank_of(to), len(to)));
            let receives = partners.map(|from| Step::receive(self.rank_of(from)));
            sends.chain(receives).chain([Step::Wait]).collect()
        };
        self.member.digits().into_iter().map(round).collect()
    }

    /// Takes the shares of a reduce-scatter back to corner 0, highest digit first.
    fn gather(self, len: usize) -> Vec<Step> {
        let (corner, mut steps) = (self.member.rank, Vec::new());
        for (weight, values) in self.member.digits().into_iter().rev() {
            if corner >= weight {
                let share = len.div_ceil(weight as usize * (values.len() + 1));
                steps.push(Step::send(self.rank_of(corner % weight), share));
                break;
            }
            steps.extend(values.iter().map(|value| Step::receive(self.rank_of(corner + value))));
            steps.push(Step::Wait);
        }
        steps
    }
}
