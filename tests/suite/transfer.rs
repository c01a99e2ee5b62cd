//! Every byte arrives, at every size.

use weft_pml::{ErrorKind, Mode, Rank, Tag};
use weft_tests::{Flag, Job, scaled, traffic::*};

/// Each size once to a posted receive, and once ahead of its receive.
fn carry_each(weft: &weft_pml::Weft, mode: Mode, sizes: impl IntoIterator<Item = usize>) {
    let world = weft.world();
    for len in sizes {
        if world.rank() == Rank(0) {
            meet(&world);
            Operation::send(&world, mode, 1, 1, len).succeed();
            let early = Operation::send(&world, mode, 1, 2, len);
            meet(&world);
            early.succeed();
        } else {
            let posted = Operation::receive(&world, Rank(0), Tag(1), len);
            meet(&world);
            assert_eq!(posted.succeed().delivered, len);
            meet(&world);
            expect(&world, 0, 2, len);
        }
    }
}

#[test]
fn every_size_up_to_64_mib_arrives_whole() {
    Job::new(2).run(|weft| {
        let small = (0..scaled(300))
            .chain((1..20).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]));
        carry_each(weft, Mode::Standard, small.chain([scaled((5 << 20) + 1), scaled(64 << 20)]));
    });
}

#[test]
fn sizes_around_each_threshold_arrive_whole() {
    Job::new(2).run(|weft| {
        // The offsets straddle the room that a header's fields take from a frame.
        let offsets = [-25, -24, -17, -16, -9, -8, -7, -1, 0, 1];
        let thresholds = thresholds().into_iter().filter(|&size| size <= scaled(16 << 20));
        let sizes: Vec<usize> =
            thresholds.flat_map(|size| offsets.map(|by| size.saturating_add_signed(by))).collect();
        assert!(!sizes.is_empty());
        for mode in [Mode::Standard, Mode::Synchronous] {
            carry_each(weft, mode, sizes.iter().copied());
        }
    });
}

#[test]
#[ignore = "takes 9 GiB of memory"]
fn a_message_of_over_4_gib_arrives_whole() {
    Job::new(2).run(|weft| {
        let len = (4 << 30) + 4099;
        match weft.rank() {
            Rank(0) => send(&weft.world(), 1, 0, len),
            _ => expect(&weft.world(), 0, 0, len),
        }
    });
}

#[test]
fn eight_ranks_exchange_all_to_all() {
    Job::new(8).run(|weft| {
        let (world, me) = (weft.world(), weft.rank().0);
        for len in [SMALL, 5000, scaled(300_000)] {
            let tag = |from: u32, to: u32| (from * 8 + to) as i32;
            let sends: Vec<_> = (0..8)
                .map(|to| Operation::send(&world, Mode::Standard, to, tag(me, to), len))
                .collect();
            (0..8).for_each(|from| expect(&world, from, tag(from, me), len));
            sends.into_iter().for_each(|send| _ = send.succeed());
        }
    });
}

#[test]
fn large_messages_cross_in_both_directions_at_once() {
    Job::new(2).run(|weft| {
        let (world, peer) = (weft.world(), 1 - weft.rank().0);
        let both = |tag| {
            [
                Operation::send(&world, Mode::Standard, peer, tag, LARGE),
                Operation::receive(&world, Rank(peer), Tag(tag), LARGE),
            ]
        };
        let operations: Vec<_> = (0..scaled(24) as i32).flat_map(both).collect();
        operations.into_iter().rev().for_each(|operation| _ = operation.succeed());
    });
}

#[test]
fn a_rank_sends_to_itself_in_every_mode() {
    Job::new(2).run(|weft| {
        weft.attach_buffer(2 * LARGE).unwrap();
        for comm in [weft.world(), weft.self_comm()] {
            let me = comm.rank();
            for (mode, len) in MODES.into_iter().flat_map(|mode| SIZES.map(|len| (mode, len))) {
                let posted = Operation::receive(&comm, me, Tag(1), len);
                comm.send_in(mode, &contents(1, len), me, Tag(1)).unwrap();
                assert_eq!(posted.succeed().delivered, len);

                let early = Operation::send(&comm, mode, me.0, 2, len);
                assert!(mode != Mode::Synchronous || !early.is_complete());
                expect(&comm, me.0, 2, len);
                early.succeed();
            }
        }
    });
}

#[test]
fn truncation_fills_the_buffer_reports_both_lengths_and_leaves_the_channel_usable() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        let cases =
            SIZES[1..].iter().flat_map(|&len| [0, 1, len / 2, len - 1].map(|room| (len, room)));
        for ((len, room), posted_first) in cases.flat_map(|case| [(case, true), (case, false)]) {
            let mode = if room == 1 { Mode::Synchronous } else { Mode::Standard };
            if world.rank() == Rank(0) {
                meet(&world);
                let long = Operation::send(&world, mode, 1, 1, len);
                meet(&world);
                long.succeed();
                send(&world, 1, 1, SMALL);
                continue;
            }
            let receive = || Operation::receive(&world, Rank(0), Tag(1), room);
            let posted = posted_first.then(receive);
            meet(&world);
            meet(&world);
            let status = posted.unwrap_or_else(receive).wait();
            assert_eq!(status.error.map(|error| error.kind()), Some(ErrorKind::Truncated));
            assert_eq!((status.source, status.tag, status.sent), (Rank(0), Tag(1), len));
            assert!(status.delivered == room || !weft.limits().partial_truncation);
            expect(&world, 0, 1, SMALL);
        }
    });
}

#[test]
fn a_blocking_receive_reports_truncation_as_its_error() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        for len in [SMALL, LARGE] {
            if world.rank() == Rank(0) {
                send(&world, 1, 0, len);
                continue;
            }
            let mut bytes = [0u8; 16];
            let error = world.recv(&mut bytes[..5], Rank(0), Tag(0)).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Truncated);
            assert!(error.to_string().contains(&len.to_string()), "{error}");
            assert!(bytes[..5] == contents(0, len)[..5] || !weft.limits().partial_truncation);
            assert_eq!(bytes[5..], [0; 11]);
        }
    });
}

#[test]
fn a_completed_send_arrives_with_no_further_call_from_its_sender() {
    Job::new(2).unattended().run(|weft| {
        let world = weft.world();
        for (len, count) in SIZES.into_iter().flat_map(|len| [(len, 1), (len, 20)]) {
            let arrived = Flag::new(format!("{len}-{count}"));
            if world.rank() == Rank(0) {
                let burst: Vec<_> = (1..count)
                    .map(|tag| Operation::send(&world, Mode::Standard, 1, tag, len))
                    .collect();
                if count == 1 {
                    send(&world, 1, 1, len);
                }
                burst.into_iter().for_each(|send| _ = send.succeed());
                arrived.wait();
            } else {
                (1..count.max(2)).for_each(|tag| expect(&world, 0, tag, len));
                arrived.raise();
            }
        }
    });
}

#[test]
fn a_sleeping_rank_is_woken_by_each_protocol() {
    Job::new(2).set("pml.spin=0ns").set("pml.sleep_after=0ns").run(|weft| {
        let (world, peer) = (weft.world(), 1 - weft.rank().0);
        for round in 0..scaled(400) {
            let len = SIZES[round % 4];
            if round % 2 == peer as usize {
                expect(&world, peer, 0, len);
            } else {
                std::thread::sleep(std::time::Duration::from_micros(round as u64 % 50));
                send(&world, peer, 0, len);
            }
        }
    });
}
