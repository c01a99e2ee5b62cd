//! The life of a request: persistence, freeing, handlers and generalized requests.

use std::{
    sync::{Arc, Weak, mpsc},
    thread,
    time::Duration,
};
use weft_pml::{
    Comm, Error, ErrorKind, Mode, Rank, Status, Tag, Weft,
    raw::{self, Buffer, RequestId, State},
};
use weft_tests::{Flag, Job, traffic::*};

/// A persistent send, or without a mode a receive, over memory that lives as long as the process.
fn persistent(
    comm: &Comm,
    mode: Option<Mode>,
    peer: Rank,
    tag: Tag,
    len: usize,
) -> (RequestId, *mut [u8]) {
    let memory = Box::into_raw(vec![0u8; len].into_boxed_slice());
    let (address, own) = (memory.cast::<u8>() as usize, comm.clone());
    let start = move || {
        let buffer = Buffer::bytes(address as *mut u8, len);
        // SAFETY: the memory is never freed, and the tests touch it only between rounds.
        unsafe {
            match mode {
                Some(mode) => raw::isend(&own, buffer, peer, tag, mode),
                None => raw::irecv(&own, buffer, peer, tag),
            }
        }
    };
    (raw::persistent(comm.weft(), Box::new(start)).unwrap(), memory)
}

#[test]
fn a_persistent_send_reads_its_buffer_afresh_at_each_start() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        weft.attach_buffer(4 * LARGE).unwrap();
        for (mode, len) in MODES.into_iter().flat_map(|mode| [(mode, SMALL), (mode, LARGE)]) {
            let (id, memory) = persistent(&world, Some(mode), Rank(1), Tag(0), len);
            for round in 0..3 {
                if world.rank() == Rank(0) {
                    // SAFETY: the request is inactive.
                    unsafe { &mut *memory }.copy_from_slice(&contents(round, len));
                    raw::start(weft, id).unwrap();
                    let status = raw::wait(weft, id).unwrap();
                    assert!(status.persistent && status.error.is_none());
                } else {
                    let mut bytes = vec![0u8; len];
                    world.recv(&mut bytes, Rank(0), Tag(0)).unwrap();
                    assert!(bytes == contents(round, len));
                }
                meet(&world);
            }
            raw::free(weft, id).unwrap();
        }
    });
}

#[test]
fn a_restart_resets_the_status_and_the_wildcards() {
    Job::new(3).run(|weft| {
        let world = weft.world();
        if world.rank() != Rank(0) {
            expect(&world, 0, 0, 0);
            return send(&world, 0, world.rank().0 as i32, 200 / world.rank().0 as usize);
        }
        let (id, memory) = persistent(&world, None, Rank::ANY, Tag::ANY, 100);
        assert_eq!(raw::state(weft, id).unwrap(), State::Inactive);
        assert_eq!(raw::wait(weft, id).unwrap().source, Status::default().source);
        let round = |prompt: &dyn Fn()| {
            raw::start(weft, id).unwrap();
            prompt();
            let status = raw::wait(weft, id).unwrap();
            assert_eq!(raw::state(weft, id).unwrap(), State::Inactive);
            (status.source, status.tag, status.sent, status.error.is_some(), status.cancelled)
        };
        assert_eq!(round(&|| send(&world, 1, 0, 0)), (Rank(1), Tag(1), 200, true, false));
        assert!(matches!(round(&|| raw::cancel(weft, id).unwrap()), (.., 0, false, true)));
        assert_eq!(round(&|| send(&world, 2, 0, 0)), (Rank(2), Tag(2), 100, false, false));
        // SAFETY: the request is inactive.
        assert_eq!(unsafe { &*memory }, contents(2, 100));
        raw::free(weft, id).unwrap();
    });
}

#[test]
fn a_cancelled_persistent_send_can_be_started_again() {
    Job::new(2).matched_by_pml().run(|weft| {
        let world = weft.world();
        weft.attach_buffer(3 * LARGE).unwrap();
        for (mode, len) in MODES.into_iter().flat_map(|mode| [(mode, SMALL), (mode, LARGE)]) {
            if world.rank() == Rank(1) {
                meet(&world);
                expect(&world, 0, 0, len);
                continue;
            }
            let (id, memory) = persistent(&world, Some(mode), Rank(1), Tag(0), len);
            raw::start(weft, id).and_then(|()| raw::cancel(weft, id)).unwrap();
            assert!(raw::wait(weft, id).unwrap().cancelled, "{mode:?} of {len} bytes");
            // SAFETY: the request is inactive.
            unsafe { &mut *memory }.copy_from_slice(&contents(0, len));
            raw::start(weft, id).unwrap();
            meet(&world);
            assert!(!raw::wait(weft, id).unwrap().cancelled);
            raw::free(weft, id).unwrap();
        }
    });
}

#[test]
fn starting_an_active_request_is_refused_and_changes_nothing() {
    Job::new(1).once().run(|weft| {
        let world = weft.world();
        let (id, _) = persistent(&world, None, Rank(0), Tag(0), SMALL);
        let plain = Operation::receive(&world, Rank(0), Tag(0), SMALL);
        raw::start(weft, id).unwrap();
        for active in [id, plain.id] {
            assert_eq!(raw::start(weft, active).unwrap_err().kind(), ErrorKind::Request);
        }
        [1, 2].into_iter().for_each(|len| send(&world, 0, 0, len));
        assert_eq!((plain.succeed().sent, raw::wait(weft, id).unwrap().sent), (1, 2));
    });
}

#[test]
fn a_request_freed_while_active_finishes_unseen_and_is_then_reclaimed() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        for len in [SMALL, LARGE] {
            let sends = world.rank() == Rank(0);
            let mut bytes = if sends { contents(0, len) } else { vec![0; len] };
            let buffer = Buffer::bytes(bytes.as_mut_ptr(), len);
            // SAFETY: `bytes` is left alone until the request has been reclaimed.
            let id = unsafe {
                match sends {
                    true => raw::isend(&world, buffer, Rank(1), Tag(0), Mode::Synchronous),
                    false => raw::irecv(&world, buffer, Rank(0), Tag(0)),
                }
            }
            .unwrap();
            let token = Arc::new(());
            let reclaimed: Weak<()> = Arc::downgrade(&token);
            raw::keep(weft, id, Box::new(token)).and_then(|()| raw::free(weft, id)).unwrap();
            assert_eq!(raw::test(weft, id).unwrap_err().kind(), ErrorKind::Request);
            while reclaimed.strong_count() > 0 {
                weft.progress().unwrap();
            }
            assert!(bytes == contents(0, len));
        }
    });
}

#[test]
fn finalize_completes_a_send_that_was_freed() {
    Job::new(2).unattended().run(|weft| {
        let world = weft.world();
        if world.rank() == Rank(0) {
            raw::free(weft, Operation::send(&world, Mode::Standard, 1, 0, LARGE).id).unwrap();
        } else {
            thread::sleep(Duration::from_millis(30));
            expect(&world, 0, 0, LARGE);
        }
    });
}

#[test]
fn the_null_rank_completes_at_once() {
    Job::new(1).once().run(|weft| {
        let world = weft.world();
        for mode in [Mode::Standard, Mode::Synchronous, Mode::Ready, Mode::Buffered] {
            world.send_in(mode, &contents(0, LARGE), Rank::NULL, Tag(0)).unwrap();
            let send = Operation::send(&world, mode, Rank::NULL.0, 0, LARGE);
            assert_eq!(raw::state(weft, send.id).unwrap(), State::Complete);
            send.cancel();
            send.succeed();
        }
        let statuses = [
            world.recv(&mut [0u8; 4], Rank::NULL, Tag(3)).unwrap(),
            Operation::receive(&world, Rank::NULL, Tag(3), 4).succeed(),
            world.probe(Rank::NULL, Tag(3)).unwrap(),
            world.iprobe(Rank::NULL, Tag(3)).unwrap().unwrap(),
            world.mprobe(Rank::NULL, Tag(3)).unwrap().recv(&mut [0u8; 4]).unwrap(),
        ];
        for status in statuses {
            assert_eq!((status.source, status.tag, status.delivered), (Rank::NULL, Tag::ANY, 0));
        }
    });
}

#[test]
fn waiting_for_any_and_peeking_release_nothing() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        if world.rank() == Rank(0) {
            return [2, 0, 1].into_iter().for_each(|tag| {
                meet(&world);
                send(&world, 1, tag, LARGE);
            });
        }
        let mut waiting: Vec<_> =
            (0..3).map(|tag| Operation::receive(&world, Rank(0), Tag(tag), LARGE)).collect();
        for tag in [2, 0, 1] {
            assert!(waiting.iter().all(|receive| raw::test(weft, receive.id).unwrap().is_none()));
            meet(&world);
            let ids: Vec<_> = waiting.iter().map(|receive| receive.id).collect();
            raw::wait_for_any(weft, &ids).unwrap();
            let done = ids.iter().position(|&id| raw::peek(weft, id).unwrap().is_some()).unwrap();
            assert_eq!(raw::peek(weft, ids[done]).unwrap().unwrap().tag, Tag(tag));
            assert_eq!(waiting.remove(done).succeed().tag, Tag(tag));
        }
    });
}

#[test]
fn a_handler_runs_once_and_may_call_back_into_weft() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        for complete_already in [false, true] {
            if world.rank() == Rank(0) {
                meet(&world);
                send(&world, 1, 0, LARGE);
                expect(&world, 1, 1, SMALL);
                continue;
            }
            let receive = Operation::receive(&world, Rank(0), Tag(0), LARGE);
            if complete_already {
                meet(&world);
                raw::wait_for_any(weft, &[receive.id]).unwrap();
            }
            let ((report, reports), comm) = (mpsc::channel(), world.clone());
            let handler = move |status: &Status| {
                report.send(status.delivered).unwrap();
                comm.send(&contents(1, SMALL), status.source, Tag(1))
            };
            raw::on_complete(weft, receive.id, Box::new(handler)).unwrap();
            if !complete_already {
                meet(&world);
            }
            receive.succeed();
            assert_eq!(reports.try_iter().collect::<Vec<_>>(), [LARGE]);
        }
    });
}

#[test]
fn a_handlers_error_reaches_the_waiter_and_a_cancelled_request_runs_none() {
    Job::new(1).once().run(|weft| {
        let world = weft.world();
        let [failing, cancelled] =
            [0, 1].map(|tag| Operation::receive(&world, Rank(0), Tag(tag), SMALL));
        for receive in [&failing, &cancelled] {
            let handler = |_: &Status| Err(Error::new(ErrorKind::Other, "the handler objects"));
            raw::on_complete(weft, receive.id, Box::new(handler)).unwrap();
        }
        send(&world, 0, 0, SMALL);
        assert_eq!(failing.wait().error.unwrap().to_string(), "the handler objects");
        cancelled.cancel();
        cancelled.assert_cancelled();
    });
}

#[test]
fn a_generalized_request_completes_when_another_thread_says_so() {
    Job::new(1).run(|weft| {
        let id = raw::manual(weft).unwrap();
        raw::attach(weft, id, 77).unwrap();
        assert!(raw::test(weft, id).unwrap().is_none());
        let mut outcome = Status::default();
        (outcome.tag, outcome.sent, outcome.delivered) = (Tag(4), 9, 9);
        let status = thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(Duration::from_millis(20));
                raw::complete(weft, id, outcome).unwrap();
            });
            raw::wait(weft, id).unwrap()
        });
        assert_eq!((status.tag, status.delivered, status.attachment), (Tag(4), 9, 77));
    });
}

#[test]
fn the_id_of_another_weft_names_nothing() {
    let (one, other) = (Weft::init().unwrap(), Weft::init().unwrap());
    let (foreign, world) = (raw::manual(&one).unwrap(), other.world());
    let mut word = [0];
    world
        .scope(|scope| {
            let receive = scope.irecv(&mut word, Rank(0), Tag(0))?;
            assert_eq!(raw::free(&other, foreign).unwrap_err().kind(), ErrorKind::Request);
            world.send(&[7], Rank(0), Tag(0))?;
            receive.wait()
        })
        .unwrap();
    assert_eq!(word, [7]);
}

#[test]
fn a_request_that_a_persistent_one_has_taken_over_cannot_be_freed_under_it() {
    let weft = Weft::init().unwrap();
    let inner = raw::manual(&weft).unwrap();
    let persistent = raw::persistent(&weft, Box::new(move || Ok(inner))).unwrap();
    raw::start(&weft, persistent).unwrap();
    raw::complete(&weft, inner, Status::default()).unwrap();
    // Its slot would go to the next request, which the persistent one would then free.
    assert_eq!(raw::free(&weft, inner).unwrap_err().kind(), ErrorKind::Request);
    assert_eq!(raw::wait(&weft, persistent).unwrap().error, None);
}

#[test]
fn one_call_takes_in_all_that_has_arrived() {
    Job::new(2).unattended().only(&["shm", "shm-pipelined"]).run(|weft| {
        let (world, sent) = (weft.world(), Flag::new("sent"));
        meet(&world);
        if world.rank() == Rank(1) {
            Flag::new("posted").wait();
            (0..12).for_each(|tag| send(&world, 0, tag, 4000));
            return sent.raise();
        }
        let receive = |tag| Operation::receive(&world, Rank(1), Tag(tag), 4000);
        let receives: Vec<_> = (0..12).map(receive).collect();
        Flag::new("posted").raise();
        sent.wait();
        assert!(receives[11].is_complete());
        receives.into_iter().for_each(|receive| _ = receive.succeed());
    });
}
