//! Cancel tells the truth: a request is reported cancelled, or it completes as usual.

use std::{thread, time::Duration};
use weft_pml::{Comm, Mode, Rank, Tag, Weft, raw};
use weft_tests::{Flag, Job, scaled, traffic::*};

/// For the rules that need a send to be taken back from the transport.
fn with_send_cancel() -> Job {
    Job::new(2).matched_by_pml()
}

fn each_kind_of_send(weft: &Weft) -> impl Iterator<Item = (Mode, usize)> {
    weft.attach_buffer(2 * LARGE).unwrap();
    MODES.into_iter().flat_map(|mode| SIZES.map(|len| (mode, len)))
}

fn assert_nothing_came(comm: &Comm) {
    assert!(comm.iprobe(Rank::ANY, Tag(0)).unwrap().is_none(), "a cancelled message is there");
}

#[test]
fn an_unmatched_receive_cancels_and_leaves_the_message_to_the_next() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        if world.rank() == Rank(0) {
            meet(&world);
            return send(&world, 1, 0, SMALL);
        }
        let receives = [(Rank(0), Tag(0)), (Rank::ANY, Tag(0)), (Rank(1), Tag::ANY)]
            .map(|(source, tag)| Operation::receive(&world, source, tag, SMALL));
        receives.iter().for_each(|receive| _ = receive.cancel().cancel());
        meet(&world);
        expect(&world, 0, 0, SMALL);
        receives.into_iter().for_each(Operation::assert_cancelled);
    });
}

#[test]
fn a_matched_receive_is_not_cancelled() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        for len in SIZES {
            if world.rank() == Rank(0) {
                send(&world, 1, 0, len);
            } else {
                world.probe(Rank(0), Tag(0)).unwrap();
                let receive = Operation::receive(&world, Rank(0), Tag(0), len);
                receive.cancel();
                assert_eq!(receive.succeed().delivered, len);
            }
        }
    });
}

#[test]
fn an_unmatched_send_cancels_in_every_mode_however_often_it_is_asked() {
    with_send_cancel().run(|weft| {
        let world = weft.world();
        for (mode, len) in each_kind_of_send(weft) {
            let send = (world.rank() == Rank(0)).then(|| Operation::send(&world, mode, 1, 0, len));
            meet(&world);
            assert_eq!(world.iprobe(Rank(0), Tag(0)).unwrap().is_some(), send.is_none());
            meet(&world);
            if let Some(send) = send {
                send.cancel().cancel();
                while !send.is_complete() {}
                send.cancel();
                send.assert_cancelled();
            }
            meet(&world);
            assert_nothing_came(&world);
            meet(&world);
        }
    });
}

#[test]
fn a_send_to_self_cancels() {
    with_send_cancel().once().run(|weft| {
        let world = weft.world();
        for (mode, len) in each_kind_of_send(weft) {
            let send = Operation::send(&world, mode, world.rank().0, 0, len);
            send.cancel();
            send.assert_cancelled();
            assert_nothing_came(&world);
        }
    });
}

#[test]
fn cancel_takes_back_the_named_message_among_its_like() {
    with_send_cancel().run(|weft| {
        let world = weft.world();
        for len in [SMALL, LARGE] {
            if world.rank() == Rank(0) {
                let [first, second, third] =
                    [0, 1, 2].map(|i| Operation::send(&world, Mode::Standard, 1, 0, len + i));
                meet(&world);
                second.cancel();
                second.assert_cancelled();
                meet(&world);
                [first, third].into_iter().for_each(|send| _ = send.succeed());
            } else {
                meet(&world);
                meet(&world);
                [len, len + 2].into_iter().for_each(|len| expect(&world, 0, 0, len));
            }
        }
    });
}

#[test]
fn a_queued_send_cancels_with_no_help_from_the_peer() {
    with_send_cancel().unattended().run(|weft| {
        let (world, cancelled) = (weft.world(), Flag::new("cancelled"));
        let count = 20_000;
        meet(&world);
        if world.rank() == Rank(0) {
            // More than any transport takes from a rank whose peer reads nothing.
            Flag::new("asleep").wait();
            let ahead: Vec<_> =
                (0..count).map(|_| Operation::send(&world, Mode::Standard, 1, 1, 1000)).collect();
            let last = Operation::send(&world, Mode::Standard, 1, 0, 1000);
            last.cancel();
            let patience = (0..1000).any(|_| last.is_complete());
            cancelled.raise();
            last.assert_cancelled();
            ahead.into_iter().for_each(|send| _ = send.succeed());
            // A transport with no bound of its own may have taken even the last one.
            assert!(patience || weft_tests::Setup::current().transport != "shm");
        } else {
            Flag::new("asleep").raise();
            cancelled.wait();
            (0..count).for_each(|_| expect(&world, 0, 1, 1000));
        }
        meet(&world);
        assert_nothing_came(&world);
    });
}

#[test]
fn a_send_that_a_receive_or_a_matched_probe_has_taken_is_not_cancelled() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        for (mode, len) in each_kind_of_send(weft) {
            if world.rank() == Rank(0) {
                for tag in [1, 2] {
                    let send = Operation::send(&world, mode, 1, tag, len);
                    meet(&world);
                    meet(&world);
                    send.cancel();
                    meet(&world);
                    send.succeed();
                }
                weft.detach_buffer().and_then(|_| weft.attach_buffer(2 * LARGE)).unwrap();
                continue;
            }
            let receive = Operation::receive(&world, Rank(0), Tag(1), len);
            (0..3).for_each(|_| meet(&world));
            assert_eq!(receive.succeed().delivered, len);

            let claimed = world.mprobe(Rank(0), Tag(2)).unwrap();
            (0..3).for_each(|_| meet(&world));
            let mut bytes = vec![0u8; len];
            claimed.recv(&mut bytes).unwrap();
            assert!(bytes == contents(2, len));
        }
    });
}

#[test]
fn a_cancel_that_crosses_the_rendezvous_ack_is_refused() {
    Job::new(2).unattended().run(|weft| {
        let (world, matched) = (weft.world(), Flag::new("matched"));
        meet(&world);
        if world.rank() == Rank(0) {
            let send = Operation::send(&world, Mode::Standard, 1, 0, LARGE);
            meet(&world);
            Flag::new("asleep").raise();
            matched.wait();
            send.cancel();
            send.succeed();
        } else {
            meet(&world);
            Flag::new("asleep").wait();
            let receive = Operation::receive(&world, Rank(0), Tag(0), LARGE);
            matched.raise();
            receive.succeed();
        }
    });
}

#[test]
fn a_peer_in_finalize_still_answers_a_cancel() {
    with_send_cancel().run(|weft| {
        let (world, finalizing) = (weft.world(), Flag::new("finalizing"));
        if world.rank() == Rank(1) {
            finalizing.raise();
            return weft.finalize().unwrap();
        }
        finalizing.wait();
        thread::sleep(Duration::from_millis(30));
        for (mode, len) in each_kind_of_send(weft) {
            let send = Operation::send(&world, mode, 1, 0, len);
            (0..1000).for_each(|_| weft.progress().unwrap());
            send.cancel();
            send.assert_cancelled();
        }
    });
}

#[test]
fn a_cancel_from_another_thread_wakes_the_sleeping_waiter() {
    Job::new(2).run(|weft| {
        let (world, peer) = (weft.world(), 1 - weft.rank().0);
        let mut operations = vec![Operation::receive(&world, Rank(peer), Tag(1), SMALL)];
        if weft.limits().cancel_sends {
            operations.extend(
                [SMALL, LARGE].map(|len| Operation::send(&world, Mode::Synchronous, peer, 0, len)),
            );
        }
        for operation in operations {
            let id = operation.id;
            thread::scope(|scope| {
                scope.spawn(|| {
                    thread::sleep(Duration::from_millis(20));
                    raw::cancel(weft, id).unwrap();
                });
                operation.assert_cancelled();
            });
        }
    });
}

/// Sends in batches, each cancelled while the receiver is posting and cancelling its receives.
#[test]
fn of_100_000_racing_cancels_each_message_is_delivered_or_cancelled_never_both() {
    const BATCH: usize = 50;
    const REPORT: Tag = Tag(BATCH as i32);
    Job::new(2).run(|weft| {
        let world = weft.world();
        let mut random = fastrand::Rng::with_seed(weft.rank().0.into());
        let mut dawdle = || (0..random.u32(..4)).for_each(|_| weft.progress().unwrap());
        let len =
            |tag: usize| [SMALL, 0, 500, SMALL, 70_000][if tag % 25 == 4 { 4 } else { tag % 4 }];
        let (batches, mut delivered) = (scaled(100_000 / BATCH), 0);
        weft.attach_buffer(BATCH * 80_000).unwrap();
        for batch in 0..batches {
            if world.rank() == Rank(0) {
                let race = |tag: usize| {
                    let send =
                        Operation::send(&world, MODES[(batch + tag) % 3], 1, tag as i32, len(tag));
                    dawdle();
                    send.cancel();
                    send
                };
                let sends: Vec<_> = (0..BATCH).map(race).collect();
                meet(&world);
                let cancelled: Vec<u8> =
                    sends.into_iter().map(|send| send.wait().cancelled.into()).collect();
                world.send(&cancelled, Rank(1), REPORT).unwrap();
                expect(&world, 1, REPORT.0, 0);
                continue;
            }
            let race = |tag: usize| {
                dawdle();
                let receive = Operation::receive(&world, Rank(0), Tag(tag as i32), len(tag));
                if (batch + tag).is_multiple_of(7) {
                    dawdle();
                    receive.cancel();
                }
                receive
            };
            let receives: Vec<_> = (0..BATCH).map(race).collect();
            meet(&world);
            receives.iter().for_each(|receive| _ = receive.cancel());
            let mut times: Vec<u8> =
                receives.into_iter().map(|receive| (!receive.wait().cancelled).into()).collect();
            // A send that could not be taken back may have outlived its receive.
            for (tag, delivered) in times.iter_mut().enumerate() {
                if world.iprobe(Rank(0), Tag(tag as i32)).unwrap().is_some() {
                    expect(&world, 0, tag as i32, len(tag));
                    *delivered += 1;
                }
            }
            let mut cancelled = [0u8; BATCH];
            world.recv(&mut cancelled, Rank(0), REPORT).unwrap();
            assert!(
                times.iter().zip(cancelled).all(|(t, c)| t + c == 1),
                "{times:?} {cancelled:?}"
            );
            delivered += times.iter().filter(|&&times| times == 1).count();
            send(&world, 0, REPORT.0, 0);
        }
        if world.rank() == Rank(1) {
            println!("{delivered} of {} were delivered", batches * BATCH);
            let both_happened = 0 < delivered && delivered < batches * BATCH;
            assert!(both_happened || !weft.limits().cancel_sends, "there was no race");
        }
    });
}

#[test]
fn a_buffered_send_stays_complete_when_its_cancel_is_refused() {
    with_send_cancel().run(|weft| {
        let world = weft.world();
        if world.rank() == Rank(0) {
            weft.attach_buffer(LARGE).unwrap();
            let buffered = Operation::send(&world, Mode::Buffered, 1, 0, LARGE);
            meet(&world);
            buffered.cancel();
            buffered.succeed();
            return meet(&world);
        }
        let message = world.mprobe(Rank(0), Tag(0)).unwrap();
        meet(&world);
        meet(&world);
        let mut received = vec![0u8; LARGE];
        message.recv(&mut received).unwrap();
        assert!(received == contents(0, LARGE));
    });
}

#[test]
fn a_send_whose_handler_has_run_is_not_cancelled() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        if world.rank() == Rank(0) {
            weft.attach_buffer(SMALL).unwrap();
            let request =
                world.isend_in(Mode::Buffered, contents(0, SMALL), Rank(1), Tag(0)).unwrap();
            request.on_complete(|_| Ok(())).unwrap();
            request.cancel();
            assert!(!request.wait().1.unwrap().cancelled);
        }
        meet(&world);
        if world.rank() == Rank(1) {
            expect(&world, 0, 0, SMALL);
        }
    });
}

#[test]
fn a_stale_id_cancels_no_later_request() {
    Job::new(1).once().run(|weft| {
        let stale = raw::manual(weft).unwrap();
        raw::complete(weft, stale, weft_pml::Status::default()).unwrap();
        raw::wait(weft, stale).unwrap();
        for _ in 0..300 {
            let _receive = weft.world().irecv(vec![0u8; 1], Rank(0), Tag(0)).unwrap();
            assert!(raw::cancel(weft, stale).is_err());
        }
    });
}
