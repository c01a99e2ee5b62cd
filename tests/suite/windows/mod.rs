//! One-sided access. MPI's calls on top have their cases in tests/mpi/windows.c.

pub(crate) mod random;

use std::{fmt::Debug, thread, time::Duration};
use weft_pml::{Accumulation, ErrorKind, Lock, Rank, Result, Sum, Weft, Window};
use weft_tests::{Flag, Job, Outcome, scaled};

use crate::{
    communicators::resident_bytes,
    dead_peers::die,
    impair,
    verbs::{live_counter, one_card},
};

const HOME: Rank = Rank(0);
const BY_MESSAGES: &str = "pml.share_windows=false";

/// The job as it is, with loads and stores, and then with messages.
fn both_ways(job: Job) -> [Job; 2] {
    [job.clone().once(), job.set(BY_MESSAGES)]
}

fn window(weft: &Weft, count: usize) -> Window<u64> {
    Window::allocate(&weft.world(), count).unwrap()
}

/// Every rank draws tickets. Their sum shows one that was drawn twice, or never.
fn draw_tickets(weft: &Weft) {
    let (window, draws) = (window(weft, 1), scaled(2000) as u64);
    let epoch = window.lock(HOME, Lock::Shared).unwrap();
    let own: u64 = (0..draws).map(|_| epoch.fetch_add(0, 1).unwrap()).sum();
    let (mut sum, all) = ([0], draws * u64::from(weft.size()));
    weft.world().allreduce(&[own], &mut sum, Sum).unwrap();
    assert_eq!((sum[0], epoch.fetch_add(0, 0).unwrap()), (all * (all - 1) / 2, all));
    epoch.unlock().unwrap();
    window.free().unwrap();
}

#[test]
fn no_two_ranks_draw_one_ticket() {
    for job in both_ways(Job::new(3)) {
        job.run(draw_tickets);
    }
}

#[test]
fn an_accumulate_is_applied_once_however_often_links_fail() {
    for inner in ["shm", "tcp"] {
        impair::over(inner).set("transport.impair.drop_every=41").set(BY_MESSAGES).run(|weft| {
            draw_tickets(weft);
            assert!(live_counter(weft, "links_dropped") > 3);
        });
    }
}

#[test]
fn an_exclusive_lock_keeps_out_readers_and_writers() {
    for job in both_ways(Job::new(3)) {
        job.run(|weft| {
            let (window, turns) = (window(weft, 2), scaled(200) as u64);
            let read = |kind| {
                let (mut epoch, mut pair) = (window.lock(HOME, kind).unwrap(), [0; 2]);
                epoch.get(0, &mut pair).unwrap();
                assert_eq!(pair[0], pair[1]);
                (epoch, pair[0])
            };
            for _ in 0..turns {
                let (mut epoch, count) = read(Lock::Exclusive);
                for index in 0..2 {
                    epoch.put(index, &[count + 1]).and_then(|()| epoch.flush()).unwrap();
                    thread::yield_now();
                }
                epoch.unlock().unwrap();
                read(Lock::Shared);
            }
            weft.world().barrier().unwrap();
            assert_eq!(read(Lock::Shared).1, 3 * turns);
            window.free().unwrap();
        });
    }
}

#[test]
fn threads_share_a_window() {
    for job in both_ways(Job::new(2)) {
        job.run(|weft| {
            let (window, adds) = (window(weft, 1), scaled(500) as u64);
            let epoch = window.lock(HOME, Lock::Shared).unwrap();
            thread::scope(|scope| {
                for _ in 0..3 {
                    scope.spawn(|| (0..adds).for_each(|_| _ = epoch.fetch_add(0, 1).unwrap()));
                }
            });
            weft.world().barrier().unwrap();
            assert_eq!(epoch.fetch_add(0, 0), Ok(6 * adds));
            epoch.unlock().unwrap();
            window.free().unwrap();
        });
    }
}

#[test]
fn a_target_need_not_call_weft() {
    Job::new(2).set(BY_MESSAGES).run(|weft| {
        let values: Vec<_> = (0..scaled(300_000) as u64).collect();
        let (window, done) = (window(weft, values.len()), Flag::new("done"));
        if weft.rank() == HOME {
            done.wait();
        } else {
            let (mut epoch, mut back) =
                (window.lock(HOME, Lock::Exclusive).unwrap(), values.clone());
            epoch.put(0, &values).and_then(|()| epoch.flush()).unwrap();
            assert_eq!(epoch.compare_and_swap(7, 7, 70), Ok(7));
            epoch.get(0, &mut back).unwrap();
            assert!(back[7] == 70 && back[8..] == values[8..]);
            epoch.unlock().unwrap();
            done.raise();
        }
        window.free().unwrap();
    });
}

#[test]
fn a_long_put_or_get_is_the_transports_own() {
    for (job, counters) in [
        (Job::new(2).only(&["shm"]), ["bytes_copied_by_kernel"; 2]),
        (Job::new(2).only(&["verbs"]).set(&one_card()), ["rdma_writes", "rdma_reads"]),
    ] {
        job.set(BY_MESSAGES).unattended().run(|weft| {
            let values: Vec<_> = (0..100_000).collect();
            let (window, mut back) = (window(weft, values.len()), vec![0; values.len()]);
            let mut epoch = window.lock(HOME, Lock::Shared).unwrap();
            // The answer to the first brings the key.
            epoch.get(0, &mut back).unwrap();
            weft.world().barrier().unwrap();
            if weft.rank() == HOME {
                Flag::new("done").wait();
            } else {
                let before = live_counter(weft, counters[0]);
                epoch.put(0, &values).and_then(|()| epoch.flush()).unwrap();
                assert!(live_counter(weft, counters[0]) > before);
                let before = live_counter(weft, counters[1]);
                epoch.get(0, &mut back).unwrap();
                assert!(live_counter(weft, counters[1]) > before && back == values);
                Flag::new("done").raise();
            }
            epoch.unlock().unwrap();
            window.free().unwrap();
        });
    }
}

#[test]
fn an_access_that_reaches_outside_touches_nothing() {
    for job in both_ways(Job::new(2)) {
        job.run(|weft| {
            let window = window(weft, 4);
            let (mut epoch, mut all) = (window.lock(HOME, Lock::Shared).unwrap(), [9; 4]);
            for index in [3, 4, usize::MAX / 8, usize::MAX] {
                for outcome in [
                    epoch.put(index, &[1, 1]),
                    epoch.get(index, &mut all[..2]),
                    epoch.accumulate(index, &[1, 1], Accumulation::Max),
                ] {
                    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Range);
                }
            }
            assert_eq!((all, epoch.get(0, &mut all), all), ([9; 4], Ok(()), [0; 4]));
            assert_eq!(window.lock(HOME, Lock::Shared).err().unwrap().kind(), ErrorKind::Epoch);
            assert_eq!(window.lock(Rank(2), Lock::Shared).err().unwrap().kind(), ErrorKind::Rank);
            epoch.unlock().unwrap();
            window.free().unwrap();
        });
    }
}

#[test]
fn accesses_that_are_never_flushed_take_bounded_memory() {
    Job::new(2).set(BY_MESSAGES).unattended().run(|weft| {
        let (window, count) = (window(weft, 128), scaled(100_000));
        let epoch = window.lock(HOME, Lock::Shared).unwrap();
        let add = |count| {
            (0..count).for_each(|_| epoch.accumulate(0, &[1; 128], Accumulation::Sum).unwrap())
        };
        add(1000);
        weft.world().barrier().unwrap();
        let before = resident_bytes();
        if weft.rank() == HOME {
            thread::sleep(Duration::from_millis(300))
        } else {
            add(count)
        }
        epoch.flush().and_then(|()| weft.world().barrier()).unwrap();
        assert!(resident_bytes() < before + (24 << 20));
        assert_eq!(epoch.fetch_add(127, 0), Ok(2000 + count as u64));
        epoch.unlock().unwrap();
        window.free().unwrap();
    });
}

#[track_caller]
fn assert_blames<T: Debug>(result: Result<T>, rank: u32) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::PeerFailed, "{error}");
    assert!(error.to_string().contains(&format!("rank {rank} has failed")), "{error}");
}

/// Two of three ranks must come through `body`.
#[track_caller]
fn survive(job: Job, body: impl FnOnce(&Weft, Window<u64>)) {
    // libfabric's shm provider can hang if a rank dies while it holds one of the provider's locks.
    let job = job.except(&["ofi-shm", "ofi-shm-native"]);
    let outcomes: Vec<Outcome> = job.keep_going().run_failing(|weft| {
        body(weft, window(weft, 200_000));
        assert!(weft.finalize().is_err());
    });
    outcomes.iter().for_each(|outcome| _ = outcome.assert_finished(2));
}

#[test]
fn a_dead_target_is_an_error() {
    for job in both_ways(Job::new(3)) {
        survive(job, |weft, window| {
            if weft.rank() == HOME {
                ["1", "2"].map(Flag::new).iter().for_each(Flag::wait);
                die();
            }
            let mut epoch = window.lock(HOME, Lock::Shared).unwrap();
            Flag::new(weft.rank()).raise();
            let values = vec![1; if weft.rank() == Rank(1) { 1 } else { 200_000 }];
            let put = || epoch.put(0, &values).and_then(|()| epoch.flush());
            assert_blames(std::iter::repeat_with(put).find(Result::is_err).unwrap(), 0);
            assert_blames(epoch.unlock(), 0);
            assert_blames(window.free(), 0);
        });
    }
}

#[test]
fn a_dead_holder_of_a_lock_is_an_error() {
    for job in both_ways(Job::new(3)) {
        survive(job, |weft, window| {
            if weft.rank() == Rank(2) {
                let _epoch = window.lock(HOME, Lock::Exclusive).unwrap();
                Flag::new("held").raise();
                ["0 is ready", "1 is ready"].map(Flag::new).iter().for_each(Flag::wait);
                thread::sleep(Duration::from_millis(100));
                die();
            }
            Flag::new("held").wait();
            Flag::new(format!("{} is ready", weft.rank())).raise();
            for kind in [Lock::Shared, Lock::Exclusive] {
                assert_blames(window.lock(HOME, kind).map(drop), 2);
            }
            window.lock(Rank(1), Lock::Shared).and_then(|epoch| epoch.fetch_add(0, 1)).unwrap();
            Flag::new(weft.rank()).raise();
            ["0", "1"].map(Flag::new).iter().for_each(Flag::wait);
        });
    }
}

#[test]
fn a_dead_holder_of_one_lock_does_not_disturb_the_wait_for_another() {
    for job in both_ways(Job::new(3)) {
        survive(job, |weft, window| {
            let own = window.lock(weft.rank(), Lock::Exclusive).unwrap();
            Flag::new(format!("held by {}", weft.rank())).raise();
            ["held by 0", "held by 1", "held by 2"].map(Flag::new).iter().for_each(Flag::wait);
            if weft.rank() == Rank(2) {
                die();
            }
            assert_blames(window.lock(Rank(2), Lock::Shared).map(drop), 2);
            if weft.rank() == HOME {
                thread::sleep(Duration::from_millis(200));
            }
            own.unlock().unwrap();
            window.lock(HOME, Lock::Exclusive).and_then(|epoch| epoch.unlock()).unwrap();
            Flag::new(weft.rank()).raise();
            ["0", "1"].map(Flag::new).iter().for_each(Flag::wait);
        });
    }
}
