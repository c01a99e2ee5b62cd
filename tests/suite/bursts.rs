//! A long burst of sends to one peer may share frames, and means what the sends would one by one.

use weft_abi::raw::FEATURE_RELIABLE;
use weft_pml::{Comm, Mode, Rank, Tag, raw};
use weft_tests::{
    Job,
    simulation::{Fabric, Simulation},
    traffic::*,
};

/// Mostly short enough for a batch, now and then not.
fn length(random: &mut fastrand::Rng) -> usize {
    if random.u32(..12) == 0 { random.usize(..3000) } else { random.usize(..=57) }
}

/// Two communicators of the same ranks.
fn channels(world: &Comm) -> [Comm; 2] {
    [world.clone(), raw::side_channel(world, 1)]
}

/// The simulated transport answers busy and pending at random.
#[test]
fn a_burst_arrives_in_order_and_any_send_in_it_can_be_cancelled() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let fabric = Fabric { rails: 1, features: FEATURE_RELIABLE };
        let limit = ["pml.unexpected_limit=32KiB", "pml.unexpected_limit=64MiB"][random.usize(..2)];
        let simulation = Simulation::start(seed, 2, fabric, &[limit]);
        let [from, to] = [0, 1].map(|rank| channels(&simulation.ranks[rank].world()));
        let greeting = Operation::send(&from[0], Mode::Standard, 1, 0, 1);
        let greeted = Operation::receive(&to[0], Rank(0), Tag(0), 1);
        simulation.settle();
        assert!(greeting.is_complete() && greeted.is_complete());

        let plan: Vec<_> = (0..60)
            .map(|tag| (tag, usize::from(random.u32(..8) == 0), length(&mut random)))
            .collect();
        let start = |&(tag, channel, len): &(i32, usize, usize)| {
            Operation::send(&from[channel], Mode::Standard, 1, tag, len)
        };
        let mut sends: Vec<_> = plan.iter().map(start).collect();
        let unwanted = random.usize(..plan.len());
        let cancelled = sends.remove(unwanted);
        cancelled.cancel();
        (0..3).for_each(|_| simulation.settle());
        assert!(cancelled.is_complete(), "seed {seed}");
        cancelled.assert_cancelled();

        for &(tag, channel, len) in plan.iter().filter(|(tag, ..)| *tag != unwanted as i32) {
            let receive = Operation::receive(&to[channel], Rank(0), Tag::ANY, len);
            if !receive.is_complete() {
                simulation.settle();
            }
            assert!(receive.is_complete(), "seed {seed}, tag {tag}");
            let status = receive.succeed();
            assert_eq!((status.tag, status.sent), (Tag(tag), len), "seed {seed}");
        }
        simulation.settle();
        assert!(sends.iter().all(Operation::is_complete), "seed {seed}");
        [greeting, greeted].into_iter().chain(sends).for_each(|it| _ = it.succeed());
        simulation.finish();
    }
}

#[test]
fn bursts_longer_than_a_transport_takes_arrive_in_order() {
    Job::new(2).run(|weft| {
        let (world, mut random) = (weft.world(), fastrand::Rng::with_seed(1));
        for count in [5, 21, 3000] {
            let lengths: Vec<_> = (0..count).map(|tag| (tag, length(&mut random))).collect();
            meet(&world);
            if world.rank() == Rank(0) {
                let start = |&(tag, len): &_| Operation::send(&world, Mode::Standard, 1, tag, len);
                let sends: Vec<_> = lengths.iter().map(start).collect();
                sends.into_iter().for_each(|send| _ = send.succeed());
            } else {
                for (tag, len) in lengths {
                    let status = Operation::receive(&world, Rank(0), Tag::ANY, len).succeed();
                    assert_eq!((status.tag, status.sent), (Tag(tag), len));
                }
            }
        }
    });
}
