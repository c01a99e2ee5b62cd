//! libfabric's tcp provider, which connects again after a reset and says nothing of what it has lost.

use super::{Fault, RAILS, TwoHosts};
use weft_pml::{Rank, Tag, Weft};
use weft_tests::{Flag, Job, traffic::meet};

fn over(setup: &'static str) -> TwoHosts {
    let job = Job::new(1).only(&[setup]).option("--bind=none");
    TwoHosts { job, ..TwoHosts::new() }.set("transport.ofi.domain=rail0").set("pml.peer_timeout=6s")
}

/// Rank 0 sends 1 into a connection that is then reset. Gives what rank 1 receives first.
fn lose_a_message(weft: &Weft, followed_by: &[u32]) -> Option<weft_pml::Result<u32>> {
    let (world, mut got) = (weft.world(), [0]);
    meet(&world);
    if weft.rank() == Rank(1) {
        Flag::new("met").raise();
        return Some(world.recv(&mut got, Rank(0), Tag(0)).map(|_| got[0]));
    }
    Flag::new("met").wait();
    Fault::Drop.inject(1, RAILS[0]);
    world.send(&[1u32], Rank(1), Tag(0)).unwrap();
    [1, 2].into_iter().for_each(|host| Fault::Reset.inject(host, RAILS[0]));
    Fault::Drop.heal(1, RAILS[0]);
    followed_by.iter().for_each(|&number| _ = world.send(&[number], Rank(1), Tag(0)));
    None
}

#[test]
fn in_fragment_mode_what_a_reset_has_lost_is_sent_again() {
    over("ofi-tcp").run(|weft| {
        assert!(lose_a_message(weft, &[]).is_none_or(|first| first == Ok(1)));
    });
}

#[test]
fn in_offload_mode_it_is_an_error_on_both_sides_and_no_later_message_takes_its_place() {
    over("ofi-tcp-native").run(|weft| {
        let answer = || weft.world().recv(&mut [0u32], Rank(1), Tag(0)).map(|_| 0);
        assert!(lose_a_message(weft, &[2, 3]).unwrap_or_else(answer).is_err());
        assert!(weft.finalize().is_err());
    });
}
