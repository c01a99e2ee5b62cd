//! When each mode of send completes, and the attached buffer.

use weft_pml::{Comm, ErrorKind, Mode, Rank, Result, Tag};
use weft_tests::{Flag, Job, traffic::*};

fn send_buffered(comm: &Comm, tag: i32, len: usize) -> Result<()> {
    comm.send_in(Mode::Buffered, &contents(tag, len), Rank(1), Tag(tag))
}

#[test]
fn a_synchronous_send_completes_only_once_it_is_matched() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        for len in SIZES {
            if world.rank() == Rank(0) {
                let send = Operation::send(&world, Mode::Synchronous, 1, 0, len);
                meet(&world);
                assert!(!send.is_complete(), "{len} bytes");
                meet(&world);
                send.succeed();
            } else {
                assert_eq!(world.probe(Rank(0), Tag(0)).unwrap().sent, len);
                meet(&world);
                meet(&world);
                expect(&world, 0, 0, len);
            }
        }
    });
}

#[test]
fn a_blocking_synchronous_send_returns_only_after_its_receive_began() {
    Job::new(2).run(|weft| {
        let (world, receiving) = (weft.world(), Flag::new("receiving"));
        if world.rank() == Rank(0) {
            world.send_in(Mode::Synchronous, &contents(0, SMALL), Rank(1), Tag(0)).unwrap();
            assert!(receiving.is_raised());
        } else {
            world.probe(Rank(0), Tag(0)).unwrap();
            (0..10_000).for_each(|_| weft.progress().unwrap());
            receiving.raise();
            expect(&world, 0, 0, SMALL);
        }
    });
}

#[test]
fn a_ready_send_reaches_its_posted_receive() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        for len in SIZES {
            let posted =
                (world.rank() == Rank(1)).then(|| Operation::receive(&world, Rank(0), Tag(0), len));
            meet(&world);
            match posted {
                Some(posted) => assert_eq!(posted.succeed().delivered, len),
                None => world.send_in(Mode::Ready, &contents(0, len), Rank(1), Tag(0)).unwrap(),
            }
        }
    });
}

#[test]
fn a_buffered_send_needs_nothing_of_the_receiver_and_detach_waits_for_it() {
    Job::new(2).run(|weft| {
        let (world, sent, receiving) = (weft.world(), Flag::new("sent"), Flag::new("receiving"));
        if world.rank() == Rank(0) {
            weft.attach_buffer(2 * LARGE).unwrap();
            SIZES.into_iter().for_each(|len| send_buffered(&world, 0, len).unwrap());
            sent.raise();
            weft.detach_buffer().unwrap();
            assert!(receiving.is_raised());
        } else {
            sent.wait();
            (0..10_000).for_each(|_| weft.progress().unwrap());
            receiving.raise();
            SIZES.into_iter().for_each(|len| expect(&world, 0, 0, len));
        }
    });
}

#[test]
fn a_full_buffer_refuses_a_send_and_its_space_is_reclaimed_in_any_order() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        if world.rank() == Rank(1) {
            for tag in [1, 2, 0] {
                meet(&world);
                expect(&world, 0, tag, LARGE);
                meet(&world);
            }
            return (3..6).for_each(|tag| expect(&world, 0, tag, LARGE));
        }
        weft.attach_buffer(3 * LARGE).unwrap();
        (0..3).for_each(|tag| send_buffered(&world, tag, LARGE).unwrap());
        for tag in 3..6 {
            assert_eq!(send_buffered(&world, 9, LARGE).unwrap_err().kind(), ErrorKind::Buffer);
            meet(&world);
            meet(&world);
            // The receiver has its message, but word of that may still be on its way.
            while send_buffered(&world, tag, LARGE).is_err() {
                weft.progress().unwrap();
            }
        }
        weft.detach_buffer().unwrap();
    });
}

#[test]
fn finalize_delivers_what_is_still_in_the_attached_buffer() {
    Job::new(2).unattended().run(|weft| {
        let (world, sent) = (weft.world(), Flag::new("sent"));
        if world.rank() == Rank(0) {
            weft.attach_buffer(2 * LARGE).unwrap();
            SIZES.into_iter().for_each(|len| send_buffered(&world, 0, len).unwrap());
            sent.raise();
        } else {
            sent.wait();
            SIZES.into_iter().for_each(|len| expect(&world, 0, 0, len));
        }
    });
}
