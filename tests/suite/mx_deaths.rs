//! Deaths at the moments that UCX does not survive by itself.

use crate::tcp::swap;
use rustix::{
    mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect},
    process::{Signal, getpid, kill_process},
};
use std::{ptr::null_mut, thread, time::Duration};
use weft_pml::{
    Comm, ErrorKind, Mode, Rank, Tag, Weft,
    raw::{self, Buffer},
};
use weft_tests::{Flag, Job, traffic::*};

/// One of UCX's buffers holds this, so offload mode sends it at once.
const ONE_BUFFER: usize = 6000;

extern "C" fn die(_: libc::c_int) {
    let _ = kill_process(getpid(), Signal::KILL);
}

/// Sends bytes whose end cannot be read, and is killed when UCX's copy comes to them.
fn die_while_writing(world: &Comm, to: u32, len: usize) -> ! {
    let page = rustix::param::page_size();
    let readable = len.next_multiple_of(page);
    // SAFETY: the mapping is new and is never unmapped, and the handler makes only system calls.
    unsafe {
        let start = mmap_anonymous(null_mut(), readable + page, ProtFlags::READ, MapFlags::PRIVATE);
        let end = start.unwrap().byte_add(readable);
        mprotect(end, page, MprotectFlags::empty()).unwrap();
        libc::signal(libc::SIGSEGV, die as *const () as libc::sighandler_t);
        let buffer = Buffer::bytes(end.cast::<u8>().sub(len - 100), len);
        raw::send(world, buffer, Rank(to), Tag(1), Mode::Standard).unwrap();
    }
    panic!("the send read nothing")
}

fn expect_death(world: &Comm, rank: u32, len: usize) {
    let error = world.recv(&mut vec![0u8; len], Rank(rank), Tag(1)).unwrap_err();
    assert!(error.to_string().contains(&format!("rank {rank} has failed")), "{error}");
}

fn keep_polling(weft: &Weft) {
    for _ in 0..50 {
        weft.progress().unwrap();
        thread::sleep(Duration::from_millis(1));
    }
}

fn on_shared_memory(ranks: u32, setup: &str) -> Job {
    Job::new(ranks).only(&[setup]).keep_going().set("transport.mx.paths=sm,self")
}

#[test]
fn in_fragment_mode_a_queue_that_a_dead_writer_blocks_is_replaced() {
    for outcome in on_shared_memory(4, "mx").run_failing(|weft| {
        let world = &weft.world();
        match world.rank().0 {
            0 => {
                meet(world);
                expect_death(world, 3, LARGE);
                Flag::new("blocked").raise();
                (0..100).for_each(|tag| expect(world, 1, tag, SIZES[tag as usize % 5]));
                Flag::new("replaced").raise();
                swap(world, 2, 0, LARGE);
            }
            1 => {
                meet(world);
                Flag::new("blocked").wait();
                (0..100).for_each(|tag| send(world, 0, tag, SIZES[tag as usize % 5]));
            }
            // All that it has of rank 0 is the address that was published.
            2 => {
                Flag::new("replaced").wait();
                swap(world, 0, 0, LARGE);
            }
            _ => die_while_writing(world, 0, LARGE),
        }
        weft.finalize().unwrap_err();
    }) {
        outcome.assert_finished(3).assert_says("blocked");
    }
}

#[test]
fn two_ranks_whose_queues_are_both_blocked_find_each_other_again() {
    for outcome in on_shared_memory(4, "mx").run_failing(|weft| {
        let (world, rank) = (&weft.world(), weft.rank().0);
        if rank >= 2 {
            Flag::new("met").wait();
            die_while_writing(world, rank - 2, LARGE);
        }
        meet(world);
        if rank == 0 {
            Flag::new("met").raise();
        }
        expect_death(world, rank + 2, LARGE);
        swap(world, 1 - rank, 0, LARGE);
        weft.finalize().unwrap_err();
    }) {
        outcome.assert_finished(2);
        assert_eq!(outcome.stderr.matches("opening a new one").count(), 2, "{outcome}");
    }
}

#[test]
fn in_offload_mode_a_blocked_queue_is_an_error_on_both_sides_and_others_go_on() {
    for outcome in on_shared_memory(4, "mx-native").run_failing(|weft| {
        let world = &weft.world();
        let expect_cut = |peer| {
            let error = world.recv(&mut [0u8], Rank(peer), Tag(2)).unwrap_err();
            assert!(error.to_string().contains("rank 0's shared-memory queue"), "{error}");
        };
        match world.rank().0 {
            0 => {
                meet(world);
                expect(world, 3, 0, 0);
                Flag::new("met").raise();
                expect_death(world, 3, ONE_BUFFER);
                [1, 2].into_iter().for_each(expect_cut);
            }
            rank @ (1 | 2) => {
                if rank == 1 {
                    meet(world);
                }
                Flag::new("met").wait();
                expect_cut(0);
                swap(world, 3 - rank, 0, LARGE);
            }
            _ => {
                send(world, 0, 0, 0);
                Flag::new("met").wait();
                die_while_writing(world, 0, ONE_BUFFER)
            }
        }
        weft.finalize().unwrap_err();
    }) {
        outcome.assert_finished(3);
    }
}

#[test]
fn a_buffer_that_a_blocked_rank_took_back_is_not_received() {
    for outcome in on_shared_memory(3, "mx-native").run_failing(|weft| {
        let world = &weft.world();
        match world.rank().0 {
            0 => {
                expect(world, 2, 0, 0);
                let sending = world.isend(vec![1u8; LARGE], Rank(1), Tag(1)).unwrap();
                meet(world);
                Flag::new("announced").raise();
                let (mut bytes, sent) = sending.wait();
                sent.unwrap_err();
                bytes.fill(2);
                Flag::new("reused").raise();
                Flag::new("tried").wait();
            }
            1 => {
                meet(world);
                Flag::new("reused").wait();
                let received = world.recv(&mut vec![0u8; LARGE], Rank(0), Tag(1));
                Flag::new("tried").raise();
                received.unwrap_err();
            }
            _ => {
                send(world, 0, 0, 0);
                Flag::new("announced").wait();
                die_while_writing(world, 0, ONE_BUFFER)
            }
        }
        weft.finalize().unwrap_err();
    }) {
        outcome.assert_finished(2);
    }
}

/// The receiver reads nothing meanwhile, so the path fills up in the middle of a message.
#[test]
fn a_message_whose_sender_dies_halfway_fails_its_receive() {
    const MESSAGES: usize = 3000;
    let len = 20_000;
    for paths in ["sysv,self", "tcp"] {
        let job = Job::new(2).only(&["mx", "mx-native"]).keep_going().unattended();
        for outcome in job.set(&format!("transport.mx.paths={paths}")).run_failing(|weft| {
            let world = &weft.world();
            meet(world);
            if world.rank() == Rank(1) {
                Flag::new("posted").wait();
                let send = |_| Operation::send(world, Mode::Standard, 0, 1, len);
                let _sends: Vec<_> = (0..MESSAGES).map(send).collect();
                Flag::new("full").raise();
                die(0);
            }
            let receive = |_| world.irecv(vec![0u8; len], Rank::ANY, Tag(1)).unwrap();
            let receives: Vec<_> = (0..MESSAGES).map(receive).collect();
            Flag::new("posted").raise();
            Flag::new("full").wait();
            thread::sleep(Duration::from_millis(100));
            let errors = receives.into_iter().filter_map(|receive| receive.wait().1.err());
            assert!(errors.inspect(|e| assert_eq!(e.kind(), ErrorKind::PeerFailed)).count() > 0);
            weft.finalize().unwrap_err();
        }) {
            outcome.assert_finished(1);
        }
    }
}

/// UCX then takes over the socket that it has accepted, finds it reset, and dials.
#[test]
fn answering_a_caller_that_has_died_gives_an_error() {
    let job = Job::new(2)
        .only(&["mx", "mx-native"])
        .keep_going()
        .unattended()
        .set("transport.mx.paths=tcp");
    for outcome in job.run_failing(|weft| {
        let world = &weft.world();
        if world.rank() == Rank(1) {
            let _call = Operation::send(world, Mode::Synchronous, 0, 1, SMALL);
            keep_polling(weft);
            Flag::new("called").raise();
            // With the answer unread, its end resets the connection.
            Flag::new("accepted").wait();
            die(0);
        }
        Flag::new("called").wait();
        keep_polling(weft);
        Flag::new("accepted").raise();
        thread::sleep(Duration::from_millis(200));
        let error = Operation::send(world, Mode::Synchronous, 1, 1, SMALL).wait().error.unwrap();
        assert!(error.to_string().contains("rank 1 has failed"), "{error}");
        weft.finalize().unwrap_err();
    }) {
        outcome.assert_finished(1);
    }
}
