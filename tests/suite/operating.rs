//! `weft explain`, `weft run`'s command line and `weft inspect`.

use serde_json::{Value, json};
use std::{
    fs,
    io::Read,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixStream},
    },
    process, thread,
    time::{Duration, Instant},
};
use weft_pml::{Mode, Rank, Tag, Weft, tools::InspectAddress};
use weft_tests::{Job, Outcome, artifact, run_command, skip, weft_command};

fn weft(args: &[&str]) -> Outcome {
    run_command(weft_command().args(args))
}

/// Inspects the calling rank's own job until the report has all of `texts`.
fn inspect_until(wait: &str, texts: &[&str]) -> Outcome {
    let start = Instant::now();
    loop {
        let outcome = weft(&["inspect", "--wait", wait, &process::id().to_string()]);
        if texts.iter().all(|text| outcome.stdout.contains(text)) {
            return outcome;
        }
        assert!(start.elapsed() < Duration::from_secs(40), "no sign of {texts:?}\n{outcome}");
    }
}

/// Keeps this rank in Weft, and so answering, while `work` runs in another thread.
fn while_progressing<T: Send>(weft: &Weft, work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let worker = scope.spawn(work);
        while !worker.is_finished() {
            weft.progress().unwrap();
            thread::sleep(Duration::from_millis(1));
        }
        worker.join().unwrap()
    })
}

#[test]
fn info_and_explain_suggest_ofi_for_a_card_that_only_it_drives() {
    const CARD: &str = "mount -t tmpfs class /sys/class && cd /sys/class \
        && mkdir -p infiniband/rdmap0/device && ln -s ../efa infiniband/rdmap0/device/driver \
        && exec \"$@\"";
    let with_a_card = |args: &[&str]| {
        let mut command = process::Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", CARD, "sh"]);
        run_command(command.arg(artifact("weft")).args(args))
    };
    let trial = with_a_card(&["--version"]);
    if !trial.status.success() {
        return skip(&format!("it needs a mount namespace: {}", trial.stderr));
    }
    for tool in ["info", "explain"] {
        with_a_card(&[tool])
            .assert_says("an Elastic Fabric Adapter (rdmap0)")
            .assert_says("transport.ofi.provider = \"efa\"");
    }
    let named = with_a_card(&["explain", "--transports", "shm,ofi"]);
    assert!(!named.to_string().contains("Elastic"), "{named}");
}

#[test]
fn explain_names_the_winner_and_why_each_other_transport_lost() {
    weft(&["explain", "-n", "3"])
        .assert_success()
        .assert_says("between ranks 0-2: shm on ")
        .assert_says("not tcp on lo: shm comes first");
    weft(&["explain", "--set", "transport.tcp.priority=1000"]).assert_says(": tcp on lo\n");
    weft(&["explain", "--transports", "tcp"]).assert_says("not shm: left out by \"transports\"");
}

#[test]
fn explain_gives_every_pair_in_json() {
    let outcome = weft(&["explain", "-n", "3", "--json", "--transports", "tcp"]);
    let report: Value = serde_json::from_str(&outcome.assert_success().stdout).unwrap();
    let group = &report["ranks"][1]["groups"][0];
    assert_eq!(group["peers"], json!([0, 2]));
    assert_eq!(
        group["candidates"][0],
        json!({"transport": "tcp", "module": "lo", "lost_because": null})
    );
}

#[test]
fn explain_fails_when_nothing_reaches_a_peer() {
    weft(&["explain", "--transports", "^shm,^tcp,^verbs"])
        .assert_failure()
        .assert_says("left out by");
}

#[test]
fn explain_as_a_rank_fails_once_every_rank_has_printed() {
    let job = ["run", "-n", "2", "--transports", "^shm,^tcp,^verbs"];
    run_command(weft_command().args(job).arg(artifact("weft")).args(["explain", "--as-rank"]))
        .assert_failure()
        .assert_says("rank 0 to rank 1")
        .assert_says("rank 1 to rank 0");
}

#[test]
fn a_real_job_explains_its_routes_when_asked() {
    for outcome in Job::new(4).only(&["tcp"]).option("--explain").run(|_| {}) {
        outcome
            .assert_says("rank 1 to ranks 0,2-3: tcp on lo")
            .assert_says("rank 3 to ranks 0-2: tcp");
    }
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
        let sockets = String::from_utf8_lossy(&fs::read("/proc/net/unix").unwrap()).into_owned();
        let mut listening =
            sockets.lines().filter_map(|it| InspectAddress::parse(it.split_once(" @")?.1));
        let own = listening.find(|address| address.pid == process::id()).unwrap();
        let answer_to = |user| {
            while_progressing(weft, || {
                // This changes the user of the calling thread alone.
                rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(user)).unwrap();
                let address = SocketAddr::from_abstract_name(own.name()).unwrap();
                UnixStream::connect_addr(&address).unwrap().read_to_end(&mut Vec::new()).unwrap()
            })
        };
        assert!(answer_to(0) > 0);
        assert_eq!(answer_to(65534), 0);
    });
}
