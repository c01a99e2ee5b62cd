//! Links that change or fail under a running job.

use super::{connect_both, drop_in_the_middle, exchange, job, on, with_tcp};
use crate::verbs::live_counter;
use weft_pml::{Rank, Tag, Weft};
use weft_tests::{Cluster, Flag};

const SHORT_TIMEOUT: &str = "pml.peer_timeout=3s";
const ROUTED: Cluster = Cluster { options: &["--router"], ..Cluster::SWITCH };
const BLOCKED: &str = "does not: open those ports in the firewalls, and see that every link";

/// Runs `change` once, while both ranks wait.
fn meanwhile(weft: &Weft, name: &str, change: impl FnOnce()) {
    let [ready, done] = ["ready", "done"].map(|state| Flag::new(format!("{name} {state}")));
    if weft.rank() == Rank(0) {
        ready.wait();
        change();
        done.raise();
    } else {
        ready.raise();
        done.wait();
    }
}

#[test]
fn a_smaller_mtu_anywhere_on_the_way_gives_shorter_packets_and_a_warning() {
    for (family, namespace, port) in [
        ("0.0.0.0/0", "host1", "link0"),
        ("0.0.0.0/0", "middle", "port2"),
        ("::/0", "middle", "port2"),
    ] {
        let job =
            job(2).on(ROUTED).set(&format!("transport.xdp.interfaces={family}")).set(SHORT_TIMEOUT);
        for outcome in job.run(|weft| {
            exchange(weft, 3, 3000);
            meanwhile(weft, "mtu", || _ = on(namespace, &format!("ip link set {port} mtu 1300")));
            exchange(weft, 50, 3000);
        }) {
            outcome.assert_says(
                "has fallen from 1500 to 1300: using shorter packets; give every link",
            );
        }
    }
}

#[test]
fn hosts_with_jumbo_frames_or_unequal_mtus_keep_the_bypass() {
    let mtus = r#"ip -n host1 link set link0 mtu 9000; ip -n middle link set port1 mtu 9000
                  ip -n host2 link set link0 mtu 1280; exec "$@""#;
    for outcome in job(2).within(&["sh", "-c", mtus, "sh"]).run(|weft| {
        exchange(weft, 100, 2000);
        assert!(live_counter(weft, "sent_by_bypass") >= 200);
    }) {
        assert!(outcome.stderr.is_empty(), "{outcome}");
    }
}

#[test]
fn tcp_takes_over_where_udp_is_blocked_from_the_start_or_later() {
    for is_blocked_at_first in [true, false] {
        for outcome in with_tcp().on(ROUTED).set(SHORT_TIMEOUT).run(|weft| {
            if !is_blocked_at_first {
                connect_both(weft);
            }
            meanwhile(weft, "block", || drop_in_the_middle("inet", "meta l4proto udp"));
            exchange(weft, 10, 8);
            exchange(weft, 2, 1 << 20);
            // Long enough for the first attempt to be given up.
            std::thread::sleep(std::time::Duration::from_millis(1500));
            exchange(weft, 10, 8);
        }) {
            outcome.assert_says(if is_blocked_at_first {
                "does not answer on xdp"
            } else {
                BLOCKED
            });
        }
    }
}

#[test]
fn without_tcp_a_blocked_or_silent_link_is_an_error() {
    for (filter, cause) in [("meta l4proto udp", BLOCKED), ("", "silent")] {
        job(2)
            .on(ROUTED)
            .set(SHORT_TIMEOUT)
            .run(|weft| {
                let (world, peer) = (weft.world(), Rank(1 - weft.rank().0));
                exchange(weft, 3, 8);
                meanwhile(weft, "block", || drop_in_the_middle("inet", filter));
                // One rank has a packet out, and the other is idle.
                let sent = (peer == Rank(1)).then(|| world.send(&[0u8], peer, Tag(1)));
                let error = sent
                    .unwrap_or(Ok(()))
                    .and_then(|()| world.recv(&mut [0u8], peer, Tag(2)))
                    .unwrap_err();
                assert!(error.to_string().contains(&format!("rank {}", peer.0)), "{error}");
                println!("{error}");
                weft.finalize().unwrap_err();
            })
            .iter()
            .for_each(|outcome| _ = outcome.assert_says(cause));
    }
}

#[test]
fn a_lost_message_is_sent_again_while_its_sender_computes() {
    job(2).on(ROUTED).run(|weft| {
        let (world, arrived) = (weft.world(), Flag::new("arrived"));
        exchange(weft, 3, 8);
        // Long enough for the service thread to find nothing under way.
        std::thread::sleep(std::time::Duration::from_millis(50));
        meanwhile(weft, "block", || drop_in_the_middle("inet", "meta l4proto udp"));
        if weft.rank() == Rank(0) {
            world.send(&[7u8], Rank(1), Tag(1)).unwrap();
            on("middle", "nft flush ruleset");
            arrived.wait();
            assert!(live_counter(weft, "packets_repeated") > 0);
        } else {
            world.recv(&mut [0u8], Rank(0), Tag(1)).unwrap();
            arrived.raise();
        }
    });
}

#[test]
fn a_new_ethernet_address_is_followed() {
    job(2).run(|weft| {
        exchange(weft, 3, 8);
        meanwhile(weft, "address", || {
            // The switch learns it, and drops frames for the old one.
            let old = on("host2", "ip -brief link show link0")
                .stdout
                .split_whitespace()
                .nth(2)
                .unwrap()
                .to_owned();
            drop_in_the_middle("bridge", &format!("ether daddr {old}"));
            on("host2", "ip link set link0 address 02:00:00:00:00:77");
            on("host1", "ip neighbour flush all");
        });
        exchange(weft, 2000, 8);
        assert!(live_counter(weft, "packets_repeated") < 1000);
    });
}

#[test]
fn short_packets_do_not_overtake_a_train_in_the_kernels_queue() {
    const ROUNDS: u64 = 300;
    let queue =
        r#"tc -n host1 qdisc add dev link0 root tbf rate 200mbit burst 4kb limit 4mb; exec "$@""#;
    job(2).within(&["sh", "-c", queue, "sh"]).run(|weft| {
        let len = 30_000;
        for _ in 0..ROUNDS {
            match weft.rank() {
                Rank(0) => weft.world().send(&vec![7u8; len], Rank(1), Tag(1)).unwrap(),
                _ => _ = weft.world().recv(&mut vec![0u8; len], Rank(0), Tag(1)).unwrap(),
            }
            exchange(weft, 1, 8);
        }
        let repeated = live_counter(weft, "packets_repeated");
        assert!(repeated < 2 * ROUNDS, "{repeated} packets looked lost");
    });
}
