//! Disconnecting, and ending without it.

use super::*;
use crate::dead_peers::die;
use crate::resources::memory;
use std::{fs, thread, time::Duration};
use weft_pml::{Tag, raw};
use weft_tests::{Flag, repeats, scaled};

#[test]
fn what_was_sent_arrives_before_the_jobs_part() {
    run_on_both(&job(1), [1, 2], |comm, is_child| {
        if is_child {
            let receive = Operation::receive(&comm, ROOT, Tag(1), LARGE);
            comm.disconnect().unwrap();
            assert_eq!(receive.succeed().delivered, LARGE);
        } else {
            for child in 0..2 {
                let send = Operation::send(&comm, Mode::Standard, child, 1, LARGE);
                raw::free(comm.weft(), send.id).unwrap();
            }
            comm.disconnect().unwrap();
        }
    });
}

#[test]
fn another_communicator_keeps_the_jobs_connected() {
    run_on_both(&job(2), [2, 2], |comm, _| {
        let copy = comm.dup().unwrap();
        converse(&comm, &[SMALL]);
        comm.disconnect().unwrap();
        converse(&copy, &[SMALL, LARGE]);
        copy.disconnect().unwrap();
    });
}

#[test]
fn a_job_may_end_without_disconnecting_and_its_last_words_arrive() {
    let parent = |weft: &Weft| {
        let comm = spawn(&weft.world(), 2);
        (0..2).for_each(|child| expect(&comm, child, 1, LARGE));
        // This gives up once the child has left.
        let more = comm.recv(&mut [0u8], ROOT, Tag(3));
        assert_refused(more, ErrorKind::PeerFailed, "rank 0 of another job");
        (0..2).for_each(|child| expect(&comm, child, 2, SMALL));
    };
    run(&job(1), 3, parent, |comm| {
        send(&comm, 0, 1, LARGE);
        send(&comm, 0, 2, SMALL);
    });
}

#[test]
fn a_parent_may_end_before_its_children() {
    let ended = || Flag::new("the parent has ended");
    for outcome in job(1).launch(|| {
        let weft = Weft::init().unwrap();
        let Some(comm) = weft.take_parent() else {
            spawn(&weft.world(), 2).disconnect().unwrap();
            return weft.finalize().map(|()| ended().raise()).unwrap();
        };
        comm.disconnect().unwrap();
        ended().wait();
        assert_all_take_part(&weft.world());
        weft.finalize().unwrap();
    }) {
        outcome.assert_success().assert_finished(3);
    }
}

/// With no service thread, the `parent` finalizes while the `child` is outside Weft. That is given
/// the flag that says so.
#[track_caller]
fn leave_behind(
    job: Job,
    children: u32,
    parent: impl FnOnce(&Comm),
    child: impl FnOnce(Comm, Flag),
) {
    for outcome in job.unattended().set("pml.peer_timeout=2s").launch(|| {
        let (weft, ended) = (Weft::init().unwrap(), Flag::new("the parent has ended"));
        let Some(comm) = weft.take_parent() else {
            parent(&spawn(&weft.world(), children));
            return weft.finalize().map(|()| ended.raise()).unwrap();
        };
        child(comm, ended);
        weft.finalize().unwrap();
    }) {
        outcome.assert_success().assert_finished(1 + children);
    }
}

#[test]
fn finalize_does_not_wait_for_a_job_that_has_all_and_does_not_answer() {
    let parent = |comm: &Comm| {
        send(comm, 0, 1, SMALL);
        expect(comm, 0, 2, SMALL);
    };
    // That provider crashes on a request to connect from a process that has ended.
    leave_behind(job(1).except(&["ofi-shm"]), 2, parent, |comm, ended| {
        if comm.rank() == ROOT {
            expect(&comm, 0, 1, SMALL);
            send(&comm, 0, 2, SMALL);
        }
        ended.wait();
        assert_refused(comm.recv(&mut [0u8], ROOT, Tag(3)), ErrorKind::PeerFailed, "another job");
    });
}

#[test]
fn last_words_outlive_their_job_in_shared_memory_and_hold_its_finalize_on_a_network() {
    const SIZES: [usize; 3] = [8, 3000, 20_000];
    for (setup, is_awaited) in [("shm", false), ("tcp", true)] {
        let parent = |comm: &Comm| {
            expect(comm, 0, 1, SMALL);
            Flag::new("away").wait();
            SIZES.into_iter().for_each(|len| send(comm, 0, 2, len));
        };
        leave_behind(job(1).only(&[setup]), 1, parent, |comm, ended| {
            send(&comm, 0, 1, SMALL);
            Flag::new("away").raise();
            if is_awaited {
                thread::sleep(Duration::from_secs(1));
                assert!(!ended.is_raised());
            } else {
                ended.wait();
            }
            SIZES.into_iter().for_each(|len| expect(&comm, 0, 2, len));
            let more = comm.recv(&mut [0u8], ROOT, Tag(3));
            assert_refused(more, ErrorKind::PeerFailed, "rank 0 of another job has disconnected");
        });
    }
}

#[test]
fn a_job_whose_last_communicator_was_only_freed_is_forgotten_once_it_has_ended_or_died() {
    let parent = |weft: &Weft| {
        // A number is given again only when nothing is held under it.
        let number = |comm: &Comm| comm.remote_group().world_rank(ROOT);
        let comm = spawn(&weft.world(), 2);
        let first = number(&comm);
        drop(comm);
        Flag::new("freed").raise();
        let is_forgotten = (0..100).any(|_| {
            thread::sleep(Duration::from_millis(100));
            let comm = spawn(&weft.world(), 1);
            let is_given_again = number(&comm) == first;
            comm.disconnect().unwrap();
            is_given_again
        });
        assert!(is_forgotten);
        println!("both are forgotten");
    };
    let child = |comm: Comm| match (comm.size(), comm.rank()) {
        (1, _) => comm.disconnect().unwrap(),
        (_, ROOT) => {
            Flag::new("freed").wait();
            let _ = comm.weft().finalize();
            std::process::exit(0)
        }
        _ => {
            Flag::new("freed").wait();
            die()
        }
    };
    for outcome in launch(&job(1).keep_going().set("pml.peer_timeout=2s"), parent, child) {
        outcome.assert_says("both are forgotten");
    }
}

/// Descriptors, threads, mappings, and the bytes of the heap and of shared memory.
fn holdings() -> [usize; 5] {
    let entries = |folder| fs::read_dir(folder).unwrap().count();
    let mappings = fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    // SAFETY: always sound.
    let heap = unsafe { libc::mallinfo2() };
    let (heap, shared) = (heap.uordblks + heap.hblkhd, memory("RssShmem:"));
    [entries("/proc/self/fd"), entries("/proc/self/task"), mappings, heap, shared]
}

#[test]
fn rounds_of_spawn_and_disconnect_leak_nothing() {
    const STAGES: u32 = 4;
    let warm_up = scaled(10).max(5) as u32;
    let rounds = scaled(repeats(10, 250) as usize).max(3) as u32;
    let talk = |comm: Comm| {
        converse(&comm, &[SMALL, LARGE]);
        comm.disconnect().unwrap();
    };
    let parent = |weft: &Weft| {
        // What a transport frees after a moment is held in only some of the rounds.
        let least_in = |rounds| {
            let samples = (0..rounds).map(|_| (talk(spawn(&weft.world(), 2)), holdings()).1);
            let samples: Vec<_> = samples.collect();
            let last = || samples.iter().rev().take(5);
            std::array::from_fn::<_, 5, _>(|kind| last().map(|it| it[kind]).min().unwrap())
        };
        let stages = [warm_up].into_iter().chain([rounds; STAGES as usize]);
        let held = Vec::from_iter(stages.map(least_in));
        println!("held: {held:?}");
        // libfabric closes some sockets late, and a ring's pages count only once they are touched.
        let (before, after, slack) =
            (held[0], held[STAGES as usize], [2, 0, 2, 256 << 10, 2 << 20]);
        assert!((0..5).all(|kind| after[kind] <= before[kind] + slack[kind]));
        // A transport may keep another spare buffer at any time, but a leak shows in every stage.
        // Under a newer libfabric's tcp provider the heap swings by tens of KiB, and grows slowly.
        let growth =
            if weft_tests::Setup::current().name == "ofi-tcp" { 40 << 10 } else { 8 << 10 };
        assert!(held.windows(2).any(|pair| pair[1][3] <= pair[0][3] + growth));
        assert!(weft.snapshot().failures.is_empty());
    };
    let job = job(1).time_limit(Duration::from_secs((90 + STAGES * rounds).into()));
    run(&job, 1 + 2 * (warm_up + STAGES * rounds), parent, talk);
}
