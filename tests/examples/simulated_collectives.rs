//! Prints the simulated time of each collective, over that of the best textbook algorithm.
//!
//! `simulated_collectives [--ethernet] [--every] [--apart | --packed] [RANKS...] [COLLECTIVE...] [KEY=VALUE...]`. The
//! table has the least and the greatest ratio over the lengths, and `--every` prints each one to
//! standard error. Hosts have one rank each with `--apart`, 64 with `--packed`, and else both in turn.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::{iter::successors, process::ExitCode};
use weft_tests::loggp::{Engines, Kind, Link, Machine, textbook};

fn main() -> ExitCode {
    let (mut network, mut prints_every, mut sizes) = (Link::RDMA, false, Vec::new());
    let (arguments, mut kinds, mut settings) = (Vec::from_iter(std::env::args()), vec![], vec![]);
    let mut placements = vec![1, 64];
    for argument in &arguments[1..] {
        let kind =
            Kind::ALL.into_iter().find(|it| format!("{it:?}").eq_ignore_ascii_case(argument));
        match (&**argument, argument.parse::<u32>()) {
            ("--ethernet", _) => network = Link::ETHERNET,
            ("--apart", _) => placements = vec![1],
            ("--packed", _) => placements = vec![64],
            ("--every", _) => prints_every = true,
            (_, Ok(ranks @ 64..=8192)) if ranks % 64 == 0 => sizes.push(ranks),
            _ if kind.is_some() => kinds.extend(kind),
            (setting, _) if setting.contains('=') => settings.push(setting),
            _ => {
                eprintln!(
                    "{argument:?} is none of --ethernet, --every, --apart, --packed, a collective, \
                     a setting, and ranks: a multiple of 64, up to 8192"
                );
                return ExitCode::FAILURE;
            }
        }
    }
    if sizes.is_empty() {
        sizes = vec![64, 192, 512, 4096];
    }
    if kinds.is_empty() {
        kinds = Kind::ALL.into();
    }
    // Each rank has a few descriptors.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).expect("it may rise");

    let names = Vec::from_iter(kinds.iter().map(|kind| format!("{kind:?}")));
    println!("Simulated time over the best textbook algorithm's: least to most over the lengths\n");
    println!("| Ranks | A host | {} |\n|{}", names.join(" | "), "---|".repeat(names.len() + 2));
    let each_placement = |ranks| placements.iter().map(move |&per_host| (ranks, per_host));
    for (ranks, per_host) in sizes.into_iter().flat_map(each_placement) {
        let machine = Machine { ranks, per_host, network };
        let engines = Engines::start(machine, &settings);
        if prints_every {
            eprint!("{}", engines.algorithms());
        }
        let cell = |&kind: &Kind| {
            let lengths = successors(Some(8), |len| Some(len * 2));
            let ratio = |len| {
                let (ours, (theirs, name)) =
                    (engines.replay(kind, len), textbook::best(machine, kind, len));
                let ratio = ours as f64 / theirs as f64;
                if prints_every {
                    let micros = ours as f64 / 1e6;
                    eprintln!(
                        "{ranks}/{per_host} {kind:?} {len} B: {micros:.1} us, {ratio:.2} of {name}"
                    );
                }
                ratio
            };
            let ratios = lengths.take_while(|&len| len <= kind.longest()).map(ratio);
            let (least, most) = ratios.fold((f64::MAX, 0.0), |(a, b), it| (it.min(a), it.max(b)));
            if kind == Kind::Barrier {
                format!("{most:.2}")
            } else {
                format!("{least:.2}–{most:.2}")
            }
        };
        println!(
            "| {ranks} | {per_host} | {} |",
            Vec::from_iter(kinds.iter().map(cell)).join(" | ")
        );
    }
    ExitCode::SUCCESS
}
