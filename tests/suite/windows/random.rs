//! Seeded random programs on a window, held against a model.
//!
//! Every rank draws the whole program, and plays it on its own copy of every part. In each round a
//! part is cut into regions, and a region is only used in ways whose outcome MPI defines.

use fastrand::Rng;
use std::{ops::Range, ptr::null_mut};
use weft_pml::{
    Comm, Datatype, Lock, Rank, Weft,
    raw::{Buffer, Combiner, Completion, Locking, Memory, Place, Update, Window},
};
use weft_tests::{Job, Setup, scaled};

use crate::{impair, vendor::over_extras, verbs::live_counter};

const WORD: usize = size_of::<u64>();
const ROUNDS: usize = 8;
const SUM: Update = Update::Combine(0);

fn combiners(_: u16) -> Option<Combiner> {
    unsafe fn sum(_: u16, left: *const u8, right: *mut u8, len: usize) {
        for at in (0..len).step_by(WORD) {
            // SAFETY: both hold `len` bytes of whole words.
            unsafe {
                let (left, right) = (left.add(at).cast::<u64>(), right.add(at).cast::<u64>());
                right.write_unaligned(left.read_unaligned().wrapping_add(right.read_unaligned()));
            }
        }
    }
    Some(Combiner { apply: sum, element: WORD })
}

/// Some words of an array, in the order in which they are accessed.
struct Layout {
    indices: Vec<usize>,
    /// None for one run.
    datatype: Option<Datatype>,
}

impl Layout {
    /// At least one of `room` words, and at most `most`.
    fn random(rng: &mut Rng, room: usize, most: usize) -> Self {
        let (word, block) = (Datatype::of::<u64>(), rng.usize(1..=most.min(room).min(5)));
        let stride = block + rng.usize(..3);
        let count = ((room - block) / stride + 1).min(most / block);
        let mut starts: Vec<_> = (0..count).map(|at| at * stride).collect();
        let datatype = match rng.u8(..4) {
            0 => Datatype::vector(count, block, stride as isize, &word),
            1 => {
                rng.shuffle(&mut starts);
                Datatype::indexed(starts.iter().map(|&start| (start as isize, block)), &word)
            }
            _ => return Self { indices: (0..room.min(most)).collect(), datatype: None },
        };
        let indices = starts.iter().flat_map(|&start| start..start + block).collect();
        Self { indices, datatype: Some(datatype.unwrap()) }
    }

    /// Exactly `count` words.
    fn local(rng: &mut Rng, count: usize) -> Self {
        let stride = rng.usize(1..3);
        let datatype = Datatype::vector(count, 1, stride as isize, &Datatype::of::<u64>()).unwrap();
        let indices = (0..count).map(|at| at * stride).collect();
        Self { indices, datatype: (stride > 1).then_some(datatype) }
    }

    fn at(&self, data: *mut u64) -> Buffer<'_> {
        let whole = Buffer::bytes(data.cast(), self.indices.len() * WORD);
        self.datatype.as_ref().map_or(whole, |datatype| Buffer::typed(data.cast(), 1, datatype))
    }

    /// An array with `values` in these words, and ones in its gaps.
    fn holding(&self, values: &[u64]) -> Vec<u64> {
        let mut array = vec![1; self.indices.last().unwrap() + 1];
        self.indices.iter().zip(values).for_each(|(&at, &value)| array[at] = value);
        array
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Put,
    Get,
    Accumulate(Update),
    Fetch(Update),
    /// With the value that it expects.
    Swap(u64),
}

struct Access {
    origin: Rank,
    target: Rank,
    kind: Kind,
    start: usize,
    remote: Layout,
    local: Layout,
    data: Vec<u64>,
    result: Vec<u64>,
    expected: Vec<u64>,
}

impl Access {
    /// Draws an access to `region` of `part`, and applies it there.
    fn random(
        rng: &mut Rng,
        (origin, target): (Rank, Rank),
        kind: Kind,
        (part, region): (&mut [u64], Range<usize>),
    ) -> Self {
        let most = if matches!(kind, Kind::Swap(_)) { 1 } else { region.len() };
        let remote = Layout::random(rng, region.len(), most);
        let local = Layout::local(rng, remote.indices.len());
        let values: Vec<_> = remote.indices.iter().map(|_| rng.u64(..)).collect();
        let mut before = Vec::new();
        for (at, &value) in remote.indices.iter().zip(&values) {
            let word = &mut part[region.start + at];
            before.push(*word);
            *word = match kind {
                Kind::Accumulate(SUM) | Kind::Fetch(SUM) => word.wrapping_add(value),
                Kind::Get | Kind::Fetch(Update::Keep) => *word,
                Kind::Swap(expected) if expected != *word => *word,
                _ => value,
            };
        }
        let (data, result) = (local.holding(&values), local.holding(&[]));
        let fetches = !matches!(kind, Kind::Put | Kind::Accumulate(_));
        let expected = local.holding(if fetches { &before } else { &[] });
        Self { origin, target, kind, start: region.start, remote, local, data, result, expected }
    }

    /// `base` is the displacement of the target's first word.
    fn start(&mut self, window: &Window, base: isize) {
        let displacement = base + (self.start * WORD) as isize;
        let place = Place { target: self.target, displacement, layout: self.remote.at(null_mut()) };
        let [data, result] =
            [&mut self.data, &mut self.result].map(|it| self.local.at(it.as_mut_ptr()));
        // SAFETY: the round keeps its accesses, untouched, until its epoch has closed.
        unsafe {
            match self.kind {
                Kind::Put => window.put(data, place),
                Kind::Get => window.get(result, place),
                Kind::Accumulate(update) => window.accumulate(data, None, place, update, WORD),
                Kind::Fetch(update) => window.accumulate(data, Some(result), place, update, WORD),
                Kind::Swap(expected) => {
                    let [expected, new] = [expected, self.data[0]].map(u64::to_ne_bytes);
                    window.compare_and_swap(&expected, &new, self.result.as_mut_ptr().cast(), place)
                }
            }
        }
        .unwrap();
    }
}

/// One round's accesses, which it applies to `parts`.
fn draw_round(rng: &mut Rng, parts: &mut [Vec<u64>]) -> Vec<Access> {
    let (ranks, mut accesses) = (parts.len() as u32, Vec::new());
    for (target, part) in (0..).map(Rank).zip(parts) {
        let mut start = 0;
        while start < part.len() {
            let longest = 1 << rng.u32(..17);
            let region = start..part.len().min(start + rng.usize(1..=longest));
            start = region.end;
            let (owner, usage) = (Rank(rng.u32(..ranks)), rng.u8(..4));
            for _ in 0..if usage < 2 { 1 } else { rng.u8(1..5) } {
                let update = [SUM, Update::Replace, Update::Keep][rng.usize(..3)];
                let (origin, kind) = match (usage, rng.u8(..4)) {
                    (0, _) => (owner, Kind::Put),
                    (1, _) => (owner, Kind::Get),
                    // Sums commute, and one origin's accumulates keep their order.
                    (2, _) => (Rank(rng.u32(..ranks)), Kind::Accumulate(SUM)),
                    (_, 0) => (owner, Kind::Swap(part[region.start] ^ rng.u64(..2))),
                    (_, 1) if update != Update::Keep => (owner, Kind::Accumulate(update)),
                    _ => (owner, Kind::Fetch(update)),
                };
                accesses.push(Access::random(rng, (origin, target), kind, (part, region.clone())));
            }
        }
    }
    accesses
}

/// Runs `accesses` in an epoch of the kind that `rng` draws.
fn play_round(rng: &mut Rng, window: &Window, bases: &[isize], accesses: &mut [Access]) {
    let mut own = rng.fork();
    let everyone = window.comm().group();
    let start = |access: &mut Access| access.start(window, bases[access.target.0 as usize]);
    let flush = |rng: &mut Rng, target| {
        let completion = if rng.bool() { Completion::Local } else { Completion::Remote };
        (rng.u8(..4) == 0).then(|| window.flush(target, completion).unwrap());
    };
    match rng.u8(..4) {
        0 => {
            window.fence(true).unwrap();
            accesses.iter_mut().for_each(start);
            window.fence(false).unwrap();
        }
        1 => {
            window.post(everyone, Locking::Checked).unwrap();
            window.start(everyone, Locking::Checked).unwrap();
            accesses.iter_mut().for_each(start);
            window.complete().and_then(|()| window.wait()).unwrap();
        }
        2 => {
            window.lock_all(Locking::Checked).unwrap();
            for access in accesses {
                start(access);
                flush(&mut own, access.target);
            }
            window.unlock_all().unwrap();
        }
        _ => {
            for epoch in accesses.chunk_by_mut(|one, next| one.target == next.target) {
                let kind = if own.bool() { Lock::Shared } else { Lock::Exclusive };
                let target = epoch[0].target;
                window.lock(target, kind, Locking::Checked).unwrap();
                for access in epoch {
                    start(access);
                    flush(&mut own, target);
                }
                window.unlock(target).unwrap();
            }
        }
    }
}

pub(crate) fn play(world: &Comm, seed: u64) {
    let (mut rng, me) = (Rng::with_seed(seed), world.rank());
    let longest = scaled(80_000);
    let mut parts: Vec<_> = (0..world.size()).map(|_| vec![0; rng.usize(..longest)]).collect();
    let mut given = parts[me.0 as usize].clone();
    let (data, len, alignment) = (given.as_mut_ptr().cast::<u8>(), given.len() * WORD, WORD);
    let memory = match seed % 4 {
        0 => Memory::Given(std::ptr::slice_from_raw_parts_mut(data, len)),
        1 => Memory::Allocated { len, alignment },
        2 if Setup::current().cluster.is_some() => Memory::Allocated { len, alignment },
        2 => Memory::Shared { len, alignment, is_contiguous: rng.bool() },
        _ => Memory::Dynamic,
    };
    // SAFETY: `given` outlives the window, and any bytes can be added.
    let window = unsafe { Window::new(world, memory, 1, combiners) }.unwrap();
    let (own, base) = match window.mapped(me).unwrap() {
        Some((memory, _)) => (memory.as_ptr().cast(), 0),
        // SAFETY: as above.
        None => unsafe { window.attach(data, len) }.map(|()| (data, data.addr() as isize)).unwrap(),
    };
    let mut bases = vec![0; parts.len()];
    world.allgather(&[base], &mut bases).unwrap();
    for round in 0..ROUNDS {
        let mut accesses = draw_round(&mut rng, &mut parts);
        accesses.retain(|access| access.origin == me);
        play_round(&mut rng, &window, &bases, &mut accesses);
        for Access { kind, target, start, result, expected, .. } in accesses {
            assert!(result == expected, "seed {seed}, round {round}: {kind:?} at {target}:{start}");
        }
        world.barrier().unwrap();
        // SAFETY: no one accesses the part between these barriers.
        let part = unsafe { std::slice::from_raw_parts(own.cast::<u64>(), len / WORD) };
        let wrong = part.iter().zip(&parts[me.0 as usize]).position(|(is, model)| is != model);
        assert_eq!(wrong, None, "seed {seed}, round {round}");
        world.barrier().unwrap();
    }
    window.free().unwrap();
}

fn play_seeds(weft: &Weft, first: u64) {
    (first..first + 8).for_each(|seed| play(&weft.world(), seed));
}

#[test]
fn programs_agree_with_the_model() {
    Job::new(1).once().run(|weft| play_seeds(weft, 0));
    Job::new(3).run(|weft| play_seeds(weft, 100));
}

#[test]
fn programs_agree_with_it_where_nothing_is_shared() {
    Job::new(2).set("pml.share_windows=false").run(|weft| play_seeds(weft, 200));
}

#[test]
fn programs_agree_with_it_however_often_links_fail() {
    for inner in ["shm", "tcp"] {
        let job = impair::over(inner).set("transport.impair.drop_every=41");
        job.set("pml.share_windows=false").run(|weft| {
            play_seeds(weft, 300);
            assert!(live_counter(weft, "links_dropped") > 3);
        });
    }
}

#[test]
fn programs_agree_with_it_over_a_plugin_of_abi_1_0() {
    let (job, _plugin) = over_extras(2);
    for outcome in job.set("pml.share_windows=false").launch(|| {
        let weft = Weft::init().unwrap();
        play_seeds(&weft, 400);
        weft.finalize().unwrap();
    }) {
        outcome.assert_success().assert_finished(2);
    }
}
