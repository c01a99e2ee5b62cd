//! Probes and matched probes.

use weft_pml::{Mode, Rank, Tag};
use weft_tests::{Job, traffic::*};

#[test]
fn a_probe_describes_the_next_message_and_leaves_it() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        assert!(world.iprobe(Rank::ANY, Tag(99)).unwrap().is_none());
        for (tag, len) in (0..).zip(SIZES) {
            if world.rank() == Rank(0) {
                send(&world, 1, tag, len);
                continue;
            }
            let waited = world.probe(Rank::ANY, Tag::ANY).unwrap();
            let polled = world.iprobe(Rank(0), Tag(tag)).unwrap().unwrap();
            for status in [waited, polled] {
                assert_eq!((status.source, status.tag, status.sent), (Rank(0), Tag(tag), len));
            }
            assert!(world.iprobe(Rank(1), Tag::ANY).unwrap().is_none());
            expect(&world, 0, tag, len);
        }
    });
}

#[test]
fn polling_with_iprobe_alone_makes_progress() {
    Job::new(2).run(|weft| {
        let (world, peer) = (weft.world(), 1 - weft.rank().0);
        let send = Operation::send(&world, Mode::Standard, peer, 0, LARGE);
        while world.iprobe(Rank(peer), Tag(0)).unwrap().is_none() {}
        expect(&world, peer, 0, LARGE);
        send.succeed();
    });
}

#[test]
fn a_matched_probe_hides_its_message_from_everyone_else() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        for (len, mode) in
            SIZES.into_iter().flat_map(|len| [(len, Mode::Standard), (len, Mode::Synchronous)])
        {
            if world.rank() == Rank(0) {
                let sends =
                    [len, len + 1, len + 2].map(|len| Operation::send(&world, mode, 1, 0, len));
                sends.into_iter().for_each(|send| _ = send.succeed());
                continue;
            }
            let first = world.mprobe(Rank::ANY, Tag::ANY).unwrap();
            assert_eq!(world.probe(Rank(0), Tag(0)).unwrap().sent, len + 1);
            let second = world.improbe(Rank(0), Tag(0)).unwrap().unwrap();
            expect(&world, 0, 0, len + 2);
            for (message, len) in [(second, len + 1), (first, len)] {
                assert_eq!(message.status().sent, len);
                let mut bytes = vec![0u8; len];
                assert_eq!(message.recv(&mut bytes).unwrap().delivered, len);
                assert!(bytes == contents(0, len));
            }
        }
    });
}
