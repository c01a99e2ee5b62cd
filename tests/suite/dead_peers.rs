//! Every request that needs a dead rank fails, and says which rank and why.

use rustix::process::{Signal, getpid, kill_process};
use std::{
    env, fmt::Debug, os::unix::process::CommandExt, process, sync::mpsc, thread, time::Duration,
};
use weft_pml::{Comm, ErrorKind, Mode, Rank, Result, Sum, Tag, Weft, raw};
use weft_tests::{Flag, Job, Setup, traffic::*};

/// The launcher's word, or the transport's if that comes first.
const CAUSES: [&str; 3] = ["signal 9", "its process has ended", "its last rail is gone"];

pub(crate) fn die() -> ! {
    kill_process(getpid(), Signal::KILL).unwrap();
    unreachable!()
}

/// Late enough that the others are most likely asleep in their call.
fn die_after(flag: &str) -> ! {
    Flag::new(flag).wait();
    thread::sleep(Duration::from_millis(50));
    die()
}

#[track_caller]
fn assert_blames<T: Debug>(result: Result<T>, rank: u32) {
    let error = result.unwrap_err();
    let text = error.to_string();
    assert_eq!(error.kind(), ErrorKind::PeerFailed, "{text}");
    assert!(text.contains(&format!("rank {rank} has failed: ")), "{text}");
    // A transport that matches may abort a message before it says why.
    let is_aborted = Setup::current().is_native() && text.contains("lost it in mid-message");
    assert!(is_aborted || CAUSES.iter().any(|cause| text.contains(cause)), "{text}");
}

fn outcome_of(operation: Operation) -> Result<()> {
    operation.wait().error.map_or(Ok(()), Err)
}

/// Runs `body` under `--keep-going`. `survivors` ranks must come through it, and then learn of
/// rank `first`'s death from finalize.
#[track_caller]
fn run(ranks: u32, survivors: u32, first: u32, body: impl FnOnce(&Comm)) {
    for outcome in Job::new(ranks).keep_going().run_failing(|weft| {
        body(&weft.world());
        assert_blames(weft.finalize(), first);
    }) {
        outcome.assert_finished(survivors);
    }
}

#[test]
fn pending_and_later_requests_name_the_dead_rank_and_the_cause() {
    for have_met in [true, false] {
        run(2, 1, 1, |world| {
            if have_met {
                meet(world);
            }
            if world.rank() == Rank(1) {
                die_after("posted");
            }
            let start = || {
                [
                    Operation::receive(world, Rank(1), Tag(1), SMALL),
                    Operation::receive(world, Rank(1), Tag::ANY, LARGE),
                    Operation::send(world, Mode::Synchronous, 1, 2, SMALL),
                    Operation::send(world, Mode::Standard, 1, 3, LARGE),
                ]
            };
            let pending = start();
            Flag::new("posted").raise();
            for operation in pending {
                assert_blames(outcome_of(operation), 1);
            }
            for operation in start() {
                assert_blames(outcome_of(operation), 1);
            }
            assert_blames(world.send(&[0u8], Rank(1), Tag(4)), 1);
            assert_blames(world.iprobe(Rank(1), Tag(4)), 1);
        });
    }
}

/// The kernel closes a killed process's sockets before it reports the exit. Here `exec` closes them,
/// half a second before.
#[test]
fn sends_to_a_rank_that_is_still_dying_name_it_and_a_cause() {
    for have_met in [true, false] {
        run(2, 1, 1, |world| {
            if have_met {
                meet(world);
            }
            if world.rank() == Rank(1) {
                Flag::new("met").wait();
                Flag::new("dying").raise();
                panic!(
                    "{}",
                    process::Command::new("sh").args(["-c", "sleep 0.5; kill -9 $$"]).exec()
                );
            }
            Flag::new("met").raise();
            Flag::new("dying").wait();
            thread::sleep(Duration::from_millis(100));
            let send = |_| Operation::send(world, Mode::Synchronous, 1, 0, SMALL);
            let sends: Vec<_> = (0..100).map(send).collect();
            sends.into_iter().for_each(|send| assert_blames(outcome_of(send), 1));
        });
    }
}

#[test]
fn the_handler_of_a_receive_that_a_death_fails_runs_with_the_error() {
    run(2, 1, 1, |world| {
        if world.rank() == Rank(1) {
            die_after("posted");
        }
        let (tell, told) = mpsc::channel();
        let receive = world.irecv(vec![0u8], Rank(1), Tag(0)).unwrap();
        let handled = receive.on_complete(move |status| {
            tell.send(status.clone()).unwrap();
            Ok(())
        });
        handled.unwrap();
        Flag::new("posted").raise();
        assert_blames(receive.wait().1, 1);
        let status = told.try_recv().expect("the handler has run");
        assert!(!status.cancelled, "{status:?}");
        assert_blames(status.error.map_or(Ok(()), Err), 1);
    });
}

#[test]
fn a_receive_that_a_death_fails_reports_no_bytes_though_it_has_a_handler() {
    for outcome in
        Job::new(2).unattended().only(&["shm-pipelined"]).keep_going().run_failing(|weft| {
            let world = &weft.world();
            meet(world);
            if world.rank() == Rank(1) {
                let _announced = Operation::send(world, Mode::Standard, 0, 1, LARGE);
                die_after("posted");
            }
            world.probe(Rank(1), Tag(1)).unwrap();
            let receive = Operation::receive(world, Rank(1), Tag(1), LARGE);
            raw::on_complete(weft, receive.id, Box::new(|_| Ok(()))).unwrap();
            Flag::new("posted").raise();
            let status = raw::wait(weft, receive.id).unwrap();
            assert_eq!(status.delivered, 0, "{status:?}");
            assert_blames(status.error.map_or(Ok(()), Err), 1);
            assert_blames(weft.finalize(), 1);
        })
    {
        outcome.assert_finished(1);
    }
}

#[test]
fn a_death_in_the_middle_of_an_eager_message_fails_its_receive() {
    const LONG: usize = 1 << 20;
    let job =
        Job::new(2).unattended().only(&["shm"]).set("transport.shm.eager_limit=1MiB").keep_going();
    for outcome in job.run_failing(|weft| {
        let world = &weft.world();
        meet(world);
        if world.rank() == Rank(1) {
            Flag::new("away").wait();
            let _begun = Operation::send(world, Mode::Standard, 0, 1, LONG);
            Flag::new("begun").raise();
            die();
        }
        let receive = Operation::receive(world, Rank(1), Tag(1), LONG);
        Flag::new("away").raise();
        Flag::new("begun").wait();
        let status = raw::wait(weft, receive.id).unwrap();
        assert_eq!((status.sent, status.delivered), (LONG, 0));
        assert_blames(status.error.map_or(Ok(()), Err), 1);
        assert_blames(weft.finalize(), 1);
    }) {
        outcome.assert_finished(1);
    }
}

#[test]
fn every_send_of_a_burst_to_a_rank_that_has_died_ends() {
    for outcome in Job::new(2).unattended().only(&["shm"]).keep_going().run_failing(|weft| {
        let world = &weft.world();
        meet(world);
        if world.rank() == Rank(1) {
            die_after("started");
        }
        // More than a ring holds, so that some have left, some are held and some are queued.
        let burst = || (0..3000).map(|tag| Operation::send(world, Mode::Standard, 1, tag, 56));
        let sends: Vec<_> = burst().collect();
        Flag::new("started").raise();
        let outcomes: Vec<_> = sends.into_iter().map(outcome_of).collect();
        assert!(outcomes[20].is_ok() && outcomes[2999].is_err());
        outcomes.into_iter().skip_while(Result::is_ok).for_each(|it| assert_blames(it, 1));
        let later: Vec<_> = burst().take(30).collect();
        later.into_iter().for_each(|send| assert_blames(outcome_of(send), 1));
        assert_blames(weft.finalize(), 1);
    }) {
        outcome.assert_finished(1);
    }
}

#[test]
fn a_probe_for_a_rank_that_dies_fails() {
    run(3, 2, 2, |world| {
        if world.rank() == Rank(1) {
            Flag::new("probing").raise();
        }
        match world.rank().0 {
            0 => assert_blames(world.probe(Rank(2), Tag::ANY), 2),
            1 => assert_blames(world.mprobe(Rank(2), Tag(1)).map(drop), 2),
            _ => die_after("probing"),
        }
    });
}

#[test]
fn a_wildcard_fails_only_when_no_one_is_left() {
    run(3, 1, 2, |world| match world.rank().0 {
        0 => {
            let [first, second] =
                [1, 2].map(|tag| Operation::receive(world, Rank::ANY, Tag(tag), SMALL));
            assert_blames(world.probe(Rank(2), Tag::ANY), 2);
            assert!(!first.is_complete() && !second.is_complete());
            send(world, 1, 0, 0);
            assert_eq!(first.succeed().source, Rank(1));
            Flag::new("received").raise();
            let error = outcome_of(second).unwrap_err();
            assert!(error.to_string().contains("no rank is left"), "{error}");
            assert_blames::<()>(Err(error), 2);
            assert_blames(world.probe(Rank::ANY, Tag::ANY), 2);
        }
        1 => {
            expect(world, 0, 0, 0);
            send(world, 0, 1, SMALL);
            die_after("received");
        }
        _ => die(),
    });
}

#[test]
fn what_arrived_before_a_death_is_still_received_and_what_did_not_fails() {
    for outcome in Job::new(2).matched_by_pml().keep_going().run_failing(|weft| {
        let world = &weft.world();
        if world.rank() == Rank(1) {
            meet(world);
            send(world, 0, 1, SMALL);
            let _announced = Operation::send(world, Mode::Standard, 0, 2, LARGE);
            meet(world);
            die_after("met");
        }
        meet(world);
        meet(world);
        Flag::new("met").raise();
        assert_blames(world.probe(Rank(1), Tag(3)), 1);
        expect(world, 1, 1, SMALL);
        assert_blames(outcome_of(Operation::receive(world, Rank(1), Tag(2), LARGE)), 1);
        assert_blames(weft.finalize(), 1);
    }) {
        outcome.assert_finished(1);
    }
}

#[test]
fn collectives_with_a_dead_member_fail_everywhere_and_those_without_it_go_on() {
    run(4, 3, 2, |world| {
        let survives = world.rank() != Rank(2);
        let survivors = world.split(survives.then_some(0), 0).unwrap();
        let Some(survivors) = survivors else {
            [0, 1, 3].into_iter().for_each(|rank| expect(world, rank, 0, 0));
            die()
        };
        send(world, 2, 0, 0);
        let (ones, mut sums) = (vec![1u32; 100_000], vec![0; 100_000]);
        assert_blames(world.allreduce(&ones, &mut sums, Sum), 2);
        assert_blames(world.barrier(), 2);

        survivors.dup().unwrap().allreduce(&ones, &mut sums, Sum).unwrap();
        assert!(sums.iter().all(|&sum| sum == 3));
    });
}

#[test]
fn collectives_that_wait_for_a_dead_member_in_a_shared_segment_fail() {
    run(4, 3, 2, |world| {
        crate::segment::warm_up(world);
        if world.rank() == Rank(2) {
            [0, 1, 3].into_iter().for_each(|rank| expect(world, rank, 0, 0));
            die()
        }
        send(world, 2, 0, 0);
        assert_blames(world.allreduce(&[1u32], &mut [0], Sum), 2);
        assert_blames(world.barrier(), 2);
    });
}

#[test]
fn finalize_reports_a_rank_that_dies_while_it_waits() {
    run(3, 2, 0, |world| {
        if world.rank() == Rank(0) {
            die_after("finalizing");
        }
        Flag::new("finalizing").raise();
    });
}

#[test]
fn a_rank_that_ends_before_it_joins_is_dead_to_the_others() {
    for outcome in Job::new(3).keep_going().launch(|| {
        if env::var("PMI_RANK").unwrap() == "2" {
            process::exit(0);
        }
        let weft = Weft::init().unwrap();
        let world = &weft.world();
        let errors = [
            world.send(&[0u8], Rank(2), Tag(0)).unwrap_err(),
            world.recv(&mut [0u8], Rank(2), Tag(0)).unwrap_err(),
        ];
        meet(world);
        for error in errors.into_iter().chain([weft.finalize().unwrap_err()]) {
            assert_eq!(error.kind(), ErrorKind::PeerFailed, "{error}");
            assert!(error.to_string().contains("rank 2 "), "{error}");
        }
    }) {
        outcome.assert_says("rank 2 exited without joining").assert_finished(2);
    }
}

/// The process lives on as another program, so the launcher has no death to report.
#[test]
fn a_long_wait_finds_a_lost_rank_without_the_launchers_word() {
    let job = Job::new(3).only(&["shm", "tcp"]).set("pml.peer_timeout=1s");
    for outcome in job.run_failing(|weft| {
        let world = weft.world();
        match weft.rank().0 {
            0 => {
                assert_blames(world.recv(&mut [0u8], Rank(2), Tag(0)), 2);
                Flag::new("probed").wait();
                weft.abort(3, "both have noticed");
            }
            1 => {
                assert_blames(world.probe(Rank(2), Tag(0)), 2);
                Flag::new("probed").raise();
            }
            _ => panic!("{}", process::Command::new("sleep").arg("600").exec()),
        }
    }) {
        outcome.assert_says("both have noticed");
    }
}
