//! A bad argument gets its own kind of error, and changes nothing.

use weft_pml::{
    Datatype, ErrorKind, Mode, Rank, Result, Status, Tag,
    raw::{self, Buffer, RequestId},
};
use weft_tests::{Job, traffic::*};

#[track_caller]
fn assert_refused<T>(result: Result<T>, kind: ErrorKind, mention: &str) {
    let error = result.err().expect("the call is refused");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(mention), "{error:?} does not mention {mention:?}");
}

#[test]
fn a_rank_or_a_tag_out_of_range_is_named() {
    Job::new(2).run(|weft| {
        let (world, mut bytes) = (weft.world(), [0u8; 4]);
        let above = weft.max_tag().checked_add(1).unwrap_or(i32::MIN);
        let bad = [
            (Rank(7), Tag(0), ErrorKind::Rank, 7),
            (Rank(0), Tag(-5), ErrorKind::Tag, -5),
            (Rank(0), Tag(above), ErrorKind::Tag, above),
        ];
        for (rank, tag, kind, value) in bad {
            let value = &value.to_string();
            assert_refused(world.send(&bytes, rank, tag), kind, value);
            assert_refused(world.isend(vec![0u8], rank, tag), kind, value);
            assert_refused(world.recv(&mut bytes, rank, tag), kind, value);
            assert_refused(world.irecv(vec![0u8], rank, tag), kind, value);
            assert_refused(world.probe(rank, tag), kind, value);
            assert_refused(world.iprobe(rank, tag), kind, value);
            assert_refused(world.mprobe(rank, tag), kind, value);
            assert_refused(world.improbe(rank, tag), kind, value);
        }
        assert_refused(world.send(&bytes, Rank(2), Tag(0)), ErrorKind::Rank, "2");
        assert_refused(world.send(&bytes, Rank::ANY, Tag(0)), ErrorKind::Rank, "any");
        assert_refused(world.send(&bytes, Rank(0), Tag::ANY), ErrorKind::Tag, "tag");
        meet(&world);
        assert!(world.iprobe(Rank::ANY, Tag::ANY).unwrap().is_none());
    });
}

#[test]
fn a_count_whose_length_overflows_is_refused() {
    Job::new(1).once().run(|weft| {
        let (world, double) = (weft.world(), Datatype::of::<f64>());
        let buffer = Buffer::typed(std::ptr::dangling_mut(), usize::MAX / 4, &double);
        // SAFETY: a buffer that is refused is not touched.
        unsafe {
            assert_refused(
                raw::send(&world, buffer, Rank(0), Tag(0), Mode::Standard),
                ErrorKind::Count,
                "",
            );
            assert_refused(
                raw::isend(&world, buffer, Rank(0), Tag(0), Mode::Standard),
                ErrorKind::Count,
                "",
            );
            assert_refused(raw::recv(&world, buffer, Rank(0), Tag(0)), ErrorKind::Count, "");
            assert_refused(raw::irecv(&world, buffer, Rank(0), Tag(0)), ErrorKind::Count, "");
        }
    });
}

#[test]
fn a_stale_or_invented_request_is_refused_even_when_its_slot_is_in_use_again() {
    Job::new(1).once().run(|weft| {
        let world = weft.world();
        let first = Operation::receive(&world, Rank(0), Tag(0), SMALL);
        let stale = first.id;
        send(&world, 0, 0, SMALL);
        first.succeed();
        let live = Operation::receive(&world, Rank(0), Tag(0), SMALL);

        // SAFETY: this test has no request of the safe interface.
        let made_up = [u32::MAX, 0].map(|bits| unsafe { RequestId::from_bits(bits) });
        for id in [stale, made_up[0], made_up[1]] {
            let results = [
                raw::test(weft, id).map(drop),
                raw::wait(weft, id).map(drop),
                raw::peek(weft, id).map(drop),
                raw::wait_for_any(weft, &[id]),
                raw::cancel(weft, id),
                raw::start(weft, id),
                raw::free(weft, id),
                raw::complete(weft, id, Status::default()),
            ];
            results
                .into_iter()
                .for_each(|result| assert_refused(result, ErrorKind::Request, "request"));
        }
        assert_refused(
            raw::complete(weft, live.id, Status::default()),
            ErrorKind::Request,
            "request",
        );
        send(&world, 0, 0, SMALL);
        assert_eq!(live.succeed().delivered, SMALL);
    });
}

#[test]
fn the_buffer_for_buffered_sends_must_be_attached_exactly_once() {
    Job::new(1).once().run(|weft| {
        let world = weft.world();
        assert_refused(
            world.send_in(Mode::Buffered, &[1u8], Rank(0), Tag(0)),
            ErrorKind::Buffer,
            "attach",
        );
        weft.attach_buffer(1000).unwrap();
        assert_refused(weft.attach_buffer(1000), ErrorKind::Buffer, "already");
        assert_refused(
            world.send_in(Mode::Buffered, &[1u8; 2000], Rank(0), Tag(0)),
            ErrorKind::Buffer,
            "2000",
        );
        assert!(world.iprobe(Rank::ANY, Tag::ANY).unwrap().is_none());
    });
}

#[test]
fn calls_after_finalize_are_refused() {
    Job::new(2).run(|weft| {
        let (world, peer) = (weft.world(), Rank(1 - weft.rank().0));
        meet(&world);
        weft.finalize().unwrap();
        assert_refused(world.send(&[1u8], peer, Tag(0)), ErrorKind::Finalized, "finalize");
        assert_refused(world.isend(vec![1u8], peer, Tag(0)), ErrorKind::Finalized, "finalize");
        assert_refused(world.recv(&mut [1u8], peer, Tag(0)), ErrorKind::Finalized, "finalize");
        assert_refused(world.irecv(vec![1u8], peer, Tag(0)), ErrorKind::Finalized, "finalize");
        assert_refused(world.probe(peer, Tag(0)), ErrorKind::Finalized, "finalize");
    });
}
