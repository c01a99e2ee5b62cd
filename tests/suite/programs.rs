//! Random programs against the sequential model, over the real plugins and the simulated one.

use std::{
    env,
    ops::Range,
    panic::{self, AssertUnwindSafe},
};
use weft_abi::raw::{FEATURE_COALESCE, FEATURE_FREE_REGISTRATION, FEATURE_GET, FEATURE_RELIABLE};
use weft_pml::{Comm, Rank, Tag, raw};
use weft_tests::{
    Job,
    program::{self, Player, Program},
    scaled,
    simulation::{Cut, Fabric, Simulation},
    traffic::thresholds,
};

/// `_WEFT_TEST_SEEDS=17` or `=0..100000` replaces a test's own seeds.
fn seeds(count: usize) -> Range<u64> {
    let Ok(text) = env::var("_WEFT_TEST_SEEDS") else { return 0..scaled(count) as u64 };
    let number = |text: &str| text.parse::<u64>().expect("_WEFT_TEST_SEEDS is N or N..M");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

pub(crate) fn play(comm: &Comm, program: &Program) {
    let (weft, mut player) = (comm.weft(), Player::new(program, comm));
    while !player.is_done() {
        if let Some(blocker) = player.step().unwrap() {
            raw::wait_for_any(weft, &[blocker]).unwrap();
        }
    }
    weft.detach_buffer().unwrap();

    let peers = (0..comm.size()).map(Rank);
    let tell = |peer| comm.isend(player.fates().to_vec(), peer, Tag(0)).unwrap();
    let sends: Vec<_> = peers.clone().map(tell).collect();
    let hear = |peer| {
        let mut fates = player.fates().to_vec();
        comm.recv(&mut fates, peer, Tag(0)).map(|_| fates).unwrap()
    };
    let fates: Vec<_> = peers.map(hear).collect();
    sends.into_iter().for_each(|send| _ = send.wait().1.unwrap());
    program::check(program, comm.rank().0, player.history(), &fates, weft.limits()).unwrap();
}

/// A job whose output, shown when it fails or hangs, ends with the seed at fault.
pub(crate) fn play_random_programs(job: Job, count: usize) {
    job.run(|weft| {
        let mut thresholds = thresholds();
        thresholds.retain(|&size| size <= 256 << 10);
        for seed in seeds(count) {
            if weft.rank() == Rank(0) {
                println!("seed {seed}");
            }
            play(&weft.world(), &Program::random(seed, weft.size(), &thresholds));
        }
    });
}

#[test]
fn random_programs_fit_the_model_over_the_real_plugins() {
    play_random_programs(Job::new(3), 150);
}

#[test]
fn random_programs_fit_the_model_when_credit_is_scarce() {
    play_random_programs(Job::new(2).set("pml.unexpected_limit=64KiB"), 100);
}

fn simulate(seed: u64, cuts: u32) {
    let mut random = fastrand::Rng::with_seed(!seed);
    let mut maybe = |feature| if random.bool() { feature } else { 0 };
    let reliable = maybe(if cuts == 0 { FEATURE_RELIABLE } else { 0 });
    let features =
        reliable | maybe(FEATURE_GET) | maybe(FEATURE_FREE_REGISTRATION) | maybe(FEATURE_COALESCE);
    let fabric = Fabric { rails: random.usize(1..=2), features };
    let limit = ["0", "4KiB", "64KiB", "64MiB"][random.usize(..4)];
    let program = Program::random(seed, random.u32(2..=4), &Fabric::THRESHOLDS);

    let run = || {
        let limit = format!("pml.unexpected_limit={limit}");
        // Several fragments long, so that eager messages go in parts.
        let in_parts = "transport.simulated.eager_limit=2500";
        let settings =
            &[&limit, in_parts][..if reliable != 0 && seed.is_multiple_of(2) { 2 } else { 1 }];
        let simulation = Simulation::start(seed, program.ranks(), fabric, settings);
        for _ in 0..cuts {
            let rail = random.usize(..fabric.rails);
            simulation.cut(Cut {
                step: random.u64(..600),
                rail,
                for_good: rail == 1 && random.bool(),
            });
        }
        simulation.play(&program);
        simulation.finish();
    };
    let passed = panic::catch_unwind(AssertUnwindSafe(run)).is_ok();
    assert!(passed, "_WEFT_TEST_SEEDS={seed} repeats this: {fabric:?}, a limit of {limit}");
}

#[test]
fn random_programs_fit_the_model_over_the_simulated_transport() {
    seeds(1000).for_each(|seed| simulate(seed, 0));
}

#[test]
fn random_programs_fit_the_model_while_simulated_rails_are_cut() {
    seeds(600).for_each(|seed| simulate(seed, 4));
}
