//! Every collective, in each form and layout, against a sequential model.

mod algorithms;
mod simulated;

use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use std::sync::Arc;

use weft_pml::{
    Comm, Datatype, ErrorKind, Max, Rank, Sum, Tag,
    raw::{self, Blocks, Buffer, Collective, Elements, Operation, Root},
};
use weft_tests::{Flag, Job};

/// What the bytes that no collective may write hold.
const UNTOUCHED: u64 = 0x5555_5555_5555_5555;

/// One way to call a collective.
#[derive(Clone, Copy, Debug)]
struct Case {
    count: usize,
    recorded: bool,
    in_place: bool,
    /// Whether each element follows a gap. Members need not agree, except in reductions.
    gapped: bool,
    commutative: bool,
    root: u32,
}

/// Element `index` of what the member with this number gives.
fn value(member: u32, index: usize) -> u64 {
    (u64::from(member) << 40 | index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1 << 32
}

fn values(member: u32, first: usize, count: usize) -> Vec<u64> {
    (first..first + count).map(|index| value(member, index)).collect()
}

struct Memory {
    words: Vec<u64>,
    step: usize,
    datatype: Datatype,
}

impl Memory {
    fn elements(&self, first: usize, count: usize) -> Elements<'_> {
        Elements::typed(self.at(first), count, &self.datatype)
    }

    fn buffer(&self, first: usize, count: usize) -> Buffer<'_> {
        Buffer::typed(self.at(first), count, &self.datatype)
    }

    /// Blocks of these lengths, one after the other.
    fn list(&self, lengths: impl Iterator<Item = usize>) -> Vec<Buffer<'_>> {
        let block =
            |next: &mut usize, len| Some(self.buffer(std::mem::replace(next, *next + len), len));
        lengths.scan(0, block).collect()
    }

    fn at(&self, index: usize) -> *mut u8 {
        self.words.as_ptr().wrapping_add(index * self.step).cast_mut().cast()
    }

    fn read(&self) -> Vec<u64> {
        let elements = self.words.chunks(self.step);
        assert!(self.step == 1 || elements.clone().all(|element| element[0] == UNTOUCHED));
        elements.map(|element| element[self.step - 1]).collect()
    }
}

impl Case {
    fn memory(self, values: &[u64]) -> Memory {
        let step = 1 + usize::from(self.gapped);
        let words = values.iter().flat_map(|&value| [UNTOUCHED, value].into_iter().skip(2 - step));
        let last = Datatype::indexed([(step as isize - 1, 1)], &Datatype::of::<u64>()).unwrap();
        Memory {
            words: words.collect(),
            step,
            datatype: last.resized(0, 8 * step as isize).unwrap(),
        }
    }

    fn blank(self, count: usize) -> Memory {
        self.memory(&vec![UNTOUCHED; count])
    }

    /// If order matters, a value is a function `x -> high * x + low`, and they are composed.
    fn combine(self, left: u64, right: u64) -> u64 {
        if self.commutative {
            return left.wrapping_add(right);
        }
        let [a, b, c, d] = [left >> 32, left, right >> 32, right].map(|half| half as u32);
        u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
    }

    fn operation(self) -> Operation {
        let step = 1 + usize::from(self.gapped);
        let apply = move |left: *const u8, right: *mut u8, count| {
            for index in (0..count).map(|element| element * step + step - 1) {
                // SAFETY: both hold `count` elements of this layout.
                unsafe {
                    let right = right.cast::<u64>().add(index);
                    *right = self.combine(*left.cast::<u64>().add(index), *right);
                }
            }
        };
        Operation::closure(apply, self.commutative)
    }

    fn reduced(self, members: &[u32], first: usize, count: usize) -> Vec<u64> {
        let column = |index| members.iter().map(move |&member| value(member, index));
        let reduce = |index| column(index).reduce(|left, right| self.combine(left, right));
        (first..first + count).map(|index| reduce(index).unwrap()).collect()
    }

    fn perform(self, comm: &Comm, collective: Collective<'_>) {
        // SAFETY: the buffers outlive this call, which waits.
        unsafe {
            if !self.recorded {
                return collective.run(comm).unwrap();
            }
            // In place, the first start consumes the input.
            let (chain, starts) = match self.in_place {
                true => (Arc::new(collective.record(comm).unwrap()), 1),
                false => (Arc::new(collective.record_persistent(comm).unwrap()), 2),
            };
            for _ in 0..starts {
                let request = raw::start_chain(comm.weft(), chain.clone()).unwrap();
                assert_eq!(raw::wait(comm.weft(), request).unwrap().error, None);
            }
        }
    }
}

/// A member's view of one case.
struct Member<'a> {
    comm: &'a Comm,
    case: Case,
    rank: usize,
    own: u32,
    /// The numbers of those whose data this member gets.
    peers: Vec<u32>,
    root: Root,
    is_root: bool,
}

impl<'a> Member<'a> {
    fn new(comm: &'a Comm, case: Case) -> Self {
        // Members of different jobs do not agree on world ranks.
        let (own, peers): (_, Vec<_>) = match comm.is_inter() {
            true => (comm.weft().rank().0, comm.remote_group().iter().collect()),
            false => (comm.rank().0, (0..comm.size()).collect()),
        };
        let local_is_first = comm.group().iter().next() < peers.first().copied();
        let root = match comm.is_inter() && local_is_first == case.root.is_multiple_of(2) {
            true if case.root % comm.size() == comm.rank().0 => Root::Here,
            true => Root::Beside,
            false => Root::Rank(Rank(case.root % comm.remote_size())),
        };
        let is_root = root == Root::Here || !comm.is_inter() && root == Root::Rank(comm.rank());
        let case = Case { in_place: case.in_place && !comm.is_inter(), ..case };
        Self { comm, case, rank: comm.rank().0 as usize, own, peers, root, is_root }
    }

    /// The number of the root, if this member gets data from it.
    fn source(&self) -> Option<u32> {
        let Root::Rank(Rank(root)) = self.root else { return None };
        Some(self.peers[root as usize])
    }

    #[track_caller]
    fn expect(&self, memory: &Memory, expected: &[u64]) {
        let (size, case) = (self.comm.size(), self.case);
        assert!(
            memory.read()[..expected.len()] == *expected,
            "rank {} of {size}: {case:?}",
            self.rank
        );
    }

    fn broadcast(&self) {
        let (&Self { case, root, .. }, count) = (self, self.case.count);
        let memory = case.memory(&values(self.own, 0, count));
        case.perform(self.comm, Collective::Broadcast { buffer: memory.buffer(0, count), root });
        self.expect(&memory, &values(self.source().unwrap_or(self.own), 0, count));
    }

    /// Gather, allgather and scatter. Uneven blocks are of 0, 1 or 2 times the count.
    fn gather_and_scatter(&self, even: bool) {
        let Self { comm, case, root, rank, .. } = *self;
        let len = |rank: usize| if even { case.count } else { rank % 3 * case.count };
        let start = |rank| (0..rank).map(len).sum::<usize>();
        let (lengths, own) = ((0..self.peers.len()).map(len), values(self.own, 0, len(rank)));
        let gathered =
            self.peers.iter().enumerate().flat_map(|(at, &peer)| values(peer, 0, len(at)));
        let (gathered, send): (Vec<_>, _) = (gathered.collect(), case.memory(&own));
        for to_all in [false, true] {
            let in_place = case.in_place && (to_all || self.is_root);
            let mut before = vec![UNTOUCHED; gathered.len()];
            if in_place {
                before[start(rank)..][..own.len()].copy_from_slice(&own);
            }
            let (all, send) =
                (case.memory(&before), (!in_place).then(|| send.buffer(0, own.len())));
            let list = all.list(lengths.clone());
            let recv = if even {
                Blocks::Even(all.elements(0, case.count))
            } else {
                Blocks::Listed(&list)
            };
            let gather = Collective::Gather { send, recv, root };
            case.perform(comm, if to_all { Collective::Allgather { send, recv } } else { gather });
            self.expect(&all, if to_all || self.is_root { &gathered } else { &before });
        }

        let (all, block) =
            (case.memory(&values(self.own, 0, gathered.len())), case.blank(own.len()));
        let list = all.list(lengths);
        let send =
            if even { Blocks::Even(all.elements(0, case.count)) } else { Blocks::Listed(&list) };
        let recv = (!(case.in_place && self.is_root)).then(|| block.buffer(0, own.len()));
        case.perform(comm, Collective::Scatter { send, recv, root });
        if let (Some(source), Some(_)) = (self.source(), recv) {
            self.expect(&block, &values(source, start(rank), own.len()));
        }
    }

    fn alltoall(&self, even: bool) {
        let Self { comm, case, rank, .. } = *self;
        let len =
            |one: usize, other| if even { case.count } else { (one + other) % 3 * case.count };
        let lengths = (0..self.peers.len()).map(|peer| len(rank, peer));
        let given = values(self.own, 0, lengths.clone().sum());
        let from = case.memory(&given);
        let to = if case.in_place { case.memory(&given) } else { case.blank(given.len()) };
        let lists = [&from, &to].map(|memory| memory.list(lengths.clone()));
        let [send, recv] = match even {
            true => [&from, &to].map(|memory| Blocks::Even(memory.elements(0, case.count))),
            false => [Blocks::Listed(&lists[0]), Blocks::Listed(&lists[1])],
        };
        case.perform(comm, Collective::Alltoall { send: (!case.in_place).then_some(send), recv });
        let block =
            |(at, &peer)| values(peer, (0..rank).map(|to| len(at, to)).sum(), len(at, rank));
        self.expect(&to, &self.peers.iter().enumerate().flat_map(block).collect::<Vec<_>>());
    }

    /// Performs a reduction of `count` elements, and returns the memory of the result.
    fn reduction(
        &self,
        count: usize,
        gets_result: bool,
        make: impl for<'b> FnOnce(Elements<'b>, *mut u8, &'b Operation, &'b [usize]) -> Collective<'b>,
    ) -> Memory {
        let (case, given) = (self.case, values(self.own, 0, count));
        let (from, to) = (case.memory(&given), case.blank(count));
        let in_place = case.in_place && gets_result;
        let recv = if in_place { from.at(0) } else { to.at(0) };
        case.perform(
            self.comm,
            make(from.elements(0, count), recv, &case.operation(), &self.shares()),
        );
        if in_place {
            return from;
        }
        self.expect(&from, &given);
        to
    }

    /// Uneven shares, whose sum is the same in both groups of an intercommunicator.
    fn shares(&self) -> Vec<usize> {
        let (size, total) = (self.comm.size() as usize, self.total());
        let end = |rank: usize| total * rank * rank / (size * size);
        (0..size).map(|rank| end(rank + 1) - end(rank)).collect()
    }

    fn total(&self) -> usize {
        let groups =
            self.comm.size() * if self.comm.is_inter() { self.comm.remote_size() } else { 1 };
        self.case.count.div_ceil(2) * groups as usize
    }

    fn reductions(&self) {
        use Collective::*;
        let (&Self { case, root, rank, .. }, count) = (self, self.case.count);
        let all = case.reduced(&self.peers, 0, count);
        let result = self.reduction(count, self.is_root, |send, recv, operation, _| Reduce {
            send,
            recv,
            operation,
            root,
        });
        self.expect(&result, &if self.is_root { all.clone() } else { vec![UNTOUCHED; count] });
        let result = self.reduction(count, true, |send, recv, operation, _| Allreduce {
            send,
            recv,
            operation,
        });
        self.expect(&result, &all);

        let even = vec![self.total() / self.comm.size() as usize; self.comm.size() as usize];
        for (listed, shares) in [(false, even), (true, self.shares())] {
            let result = self.reduction(self.total(), true, |send, recv, operation, counts| {
                ReduceScatter { send, recv, operation, counts: listed.then_some(counts) }
            });
            self.expect(
                &result,
                &case.reduced(&self.peers, shares[..rank].iter().sum(), shares[rank]),
            );
            let kept = shares[rank];
            let rest = values(self.own, kept, self.total() - kept);
            assert!(!case.in_place || result.read()[kept..] == rest, "{case:?}");
        }
        for inclusive in [true, false].into_iter().filter(|_| !self.comm.is_inter()) {
            let result = self.reduction(count, true, |send, recv, operation, _| Scan {
                send,
                recv,
                operation,
                inclusive,
            });
            if let members @ [_, ..] = &self.peers[..rank + usize::from(inclusive)] {
                self.expect(&result, &case.reduced(members, 0, count));
            }
        }
    }
}

/// Tries every combination of choices with few elements, and half of them with many.
pub(crate) fn check(comm: &Comm, counts: &[usize]) {
    for (&count, choices) in
        counts.iter().flat_map(|count| (0..16u32).map(move |bits| (count, bits)))
    {
        let [recorded, in_place, gapped, commutative] =
            [0, 1, 2, 3].map(|bit| choices >> bit & 1 != 0);
        if count > 1000 && choices.count_ones() % 2 == 0 {
            continue;
        }
        let case =
            Case { count, recorded, in_place, gapped, commutative, root: choices + choices / 4 };
        check_case(comm, case);
    }
}

fn check_case(comm: &Comm, case: Case) {
    let mixed = Member::new(comm, Case { gapped: case.gapped && comm.rank().0 % 3 != 1, ..case });
    mixed.broadcast();
    Member::new(comm, case).reductions();
    // A block for each member is large at a fraction of the count.
    let mixed = Member { case: Case { count: case.count.min(2100), ..mixed.case }, ..mixed };
    for even in [true, false] {
        mixed.gather_and_scatter(even);
        mixed.alltoall(even);
    }
    case.perform(comm, Collective::Barrier);
}

#[test]
fn collectives_agree_with_the_model_on_one_to_seven_ranks() {
    Job::new(7).only(&["shm"]).run(|weft| {
        for boundary in 0..4 {
            // In reverse, so that no rank is its world rank.
            let rank = weft.rank().0;
            let part = weft.world().split(Some((rank < boundary).into()), -(rank as i32)).unwrap();
            check(&part.unwrap(), &[0, 1, 5, 600, 30_001]);
        }
    });
}

#[test]
fn collectives_agree_with_the_model_over_every_transport() {
    Job::new(3).run(|weft| check(&weft.world(), &[3, 13_001]));
}

#[test]
fn the_algorithms_for_many_ranks_agree_with_the_model() {
    Job::new(19).only(&["shm"]).run(|weft| check(&weft.world(), &[3, 600]));
}

/// A job whose ranks share one core, however many the host has.
fn oversubscribed(ranks: u32) -> Job {
    let mut one = CpuSet::new();
    one.set(sched_getcpu());
    sched_setaffinity(None, &one).unwrap();
    Job::new(ranks).only(&["shm"])
}

#[test]
fn a_short_alltoall_goes_through_one_rank() {
    const RANKS: usize = 5;
    oversubscribed(RANKS as u32).run(|weft| {
        if weft.rank() == Rank(0) {
            while weft.snapshot().unexpected_count < RANKS - 1 {
                weft.progress().unwrap();
            }
            let lengths: Vec<_> = weft.snapshot().unexpected.iter().map(|it| it.bytes).collect();
            assert_eq!(lengths, [RANKS; RANKS - 1], "each has sent rank 0 all of its blocks");
        }
        let mut received = [0u8; RANKS];
        weft.world().alltoall(&[weft.rank().0 as u8; RANKS], &mut received).unwrap();
        assert_eq!(received, [0, 1, 2, 3, 4]);
    });
}

#[test]
fn short_alltoalls_are_right_where_ranks_share_a_core() {
    oversubscribed(19).run(|weft| {
        let part = weft.world().split(Some((weft.rank().0 < 5).into()), 0).unwrap().unwrap();
        for (count, choices) in
            [0, 1, 8, 9].into_iter().flat_map(|count| (0..8).map(move |bits| (count, bits)))
        {
            let [recorded, in_place, gapped] = [0, 1, 2].map(|bit| choices >> bit & 1 != 0);
            let gapped = gapped && part.rank().0 % 3 != 1;
            let case = Case { count, recorded, in_place, gapped, commutative: true, root: 0 };
            Member::new(&part, case).alltoall(true);
        }
    });
}

#[test]
fn long_messages_go_round_a_ring_of_many_ranks() {
    Job::new(10).only(&["shm"]).run(|weft| {
        let (world, count) = (weft.world(), 45_001);
        for recorded in [false, true] {
            let case = Case {
                count,
                recorded,
                in_place: recorded,
                gapped: false,
                commutative: false,
                root: 4,
            };
            Member::new(&world, case).broadcast();
            Member::new(&world, case).reductions();
        }
    });
}

/// Three segments of unequal length on eight ranks, and five on two.
#[test]
fn long_allreduces_go_in_segments_and_long_broadcasts_from_the_root() {
    Job::new(8).only(&["shm"]).run(|weft| {
        let (world, count) = (weft.world(), 131_075);
        let part = world.split(Some((weft.rank().0 < 2).into()), 0).unwrap().unwrap();
        for (comm, choices) in [(&world, 0b001), (&world, 0b110), (&part, 0b011), (&part, 0b100)] {
            let [recorded, in_place, gapped] = [0, 1, 2].map(|bit| choices >> bit & 1 != 0);
            let case =
                Case { count, recorded, in_place, gapped, commutative: false, root: choices };
            let member = Member::new(comm, case);
            member.broadcast();
            let result = member.reduction(count, true, |send, recv, operation, _| {
                Collective::Allreduce { send, recv, operation }
            });
            member.expect(&result, &case.reduced(&member.peers, 0, count));
        }
    });
}

#[test]
fn collectives_agree_with_the_model_between_two_groups() {
    Job::new(5).only(&["shm"]).run(|weft| {
        for boundary in [1, 3] {
            let (world, is_low) = (weft.world(), weft.rank().0 < boundary);
            let local = world.split(Some(is_low.into()), 0).unwrap().unwrap();
            let bridge = (&world, Rank(if is_low { boundary } else { 0 }));
            check(&local.connect(Rank(0), Some(bridge), Tag(1)).unwrap(), &[0, 3, 17_001]);
        }
    });
}

#[test]
fn no_rank_leaves_a_barrier_before_all_have_entered() {
    Job::new(10).once().run(|weft| {
        for size in [2, 3, 10] {
            let Some(comm) = weft.world().split((weft.rank().0 < size).then_some(0), 0).unwrap()
            else {
                continue;
            };
            for late in 0..size {
                let entered = Flag::new(format!("{late} of {size}"));
                if comm.rank() == Rank(late) {
                    std::thread::sleep(std::time::Duration::from_millis(5));
                    entered.raise();
                }
                comm.barrier().unwrap();
                assert!(entered.is_raised());
            }
        }
    });
}

#[test]
fn the_safe_collectives_move_slices_and_leave_wildcards_alone() {
    Job::new(3).once().run(|weft| {
        let (world, rank) = (weft.world(), weft.rank().0);
        let wildcard = world.irecv(vec![0u8; 64], Rank::ANY, Tag::ANY).unwrap();
        let (mut one, mut three) = ([0], [0; 3]);
        world.gather(&[rank * 10], &mut three, Rank(2)).unwrap();
        world.scatter(&three, &mut one, Rank(2)).unwrap();
        assert_eq!(one, [rank * 10]);
        world.alltoall(&[0, 10, 20].map(|to| to + rank), &mut three).unwrap();
        assert_eq!(three, [0, 1, 2].map(|from| rank * 10 + from));
        world.scan(&[rank + 1], &mut one, Sum).unwrap();
        assert_eq!(one[0], [1, 3, 6][rank as usize]);
        let mut greatest = [0.0; 100];
        world.reduce(&[f64::from(rank); 100], &mut greatest, Max, Rank(1)).unwrap();
        assert_eq!(greatest, [if rank == 1 { 2.0 } else { 0.0 }; 100]);
        wildcard.cancel();
        assert!(wildcard.wait().1.unwrap().cancelled);
    });
}

#[test]
fn a_bad_root_or_length_is_an_error_and_the_next_collective_works() {
    Job::new(2).once().run(|weft| {
        let (world, rank) = (weft.world(), weft.rank().0 as usize);
        let kind = |result: weft_pml::Result<()>| result.err().map(|error| error.kind());
        if rank == 0 {
            assert_eq!(kind(world.broadcast(&mut [0u8], Rank(2))), Some(ErrorKind::Root));
            assert_eq!(kind(world.allgather(&[0u8], &mut [0; 3])), Some(ErrorKind::Count));
        }
        let (send, mut recv) = (vec![1u8; rank + 1], vec![0; rank + 1]);
        let expected = [ErrorKind::Truncated, ErrorKind::Count][rank];
        assert_eq!(kind(world.allreduce(&send, &mut recv, Sum)), Some(expected));
        world.allreduce(&[3], &mut recv[..1], Sum).unwrap();
        assert_eq!(recv[0], 6);
    });
}

#[test]
fn a_member_that_gets_less_than_it_asked_for_fails_and_so_do_those_behind_it() {
    // Among ten, rank 9 gets the root's data through rank 8.
    Job::new(10).once().run(|weft| {
        let (world, is_root) = (weft.world(), weft.rank() == Rank(0));
        let (mut words, root) = ([0u64; 22], Root::Rank(Rank(0)));
        let data: *mut u8 = words.as_mut_ptr().cast();
        let short = if is_root { 8 } else { 16 };
        let broadcast = Collective::Broadcast { buffer: Buffer::bytes(data, short), root };
        let recv = Blocks::Even(Elements::dense(data, 1, 16));
        let gather = Collective::Gather {
            send: Some(Buffer::bytes(data.wrapping_add(160), short)),
            recv,
            root,
        };
        for (collective, fails) in [(broadcast, !is_root), (gather, is_root)] {
            // SAFETY: the buffers lie in `words`, which outlives the wait.
            let outcomes = unsafe {
                let chain = Arc::new(collective.record(&world).unwrap());
                let recorded = raw::wait(weft, raw::start_chain(weft, chain).unwrap()).unwrap();
                [recorded.error, collective.run(&world).err()]
            };
            for error in outcomes {
                assert_eq!(error.map(|error| error.kind()), fails.then_some(ErrorKind::Count));
            }
        }
        world.barrier().unwrap();
    });
}

#[test]
fn a_long_recorded_allreduce_needs_few_calls_from_a_member_that_computes() {
    Job::new(2).unattended().only(&["shm"]).run(|weft| {
        let (send, mut recv) = (vec![1u32; 8 << 20], vec![0u32; 8 << 20]);
        let allreduce = Collective::Allreduce {
            send: Elements::dense(send.as_ptr().cast_mut().cast(), send.len(), 4),
            recv: recv.as_mut_ptr().cast(),
            operation: &Operation::of::<u32, Sum>(),
        };
        let chain = Arc::new(allreduce.record(&weft.world()).unwrap());
        // SAFETY: the vectors outlive the request.
        let request = unsafe { raw::start_chain(weft, chain) }.unwrap();
        // The members take turns, so that the count does not depend on their speed.
        let (rank, done) = (weft.rank().0, [0, 1].map(|rank| Flag::new(format!("{rank} is done"))));
        let mut turn = rank;
        while !done.iter().all(Flag::is_raised) {
            assert!(turn < 60, "it is not done after {} calls", turn / 2);
            if !done[rank as usize].is_raised() && raw::test(weft, request).unwrap().is_some() {
                done[rank as usize].raise();
            }
            weft.progress().unwrap();
            Flag::new(turn).raise();
            while !Flag::new(turn + 1).is_raised() && !done.iter().all(Flag::is_raised) {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
            turn += 2;
        }
        assert!(recv.iter().all(|&sum| sum == 2));
    });
}
