//! Progress while the program computes. A rank that waits for a [`Flag`] makes no call into Weft.

use std::{
    fs,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};
use weft_pml::{Mode, Rank, Tag, Weft, raw};
use weft_tests::{Flag, Job, run_command, scaled, skip, traffic::*};

/// Long enough for the service thread to find nothing under way, and to look only rarely.
const LONG_IDLE: Duration = Duration::from_millis(300);

/// Rank 0 starts these sends, and computes until rank 1 has received them all.
fn send_and_compute(weft: &Weft, name: &str, mode: Mode, lengths: &[usize]) {
    let (world, received) = (weft.world(), Flag::new(name));
    if weft.rank() == Rank(0) {
        let start = |(&len, tag)| Operation::send(&world, mode, 1, tag, len);
        let sends: Vec<_> = lengths.iter().zip(0..).map(start).collect();
        received.wait();
        sends.into_iter().for_each(|send| _ = send.succeed());
    } else {
        lengths.iter().zip(0..).for_each(|(&len, tag)| expect(&world, 0, tag, len));
        received.raise();
    }
}

#[test]
fn a_first_message_leaves_while_its_sender_computes() {
    Job::new(2).run(|weft| send_and_compute(weft, "first", Mode::Standard, &[SMALL]));
}

#[test]
fn a_burst_leaves_whatever_its_sender_did_before() {
    Job::new(2).run(|weft| {
        for (round, pause) in [Duration::ZERO, LONG_IDLE, Duration::ZERO].into_iter().enumerate() {
            meet(&weft.world());
            thread::sleep(pause);
            send_and_compute(weft, &round.to_string(), Mode::Standard, &[SMALL; 70]);
        }
    });
}

#[test]
fn sends_of_every_mode_and_past_every_pool_leave() {
    Job::new(2).run(|weft| {
        let lengths = [scaled(250_000); 40].into_iter().chain(SIZES).collect::<Vec<_>>();
        weft.attach_buffer(lengths.iter().sum()).unwrap();
        for mode in MODES {
            send_and_compute(weft, &format!("{mode:?}"), mode, &lengths);
        }
    });
}

#[test]
fn a_send_completes_while_its_receiver_computes() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        for len in SIZES {
            let [posted, sent] = ["posted", "sent"].map(|it| Flag::new(format!("{it} {len}")));
            if weft.rank() == Rank(0) {
                posted.wait();
                Operation::send(&world, Mode::Synchronous, 1, 0, len).succeed();
                sent.raise();
            } else {
                let receive = Operation::receive(&world, Rank(0), Tag(0), len);
                posted.raise();
                sent.wait();
                receive.succeed();
            }
        }
    });
}

#[test]
fn a_rank_that_computes_takes_more_first_callers_than_its_backlog_holds() {
    const RANKS: u32 = 8;
    const SHORT_BACKLOG: &str =
        "/sbin/ip link set lo up && echo 4 >/proc/sys/net/core/somaxconn && exec \"$@\"";
    let isolate = ["unshare", "-rn", "sh", "-c", SHORT_BACKLOG, "sh"];
    if !run_command(std::process::Command::new(isolate[0]).args(&isolate[1..]).arg("true"))
        .status
        .success()
    {
        return skip("this user may not make a network namespace");
    }
    Job::new(RANKS).only(&["shm", "tcp"]).within(&isolate).run(|weft| {
        let world = weft.world();
        if weft.rank() == Rank(0) {
            (1..RANKS).for_each(|caller| Flag::new(caller).wait());
            (1..RANKS).for_each(|caller| expect(&world, caller, 0, SMALL));
        } else {
            send(&world, 0, 0, SMALL);
            Flag::new(weft.rank()).raise();
        }
    });
}

#[test]
fn a_handler_waits_for_the_programs_next_call_and_runs_on_its_thread() {
    Job::new(2).run(|weft| {
        let (world, sent) = (weft.world(), Flag::new("sent"));
        if weft.rank() == Rank(0) {
            Flag::new("posted").wait();
            Operation::send(&world, Mode::Synchronous, 1, 0, LARGE).succeed();
            return sent.raise();
        }
        let (receive, (ran, ran_on)) =
            (Operation::receive(&world, Rank(0), Tag(0), LARGE), mpsc::channel());
        let handler = move |_: &_| {
            ran.send(thread::current().id()).unwrap();
            Ok(())
        };
        raw::on_complete(weft, receive.id, Box::new(handler)).unwrap();
        Flag::new("posted").raise();
        sent.wait();
        assert!(ran_on.recv_timeout(LONG_IDLE).is_err());
        receive.succeed();
        assert_eq!(ran_on.recv().unwrap(), thread::current().id());
    });
}

/// The `status` file of each service thread of this process.
fn service_threads() -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let statuses =
        tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
    statuses.filter(|status| status.contains("weft-service")).collect()
}

#[test]
fn the_service_thread_takes_no_signal_and_ends_with_finalize() {
    Job::new(1).once().run(|weft| {
        let [status] = &service_threads()[..] else { panic!("there is one") };
        let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap();
        let mask = u64::from_str_radix(mask.trim(), 16).unwrap();
        for signal in [libc::SIGINT, libc::SIGALRM, libc::SIGUSR1, libc::SIGCHLD, libc::SIGPROF] {
            assert!(mask >> (signal - 1) & 1 != 0, "signal {signal} is not blocked");
        }
        weft.finalize().unwrap();
        let start = Instant::now();
        while !service_threads().is_empty() {
            assert!(start.elapsed() < Duration::from_secs(30), "it outlives finalize");
        }
    });
    Job::new(1).once().unattended().run(|_| assert!(service_threads().is_empty()));
}

#[test]
fn a_program_may_fork_and_its_children_exit_while_the_service_thread_works() {
    Job::new(2).only(&["shm-pipelined", "tcp"]).run(|weft| {
        let world = weft.world();
        let start = |tag| match weft.rank() {
            Rank(0) => Operation::send(&world, Mode::Standard, 1, tag, 16 * LARGE),
            _ => Operation::receive(&world, Rank(0), Tag(tag), 16 * LARGE),
        };
        let transfers: Vec<_> = (0..4).map(start).collect();
        for _ in 0..20 {
            let mut status = -1;
            // SAFETY: the child only exits.
            unsafe {
                match libc::fork() {
                    0 => libc::exit(0),
                    child => libc::waitpid(child, &mut status, 0),
                }
            };
            assert_eq!(status, 0);
        }
        transfers.into_iter().for_each(|transfer| _ = transfer.succeed());
    });
}

#[test]
fn a_fault_in_a_receives_buffer_reaches_the_programs_handler() {
    #[repr(align(65536))]
    struct Pages([u8; 65536]);
    static mut BUFFER: Pages = Pages([0; _]);
    fn protect(access: i32) {
        // SAFETY: the pages are the buffer's alone.
        unsafe { libc::mprotect((&raw mut BUFFER).cast(), size_of::<Pages>(), access) };
    }
    extern "C" fn unprotect(_: i32) {
        protect(libc::PROT_READ | libc::PROT_WRITE);
    }
    Job::new(2).once().run(|weft| {
        let (world, posted, sent) = (weft.world(), Flag::new("posted"), Flag::new("sent"));
        if weft.rank() == Rank(0) {
            posted.wait();
            world.send_in(Mode::Synchronous, &[7u8], Rank(1), Tag(0)).unwrap();
            return sent.raise();
        }
        // SAFETY: the handler makes one system call, and the buffer is read only after its receive.
        unsafe {
            libc::signal(libc::SIGSEGV, unprotect as *const () as usize);
            protect(libc::PROT_READ);
            let buffer = raw::Buffer::bytes((&raw mut BUFFER).cast(), 1);
            let receive = raw::irecv(&world, buffer, Rank(0), Tag(0)).unwrap();
            posted.raise();
            sent.wait();
            raw::wait(weft, receive).unwrap();
            assert_eq!({ BUFFER.0[0] }, 7);
        }
    });
}

/// The handler stays long enough for the service thread to come for the lock.
#[test]
fn a_signal_handler_may_exit_while_its_thread_is_inside_weft() {
    extern "C" fn leave(_: i32) {
        thread::sleep(LONG_IDLE);
        // SAFETY: programs do this, though it is not async-signal-safe.
        unsafe { libc::exit(42) }
    }
    for setting in ["auto", "true"] {
        for outcome in
            Job::new(2).once().set(&format!("pml.progress_thread={setting}")).run_failing(|weft| {
                let world = weft.world();
                meet(&world);
                if weft.rank() == Rank(1) {
                    return Flag::new("never").wait();
                }
                // SAFETY: the send faults on its buffer, under Weft's lock, and never returns.
                unsafe {
                    libc::signal(libc::SIGSEGV, leave as *const () as usize);
                    let nowhere = raw::Buffer::bytes(std::ptr::without_provenance_mut(64), SMALL);
                    raw::send(&world, nowhere, Rank(1), Tag(0), Mode::Standard).unwrap();
                }
            })
        {
            assert_eq!(outcome.status.code(), Some(42), "{outcome}");
        }
    }
}

#[test]
fn testing_no_requests_makes_progress() {
    Job::new(2).unattended().run(|weft| {
        let (world, received) = (weft.world(), Flag::new("received"));
        if weft.rank() == Rank(0) {
            let send = Operation::send(&world, Mode::Standard, 1, 0, 1 << 20);
            while !received.is_raised() {
                // SAFETY: the iterator does nothing.
                assert!(unsafe { raw::test_all(weft, std::iter::empty()) }.unwrap());
            }
            send.succeed();
        } else {
            expect(&world, 0, 0, 1 << 20);
            received.raise();
        }
    });
}
