//! Faults on real links, under checked traffic.

use super::{
    SHORT_TIMEOUT, TwoHosts,
    network::{self, Fault, RAILS},
    warnings,
};
use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};
use weft_pml::{Mode, Rank, Tag, Weft};
use weft_tests::{assert_payload, payload, repeats};

/// The lengths of a round's messages, from empty to several fragments.
fn lengths(round: u64) -> Vec<usize> {
    let mut random = fastrand::Rng::with_seed(round);
    let limits = [1, 100, 100, 100, 5000, 90_000, 300_000, 2 << 20];
    let mut length = |_| {
        let limit = limits[random.usize(..limits.len())];
        random.usize(..limit)
    };
    (0..16).map(&mut length).collect()
}

/// Rounds of messages both ways, while rank 0 runs `faults` beside them. All have one tag, so a
/// lost, repeated or overtaken message shows in the next one's length or content.
fn with_traffic(weft: &Weft, faults: impl FnOnce(&Rounds) + Send) {
    let (world, rank, rounds) = (weft.world(), weft.rank().0, Rounds::default());
    let peer = Rank(1 - rank);
    thread::scope(|scope| {
        let injector = (rank == 0).then(|| scope.spawn(|| faults(&rounds)));
        for round in 0.. {
            let messages =
                |sender: u32| (round * 64 + u64::from(sender) * 32..).zip(lengths(round));
            let send = |(seed, len)| world.isend(payload(seed, len), peer, Tag(0)).unwrap();
            let sends: Vec<_> = messages(rank).map(send).collect();
            for (seed, len) in messages(peer.0) {
                let mut message = vec![0u8; len];
                assert_eq!(world.recv(&mut message, peer, Tag(0)).unwrap().sent, len);
                assert_payload(seed, &message);
            }
            sends.into_iter().for_each(|send| _ = send.wait().1.unwrap());
            let mut last = [u8::from(injector.as_ref().is_some_and(|thread| thread.is_finished()))];
            match rank {
                0 => world.send_in(Mode::Synchronous, &last, peer, Tag(0)).unwrap(),
                _ => _ = world.recv(&mut last, peer, Tag(0)).unwrap(),
            }
            rounds.0.fetch_add(1, Relaxed);
            if last == [1] {
                break;
            }
        }
    });
    assert!(world.iprobe(peer, Tag::ANY).unwrap().is_none(), "a message came twice");
}

#[derive(Default)]
struct Rounds(AtomicU64);

impl Rounds {
    /// Waits until whole rounds have passed, which began after this call.
    fn await_more(&self) {
        await_growth("rounds", 3, || self.0.load(Relaxed));
    }
}

fn await_growth(what: &str, by: u64, count: impl Fn() -> u64) {
    let (start, target) = (Instant::now(), count() + by);
    while count() < target {
        assert!(start.elapsed() < Duration::from_secs(40), "{what} came to a halt");
        thread::sleep(Duration::from_millis(2));
    }
}

/// Waits until `rail` carries messages: more than a dead connection's buffers could hold.
fn await_use(rail: &str) {
    await_growth(rail, 8 << 20, || network::bytes_received(rail));
}

#[test]
fn seeded_faults_lose_repeat_and_reorder_nothing() {
    let count = repeats(12, 200);
    let mut hosts = TwoHosts::new().set(SHORT_TIMEOUT);
    hosts.job = hosts.job.time_limit(Duration::from_secs(90 + 5 * count));
    for outcome in hosts.run(|weft| {
        with_traffic(weft, |rounds| {
            for seed in 0..count {
                let mut random = fastrand::Rng::with_seed(seed);
                let fault = Fault::ALL[seed as usize % Fault::ALL.len()];
                let (host, rail) = (random.u32(1..=2), RAILS[random.usize(..2)]);
                RAILS.into_iter().for_each(await_use);
                thread::sleep(Duration::from_micros(random.u64(..20_000)));
                println!("fault {seed}: {fault:?} of {rail} on host {host}");
                fault.inject(host, rail);
                // Most last until the other rail has taken over. The rest end at any moment.
                match random.u8(..4) {
                    0 => thread::sleep(Duration::from_millis(random.u64(..700))),
                    _ => rounds.await_more(),
                }
                fault.heal(host, rail);
            }
            RAILS.into_iter().for_each(await_use);
        });
    }) {
        let warned = [0, 1].map(|rank| warnings(&outcome, rank) as u64);
        println!("{count} faults, and by rank {warned:?} warnings");
        assert!(warned.iter().all(|warned| (count / 4..=count).contains(warned)), "{outcome}");
    }
}

#[test]
fn a_long_outage_gives_one_warning_and_the_rail_is_used_again() {
    for outcome in TwoHosts::new().set(SHORT_TIMEOUT).run(|weft| {
        with_traffic(weft, |rounds| {
            RAILS.into_iter().for_each(await_use);
            Fault::Drop.inject(1, RAILS[0]);
            rounds.await_more();
            // Long enough for several attempts to reconnect.
            thread::sleep(Duration::from_secs(3));
            Fault::Drop.heal(1, RAILS[0]);
            await_use(RAILS[0]);
        });
    }) {
        assert_eq!([0, 1].map(|rank| warnings(&outcome, rank)), [1, 1], "{outcome}");
        outcome.assert_says(RAILS[0]);
    }
}

#[test]
fn the_only_rail_survives_resets() {
    TwoHosts::new().set("transport.tcp.interfaces=rail0").run(|weft| {
        with_traffic(weft, |rounds| {
            for host in [1, 2].repeat(5) {
                rounds.await_more();
                Fault::Reset.inject(host, RAILS[0]);
            }
            rounds.await_more();
        });
    });
}
