//! A bad frame fails the peer that sent it, and never the process.

use weft_abi::{
    Header,
    raw::{FEATURE_GET, FEATURE_RELIABLE},
};
use weft_pml::{ErrorKind, Mode, Rank, Tag};
use weft_tests::{
    simulation::{Fabric, Simulation},
    traffic::*,
};

/// Rank 0 has a send and a receive open with rank 1 when the frame comes, and then talks to rank 2.
/// Returns whether it gave rank 1 up.
fn survive(seed: u64, header: [u64; 3], payload: Vec<u8>) -> bool {
    let fabric = Fabric { rails: 1, features: FEATURE_RELIABLE | FEATURE_GET };
    let simulation = Simulation::start(seed, 3, fabric, &["pml.unexpected_limit=8KiB"]);
    let [victim, _, bystander] = [0, 1, 2].map(|rank| simulation.ranks[rank].world());
    let open = [
        Operation::send(&victim, Mode::Synchronous, 1, 0, 3000),
        Operation::receive(&victim, Rank(1), Tag(9), 10),
    ];
    simulation.settle();
    let bytes = bytemuck::cast(header.map(u64::to_le));
    simulation.forge(1, 0, Header { bytes }, payload);
    simulation.settle();

    let receive = Operation::receive(&bystander, Rank(0), Tag(1), 3000);
    let send = Operation::send(&victim, Mode::Standard, 2, 1, 3000);
    simulation.settle();
    assert!(send.is_complete() && receive.is_complete());
    assert_eq!((send.succeed().sent, receive.succeed().sent), (3000, 3000));

    let failures = victim.weft().snapshot().failures;
    assert!(failures.iter().all(|failure| failure.starts_with("rank 1 ")), "{failures:?}");
    if !failures.is_empty() {
        for operation in open {
            assert!(operation.is_complete());
            assert_eq!(
                operation.wait().error.map(|error| error.kind()),
                Some(ErrorKind::PeerFailed)
            );
        }
    }
    !failures.is_empty()
}

#[test]
fn a_frame_of_an_unknown_kind_fails_its_sender() {
    assert!(survive(0, [63, 0, 0], Vec::new()));
}

#[test]
fn random_frames_harm_no_one_but_their_sender() {
    let mut refused = 0;
    for seed in 0..500 {
        // Mostly known kinds, early numbers and small ids, to get past the first checks.
        let mut random = fastrand::Rng::with_seed(seed);
        let kind = if random.bool() { random.u64(1..16) } else { random.u64(..256) };
        let (stamp, words) = (kind | random.u64(..3) << 8, random.usize(..5));
        let mut word = || match random.u32(..4) {
            0 => random.u64(..),
            1 => random.u64(..4000),
            _ => random.u64(..2) << 32 | random.u64(..2),
        };
        let header = [stamp, word(), word()];
        let payload = (0..words).flat_map(|_| word().to_le_bytes()).collect();
        refused += u32::from(survive(seed, header, payload));
    }
    assert!((1..500).contains(&refused), "{refused} were refused");
}

#[test]
fn a_garbled_batch_and_a_part_of_nothing_fail_their_sender() {
    // Whichever number is next, one of these has it, and the others are out of order.
    for sequence in 0..3 {
        let too_long = 9u64.to_le_bytes().repeat(2);
        assert!(survive(0, [15 | sequence << 8, 0, 1], too_long));
        assert!(survive(0, [14 | sequence << 8, 0, 0], vec![0; 8]));
    }
}
