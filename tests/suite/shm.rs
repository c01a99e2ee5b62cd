//! What is particular to shared memory: single copy, its fallback, and running out.

use crate::{dead_peers::die, resources::all_to_all};
use rustix::process::{self, Resource, Rlimit};
use std::fs::File;
use weft_pml::{Mode, Rank, Tag, Weft};
use weft_tests::{
    Flag, Job, assert_payload, payload,
    traffic::{Operation, expect, meet, send},
};

const LARGE: usize = 8 << 20;

fn job(ranks: u32) -> Job {
    Job::new(ranks).only(&["shm"])
}

pub(crate) fn counter(weft: &Weft, name: &str) -> u64 {
    let modules = weft.snapshot().counters;
    let mut values = modules.iter().flat_map(|module| &module.values);
    values.find(|(key, _)| key == name).expect("shm has this counter").1
}

/// Moves a checked message from rank 0's buffer to rank 1's.
fn pass(weft: &Weft, seed: u64, buffer: &mut [u8]) {
    if weft.rank() == Rank(0) {
        buffer.copy_from_slice(&payload(seed, buffer.len()));
        weft.world().send(buffer, Rank(1), Tag(0)).unwrap();
    } else {
        weft.world().recv(buffer, Rank(0), Tag(0)).unwrap();
        assert_payload(seed, buffer);
    }
}

fn forbid_single_copy() {
    // Only CAP_SYS_PTRACE gives access to a process that is not dumpable.
    process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable).unwrap();
    let mut sets = rustix::thread::capabilities(None).unwrap();
    sets.effective -= rustix::thread::CapabilitySet::SYS_PTRACE;
    rustix::thread::set_capabilities(None, sets).unwrap();
}

/// Leaves this process no descriptor while the result lives.
fn use_up_descriptors() -> Vec<File> {
    let limit = Rlimit { current: Some(64), ..process::getrlimit(Resource::Nofile) };
    process::setrlimit(Resource::Nofile, limit).unwrap();
    std::iter::from_fn(|| File::open("/dev/null").ok()).collect()
}

#[test]
fn a_large_message_is_copied_once_and_its_sender_helps() {
    job(2).run(|weft| {
        let (mut buffer, mut helped, mut passed) = (vec![0; LARGE], [0_u64], 0);
        // Whether the sender gets a piece is a race, which it cannot always lose.
        while helped == [0] {
            assert!(passed < 1000, "the sender never helped");
            pass(weft, passed, &mut buffer);
            passed += 1;
            if weft.rank() == Rank(0) {
                helped = [counter(weft, "pieces_helped")];
                weft.world().send(&helped, Rank(1), Tag(1)).unwrap();
            } else {
                weft.world().recv(&mut helped, Rank(0), Tag(1)).unwrap();
            }
        }
        // If that took several messages, some have been staged on trial.
        let mut copied = [counter(weft, "bytes_copied_by_kernel") + counter(weft, "bytes_staged")];
        if weft.rank() == Rank(0) {
            weft.world().send(&copied, Rank(1), Tag(1)).unwrap();
        } else {
            let own = copied[0];
            weft.world().recv(&mut copied, Rank(0), Tag(1)).unwrap();
            assert_eq!(own + copied[0], passed * LARGE as u64);
        }
    });
}

#[test]
fn where_single_copy_is_forbidden_messages_still_arrive() {
    job(2).run(|weft| {
        forbid_single_copy();
        weft.world().barrier().unwrap();
        (0..3).for_each(|seed| pass(weft, seed, &mut vec![0; LARGE]));
        assert_eq!(counter(weft, "bytes_copied_by_kernel"), 0);
    });
}

#[test]
fn ranks_that_outnumber_the_cores_copy_nothing_through_the_kernel() {
    job(rustix::thread::sched_getaffinity(None).unwrap().count() + 1).run(|weft| {
        if weft.rank().0 < 2 {
            (0..3).for_each(|seed| pass(weft, seed, &mut vec![0; LARGE]));
        }
        assert_eq!(counter(weft, "bytes_copied_by_kernel"), 0);
    });
}

/// One get, of more pieces than a sender may stage ahead. The last is a short one.
const STAGED: usize = (1 << 20) + 3;

/// The first three long messages are copied once, and the next three are staging's trial.
fn reach_the_trial_of_staging(weft: &Weft) {
    (0..3).for_each(|seed| pass(weft, seed, &mut vec![0; STAGED]));
    assert_eq!(counter(weft, "bytes_staged"), 0);
    meet(&weft.world());
}

#[test]
fn what_a_sender_has_staged_is_used_and_the_rest_is_taken_while_it_is_away() {
    job(2).unattended().run(|weft| {
        let world = weft.world();
        reach_the_trial_of_staging(weft);
        // The sender stages nothing, and then as much as it may. It returns after the receive.
        for (tag, stages) in [(1, false), (2, true), (3, true)] {
            let [sent, invited, left, received] =
                ["sent", "invited", "left", "received"].map(|it| Flag::new(format!("{it} {tag}")));
            if weft.rank() == Rank(0) {
                let send = Operation::send(&world, Mode::Standard, 1, tag, STAGED);
                sent.raise();
                invited.wait();
                (0..1000).filter(|_| stages).for_each(|_| weft.progress().unwrap());
                left.raise();
                received.wait();
                send.succeed();
            } else {
                let before = counter(weft, "bytes_staged");
                sent.wait();
                world.probe(Rank(0), Tag(tag)).unwrap();
                let receive = Operation::receive(&world, Rank(0), Tag(tag), STAGED);
                invited.raise();
                left.wait();
                receive.succeed();
                let staged = counter(weft, "bytes_staged") - before;
                assert!((staged != 0) == stages && staged < STAGED as u64, "{staged} staged");
                received.raise();
            }
            meet(&world);
        }
    });
}

#[test]
fn a_staged_message_arrives_though_single_copy_has_since_been_forbidden() {
    job(2).unattended().run(|weft| {
        let world = weft.world();
        reach_the_trial_of_staging(weft);
        forbid_single_copy();
        meet(&world);
        if weft.rank() == Rank(0) {
            let send = Operation::send(&world, Mode::Standard, 1, 1, STAGED);
            Flag::new("refused").wait();
            send.succeed();
        } else {
            world.probe(Rank(0), Tag(1)).unwrap();
            let receive = Operation::receive(&world, Rank(0), Tag(1), STAGED);
            for _ in 0..5 {
                std::thread::sleep(std::time::Duration::from_millis(1));
                assert!(!receive.is_complete());
            }
            Flag::new("refused").raise();
            receive.succeed();
        }
    });
}

#[test]
fn a_first_message_outlives_its_sender() {
    let outcomes = job(2).unattended().keep_going().launch(|| {
        let weft = Weft::init().unwrap();
        let mut message = [7_u8; 100];
        if weft.rank() == Rank(0) {
            weft.world().send(&message, Rank(1), Tag(0)).unwrap();
            process::kill_process(process::getpid(), process::Signal::KILL).unwrap();
        }
        std::thread::sleep(std::time::Duration::from_millis(300));
        message.fill(0);
        weft.world().recv(&mut message, Rank(0), Tag(0)).unwrap();
        println!("received {}", message[99]);
    });
    for outcome in outcomes {
        outcome.assert_says("received 7");
    }
}

/// The rings that this process has mapped, its own and its peers'.
fn rings() -> usize {
    std::fs::read_to_string("/proc/self/maps").unwrap().matches("memfd:weft-ring").count()
}

#[test]
fn a_pair_gets_its_rings_only_once_it_has_traffic_or_a_long_frame() {
    for sizes in [&[8; 40][..], &[2000]] {
        job(6).run(|weft| {
            all_to_all(weft, &[8, 200]);
            assert_eq!(rings(), 0);
            assert!(counter(weft, "frames_from_inbox") >= 10);
            Flag::new(weft.rank()).raise();
            (0..6).for_each(|rank| Flag::new(rank).wait());
            all_to_all(weft, sizes);
            assert_eq!(rings(), 10);
            weft.world().barrier().unwrap();
        });
    }
}

#[test]
fn frames_keep_their_order_from_inbox_to_ring_though_their_sender_has_died() {
    let lengths = || (0..60).map(|index| index * 7 % 50);
    for outcome in job(2).unattended().keep_going().run_failing(|weft| {
        let world = weft.world();
        if weft.rank() == Rank(0) {
            lengths().for_each(|len| send(&world, 1, 0, len));
            Flag::new("sent").raise();
            die();
        }
        Flag::new("sent").wait();
        lengths().for_each(|len| expect(&world, 0, 0, len));
        assert!((1..60).contains(&counter(weft, "frames_from_inbox")));
        assert!(weft.finalize().is_err());
    }) {
        outcome.assert_finished(1);
    }
}

#[test]
fn ranks_that_may_not_open_each_others_files_start_with_rings() {
    for outcome in job(3).launch(|| {
        forbid_single_copy();
        let weft = Weft::init().unwrap();
        all_to_all(&weft, &[8]);
        assert_eq!((counter(&weft, "frames_from_inbox"), rings()), (0, 4));
        weft.world().barrier().unwrap();
        weft.finalize().unwrap();
    }) {
        outcome.assert_success().assert_finished(3);
    }
}

#[test]
fn running_out_of_descriptors_on_either_side_names_the_limit() {
    for starved in ["0", "1"] {
        let job = job(2).set("pml.peer_timeout=1s").env("_WEFT_TEST_STARVED", starved);
        let outcomes = job.run_failing(|weft| {
            let is_starved = std::env::var("_WEFT_TEST_STARVED") == Ok(weft.rank().0.to_string());
            let _held = is_starved.then(use_up_descriptors);
            pass(weft, 0, &mut vec![0; LARGE]);
        });
        for outcome in outcomes {
            outcome.assert_says("raise `ulimit -n`");
        }
    }
}

#[test]
fn a_pool_that_cannot_grow_names_the_limit() {
    let outcomes =
        job(2).set("transport.shm.single_copy=false").under(&["prlimit", "--fsize=33000"]);
    for outcome in outcomes.run_failing(|weft| pass(weft, 0, &mut vec![0; LARGE])) {
        outcome.assert_says("raise `ulimit -f`");
    }
}

#[test]
fn a_run_of_middling_messages_arrives_while_their_sender_computes() {
    job(2).run(|weft| {
        let world = weft.world();
        for (count, len) in [(3, 200_000), (8, 100_000), (40, 64 << 10)] {
            meet(&world);
            let received = Flag::new(format!("{count} of {len}"));
            if weft.rank() == Rank(0) {
                let start = |tag| Operation::send(&world, Mode::Standard, 1, tag, len);
                let sends: Vec<_> = (0..count).map(start).collect();
                Flag::new(format!("sent {len}")).raise();
                received.wait();
                sends.into_iter().for_each(|send| _ = send.succeed());
            } else {
                Flag::new(format!("sent {len}")).wait();
                (0..count).for_each(|tag| {
                    _ = Operation::receive(&world, Rank(0), Tag(tag), len).succeed()
                });
                received.raise();
            }
        }
    });
}
