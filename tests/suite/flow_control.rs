//! A receiver bounds what it holds for unexpected messages, and no correct program deadlocks.

use std::time::{Duration, Instant};
use weft_pml::{Mode, Rank, Tag};
use weft_tests::{Flag, Job, scaled, traffic::*};

const LEN: usize = 1000;

#[test]
fn blocking_senders_stall_within_the_limit_and_then_all_arrives_in_order() {
    const LIMIT: usize = 256 << 10;
    const COUNT: i32 = 2000;
    Job::new(4).matched_by_pml().set(&format!("pml.unexpected_limit={LIMIT}")).run(|weft| {
        let world = weft.world();
        if world.rank() != Rank(0) {
            return (0..COUNT).for_each(|tag| send(&world, 0, tag, LEN));
        }
        (1..4).for_each(|from| _ = world.probe(Rank(from), Tag(0)).unwrap());
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(200) {
            assert!(world.iprobe(Rank::ANY, Tag(COUNT)).unwrap().is_none());
        }
        let has_come = |from, tag| world.iprobe(Rank(from), Tag(tag)).unwrap().is_some();
        let come = |from| (0..COUNT).take_while(|&tag| has_come(from, tag)).count();
        // Each sender's last message is only an envelope.
        let held: usize = (1..4).map(|from| (come(from) - 1) * LEN).sum();
        assert!(held <= LIMIT, "{held} bytes are held");
        for from in 1..4 {
            for tag in 0..COUNT {
                assert_eq!(
                    Operation::receive(&world, Rank(from), Tag::ANY, LEN).succeed().tag,
                    Tag(tag)
                );
            }
        }
    });
}

#[test]
fn a_flood_past_the_limit_finishes_though_its_last_message_is_received_first() {
    for (limit, len) in [("0", LEN), ("64KiB", LEN), ("64KiB", SMALL)] {
        Job::new(2).set(&format!("pml.unexpected_limit={limit}")).run(|weft| {
            let (world, last) = (weft.world(), scaled(5000).max(200) as i32);
            if world.rank() == Rank(0) {
                let sends: Vec<_> = (0..=last)
                    .map(|tag| Operation::send(&world, Mode::Standard, 1, tag, len))
                    .collect();
                sends.into_iter().for_each(|send| _ = send.succeed());
            } else {
                [last].into_iter().chain(0..last).for_each(|tag| expect(&world, 0, tag, len));
            }
        });
    }
}

#[test]
fn a_short_message_past_the_limit_is_received_while_its_sender_is_away_and_can_be_cancelled() {
    Job::new(2).matched_by_pml().unattended().set("pml.unexpected_limit=0").run(|weft| {
        let (world, received) = (weft.world(), Flag::new("received"));
        if world.rank() == Rank(1) {
            meet(&world);
            expect(&world, 0, 0, SMALL);
            received.raise();
            return meet(&world);
        }
        let [wanted, regretted] =
            [0, 1].map(|tag| Operation::send(&world, Mode::Standard, 1, tag, SMALL));
        assert!(!wanted.is_complete());
        meet(&world);
        received.wait();
        wanted.succeed();
        regretted.cancel();
        regretted.assert_cancelled();
        meet(&world);
    });
}

#[test]
fn a_backlog_past_the_limit_is_answered_though_its_receiver_stops_halfway() {
    Job::new(2).matched_by_pml().set("pml.unexpected_limit=0").run(|weft| {
        let (world, answered) = (weft.world(), Flag::new("answered"));
        if world.rank() == Rank(1) {
            meet(&world);
            (0..300).for_each(|tag| expect(&world, 0, tag, SMALL));
            answered.wait();
            return (300..600).for_each(|tag| expect(&world, 0, tag, SMALL));
        }
        let send = |tag| Operation::send(&world, Mode::Standard, 1, tag, SMALL);
        let mut sends = Vec::from_iter((0..600).map(send));
        meet(&world);
        sends.drain(..300).for_each(|send| _ = send.succeed());
        answered.raise();
        sends.into_iter().for_each(|send| _ = send.succeed());
    });
}

#[test]
fn credit_comes_back_from_received_and_from_cancelled_messages() {
    Job::new(2).matched_by_pml().set("pml.unexpected_limit=256KiB").run(|weft| {
        let (world, sent) = (weft.world(), Flag::new("sent"));
        for _ in 0..1000 {
            if world.rank() == Rank(0) {
                send(&world, 1, 0, LEN);
                let regretted = Operation::send(&world, Mode::Standard, 1, 1, LEN);
                regretted.cancel();
                regretted.assert_cancelled();
            } else {
                expect(&world, 0, 0, LEN);
            }
        }
        meet(&world);
        // With no credit left this would be a rendezvous, and would wait for ever.
        if world.rank() == Rank(0) {
            send(&world, 1, 0, LEN);
            sent.raise();
        } else {
            while !sent.is_raised() {
                weft.progress().unwrap();
            }
            expect(&world, 0, 0, LEN);
        }
    });
}
