//! What is particular to verbs, and the rules that mx and ofi share with it.
//! `scripts/test-transport` runs these, with the common suite.

use rustix::{
    mm::{MapFlags, ProtFlags, mmap_anonymous, munmap},
    process::{Pid, Resource, Rlimit, Signal, getpid, kill_process, setrlimit},
};
use std::{env, process::Command, ptr::null_mut, thread, time::Duration};
use weft_pml::{Comm, ErrorKind, Rank, Tag, Weft};
use weft_tests::{
    Job, Outcome, Setup, artifact, assert_payload, payload, run_command, scratch_dir, skip,
    weft_command,
};

const MIB: usize = 1 << 20;

fn needs_a_library(setup: &Setup) -> bool {
    ["verbs", "mx", "ofi"].contains(&setup.transport)
}

fn pair() -> Job {
    Job::new(2).only(&["verbs"]).env("WEFT_LOG", "info")
}

/// The sum of a counter over the job's modules, which log them as they close.
pub(crate) fn counter(outcome: &Outcome, name: &str) -> u64 {
    let words = outcome.stderr.split_whitespace().filter_map(|word| word.split_once('='));
    let values: Vec<u64> =
        words.filter(|(key, _)| *key == name).map(|(_, n)| n.parse().unwrap()).collect();
    assert!(!values.is_empty(), "no module logged {name}\n{outcome}");
    values.iter().sum()
}

/// The sum of a counter over this rank's modules.
pub(crate) fn live_counter(weft: &Weft, name: &str) -> u64 {
    let values = weft.snapshot().counters.into_iter().flat_map(|module| module.values);
    values.filter(|(key, _)| key == name).map(|(_, value)| value).sum()
}

/// The setting that leaves verbs one device.
pub(crate) fn one_card() -> String {
    let mut cards = std::fs::read_dir("/sys/class/infiniband").into_iter().flatten().flatten();
    let card = cards.next().map(|card| card.file_name()).unwrap_or_default();
    format!("transport.verbs.devices={}", card.display())
}

/// Sends a checked message from rank 0 to rank 1.
pub(crate) fn pass(world: &Comm, seed: u64, len: usize) {
    if world.rank() == Rank(0) {
        world.send(&payload(seed, len), Rank(1), Tag(0)).unwrap();
    } else {
        let mut message = vec![0u8; len];
        world.recv(&mut message, Rank(0), Tag(0)).unwrap();
        assert_payload(seed, &message);
    }
}

pub(crate) fn limit_memlock(bytes: u64) {
    setrlimit(Resource::Memlock, Rlimit { current: Some(bytes), maximum: Some(bytes) }).unwrap();
}

#[test]
fn a_large_message_is_read_by_rdma_and_never_copied() {
    for outcome in pair().run(|weft| pass(&weft.world(), 1, 4 * MIB)) {
        assert!(counter(&outcome, "rdma_reads") >= 4, "{outcome}");
        assert!(counter(&outcome, "bytes_copied") < 4096, "{outcome}");
    }
}

#[test]
fn small_messages_go_inline_and_most_ask_for_no_completion() {
    for outcome in pair().run(|weft| (0..1000).for_each(|seed| pass(&weft.world(), seed, 8))) {
        assert!(counter(&outcome, "frames_inline") >= 1000, "{outcome}");
        assert!(counter(&outcome, "work_requests_signalled") < 250, "{outcome}");
    }
}

#[test]
fn a_buffer_mapped_again_at_the_same_address_moves_its_new_contents() {
    const ROUNDS: u64 = 3;
    let job = Job::new(2).when(needs_a_library).env("WEFT_LOG", "info");
    for outcome in job.run(|weft| {
        let (world, access) = (weft.world(), ProtFlags::READ | ProtFlags::WRITE);
        let (mut address, mut flags) = (null_mut(), MapFlags::PRIVATE);
        for seed in 0..ROUNDS {
            // SAFETY: a fixed mapping replaces only our own last one, whose slice is gone.
            let buffer = unsafe {
                address = mmap_anonymous(address, MIB, access, flags).unwrap();
                std::slice::from_raw_parts_mut(address.cast::<u8>(), MIB)
            };
            flags |= MapFlags::FIXED;
            if world.rank() == Rank(0) {
                buffer.copy_from_slice(&payload(seed, MIB));
                world.send(buffer, Rank(1), Tag(0)).unwrap();
            } else {
                world.recv(buffer, Rank(0), Tag(0)).unwrap();
                assert_payload(seed, buffer);
            }
        }
        // SAFETY: the mapping is ours, and no longer used.
        unsafe { munmap(address, MIB) }.unwrap();
    }) {
        if outcome.command.contains("--transports verbs") {
            assert!(counter(&outcome, "rdma_reads") >= ROUNDS, "{outcome}");
        }
    }
}

#[test]
fn a_memlock_limit_of_64_kib_still_moves_every_size() {
    for outcome in pair().launch(|| {
        limit_memlock(64 << 10);
        let weft = Weft::init().unwrap();
        [0, 8, 1000, 5000, MIB].into_iter().for_each(|len| pass(&weft.world(), 2, len));
        weft.finalize().unwrap();
    }) {
        outcome.assert_says("the memlock limit is 64 KiB");
        // A real card's own queues count against the limit too, and may not fit.
        if env::var_os("_WEFT_RDMA_GUEST").is_some() {
            assert_eq!(counter(outcome.assert_success(), "rdma_reads"), 0);
        }
    }
}

#[test]
fn a_memlock_limit_too_small_for_anything_is_named_in_the_error() {
    // Root may lock any amount, unless it gives that up.
    let root = rustix::process::geteuid().is_root();
    let without_exemption: &[_] =
        if root { &["setpriv", "--bounding-set", "-ipc_lock"] } else { &[] };
    for outcome in pair().keep_going().under(without_exemption).launch(|| {
        limit_memlock(4 << 10);
        let error = Weft::init().err().expect("nothing can be registered").to_string();
        assert!(error.contains("memlock limit is 4 KiB") && error.contains("ulimit -l"), "{error}");
    }) {
        outcome.assert_finished(2);
    }
}

#[test]
fn a_transfer_that_cannot_be_registered_is_copied() {
    for outcome in pair().run(|weft| {
        let world = weft.world();
        pass(&world, 3, 8);
        if world.rank() == Rank(1) {
            limit_memlock(4 << 10);
        }
        pass(&world, 4, MIB);
    }) {
        if env::var_os("_WEFT_RDMA_GUEST").is_some() {
            assert!(counter(&outcome, "registrations_failed") > 0, "{outcome}");
        }
    }
}

#[test]
fn the_smallest_queues_apply_back_pressure_and_lose_nothing() {
    let small = ["send_depth", "send_buffers", "receive_buffers"]
        .map(|key| format!("transport.verbs.{key}=4"));
    small.iter().fold(Job::new(3).only(&["verbs"]), |job, setting| job.set(setting)).run(|weft| {
        let world = weft.world();
        let peers = || (0..3).map(Rank).filter(|&peer| peer != world.rank());
        let messages = || {
            peers()
                .flat_map(|peer| (0..40).map(move |n| (peer, n, [8, 3000, 40_000][n as usize % 3])))
        };
        let sends: Vec<_> = messages()
            .map(|(peer, n, len)| world.isend(payload(n, len), peer, Tag(0)).unwrap())
            .collect();
        for (peer, n, len) in messages() {
            let mut message = vec![0u8; len];
            world.recv(&mut message, peer, Tag(0)).unwrap();
            assert_payload(n, &message);
        }
        sends.into_iter().for_each(|send| drop(send.wait().1.unwrap()));
    });
}

#[test]
fn a_wrong_device_or_gid_is_named_in_the_error() {
    for (setting, words) in
        [("devices=nothing0", "the devices here are"), ("gid_index=200", "no GID at index 200")]
    {
        for outcome in pair().set(&format!("transport.verbs.{setting}")).run_failing(|_| {}) {
            outcome.assert_says(words);
        }
    }
}

/// Rank 1's `value`, on both ranks.
fn from_second_rank(world: &Comm, value: i32) -> i32 {
    let mut value = [value];
    if world.rank() == Rank(1) {
        world.send(&value, Rank(0), Tag(9)).unwrap();
    } else {
        world.recv(&mut value, Rank(1), Tag(9)).unwrap();
    }
    value[0]
}

fn second_process(world: &Comm) -> Pid {
    Pid::from_raw(from_second_rank(world, getpid().as_raw_pid())).unwrap()
}

#[test]
fn the_transport_itself_notices_that_an_idle_peer_was_killed() {
    // The shell outlives its rank, so the launcher has no death to report until the survivor
    // has made the file.
    let directory = scratch_dir();
    let shell = [
        "sh",
        "-c",
        r#"if "$@"; then touch "$NOTICED"; else until rm "$NOTICED" 2>&-; do sleep 0.05; done; fi"#,
        "sh",
    ];
    let job = Job::new(2).when(needs_a_library).set("pml.peer_timeout=1s");
    for outcome in
        job.env("NOTICED", directory.path().join("noticed")).keep_going().under(&shell).launch(
            || {
                let weft = Weft::init().unwrap();
                let world = weft.world();
                let victim = second_process(&world);
                if world.rank() == Rank(0) {
                    kill_process(victim, Signal::KILL).unwrap();
                }
                let error = world.recv(&mut [0u8], Rank(1 - world.rank().0), Tag(0)).unwrap_err();
                assert!(
                    error.kind() == ErrorKind::PeerFailed && error.to_string().contains("rank 1"),
                    "{error}"
                );
            },
        )
    {
        outcome.assert_finished(1);
    }
}

#[test]
fn a_stopped_peer_whose_queues_fill_is_not_dead() {
    let job = Job::new(2).when(needs_a_library).set("pml.peer_timeout=1s");
    job.set("transport.verbs.receive_buffers=8").run(|weft| {
        let world = weft.world();
        let sleeper = second_process(&world);
        if world.rank() == Rank(0) {
            kill_process(sleeper, Signal::STOP).unwrap();
            thread::spawn(move || {
                thread::sleep(Duration::from_millis(2500));
                kill_process(sleeper, Signal::CONT)
            });
        }
        (0..200).for_each(|seed| pass(&world, seed, 4000));
        pass(&world, 5, MIB);
    });
}

/// Takes the guest's rails down or brings them up.
fn set_rails(state: &str) {
    for interface in ["net0", "net1"] {
        run_command(Command::new("ip").args(["link", "set", interface, state])).assert_success();
    }
}

#[test]
fn traffic_fails_over_to_tcp_when_the_ports_go_down_and_returns_with_them() {
    if !Setup::selected().iter().any(|setup| setup.name == "verbs") {
        return;
    }
    if env::var_os("_WEFT_RDMA_GUEST").is_none() {
        return skip("it takes ports down, which it does only in scripts/rdma-guest");
    }
    let job = pair().set("transports=[\"verbs\", \"tcp\"]").set("pml.peer_timeout=3s");
    let job = job.set("transport.verbs.priority=50");
    let outcomes = job.time_limit(Duration::from_secs(6)).env("WEFT_LOG", "debug").launch(|| {
        let weft = Weft::init().unwrap();
        let world = weft.world();
        let mut seeds = 0..;
        let mut burst = || {
            for (len, seed) in [8, 3000, 100_000, MIB].into_iter().zip(&mut seeds) {
                pass(&world, seed, len);
            }
        };
        // Rank 1 does the reading, and tells rank 0 whether to go on.
        let mut bursts_until = |done: &dyn Fn(u64) -> bool| loop {
            let before = live_counter(&weft, "rdma_reads");
            burst();
            if from_second_rank(&world, done(live_counter(&weft, "rdma_reads") - before).into())
                == 1
            {
                break;
            }
        };
        bursts_until(&|reads| reads > 0);
        // From a thread, so that the ports go down in mid-transfer.
        let cut = (world.rank() == Rank(0)).then(|| thread::spawn(|| set_rails("down")));
        for _ in 0..3 {
            bursts_until(&|reads| reads == 0);
        }
        if let Some(cut) = cut {
            cut.join().unwrap();
            set_rails("up");
        }
        bursts_until(&|reads| reads > 0);
        // Each broken queue pair is kept until it has drained, or for a bounded time.
        while live_counter(&weft, "pairs_closing") > 0 {
            weft.progress().unwrap();
        }
        assert!(live_counter(&weft, "pairs_drained") + live_counter(&weft, "pairs_timed_out") > 0);
        weft.finalize().unwrap();
    });
    set_rails("up");
    for outcome in outcomes {
        outcome.assert_success().assert_finished(2).assert_says("lost a rail to rank");
    }
}

#[test]
fn the_plugin_passes_the_conformance_kit() {
    // The kit tries both modes by itself.
    for setup in
        Setup::selected().into_iter().filter(|setup| needs_a_library(setup) && !setup.is_native())
    {
        let mut check = weft_command();
        check.args(["plugin", "check"]).arg(artifact(setup.plugin));
        check.args(setup.settings.iter().flat_map(|setting| ["--set", setting]));
        if setup.name == "verbs" && env::var_os("_WEFT_RDMA_GUEST").is_some() {
            // The two devices are alike, and each takes half a minute.
            check.args(["--set", "transport.verbs.devices=rxe0"]);
        }
        if setup.name == "mx" {
            // UCX would take shared memory past the kit's link. The suite covers that path.
            check.args(["--set", "transport.mx.paths=tcp"]);
        }
        // Not `run_command`: the kit limits the time of each rule itself.
        let output = check.output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
        let said = String::from_utf8_lossy(&output.stdout);
        if ["mx", "ofi-tcp"].contains(&setup.name) {
            assert!(
                said.contains("ok       silent-link") && said.contains("ok       stranger"),
                "{said}"
            );
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn imb_p2p_finishes() {
    if !Setup::selected().iter().any(|setup| needs_a_library(setup)) {
        return;
    }
    let program = weft_tests::repository().join("target/peers/impi/bin/IMB-P2P");
    if !program.exists() {
        return skip("bench/install-peers has not installed impi");
    }
    let job = Job::new(2).when(needs_a_library).env("WEFT_LOG", "info");
    for outcome in job.launch_program(program, ["-iter", "2", "-msglog", "0:18", "-pause", "0"]) {
        outcome.assert_success().assert_says("All processes entering MPI_Finalize");
        // Only Weft logs that, so no other MPI did the work.
        outcome.assert_says(" 262144 ").assert_says("rank 1 is reached by");
    }
}
