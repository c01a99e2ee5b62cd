//! Every algorithm, asked for by name, on hosts of every shape.

use super::{Case, Member, check_case};
use crate::operating::weft;
use std::{collections::BTreeSet, time::Duration};
use weft_abi::raw::FEATURE_RELIABLE;
use weft_pml::{Comm, ErrorKind, Min, Rank, Sum, Weft, tools::Algorithms};
use weft_tests::{
    Job,
    simulation::{Fabric, Simulation},
};

/// Each rank's host.
const SCATTERED: &[u32] = &[0, 1, 0, 2, 1, 0, 0];
const UNEVEN: &[u32] = &[0, 0, 0, 1, 1, 2, 2, 2, 2, 3, 3];
const EVEN: &[u32] = &[0, 0, 1, 1, 2, 2, 3, 3];
const PAIR: &[u32] = &[0, 1];

/// Runs `body` on a thread for each rank, over the simulated network.
fn simulate(hosts: &[u32], settings: &[String], body: impl Fn(&Comm) + Sync) {
    let settings = Vec::from_iter(settings.iter().map(String::as_str).chain(["pml.spin=0"]));
    let fabric = Fabric { rails: 1, features: FEATURE_RELIABLE };
    Simulation::on_hosts(hosts.len() as u64, hosts, fabric, &settings).run(|it| body(&it.world()));
}

/// In a process of its own, which a rank's panic or the time limit ends.
fn apart(body: impl FnOnce()) {
    let job = Job::new(1).once().option("--bind=none").time_limit(Duration::from_secs(300));
    for outcome in job.launch(body) {
        outcome.assert_success().assert_finished(1);
    }
}

/// For each collective, the settings that ask for each algorithm that `weft info` lists.
fn every_setting() -> Vec<Vec<String>> {
    let is_valid = |setting: &String| Weft::builder().set(setting).parameters().is_ok();
    let parameters = Weft::builder().parameters().unwrap();
    let of_collective = parameters.iter().filter(|it| it.param.key.starts_with("collective."));
    let settings = of_collective.map(|it| {
        let (_, names) = it.param.help.split_once("auto, ").unwrap();
        let each_radix = |name| {
            let plain = format!("{}={name}", it.param.key);
            let some = [1, 2, 4].map(|radix| format!("{plain} radix {radix}"));
            let some = Vec::from_iter(some.into_iter().filter(is_valid));
            if some.is_empty() { vec![plain] } else { some }
        };
        // The simulated transport shares no memory.
        let names = names.split_once('.').unwrap().0.split(", ").filter(|&name| name != "shared");
        names.flat_map(each_radix).collect()
    });
    settings.collect()
}

/// Runs `body` with configurations that between them ask for every algorithm, and with none.
/// Gives the settings that could not be followed.
fn with_every_algorithm(hosts: &[u32], body: impl Fn(&Comm, usize) + Sync) -> BTreeSet<String> {
    let (all, unused) = (every_setting(), std::sync::Mutex::new(BTreeSet::new()));
    for round in 0..all.iter().map(Vec::len).max().unwrap() {
        let settings = Vec::from_iter(all.iter().map(|it| it[round % it.len()].clone()));
        eprintln!("{settings:?}");
        simulate(hosts, &settings, |world| {
            body(world, round);
            if world.rank() == Rank(0) {
                let chosen = Algorithms::of(world).unwrap().choices.into_iter();
                let chosen = chosen.map(|it| (it.collective, it.algorithms.join(", ")));
                let chosen =
                    Vec::from_iter(chosen.map(|(key, it)| format!("collective.{key}={it}")));
                let ignored = settings.iter().filter(|setting| !chosen.contains(setting));
                unused.lock().unwrap().extend(ignored.cloned());
            }
        });
    }
    simulate(hosts, &[], |world| body(world, 0));
    unused.into_inner().unwrap()
}

/// Every three of the four choices meet in every way, at lengths around the number of ranks.
fn check_some_cases(world: &Comm, round: usize) {
    for (index, choices) in
        (0..16u32).filter(|it| it.count_ones() % 2 == round as u32 % 2).enumerate()
    {
        let [recorded, in_place, gapped, commutative] =
            [0, 1, 2, 3].map(|it| choices >> it & 1 != 0);
        let count = [37, 0, 70, 1, 16][(index + round) % 5];
        let root = (index * 3 + round) as u32;
        check_case(world, Case { count, recorded, in_place, gapped, commutative, root });
    }
    // Long enough for several segments, and for Bruck's allgather to work in place.
    let [recorded, in_place, gapped] = [0, 1, 2].map(|bit| round >> bit & 1 != 0);
    let case = Case { count: 531, recorded, in_place, gapped, commutative: true, root: 5 };
    let member = Member::new(world, case);
    member.broadcast();
    member.gather_and_scatter(true);
}

#[test]
fn every_algorithm_agrees_with_the_model_on_uneven_hosts() {
    apart(|| assert_eq!(with_every_algorithm(UNEVEN, check_some_cases), BTreeSet::new()));
}

#[test]
fn every_algorithm_agrees_with_the_model_on_even_hosts() {
    apart(|| assert_eq!(with_every_algorithm(EVEN, check_some_cases), BTreeSet::new()));
}

#[test]
fn every_algorithm_agrees_with_the_model_where_ranks_are_scattered() {
    apart(|| {
        let unused = with_every_algorithm(SCATTERED, check_some_cases);
        assert_eq!(Vec::from_iter(unused), ["collective.scan=two_level"]);
    });
}

#[test]
fn every_algorithm_agrees_with_the_model_on_two_ranks() {
    apart(|| {
        let unused = with_every_algorithm(PAIR, check_some_cases);
        assert!(
            unused.iter().all(|it| it.ends_with("=two_level") || it.ends_with("=multi_leader"))
        );
    });
}

#[test]
fn every_allreduce_gives_all_ranks_the_same_bits_each_time() {
    let check = |world: &Comm, _| {
        // The sums round, and the least of two zeros is whichever comes second.
        let mut random = fastrand::Rng::with_seed(world.rank().0.into());
        let terms =
            [(); 40].map(|()| (random.f64() - 0.5) * 10f64.powi(random.i32(..).rem_euclid(9)));
        let zeros = [(); 40].map(|()| if random.bool() { 0.0 } else { -0.0 });
        let results = [(); 2].map(|()| {
            let mut results = [[0f64; 40]; 2];
            world.allreduce(&terms, &mut results[0], Sum).unwrap();
            world.allreduce(&zeros, &mut results[1], Min).unwrap();
            bytemuck::cast::<_, [u64; 80]>(results)
        });
        let mut all = vec![[0; 80]; 2 * world.size() as usize];
        world.allgather(&results, &mut all).unwrap();
        assert!(all.iter().all(|bits| *bits == results[0]));
    };
    apart(|| drop(with_every_algorithm(SCATTERED, check)));
}

#[test]
fn in_every_algorithm_a_wrong_length_fails_those_whose_data_passes_through_it() {
    let check = |world: &Comm, _| {
        // Nearly the same length, so that all choose alike.
        let is_odd_one = world.rank() == Rank(3);
        let (send, mut recv) = (vec![1u8; 2000 - usize::from(is_odd_one)], [0; 2000]);
        let recv = &mut recv[..send.len()];
        match world.allreduce(&send, recv, Sum) {
            Ok(()) => assert!(!is_odd_one && recv.iter().all(|&sum| sum == world.size() as u8)),
            Err(error) => assert!(matches!(error.kind(), ErrorKind::Count | ErrorKind::Truncated)),
        }
        assert_eq!(world.broadcast(recv, Rank(3)).is_ok(), is_odd_one);
    };
    apart(|| drop(with_every_algorithm(UNEVEN, check)));
}

#[test]
fn explain_shows_the_algorithms_at_each_length_and_those_that_cannot_serve() {
    let rules = "collective.allreduce=Recursive-Doubling radix 4 up to 4k, ring";
    weft(&["explain", "-n", "5", "--set", rules, "--set", "collective.scan=two_level"])
        .assert_success()
        .assert_says("collectives of 5 ranks on one host")
        .assert_says("  allreduce: recursive_doubling radix 4 up to 4 KiB, ring\n")
        .assert_says("    not two_level: it cannot serve ranks that are placed like these\n");
    weft(&["info", "--set", "collective.reduce=direct"])
        .assert_says("collective.reduce = [\"direct\"]");
}

#[test]
fn a_wrong_name_is_refused_with_the_right_ones() {
    weft(&["explain", "--set", "collective.allgather=rign"]).assert_failure().assert_says(
        "--set collective.allgather=rign: \"collective.allgather\" takes one of auto, bruck, ",
    );
    weft(&["explain", "--set", "collective.allgahter=ring"])
        .assert_failure()
        .assert_says("did you mean \"allgather\"?");
}

#[test]
fn a_job_whose_ranks_disagree_on_an_algorithm_does_not_start() {
    for outcome in Job::new(2).once().launch(|| {
        let name = if std::env::var("PMI_RANK").unwrap() == "0" { "ring" } else { "direct" };
        let weft = Weft::builder().set(format!("collective.allreduce={name}")).init().unwrap();
        weft.finalize().unwrap();
    }) {
        let refusal = r#"collective.allreduce is "direct" on rank 1 and "ring" on rank 0"#;
        outcome.assert_failure().assert_says(refusal);
    }
}
