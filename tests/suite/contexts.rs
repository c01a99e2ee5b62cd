//! Point-to-point traffic on communicators other than the world.

use weft_pml::{ErrorKind, Mode, Rank, Tag};
use weft_tests::{Flag, Job, traffic::*};

#[test]
fn a_duplicate_keeps_its_messages_apart() {
    Job::new(2).run(|weft| {
        let comms = [weft.world(), weft.world().dup().unwrap(), weft.world().dup().unwrap()];
        if weft.rank() == Rank(0) {
            let start = |len: usize| Operation::send(&comms[len], Mode::Standard, 1, 0, len);
            [0, 1, 2].map(start).into_iter().for_each(|send| _ = send.succeed());
        } else {
            for len in [2, 0, 1] {
                let receive = Operation::receive(&comms[len], Rank::ANY, Tag::ANY, SMALL);
                assert_eq!(receive.succeed().sent, len);
            }
        }
    });
}

#[test]
fn a_message_for_a_communicator_that_does_not_exist_yet_waits_for_it() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        let (making, pending) = world.idup().unwrap();
        weft_pml::raw::wait(weft, making).unwrap();
        if world.rank() == Rank(0) {
            let copy = pending.get().unwrap();
            let early = SIZES.map(|len| Operation::send(&copy, Mode::Standard, 1, 0, len));
            meet(&world);
            early.into_iter().for_each(|send| _ = send.succeed());
        } else {
            meet(&world);
            let copy = pending.get().unwrap();
            SIZES.into_iter().for_each(|len| expect(&copy, 0, 0, len));
        }
    });
}

#[test]
fn requests_complete_after_their_communicator_is_freed_and_its_successor_sees_none_of_them() {
    Job::new(2).run(|weft| {
        let (world, peer) = (weft.world(), 1 - weft.rank().0);
        let copy = world.dup().unwrap();
        let mut operations = vec![Operation::receive(&copy, Rank::ANY, Tag(0), LARGE)];
        operations.push(Operation::send(&copy, Mode::Synchronous, peer, 0, LARGE));
        let stray = Operation::send(&copy, Mode::Standard, peer, 1, SMALL);
        drop(copy);
        let successor = world.dup().unwrap();
        operations.into_iter().for_each(|operation| _ = operation.succeed());
        meet(&world);
        assert!(successor.iprobe(Rank::ANY, Tag::ANY).unwrap().is_none());
        stray.cancel();
        assert!(stray.wait().error.is_none());
    });
}

#[test]
fn ranks_are_those_of_the_split_and_an_intercommunicator_addresses_the_remote_group() {
    Job::new(5).run(|weft| {
        // The even ranks and the odd ones, each in reverse.
        let groups: [&[u32]; 2] = [&[4, 2, 0], &[3, 1]];
        let (world, me) = (weft.world(), weft.rank().0);
        let (own, other) = (groups[me as usize % 2], groups[1 - me as usize % 2]);
        let half = world.split(Some(me % 2), -(me as i32)).unwrap().unwrap();
        let between = half.connect(Rank(0), Some((&world, Rank(other[0]))), Tag(0)).unwrap();
        for (comm, peers) in [(&half, own), (&between, other)] {
            let count = peers.len() as u32;
            let greet = |to| Operation::send(comm, Mode::Synchronous, to, me as i32, LARGE);
            let sends: Vec<_> = (0..count).map(greet).collect();
            for _ in peers {
                let status = Operation::receive(comm, Rank::ANY, Tag::ANY, LARGE).succeed();
                assert_eq!(peers[status.source.0 as usize], status.tag.0 as u32);
            }
            sends.into_iter().for_each(|send| _ = send.succeed());
            assert_eq!(comm.send(&[0u8], Rank(count), Tag(0)).unwrap_err().kind(), ErrorKind::Rank);
        }
    });
}

#[test]
fn any_tag_never_takes_an_internal_message() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        let greedy = Operation::receive(&world, Rank::ANY, Tag::ANY, SMALL);
        world.barrier().unwrap();
        greedy.cancel();
        greedy.assert_cancelled();

        // Now the barrier's message waits in the unexpected queue.
        let in_barrier = Flag::new("in barrier");
        if world.rank() == Rank(0) {
            in_barrier.raise();
        } else {
            in_barrier.wait();
            std::thread::sleep(std::time::Duration::from_millis(20));
            (0..1000).for_each(|_| assert!(world.iprobe(Rank::ANY, Tag::ANY).unwrap().is_none()));
        }
        world.barrier().unwrap();
    });
}
