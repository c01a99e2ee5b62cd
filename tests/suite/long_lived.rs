//! Tags and contexts are finite, and a job may run for long enough to go round them.

use std::{sync::Arc, thread};
use weft_pml::{
    Comm, ErrorKind, Group, Rank, Tag, Weft,
    raw::{self, Buffer, Chain, Collective, Root},
};
use weft_tests::{Job, simulation::Noticeboard, traffic::*};

const NOTHING: Collective<'static> = Collective::Neighbors { send: &[], recv: &[] };
/// With native matching, the tags of each kind of collective.
const TAGS: u32 = 1 << 21;

/// Records two broadcasts, and starts them in a different order on each rank.
fn broadcasts_stay_apart(record: impl FnOnce(&Comm, [Collective<'_>; 2]) -> [Chain; 2]) {
    Job::new(2).except(&["shm-pipelined", "tcp", "mx"]).run(|weft| {
        let is_root = weft.rank() == Rank(0);
        let mut words = if is_root { [1u64, 2] } else { [0, 0] };
        let broadcasts = words.each_mut().map(|word| Collective::Broadcast {
            buffer: Buffer::bytes(std::ptr::from_mut(word).cast(), 8),
            root: Root::Rank(Rank(0)),
        });
        let mut chains = record(&weft.world(), broadcasts);
        chains.rotate_left(is_root.into());
        // SAFETY: `words` outlives the waits.
        let requests = chains.map(|chain| unsafe { raw::start_chain(weft, Arc::new(chain)) });
        for request in requests {
            let status = raw::wait(weft, request.unwrap()).unwrap();
            assert_eq!((status.error, status.context), (None, weft.world().context()));
        }
        assert_eq!(words, [1, 2]);
    });
}

#[test]
fn a_persistent_collective_is_not_mistaken_for_one_made_millions_of_calls_later() {
    broadcasts_stay_apart(|world, [old, new]| {
        let old = old.record_persistent(world).unwrap();
        // SAFETY: it has no buffers.
        (1..TAGS).for_each(|_| unsafe { NOTHING.run(world) }.unwrap());
        [old, new.record(world).unwrap()]
    });
}

#[test]
fn two_persistent_collectives_made_millions_of_calls_apart_are_not_confused() {
    broadcasts_stay_apart(|world, [old, new]| {
        let old = old.record_persistent(world).unwrap();
        (1..TAGS).for_each(|_| drop(NOTHING.record_persistent(world).unwrap()));
        [old, new.record_persistent(world).unwrap()]
    });
}

#[test]
fn the_tag_of_an_unfinished_collective_is_not_given_out_again() {
    Job::new(2).only(&["mx-native"]).run(|weft| {
        let world = weft.world();
        let barrier = || {
            let chain = Arc::new(Collective::Barrier.record(&world).unwrap());
            // SAFETY: it has no buffers.
            unsafe { raw::start_chain(weft, chain) }.unwrap()
        };
        if weft.rank() == Rank(1) {
            expect(&world, 0, 0, 0);
            raw::wait(weft, barrier()).unwrap();
            return;
        }
        let unfinished = barrier();
        let refusal = (0..TAGS).find_map(|_| NOTHING.record(&world).err());
        assert_eq!(refusal.map(|error| error.kind()), Some(ErrorKind::Limit));
        send(&world, 1, 0, 0);
        raw::wait(weft, unfinished).unwrap();
        NOTHING.record(&world).unwrap();
    });
}

/// Runs `body` on a communicator of three ranks, each a thread. Their job has so many ranks that
/// native matching leaves each only 32 contexts to lead.
fn with_few_contexts(body: impl Fn(&Comm) + Sync) {
    for outcome in Job::new(1).only(&["mx-native"]).launch(|| {
        let board = Noticeboard::default();
        let ranks = [0, 1, 2]
            .map(|rank| Weft::builder().launcher(board.launcher(rank, 1 << 16)).init().unwrap());
        let group = Group::from_world_ranks(vec![0, 1, 2]);
        let three = |weft: &Weft| weft.world().create_group(&group, Tag(0)).unwrap().unwrap();
        thread::scope(|scope| ranks.iter().for_each(|weft| _ = scope.spawn(|| body(&three(weft)))));
    }) {
        outcome.assert_success().assert_finished(1);
    }
}

#[test]
fn communicators_that_were_freed_leave_their_contexts_to_others() {
    with_few_contexts(|three| {
        let Rank(rank) = three.rank();
        for _ in 0..100 {
            three.dup().unwrap().barrier().unwrap();
            three.create(three.group()).unwrap().unwrap();
            three.create_group(three.group(), Tag(0)).unwrap().unwrap();
            // Its leader is in none of the parts.
            three.split((rank != 0).then_some(0), 0).unwrap();
            let side = three.split(Some(rank.min(1)), 0).unwrap().unwrap();
            let bridge = (three, Rank(1 - rank.min(1)));
            let joined = side.connect(Rank(0), Some(bridge), Tag(0)).unwrap();
            joined.dup().unwrap().merge(rank == 0).unwrap().barrier().unwrap();
            three.weft().self_comm().dup().unwrap();
        }
    });
}

#[test]
fn a_context_that_one_member_still_uses_is_not_given_out_again() {
    with_few_contexts(|three| {
        // The first contexts are never used again in any case.
        (0..20).for_each(|_| drop(three.dup().unwrap()));
        let [held, posted, recorded] = [(); 3].map(|()| three.dup().unwrap());
        let in_use = [&held, &posted, &recorded].map(Comm::context);
        let receive = posted.irecv(vec![0u8], Rank::ANY, Tag::ANY).unwrap();
        let chain = Collective::Barrier.record_persistent(&recorded).unwrap();
        drop((posted, recorded));
        let kept = (three.rank() == Rank(2)).then_some((held, receive, chain));
        for _ in 0..100 {
            assert!(!in_use.contains(&three.dup().unwrap().context()));
        }
        drop(kept);
    });
}

#[test]
fn too_many_live_communicators_are_an_error_until_some_are_freed() {
    with_few_contexts(|three| {
        let live: Vec<_> = (0..40).map_while(|_| three.dup().ok()).collect();
        assert!((28..32).contains(&live.len()), "{} were made", live.len());
        drop(live);
        three.barrier().unwrap();
        three.dup().unwrap().barrier().unwrap();
    });
}
