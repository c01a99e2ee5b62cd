//! Collectives on machines that we do not have. All times here are simulated.

use std::collections::BTreeMap;
use weft_tests::loggp::{Engines, Kind, Link, Machine, textbook};

#[test]
fn replaying_a_schedule_takes_as_long_as_running_it_on_real_engines() {
    for (ranks, per_host) in [(24, 1), (32, 8), (20, 20)] {
        let engines = Engines::start(Machine { ranks, per_host, network: Link::RDMA }, &[]);
        for kind in Kind::ALL {
            for len in [8, 2400, kind.longest() / 32].map(|len: usize| len.max(8)) {
                let (run, replayed) = (engines.run(kind, len), engines.replay(kind, len));
                assert_eq!(run, replayed, "{kind:?} of {len} B, {ranks} ranks by {per_host}");
            }
        }
    }
}

/// Thakur, Rabenseifner and Gropp's sums, so that the replay is held to something other than itself.
#[test]
fn replayed_times_are_those_that_the_literature_derives() {
    let (link, machine) = (Link::RDMA, Machine { ranks: 64, per_host: 1, network: Link::RDMA });
    let (alpha, beta, len) = (link.latency + 2 * link.overhead + link.gap, link.per_byte, 1 << 20);
    for (setting, steps, bytes) in [
        ("recursive_doubling radix 2", 6, 6 * len),
        ("knomial radix 2", 2 * 6, 2 * 6 * len),
        ("rabenseifner radix 2", 2 * 6, 2 * len / 64 * 63),
        ("ring", 2 * 63, 2 * len / 64 * 63),
    ] {
        let engines = Engines::start(machine, &[&format!("collective.allreduce={setting}")]);
        let (time, derived) =
            (engines.replay(Kind::Allreduce, len as usize), steps * alpha + bytes * beta);
        assert!(time.abs_diff(derived) < derived / 100, "{setting}: {time} ps, not {derived}");
    }
}

#[test]
fn each_collective_is_within_15_percent_of_the_best_textbook_algorithm() {
    let mut random = fastrand::Rng::with_seed(19);
    for (ranks, per_host) in [(64, 1), (64, 64), (100, 1), (192, 64), (256, 64)] {
        let network = if random.bool() { Link::RDMA } else { Link::ETHERNET };
        let machine = Machine { ranks, per_host, network };
        let engines = Engines::start(machine, &[]);
        for kind in Kind::ALL.into_iter().flat_map(|kind| [kind; 3]) {
            let len = 8 * ((kind.longest() / 8) as f64).powf(random.f64()) as usize;
            let (ours, (theirs, name)) =
                (engines.replay(kind, len), textbook::best(machine, kind, len));
            let ratio = ours as f64 / theirs as f64;
            assert!(ratio <= 1.15, "{kind:?} of {len} B takes {ratio:.2} of {name}: {machine:?}");
        }
    }
}

#[test]
fn long_data_enters_each_host_no_more_often_than_it_must() {
    const LEN: usize = 64 << 10;
    let machine = Machine { ranks: 64, per_host: 16, network: Link::RDMA };
    let engines = Engines::start(machine, &[]);
    for (kind, len, least) in [
        (Kind::Broadcast, 64 * LEN, 64 * LEN),
        (Kind::Allreduce, 64 * LEN, 2 * 48 * LEN),
        (Kind::ReduceScatter, LEN, 48 * LEN),
        (Kind::Gather, LEN, 48 * LEN),
        (Kind::Allgather, LEN, 48 * LEN),
    ] {
        let mut entering = BTreeMap::<u32, usize>::new();
        for (from, to, len) in engines.messages(kind, len) {
            *entering.entry(to / 16).or_default() += if from / 16 == to / 16 { 0 } else { len };
        }
        // A ring also carries a host's own blocks back into it.
        let most = entering.into_values().max().unwrap();
        assert!((least..=least * 4 / 3).contains(&most), "{kind:?}: {most} B, not {least}");
    }
}
