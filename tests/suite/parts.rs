//! An eager message of several frames means what one of a single frame would.

use weft_abi::raw::FEATURE_RELIABLE;
use weft_pml::{ErrorKind, Mode, Rank, Tag};
use weft_tests::{
    simulation::{Fabric, Simulation},
    traffic::*,
};

/// More frames than the simulated transport holds, and a short one to end with.
const LONG: usize = 20 * 1024 + 1;

/// Gives `check` a send from rank 0 with tag 1, of which the start has arrived and the end has
/// not left. Rank 1 has posted nothing.
fn in_mid_message(check: impl Fn(&Simulation, Operation)) {
    for seed in 0..30 {
        let fabric = Fabric { rails: 1, features: FEATURE_RELIABLE };
        let simulation =
            Simulation::start(seed, 2, fabric, &["transport.simulated.eager_limit=32KiB"]);
        let [from, to] = [0, 1].map(|rank| simulation.ranks[rank].world());
        let greeting = Operation::send(&from, Mode::Standard, 1, 0, 1);
        let greeted = Operation::receive(&to, Rank(0), Tag(0), 1);
        finish(&simulation, [greeting, greeted]);

        let send = Operation::send(&from, Mode::Standard, 1, 1, LONG);
        for rank in &simulation.ranks {
            (0..100).for_each(|_| rank.progress().unwrap());
        }
        let arrived = simulation.ranks[1].snapshot();
        assert!(arrived.unexpected_bytes >= LONG && arrived.unexpected_count == 0, "{arrived:?}");
        check(&simulation, send);
        assert_eq!(simulation.ranks[1].snapshot().unexpected_bytes, 0, "seed {seed}");
        simulation.finish();
    }
}

/// A wait would hang if the operation had not completed.
#[track_caller]
fn settled(simulation: &Simulation, operation: Operation) -> Operation {
    simulation.settle();
    assert!(operation.is_complete());
    operation
}

#[track_caller]
fn finish<const N: usize>(simulation: &Simulation, operations: [Operation; N]) -> [usize; N] {
    operations.map(|operation| settled(simulation, operation).succeed().delivered)
}

#[test]
fn a_receive_posted_in_mid_message_gets_all_of_it_and_not_the_next() {
    in_mid_message(|simulation, long| {
        let [from, to] = [0, 1].map(|rank| simulation.ranks[rank].world());
        let short = Operation::send(&from, Mode::Standard, 1, 1, SMALL);
        let [first, second] = [(); 2].map(|()| Operation::receive(&to, Rank::ANY, Tag(1), LONG));
        assert_eq!(finish(simulation, [first, second]), [LONG, SMALL]);
        finish(simulation, [long, short]);
    });
}

#[test]
fn a_receive_posted_in_mid_message_is_truncated_within_either_half() {
    for room in [0, 100, LONG - 100] {
        in_mid_message(|simulation, send| {
            let receive = Operation::receive(&simulation.ranks[1].world(), Rank(0), Tag(1), room);
            let status = settled(simulation, receive).wait();
            assert_eq!((status.sent, status.delivered), (LONG, room));
            assert_eq!(status.error.map(|error| error.kind()), Some(ErrorKind::Truncated));
            finish(simulation, [send]);
        });
    }
}

#[test]
fn a_send_cancelled_in_mid_message_leaves_nothing() {
    in_mid_message(|simulation, send| {
        send.cancel();
        settled(simulation, send).assert_cancelled();
        assert_eq!(simulation.ranks[1].snapshot().unexpected_count, 0);
    });
}

#[test]
fn a_cancel_in_mid_message_is_refused_once_a_receive_is_posted() {
    in_mid_message(|simulation, send| {
        send.cancel();
        let receive = Operation::receive(&simulation.ranks[1].world(), Rank(0), Tag(1), LONG);
        assert_eq!(finish(simulation, [receive, send])[0], LONG);
    });
}
