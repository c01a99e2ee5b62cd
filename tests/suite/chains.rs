//! Requests made of rounds.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};
use weft_pml::{
    Error, ErrorKind, Rank, Status, Tag, Weft,
    raw::{self, Buffer, Chain},
};
use weft_tests::{Job, traffic::*};

fn buffer_of(word: &AtomicU64) -> Buffer<'static> {
    Buffer::bytes(word.as_ptr().cast(), 8)
}

fn run_chain(weft: &Weft, chain: &Arc<Chain>) -> Status {
    // SAFETY: each test's words outlive its chain, and only the chain's steps touch them meanwhile.
    raw::wait(weft, unsafe { raw::start_chain(weft, chain.clone()) }.unwrap()).unwrap()
}

#[test]
fn each_round_starts_when_the_one_before_has_ended_and_a_chain_runs_again() {
    Job::new(2).run(|weft| {
        let (world, word) = (weft.world(), Arc::new(AtomicU64::new(0)));
        let peer = Rank(1 - world.rank().0);
        let mut chain = Chain::new();
        for turn in 0..10 {
            if turn % 2 == world.rank().0 {
                let counted = word.clone();
                chain.local(move || Ok(_ = counted.fetch_add(1, Relaxed)));
                chain.send(&world, buffer_of(&word), peer, Tag(turn as i32));
            } else {
                chain.recv(&world, buffer_of(&word), peer, Tag::ANY);
            }
            chain.next_round();
        }
        let chain = Arc::new(chain);
        for total in [10, 20] {
            let status = run_chain(weft, &chain);
            assert_eq!((status.source, status.tag), (peer, Tag(8 + peer.0 as i32)));
            assert_eq!(word.load(Relaxed), total);
        }
    });
}

#[test]
fn a_chain_advances_while_its_rank_waits_for_something_else() {
    Job::new(2).run(|weft| {
        let (world, word) = (weft.world(), AtomicU64::new(0));
        if world.rank() == Rank(0) {
            send(&world, 1, 1, 8);
            expect(&world, 1, 1, 8);
            return send(&world, 1, 2, 0);
        }
        let mut echo = Chain::new();
        echo.recv(&world, buffer_of(&word), Rank(0), Tag(1));
        echo.next_round();
        echo.send(&world, buffer_of(&word), Rank(0), Tag(1));
        // SAFETY: the word outlives the chain.
        let id = unsafe { raw::start_chain(weft, Arc::new(echo)) }.unwrap();
        expect(&world, 0, 2, 0);
        assert!(raw::wait(weft, id).unwrap().error.is_none());
    });
}

#[test]
fn a_failed_step_ends_its_chain() {
    Job::new(1).once().run(|weft| {
        let (world, word) = (weft.world(), AtomicU64::new(0));
        let mut chain = Chain::new();
        chain.local(|| Err(Error::new(ErrorKind::Other, "the step objects")));
        chain.next_round();
        chain.send(&world, buffer_of(&word), Rank(0), Tag(0));
        let error = run_chain(weft, &Arc::new(chain)).error.unwrap();
        assert_eq!(error.to_string(), "the step objects");
        assert!(world.iprobe(Rank::ANY, Tag::ANY).unwrap().is_none());
    });
}

#[test]
fn a_chain_of_very_many_rounds_needs_no_deep_stack() {
    Job::new(1).once().run(|weft| {
        let (count, mut chain) = (Arc::new(AtomicU64::new(0)), Chain::new());
        for _ in 0..100_000 {
            let count = count.clone();
            chain.local(move || Ok(_ = count.fetch_add(1, Relaxed)));
            chain.next_round();
        }
        assert!(run_chain(weft, &Arc::new(chain)).error.is_none());
        assert_eq!(count.load(Relaxed), 100_000);
    });
}

#[test]
fn a_chain_inherits_nothing_from_one_that_was_dropped() {
    Job::new(1).once().run(|weft| {
        let (world, word) = (weft.world(), AtomicU64::new(0));
        let mut dropped = Chain::new();
        dropped.local(|| Err(Error::new(ErrorKind::Other, "the step objects")));
        dropped.recv(&world, buffer_of(&word), Rank(0), Tag(1));
        dropped.send(&world, buffer_of(&word), Rank(7), Tag(1));
        drop(dropped);
        let mut chain = Chain::new();
        chain.send(&world, buffer_of(&word), Rank(0), Tag(2));
        let status = run_chain(weft, &Arc::new(chain));
        assert!(status.error.is_none());
        assert_eq!(status.tag, Tag::ANY);
        assert_eq!(world.iprobe(Rank::ANY, Tag::ANY).unwrap().unwrap().tag, Tag(2));
        world.recv(&mut [0_u64], Rank(0), Tag(2)).unwrap();
    });
}

/// Freeing a communicator calls Weft, and would never get a lock that the chain's end held.
#[test]
fn a_chain_may_be_the_last_to_hold_a_communicator() {
    Job::new(1).once().run(|weft| {
        let words = [AtomicU64::new(5), AtomicU64::new(0)];
        for is_kept in [false, true] {
            let (comm, mut chain) = (weft.world().dup().unwrap(), Chain::new());
            chain.recv(&comm, buffer_of(&words[1]), Rank(0), Tag(0));
            chain.send(&comm, buffer_of(&words[0]), Rank(0), Tag(0));
            if is_kept {
                chain.keep(comm)
            } else {
                drop(comm)
            }
            // SAFETY: the words outlive the chain.
            let id = unsafe { raw::start_chain(weft, Arc::new(chain)) }.unwrap();
            assert!(raw::wait(weft, id).unwrap().error.is_none());
            assert_eq!(words[1].swap(0, Relaxed), 5);
        }
    });
}
