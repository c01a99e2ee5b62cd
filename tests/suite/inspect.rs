//! `weft inspect`. Its tests with MPI programs are in `mpi::hangs`, and across hosts in `two_hosts`.

use crate::operating::weft;
use serde_json::Value;
use std::{
    fs,
    io::{Read, Write},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixStream},
    },
    process, thread,
    time::{Duration, Instant},
};
use weft_pml::{
    Mode, Rank, Tag, Weft,
    tools::{Answer, InspectAddress},
};
use weft_tests::{Cluster, Flag, Job, Outcome, skip};

/// Inspects the calling rank's own job until the report has all of `texts`.
pub(crate) fn inspect_until(wait: &str, texts: &[&str]) -> Outcome {
    inspect_job_until(process::id(), wait, texts)
}

pub(crate) fn inspect_job_until(pid: u32, wait: &str, texts: &[&str]) -> Outcome {
    let start = Instant::now();
    loop {
        let outcome = weft(&["inspect", "--wait", wait, &pid.to_string()]);
        if texts.iter().all(|text| outcome.stdout.contains(text)) {
            return outcome;
        }
        assert!(start.elapsed() < Duration::from_secs(40), "no sign of {texts:?}\n{outcome}");
    }
}

/// Keeps this rank in Weft, and so answering, while `work` runs in another thread.
pub(crate) fn while_progressing<T: Send>(weft: &Weft, work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let worker = scope.spawn(work);
        while !worker.is_finished() {
            weft.progress().unwrap();
            thread::sleep(Duration::from_millis(1));
        }
        worker.join().unwrap()
    })
}

/// What the calling rank's own socket answers to `request`.
fn call_own_rank(request: &str) -> String {
    // One reading may skip a socket while others close.
    let sockets = [(); 2].map(|()| fs::read("/proc/net/unix").unwrap()).concat();
    let sockets = String::from_utf8_lossy(&sockets);
    let mut listening =
        sockets.lines().filter_map(|it| InspectAddress::parse(it.split_once(" @")?.1));
    let own = listening.find(|address| address.pid == process::id()).unwrap();
    let address = SocketAddr::from_abstract_name(own.name()).unwrap();
    let (mut stream, mut answer) = (UnixStream::connect_addr(&address).unwrap(), String::new());
    // A caller that is turned away sees an error in either.
    let _ = stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_string(&mut answer));
    answer
}

#[test]
fn inspect_shows_a_wait_cycle_and_its_near_miss() {
    Job::new(3).except(&["shm-pipelined"]).run(|weft| {
        let world = weft.world();
        match weft.rank().0 {
            0 => world.send_in(Mode::Synchronous, &[1u32], Rank(1), Tag(7)).unwrap(),
            1 => {
                let wrong = world.irecv(vec![0u32], Rank(0), Tag(8)).unwrap();
                world.recv(&mut [0u32], Rank(2), Tag(0)).unwrap();
                world.recv(&mut [0u32], Rank(0), Tag(7)).unwrap();
                wrong.wait().1.unwrap();
            }
            _ => {
                let findings = [
                    "wait cycle: rank 0 waits for rank 1 (send to rank 1, tag 7",
                    "near miss: rank 1 waits to receive from rank 0, tag 8",
                    "but rank 0 sent with tag 7",
                ];
                while_progressing(weft, || inspect_until("20s", &findings));
                world.send(&[0u32], Rank(1), Tag(0)).unwrap();
            }
        }
        if weft.rank().0 == 0 {
            world.send(&[0u32], Rank(1), Tag(8)).unwrap();
        }
    });
}

#[test]
fn a_rank_that_does_not_answer_is_reported_and_survives_the_caller_that_gave_up() {
    Job::new(2).unattended().once().run(|weft| {
        let world = weft.world();
        if weft.rank().0 == 0 {
            world.recv(&mut [0u8], Rank(1), Tag(0)).unwrap();
            return;
        }
        // SAFETY: this only restores what a C program starts with.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        inspect_until(
            "300ms",
            &["rank 1 does not answer: it is outside Weft", "it holds up rank 0"],
        );
        while_progressing(weft, || inspect_until("20s", &["no wait cycle and no near miss"]));
        world.send(&[0u8], Rank(0), Tag(0)).unwrap();
    });
}

#[test]
fn a_rank_that_computes_answers_and_its_early_receive_makes_no_cycle() {
    Job::new(2).once().run(|weft| {
        let world = weft.world();
        if weft.rank().0 == 0 {
            world.recv(&mut [0u8], Rank(1), Tag(0)).unwrap();
            return world.send(&[0u8], Rank(1), Tag(1)).unwrap();
        }
        let early = world.irecv(vec![0u8], Rank(0), Tag(1)).unwrap();
        let texts = ["receive from rank 0, tag 1", "rank 1 is outside Weft; it holds up rank 0"];
        let outcome = inspect_until("20s", &texts);
        assert!(!outcome.stdout.contains("wait cycle"), "{outcome}");
        world.send(&[0u8], Rank(0), Tag(0)).unwrap();
        early.wait().1.unwrap();
    });
}

#[test]
fn inspect_lists_unexpected_messages_and_counters_in_json() {
    Job::new(2).only(&["tcp"]).run(|weft| {
        let world = weft.world();
        if weft.rank().0 == 0 {
            world.send(&[0u8; 100], Rank(1), Tag(3)).unwrap();
            world.recv(&mut [0u8], Rank(1), Tag(0)).unwrap();
            return;
        }
        world.probe(Rank(0), Tag(3)).unwrap();
        let args = ["inspect", "--json", "--wait=20s", &process::id().to_string()];
        let outcome = while_progressing(weft, || self::weft(&args));
        let report: Value = serde_json::from_str(&outcome.assert_success().stdout).unwrap();
        let own = &report["ranks"][1]["snapshot"];
        assert_eq!(own["unexpected"][0]["tag"], 3);
        assert_eq!(own["unexpected"][0]["bytes"], 100);
        assert!(own["counters"][0]["values"].as_array().unwrap().iter().any(|it| it[1] != 0));
        world.recv(&mut [0u8; 100], Rank(0), Tag(3)).unwrap();
        world.send(&[0u8], Rank(0), Tag(0)).unwrap();
    });
}

#[test]
fn inspect_can_be_turned_off() {
    Job::new(1).once().set("pml.inspect=false").run(|_| {
        weft(&["inspect", &process::id().to_string()]).assert_failure().assert_says("pml.inspect");
    });
}

#[test]
fn only_the_owner_gets_an_answer() {
    if !rustix::process::geteuid().is_root() {
        return skip("it needs root, to call as another user");
    }
    Job::new(1).once().run(|weft| {
        let answer_to = |user| {
            while_progressing(weft, || {
                // This changes the user of the calling thread alone.
                rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(user)).unwrap();
                call_own_rank("[[]]\n").len()
            })
        };
        assert!(answer_to(0) > 0);
        assert_eq!(answer_to(65534), 0);
    });
}

#[test]
fn a_question_passes_through_a_rank_that_waits_to_one_that_computes_and_a_long_answer_returns() {
    Job::new(3).run(|weft| {
        let (world, posted, asked) = (weft.world(), Flag::new("posted"), Flag::new("asked"));
        match weft.rank().0 {
            0 => {
                posted.wait();
                let line = while_progressing(weft, || call_own_rank("[[1, 2]]\n"));
                let snapshot = serde_json::from_str::<Answer>(&line).unwrap().outcome.unwrap();
                assert_eq!((snapshot.rank, snapshot.pending.len()), (2, 900));
                asked.raise();
                world.send(&[0u8], Rank(1), Tag(0)).unwrap();
            }
            1 => _ = world.recv(&mut [0u8], Rank::ANY, Tag::ANY).unwrap(),
            _ => {
                let post = |_| world.irecv(vec![0u8], Rank::ANY, Tag::ANY).unwrap();
                let receives = Vec::from_iter((0..900).map(post));
                posted.raise();
                asked.wait();
                for receive in receives {
                    receive.cancel();
                    assert!(receive.wait().1.unwrap().cancelled);
                }
            }
        }
    });
}

#[test]
fn a_bad_request_is_dropped_and_a_rank_that_does_not_listen_harms_no_one() {
    let deaf_rank_1 = ["sh", "-c", "WEFT_PML_INSPECT=$((1 - PMI_RANK)) exec \"$@\"", "sh"];
    Job::new(2).once().under(&deaf_rank_1).run(|weft| {
        if weft.rank() == Rank(0) {
            while_progressing(weft, || {
                assert_eq!(call_own_rank("{\n"), "");
                inspect_until("1s", &["1 of its 2 ranks answered", "rank 1 does not answer"]);
            });
        }
        weft.world().barrier().unwrap();
    });
}

#[test]
fn one_rank_reaches_more_others_than_it_asks_itself_and_they_are_summed_up() {
    if !Job::is_rank() && !Cluster::is_possible() {
        return;
    }
    let rank_0_alone = Cluster { ranks_per_host: 35, vacancies: 34, ..Cluster::SWITCH };
    Job::new(36).only(&["tcp"]).on(rank_0_alone).run(|weft| {
        if weft.rank() == Rank(0) {
            let texts = ["36 of its 36 ranks", "\n  ranks 1-35 in barrier on world (ranks 0-35)\n"];
            let outcome = while_progressing(weft, || inspect_until("20s", &texts));
            assert_eq!(outcome.stdout.matches("\nrank ").count(), 32);
        }
        weft.world().barrier().unwrap();
    });
}

/// Hydra's ranks are the children of a proxy, and not of its `mpiexec`.
#[test]
fn any_process_above_a_job_stands_for_it() {
    let launcher = ["sh", "-c", "export _WEFT_TEST_ABOVE=$$; \"$@\"; exit $?", "sh"];
    Job::new(1).once().within(&launcher).run(|weft| {
        let above = std::env::var("_WEFT_TEST_ABOVE").unwrap().parse().unwrap();
        while_progressing(weft, || inspect_job_until(above, "20s", &["its only rank answered"]));
    });
}
