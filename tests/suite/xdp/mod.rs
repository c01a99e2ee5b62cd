//! The xdp transport, between the network namespaces of `scripts/cluster`.
//! `scripts/test-transport xdp` runs these, with the common suite.

mod faults;
mod hindrances;
mod server;
mod weather;

use crate::{programs::play_random_programs, tcp::swap, verbs::live_counter};
use rustix::{
    process::{Signal, getpid, kill_process},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};
use std::{
    fs::{self, File},
    net::{SocketAddr, UdpSocket},
    os::fd::AsFd,
    process::Command,
    time::Duration,
};
use weft_pml::{Rank, Tag, Weft};
use weft_tests::{Cluster, Flag, Job, Outcome, Setup, artifact, run_command};

/// Ranks that are not root, with the fewest capabilities that let them set themselves up.
const CAPABLE: Cluster =
    Cluster { capabilities: "+bpf,+net_admin,+net_raw,+dac_override", ..Cluster::SWITCH };
const SERVED_ROOT: Cluster = Cluster { is_served: true, ..Cluster::SWITCH };

fn job(ranks: u32) -> Job {
    Job::new(ranks).only(&["xdp"])
}

fn with_tcp() -> Job {
    Job::new(2).only(&["xdp-tcp"])
}

/// Runs a shell's command in one of the namespaces.
fn on(namespace: &str, command: &str) -> Outcome {
    let mut enter = Command::new("nsenter");
    let outcome =
        run_command(enter.arg(format!("--net=/run/netns/{namespace}")).args(["sh", "-c", command]));
    outcome.assert_success();
    outcome
}

/// Moves this thread into one of the namespaces.
fn enter(namespace: &str) {
    let file = File::open(format!("/run/netns/{namespace}")).unwrap();
    move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
}

/// Has the middle drop what fits a `filter`. nftables' `family` is `bridge` for a switch, and `inet`
/// for a router.
fn drop_in_the_middle(family: &str, filter: &str) {
    let chain = "chain forward { type filter hook forward priority 0;";
    on("middle", &format!("nft 'table {family} fault {{ {chain} {filter} drop; }}; }}'"));
}

fn is_attached(host: &str) -> bool {
    on(host, "ip link show link0").stdout.contains("prog/xdp")
}

fn exchange(weft: &Weft, rounds: u64, len: usize) {
    (0..rounds).for_each(|seed| swap(&weft.world(), 1 - weft.rank().0, seed, len));
}

fn await_counter(weft: &Weft, name: &str, least: u64) {
    while live_counter(weft, name) < least {
        weft.world().iprobe(Rank(1 - weft.rank().0), Tag(9)).unwrap();
    }
}

/// Either of xdp and tcp may be the first to connect.
fn connect_both(weft: &Weft) {
    exchange(weft, 1, 8);
    await_counter(weft, "open_connections", 1);
    await_counter(weft, "received_by_bypass", 2);
    exchange(weft, 100, 8);
}

#[test]
fn short_messages_pass_the_kernel_by_in_either_family_and_through_a_router() {
    let routed = Cluster { options: &["--router"], ..Cluster::SERVED };
    for (cluster, family) in
        [(Cluster::SWITCH, "::/0"), (routed, "0.0.0.0/0"), (routed, "::/0"), (CAPABLE, "0.0.0.0/0")]
    {
        let job = job(2).on(cluster);
        for outcome in job.set(&format!("transport.xdp.interfaces={family}")).run(|weft| {
            exchange(weft, 1000, 101);
            // A packet that a busy peer is slow to ack goes again through the kernel.
            assert!(live_counter(weft, "sent_by_bypass") >= 1000);
            assert!(live_counter(weft, "received_by_bypass") >= 1000);
            assert_eq!(
                live_counter(weft, "received_by_kernel") + live_counter(weft, "packets_rejected"),
                0
            );
        }) {
            assert!(outcome.stderr.is_empty(), "{outcome}");
        }
    }
}

#[test]
fn the_kernel_takes_what_the_bypass_has_sent() {
    for family in ["0.0.0.0/0", "::/0"] {
        // The namespace of a user allows no XDP.
        let without =
            r#"[ "$PMI_RANK" = 0 ] && exec "$@"; exec unshare --user --map-root-user "$@""#;
        let job = job(2)
            .under(&["sh", "-c", without, "sh"])
            .set(&format!("transport.xdp.interfaces={family}"));
        job.run(|weft| {
            (0..1400).step_by(7).for_each(|len| exchange(weft, 1, len));
            let counts = ["sent_by_bypass", "received_by_kernel"]
                .map(|name| live_counter(weft, name) >= 200);
            assert_eq!(counts, [weft.rank() == Rank(0), weft.rank() == Rank(1)]);
            assert!(live_counter(weft, "packets_repeated") < 100, "the kernel has dropped them");
        });
    }
}

#[test]
fn long_messages_take_tcp() {
    for outcome in with_tcp().option("--explain").run(|weft| {
        connect_both(weft);
        let by_tcp = || live_counter(weft, "bytes_received");
        let before = by_tcp();
        exchange(weft, 100, 4000);
        assert_eq!(by_tcp(), before);
        exchange(weft, 1, 1 << 20);
        assert!(by_tcp() >= before + (1 << 20));
    }) {
        outcome.assert_says("rank 0 to rank 1: xdp on link0 with bypass, queue 0 in copy mode");
        outcome.assert_says("rank 0 to rank 1:   and tcp on link0, above 98304 bytes");
    }
}

#[test]
fn it_is_used_only_when_named() {
    let plugins = artifact("weft").with_file_name("");
    // That variable begins the settings of the command line, `--transports` among them.
    let by_default = job(2).env("WEFT_PLUGIN_PATH", plugins).under(&["env", "-u", "_WEFT_SET_0"]);
    for outcome in by_default.launch_program(artifact("weft"), ["explain", "--as-rank"]) {
        outcome
            .assert_success()
            .assert_says("rank 0 to rank 1: tcp on link0")
            .assert_says("not xdp: ");
    }
}

#[test]
fn random_programs_fit_the_model_with_four_ranks_a_host_on_any_number_of_queues() {
    let crowded = |options, base| Cluster { options, ranks_per_host: 4, ..base };
    play_random_programs(job(8).on(crowded(&[], Cluster::SWITCH)), 20);
    play_random_programs(job(8).on(crowded(&["--queues", "4"], Cluster::SWITCH)), 20);
    play_random_programs(job(8).on(crowded(&["--queues", "2", "--router"], Cluster::SERVED)), 20);
}

#[test]
fn explain_says_which_ranks_have_the_bypass_and_why_the_others_have_not() {
    let cluster = Cluster { options: &["--queues", "2"], ranks_per_host: 3, ..Cluster::SWITCH };
    for outcome in job(4).on(cluster).launch_program(artifact("weft"), ["explain", "--as-rank"]) {
        let to_other_host = |text: &str| {
            let start = format!("to rank 3: xdp on link0 with {text}");
            outcome.assert_success().stdout.matches(&start).count()
        };
        let reason =
            "no bypass, other ranks have all 2 of its queues: add queues with `ethtool -L link0`";
        assert_eq!(
            ["bypass, queue 0", "bypass, queue 1", reason].map(to_other_host),
            [1; 3],
            "{outcome}"
        );
    }
}

#[test]
fn the_plugin_passes_the_conformance_kit_between_hosts() {
    for setup in Setup::selected().into_iter().filter(|setup| setup.transport == "xdp") {
        let Some(cluster) = setup.cluster.filter(|_| Cluster::is_possible()) else { continue };
        let words = cluster.around(3);
        let mut check = Command::new(&words[0]);
        check
            .args(&words[1..])
            .arg(artifact("weft"))
            .args(["plugin", "check"])
            .arg(artifact(setup.plugin));
        check
            .arg("--under")
            .arg(Cluster::on_host())
            .args(["--set", "transport.xdp.interfaces=^lo"]);
        let outcome = run_command(&mut check);
        outcome.assert_success().assert_says("24 passed");
        assert!(!outcome.stderr.contains("no bypass on link0"), "{outcome}");
    }
}

/// The UDP ports that are open on this rank's host.
fn open_ports() -> Vec<u16> {
    let table = fs::read_to_string("/proc/self/net/udp").unwrap();
    let port =
        |row: &str| u16::from_str_radix(row.split_whitespace().nth(1)?.split(':').nth(1)?, 16).ok();
    table.lines().filter(|row| !row.contains("0100007F:")).filter_map(port).collect()
}

#[test]
fn other_traffic_passes_untouched_and_stray_packets_change_nothing() {
    job(2).set("transport.xdp.first_port=7000").run(|weft| {
        exchange(weft, 1, 8);
        assert_eq!(open_ports(), [7000]);
        let (me, peer) = (weft.rank().0 + 1, 2 - weft.rank().0);
        // The same port on another address, and another port on the same.
        on(&format!("host{me}"), &format!("ip address add 10.1.0.10{me}/24 dev link0"));
        let places = |host| {
            [
                format!("10.1.0.10{host}:7000"),
                format!("10.1.0.{host}:7001"),
                format!("[fd01::{host}]:7001"),
            ]
        };
        let sockets = places(me).map(|place| UdpSocket::bind(place).unwrap());
        exchange(weft, 1, 8);
        for (socket, theirs) in sockets.iter().zip(places(peer)) {
            socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
            // The longer comes in fragments.
            for len in [100, 5000] {
                socket.send_to(&vec![7; len], theirs.parse::<SocketAddr>().unwrap()).unwrap();
                assert_eq!(socket.recv(&mut [0; 8000]).unwrap(), len);
            }
        }
        let mut random = fastrand::Rng::with_seed(me.into());
        for round in 0..200 {
            let mut packet: Vec<_> = (0..round * 13).map(|_| random.u8(..)).collect();
            // They claim to be the peer's.
            packet
                .iter_mut()
                .skip(8)
                .zip((me - 1).to_le_bytes())
                .for_each(|(byte, label)| *byte = label);
            sockets[1].send_to(&packet, format!("10.1.0.{peer}:7000")).unwrap();
            exchange(weft, 1, 3000);
        }
        await_counter(weft, "packets_rejected", 200);
        exchange(weft, 1, 8);
        assert_eq!(live_counter(weft, "connections"), 1);
    });
}

#[test]
fn the_program_stays_until_its_last_user_has_gone_even_by_a_kill() {
    for base in [Cluster::SWITCH, SERVED_ROOT] {
        let cluster = Cluster { options: &["--queues", "2"], ranks_per_host: 2, ..base };
        let outcomes = job(3).on(cluster).keep_going().launch(|| {
            let weft = Weft::init().unwrap();
            let turn = |rank| Flag::new(format!("rank {rank} dies"));
            if weft.rank() != Rank(2) {
                turn(weft.rank().0).wait();
                kill_process(getpid(), Signal::KILL).unwrap();
            }
            for rank in 0..2 {
                assert!(is_attached("host1"));
                turn(rank).raise();
                weft.world().recv(&mut [0u8], Rank(rank), Tag(0)).unwrap_err();
            }
            while is_attached("host1") {}
            weft.finalize().unwrap_err();
            while is_attached("host2") {}
        });
        outcomes.iter().for_each(|outcome| _ = outcome.assert_finished(1));
    }
}

#[test]
fn the_queue_of_a_killed_rank_goes_to_the_next_one_on_its_port() {
    let cluster = Cluster { options: &["--queues", "2"], ranks_per_host: 2, ..Cluster::SWITCH };
    let outcomes =
        job(2).on(cluster).keep_going().set("transport.xdp.first_port=7000").launch(|| {
            let weft = Weft::init().unwrap();
            if weft.rank() == Rank(1) {
                kill_process(getpid(), Signal::KILL).unwrap();
            }
            weft.world().recv(&mut [0u8], Rank(1), Tag(0)).unwrap_err();
            let mut binds = [7000, 7001]
                .into_iter()
                .cycle()
                .flat_map(|port| UdpSocket::bind(("10.1.0.1", port)));
            weft_xdp_socket::Bypass::open("link0", &[binds.next().unwrap()], "/run/none".as_ref())
                .unwrap();
        });
    outcomes.iter().for_each(|outcome| _ = outcome.assert_finished(1));
}
