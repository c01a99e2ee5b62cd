//! What the safe interface adds to the raw one: sets of requests, owned buffers and scopes.

use std::panic::{self, AssertUnwindSafe};
use weft_pml::{Datatype, ErrorKind, Mode, Rank, Request, Status, Tag, Typed};
use weft_tests::{Job, traffic::*};

#[test]
fn sets_of_requests_are_waited_for_and_tested_as_any_some_and_all() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        if world.rank() == Rank(0) {
            for tags in [&[2][..], &[3, 0], &[1]] {
                meet(&world);
                tags.iter().for_each(|&tag| send(&world, 1, tag, SMALL));
                meet(&world);
            }
            return;
        }
        let receive = |tag| world.irecv(vec![0u8; SMALL], Rank(0), Tag(tag)).unwrap();
        let requests: Vec<_> = (0..4).map(receive).collect();
        assert_eq!((Request::test_any(&requests), Request::test_some(&requests)), (None, vec![]));
        meet(&world);
        assert_eq!(Request::wait_any(&requests), Some(2));
        (0..3).for_each(|_| meet(&world));
        assert_eq!(Request::wait_some(&requests), [0, 2, 3]);
        assert!(!Request::test_all(&requests) && requests[0].test() && !requests[1].test());
        (0..2).for_each(|_| meet(&world));
        assert!(Request::test_all(&requests));
        for (tag, (bytes, status)) in (0..).zip(Request::wait_all(requests)) {
            assert_eq!((status.unwrap().tag, bytes), (Tag(tag), contents(tag, SMALL)));
        }
        assert_eq!(Request::<Vec<u8>>::wait_any(&[]), None);
    });
}

#[test]
fn a_persistent_request_lends_its_buffer_only_between_starts() {
    Job::new(2).run(|weft| {
        let (world, peer) = (weft.world(), Rank(1 - weft.rank().0));
        let mut send = world.send_init(Mode::Synchronous, vec![0u32], peer, Tag(0)).unwrap();
        let mut receive = world.recv_init(vec![0u32], Rank::ANY, Tag::ANY).unwrap();
        for round in 1..4 {
            send.buffer().unwrap()[0] = round;
            send.start().and_then(|()| receive.start()).unwrap();
            assert!(send.buffer().is_none() && receive.buffer().is_none());
            assert_eq!(send.start().unwrap_err().kind(), ErrorKind::Request);
            assert_eq!(send.wait().and_then(|_| receive.wait()).unwrap().source, peer);
            assert_eq!(receive.buffer().unwrap()[0], round);
        }
    });
}

#[test]
fn a_scope_outlasts_its_requests_even_forgotten_ones_or_in_a_panic() {
    Job::new(2).run(|weft| {
        let (world, peer) = (weft.world(), Rank(1 - weft.rank().0));
        let (outgoing, mut incoming) = (contents(0, LARGE), vec![0u8; LARGE]);
        let exchange = world.scope(|scope| {
            scope.irecv(&mut incoming, peer, Tag(0))?;
            scope.isend(&outgoing, peer, Tag(0)).map(drop)
        });
        assert!(exchange.is_ok() && incoming == outgoing);

        let unwound = panic::catch_unwind(AssertUnwindSafe(|| {
            world.scope::<()>(|scope| {
                scope.irecv(&mut incoming, peer, Tag(1))?;
                panic::resume_unwind(Box::new(()))
            })
        }));
        assert!(unwound.is_err());
        assert_eq!(weft.snapshot().pending_count, 0);
    });
}

#[test]
fn a_typed_view_that_reaches_outside_its_memory_is_refused() {
    Job::new(1).once().run(|weft| {
        let (world, int) = (weft.world(), Datatype::of::<i32>());
        for stride in [2, -1] {
            let pair = Datatype::vector(2, 1, stride, &int).unwrap();
            let refused = world.recv(&mut Typed::new([0i32; 2], 1, &pair), Rank(0), Tag(0));
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::Count);
        }
    });
}

#[test]
fn a_generalized_request_fails_if_its_completer_is_dropped_or_its_handler_panics() {
    Job::new(1).once().run(|weft| {
        let (abandoned, _) = weft.generalized().unwrap();
        assert!(abandoned.wait().1.unwrap_err().to_string().contains("dropped"));

        let (request, completer) = weft.generalized().unwrap();
        request.on_complete(|_| panic::resume_unwind(Box::new(()))).unwrap();
        completer.complete(Ok(Status::default()));
        assert!(request.wait().1.unwrap_err().to_string().contains("panicked"));
    });
}

#[test]
fn a_snapshot_lists_live_requests_and_unexpected_messages() {
    Job::new(2).matched_by_pml().run(|weft| {
        let (world, peer) = (weft.world(), 1 - weft.rank().0);
        let receive = Operation::receive(&world, Rank::ANY, Tag(7), 11);
        let send = Operation::send(&world, Mode::Standard, peer, 5, LARGE);
        world.probe(Rank(peer), Tag(5)).unwrap();
        meet(&world);

        let snapshot = weft.snapshot();
        let unmatched = snapshot.pending.iter().filter(|pending| !pending.matched);
        let mut pending: Vec<_> = unmatched.map(|p| (p.peer, p.tag, p.bytes)).collect();
        pending.sort_unstable();
        assert_eq!(pending, [(None, Some(7), 11), (Some(peer), Some(5), LARGE)]);
        let first = &snapshot.unexpected[0];
        assert_eq!((first.peer, first.tag, first.bytes), (peer, 5, LARGE));
        meet(&world);

        expect(&world, peer, 5, LARGE);
        send.succeed();
        receive.cancel();
        receive.assert_cancelled();
        let snapshot = weft.snapshot();
        assert_eq!((snapshot.pending_count, snapshot.unexpected_count), (0, 0));
    });
}
