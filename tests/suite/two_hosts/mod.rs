//! Jobs that span two network namespaces, as two hosts joined by two links.

mod failover;
mod network;
mod ofi;
mod whole_job;

use crate::tcp::swap;
use network::{Fault, RAILS};
use std::{
    process::Command,
    thread,
    time::{Duration, Instant},
};
use weft_pml::{ErrorKind, Rank, Tag, Weft, tools::Algorithms};
use weft_tests::{Job, Outcome, assert_payload, payload, repository, run_command, skip};

/// A third of it is the link timeout.
const SHORT_TIMEOUT: &str = "pml.peer_timeout=1500ms";

struct TwoHosts {
    job: Job,
    options: Vec<&'static str>,
    ranks_per_host: u32,
}

impl TwoHosts {
    fn new() -> Self {
        // `weft run` only hands the configuration down: Hydra starts the ranks.
        let job = Job::new(1).only(&["tcp"]).option("--bind=none");
        Self { job, options: Vec::new(), ranks_per_host: 1 }
    }

    fn set(self, setting: &str) -> Self {
        Self { job: self.job.set(setting), ..self }
    }

    #[track_caller]
    fn run(&self, body: impl FnOnce(&Weft)) -> Vec<Outcome> {
        let script = repository().join("scripts/two-hosts");
        if !Job::is_rank() {
            // Hydra may die of SIGPIPE if the job is over before it has passed the input's end on.
            let read_input = ["1", "sh", "-c", "[ $PMI_RANK != 0 ] || cat"];
            let trial = run_command(Command::new(&script).args(read_input));
            if !trial.status.success() {
                skip(&format!("it needs user namespaces, iproute2 and Hydra: {trial}"));
                return Vec::new();
            }
        }
        let ranks = self.ranks_per_host.to_string();
        let wrapper = [&[script.to_str().unwrap()], &self.options[..], &[&ranks]].concat();
        let outcomes = self.job.clone().under(&wrapper).launch(|| {
            let weft = Weft::init().unwrap();
            body(&weft);
            match weft.finalize() {
                Err(error) if error.kind() != ErrorKind::Finalized => panic!("{error}"),
                _ => {}
            }
        });
        for outcome in &outcomes {
            outcome.assert_success().assert_finished(2 * self.ranks_per_host);
        }
        outcomes
    }
}

/// The warnings that `rank` logged.
fn warnings(outcome: &Outcome, rank: u32) -> usize {
    let start = format!("weft[{rank}] warn ");
    outcome.stderr.lines().filter(|line| line.starts_with(&start)).count()
}

/// Stops this process as a debugger would, for `seconds`.
fn stop_for(seconds: u32) {
    let wake = format!("sleep {seconds}; while kill -CONT $PPID; do sleep 0.1; done");
    let mut waker = Command::new("sh").args(["-c", &wake]).spawn().unwrap();
    // SAFETY: it has no precondition. Unlike `kill`, it stops this thread before it returns.
    unsafe { libc::raise(libc::SIGSTOP) };
    waker.kill().and_then(|()| waker.wait()).unwrap();
}

#[test]
fn shm_and_tcp_work_together_by_default_on_cluttered_hosts() {
    let hosts = TwoHosts { options: vec!["--clutter"], ranks_per_host: 2, ..TwoHosts::new() };
    hosts.set("transports=shm,tcp").run(|weft| {
        let (world, rank) = (weft.world(), weft.rank().0);
        for step in 1..4 {
            for len in [0, 1000, 5 << 20] {
                swap(&world, rank ^ step, 7, len);
            }
            let route = weft.route(Rank(rank ^ step)).unwrap();
            assert_eq!(route.transport(), Some(if step == 1 { "shm" } else { "tcp" }));
        }
    });
}

#[test]
fn collectives_go_in_two_levels_over_shm_and_tcp_in_any_order_of_ranks() {
    let hosts = TwoHosts { ranks_per_host: 3, ..TwoHosts::new() };
    hosts.set("transports=shm,tcp").run(|weft| {
        let (world, rank) = (weft.world(), weft.rank().0);
        // Three ranks of one host between two of the other's.
        let scattered = world.split((rank < 5).then_some(0), rank as i32 % 3).unwrap();
        for comm in [Some(world), scattered].into_iter().flatten() {
            let Algorithms { hosts, choices, .. } = Algorithms::of(&comm).unwrap();
            let barrier = choices.iter().find(|it| it.collective == "barrier").unwrap();
            assert_eq!((hosts, &*barrier.algorithms[0]), (2, "two_level"));
            crate::collectives::check(&comm, &[3, 30_001]);
        }
    });
}

#[test]
fn a_large_message_is_striped_over_both_rails_in_either_family() {
    for interfaces in ["0.0.0.0/0", "::/0"] {
        let hosts = TwoHosts { options: vec!["--rate", "1gbit"], ..TwoHosts::new() };
        hosts.set(&format!("transport.tcp.interfaces={interfaces}")).run(|weft| {
            swap(&weft.world(), 1 - weft.rank().0, 1, 48 << 20);
            let carried = RAILS.map(network::bytes_received);
            assert!(carried.iter().all(|&bytes| bytes > 4 << 20), "the rails carried {carried:?}");
        });
    }
}

#[test]
fn hosts_with_only_a_twin_address_do_not_reach_each_other() {
    let hosts = TwoHosts { options: vec!["--clutter"], ..TwoHosts::new() };
    hosts.set("transport.tcp.interfaces=lo,docker0").run(|weft| {
        let error = weft.world().send(&[1u8], Rank(1 - weft.rank().0), Tag(0)).unwrap_err();
        assert!(error.to_string().contains("172.17.0.1"), "{error}");
        assert_eq!(weft.finalize(), Err(error));
    });
}

#[test]
fn a_stopped_peer_is_not_declared_dead_in_the_handshake_or_with_a_full_window() {
    let hosts = TwoHosts::new().set(SHORT_TIMEOUT).set("transport.tcp.socket_buffer=16KiB");
    for outcome in hosts.run(|weft| {
        let world = weft.world();
        for _ in ["before the handshake", "once connected"] {
            if weft.rank() == Rank(1) {
                stop_for(3);
                for seed in 0..32 {
                    let mut message = vec![0u8; 30_000];
                    world.recv(&mut message, Rank(0), Tag(1)).unwrap();
                    assert_payload(seed, &message);
                }
            } else {
                (0..32)
                    .for_each(|seed| world.send(&payload(seed, 30_000), Rank(1), Tag(1)).unwrap());
            }
            swap(&world, 1 - weft.rank().0, 0, 8);
        }
    }) {
        assert!(outcome.stderr.is_empty(), "no link failed\n{outcome}");
    }
}

#[test]
fn when_the_last_rail_falls_silent_a_sender_and_an_idle_receiver_both_fail() {
    TwoHosts::new().set(SHORT_TIMEOUT).run(|weft| {
        let (world, peer) = (weft.world(), 1 - weft.rank().0);
        swap(&world, peer, 0, 1 << 20);
        let start = Instant::now();
        let error = if peer == 1 {
            world.recv(&mut [0u8], Rank(1), Tag(1)).unwrap();
            RAILS.iter().for_each(|rail| Fault::Drop.inject(1, rail));
            world.send(&payload(0, 1 << 20), Rank(1), Tag(2)).unwrap_err()
        } else {
            world.send(&[0u8], Rank(0), Tag(1)).unwrap();
            world.recv(&mut [0u8], Rank(0), Tag(3)).unwrap_err()
        };
        assert!(error.to_string().contains(&format!("rank {peer}")), "{error}");
        assert!(start.elapsed() < Duration::from_secs(20), "the kernel's own timeouts are longer");
        assert_eq!(weft.finalize(), Err(error));
    });
}

#[test]
fn silence_shows_even_behind_a_full_window() {
    let hosts = TwoHosts::new().set(SHORT_TIMEOUT).set("transport.tcp.socket_buffer=16KiB");
    let hosts = hosts.set("pml.progress_thread=false");
    for outcome in hosts.set("transport.tcp.interfaces=rail0").run(|weft| {
        let world = weft.world();
        swap(&world, 1 - weft.rank().0, 0, 8);
        if weft.rank() == Rank(1) {
            // It reads nothing, so its window closes.
            thread::sleep(Duration::from_secs(1));
            Fault::Drop.inject(2, RAILS[0]);
            world.recv(&mut [0u8], Rank(0), Tag(2)).unwrap_err();
        } else {
            while world.send(&[0u8; 30_000][..], Rank(1), Tag(1)).is_ok() {}
        }
        weft.finalize().unwrap_err();
    }) {
        outcome.assert_says("rank 1, tcp (rail0): connection lost: the link was silent");
    }
}
