//! Finalize under launchers that report no deaths.

use super::mock::{Mock, Server};
use rustix::process::{Signal, getpid, kill_process};
use std::{thread, time::Duration};
use weft_pml::{ErrorKind, Mode, Rank, Sum, Tag, Weft, raw};
use weft_tests::{Flag, traffic::*};

/// Dies holding the engine, so that it answers no one from the start of `last_act`, which must not
/// call Weft. Nor is the progress thread then writing to a peer, which would block mx's queue.
fn die_after(weft: &Weft, last_act: fn()) {
    let requests = std::iter::from_fn(|| {
        last_act();
        kill_process(getpid(), Signal::KILL).unwrap();
        None
    });
    // SAFETY: the iterator does not call Weft.
    unsafe { raw::check(weft, requests) }.unwrap();
}

fn die(weft: &Weft) {
    die_after(weft, || {});
}

/// Returns once another thread has this rank in finalize.
fn wait_until_finalizing(weft: &Weft) {
    while !weft.snapshot().finalizing {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Finalizes, and raises the flag of this rank's number once it is in there.
fn finalize_with_flag(weft: &Weft) -> weft_pml::Result<()> {
    thread::scope(|scope| {
        scope.spawn(|| {
            wait_until_finalizing(weft);
            Flag::new(weft.rank()).raise();
        });
        weft.finalize()
    })
}

/// Waits for the flag of each other rank's number.
fn wait_for_the_others(weft: &Weft) {
    let others = (0..weft.size()).filter(|&rank| rank != weft.rank().0);
    others.for_each(|rank| Flag::new(rank).wait());
}

#[track_caller]
fn assert_blames_one_of(outcome: weft_pml::Result<()>, dead: &[u32]) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::PeerFailed, "{error}");
    let names = |rank| error.to_string().starts_with(&format!("rank {rank} has failed: "));
    assert!(dead.iter().any(names), "{error}");
}

#[test]
fn finalize_waits_for_a_late_rank_for_longer_than_any_timeout() {
    Mock::new(Server::SlurmPmix, 6).run(6, |weft| {
        if weft.rank() == Rank(5) {
            wait_for_the_others(weft);
            thread::sleep(Duration::from_millis(1500));
            Flag::new("written").raise();
        }
        finalize_with_flag(weft).unwrap();
        assert!(Flag::new("written").is_raised());
    });
}

#[test]
fn a_rank_in_finalize_answers_a_new_peer_with_one_pmi_command_at_a_time() {
    Mock::new(Server::SlurmPmi, 3).run(3, |weft| {
        let world = &weft.world();
        if weft.rank() == Rank(1) {
            raw::free(weft, Operation::receive(world, Rank(2), Tag(1), LARGE).id).unwrap();
        }
        if weft.rank() == Rank(2) {
            wait_for_the_others(weft);
            thread::sleep(Duration::from_millis(50));
            send(world, 1, 1, LARGE);
            if weft.limits().cancel_sends {
                let unwanted = Operation::send(world, Mode::Synchronous, 1, 2, SMALL);
                unwanted.cancel();
                unwanted.assert_cancelled();
            }
        }
        finalize_with_flag(weft).unwrap();
    });
}

#[test]
fn every_survivor_of_a_death_returns_from_finalize_with_the_error() {
    for (server, dead) in [
        (Server::SlurmPmi, &[0][..]),
        (Server::SlurmPmi, &[1]),
        (Server::SlurmPmi, &[6]),
        (Server::SlurmPmi, &[0, 1, 2, 5]),
        (Server::SlurmPmix, &[3]),
    ] {
        Mock::new(server, 7).run(7 - dead.len() as u32, |weft| {
            if dead.contains(&weft.rank().0) {
                die(weft);
            }
            assert_blames_one_of(weft.finalize(), dead);
        });
    }
}

#[test]
fn a_death_while_the_others_wait_in_finalize_is_reported_to_all() {
    for dead in [0, 5] {
        Mock::new(Server::SlurmPmi, 6).run(5, |weft| {
            if weft.rank() == Rank(dead) {
                wait_for_the_others(weft);
                die(weft);
            }
            assert_blames_one_of(finalize_with_flag(weft), &[dead]);
        });
    }
}

#[test]
fn a_death_in_finalize_is_reported_to_all_and_the_survivors_still_wait_for_each_other() {
    const LATE: u32 = 6;
    for dead in [0, 1, 5] {
        Mock::new(Server::SlurmPmi, 7).run(6, |weft| {
            if weft.rank() == Rank(dead) {
                let weft = weft.clone();
                thread::spawn(move || {
                    wait_until_finalizing(&weft);
                    thread::sleep(Duration::from_millis(100));
                    die_after(&weft, || Flag::new("dead").raise());
                });
            }
            if weft.rank() == Rank(LATE) {
                Flag::new("dead").wait();
                Flag::new("late").raise();
            }
            assert_blames_one_of(weft.finalize(), &[dead]);
            assert!(Flag::new("late").is_raised());
        });
    }
}

#[test]
fn a_first_long_send_fails_if_its_receiver_dies_without_answering() {
    Mock::new(Server::SlurmPmi, 2).run(1, |weft| {
        if weft.rank() == Rank(1) {
            die_after(weft, || {
                Flag::new("silent").raise();
                Flag::new("sent").wait();
            });
        }
        Flag::new("silent").wait();
        let sending = weft.world().isend(vec![0u8; LARGE], Rank(1), Tag(1)).unwrap();
        (0..100).for_each(|_| weft.progress().unwrap());
        Flag::new("sent").raise();
        assert_blames_one_of(sending.wait().1.map(drop), &[1]);
        assert_blames_one_of(weft.finalize(), &[1]);
    });
}

#[test]
fn a_collective_with_a_dead_member_keeps_no_survivor_from_finalize() {
    // Among so many, most ranks of a short allreduce never talk to it.
    const DEAD: u32 = 10;
    for len in [SMALL, LARGE] {
        Mock::new(Server::SlurmPmi, 12).run(11, |weft| {
            let world = &weft.world();
            let members = world.split((weft.rank() != Rank(1)).then_some(0), 0).unwrap();
            Flag::new(weft.rank()).raise();
            match (weft.rank().0, members) {
                (DEAD, _) => {
                    wait_for_the_others(weft);
                    die(weft);
                }
                // It takes no part, and the news must pass through it while it waits for rank 5.
                (_, None) => expect(world, 5, 0, SMALL),
                (_, Some(members)) => {
                    let (ones, mut sums) = (vec![1u8; len], vec![0; len]);
                    assert_blames_one_of(members.allreduce(&ones, &mut sums, Sum), &[DEAD]);
                }
            }
            if weft.rank() == Rank(5) {
                send(world, 1, 0, SMALL);
            }
            assert_blames_one_of(weft.finalize(), &[DEAD]);
        });
    }
}

#[test]
fn finalize_waits_for_no_rank_to_exit_even_with_no_credit() {
    for limit in ["64MiB", "0"] {
        let mut mock = Mock::new(Server::SlurmPmi, 7);
        mock.job = mock.job.set(&format!("pml.unexpected_limit={limit}"));
        mock.run(7, |weft| {
            weft.finalize().unwrap();
            Flag::new(weft.rank()).raise();
            wait_for_the_others(weft);
        });
    }
}

#[test]
fn finalize_looks_up_few_peers_and_logs_nothing() {
    const RANKS: u32 = 24;
    for outcome in Mock::new(Server::SlurmPmi, RANKS).run(RANKS, |weft| weft.finalize().unwrap()) {
        for rank in 0..RANKS {
            let lookups = outcome.stdout.lines().filter(|line| {
                line.contains(&format!("rank {rank} looks up ")) && line.ends_with("-0")
            });
            // Rank 0 for the secret, a parent, and four children.
            assert!((1..=6).contains(&lookups.count()), "{outcome}");
        }
        assert_eq!(outcome.stderr, "");
    }
}

#[test]
fn ranks_that_no_transport_joins_still_finalize() {
    let mut mock = Mock::new(Server::SlurmPmi, 6);
    mock.job = mock.job.only(&["shm"]);
    mock.launch(6, || {
        let is_odd = std::env::var("PMI_RANK").unwrap().parse::<u32>().unwrap() % 2 == 1;
        let transports = if is_odd { "transports=tcp" } else { "transports=shm" };
        let weft = Weft::builder().set(transports).init().unwrap();
        if weft.rank() == Rank(3) {
            wait_for_the_others(&weft);
            thread::sleep(Duration::from_millis(50));
            Flag::new("late").raise();
        }
        finalize_with_flag(&weft).unwrap();
        assert!(!is_odd || Flag::new("late").is_raised());
    });
}

#[test]
fn a_snapshot_shows_nothing_of_the_final_barrier() {
    Mock::new(Server::SlurmPmi, 2).run(2, |weft| {
        let look = || {
            for _ in 0..50 {
                thread::sleep(Duration::from_millis(1));
                weft.progress().unwrap();
                let snapshot = weft.snapshot();
                assert_eq!((snapshot.pending_count, snapshot.unexpected_count), (0, 0));
            }
        };
        thread::scope(|scope| {
            if weft.rank() == Rank(0) {
                scope.spawn(|| {
                    wait_until_finalizing(weft);
                    Flag::new("finalizing").raise();
                    look();
                    Flag::new("looked").raise();
                });
            } else {
                Flag::new("finalizing").wait();
                look();
                Flag::new("looked").wait();
            }
            weft.finalize().unwrap();
        });
    });
}
