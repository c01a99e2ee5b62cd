//! Disconnecting, and ending without it.

use super::*;
use crate::resources::memory;
use std::fs;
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

/// Descriptors, threads, mappings, and the bytes of the heap and of shared memory.
fn holdings() -> [usize; 4] {
    let entries = |folder| fs::read_dir(folder).unwrap().count();
    let mappings = fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    // SAFETY: always sound.
    let heap = unsafe { libc::mallinfo2() };
    let bytes = heap.uordblks + heap.hblkhd + memory("RssShmem:");
    [entries("/proc/self/fd"), entries("/proc/self/task"), mappings, bytes]
}

#[test]
fn rounds_of_spawn_and_disconnect_leak_nothing() {
    let (warm_up, rounds) =
        (scaled(10).max(5) as u32, scaled(repeats(40, 1000) as usize).max(5) as u32);
    let talk = |comm: Comm| {
        converse(&comm, &[SMALL, LARGE]);
        comm.disconnect().unwrap();
    };
    let parent = |weft: &Weft| {
        // What a transport frees after a moment is held in only some of the rounds.
        let least_in = |rounds| {
            let samples = (0..rounds).map(|_| (talk(spawn(&weft.world(), 2)), holdings()).1);
            let samples: Vec<_> = samples.collect();
            let last = &samples[samples.len() - 5..];
            std::array::from_fn::<_, 4, _>(|kind| last.iter().map(|it| it[kind]).min().unwrap())
        };
        let (before, after) = (least_in(warm_up), least_in(rounds));
        println!("{before:?} before, {after:?} after");
        let slack = [0, 0, 2, 64 << 10];
        assert!((0..4).all(|kind| after[kind] <= before[kind] + slack[kind]));
        assert!(weft.snapshot().failures.is_empty());
    };
    let job = job(1).time_limit(std::time::Duration::from_secs((90 + rounds).into()));
    run(&job, 1 + 2 * (warm_up + rounds), parent, talk);
}
