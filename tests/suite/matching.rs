//! Which receive takes which message.

use weft_pml::{Mode, Rank, Tag};
use weft_tests::{Job, scaled, traffic::*};

/// The four forms of a pattern that fits rank 0's tag 5.
const FORMS: [(Rank, Tag); 4] =
    [(Rank(0), Tag(5)), (Rank::ANY, Tag(5)), (Rank(0), Tag::ANY), (Rank::ANY, Tag::ANY)];

#[test]
fn messages_of_any_size_do_not_overtake_each_other() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        let lens = (0..scaled(300)).map(|i| [200_000, SMALL, 3000, 20_000, 0][i % 5] + i);
        if world.rank() == Rank(0) {
            let sends: Vec<_> =
                lens.map(|len| Operation::send(&world, Mode::Standard, 1, 5, len)).collect();
            sends.into_iter().for_each(|send| _ = send.succeed());
        } else {
            for (len, (source, tag)) in lens.zip(FORMS.into_iter().cycle()) {
                assert_eq!(Operation::receive(&world, source, tag, 201_000).succeed().sent, len);
            }
        }
    });
}

#[test]
fn a_message_takes_the_earliest_posted_receive_specific_or_wild() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        for first in 0..FORMS.len() {
            if world.rank() == Rank(0) {
                expect(&world, 1, 0, 0);
                (0..8).for_each(|len| send(&world, 1, 5, len));
                continue;
            }
            let misfit = Operation::receive(&world, Rank(0), Tag(6), 8);
            let forms = FORMS.into_iter().cycle().skip(first).take(8);
            let receives: Vec<_> =
                forms.map(|(source, tag)| Operation::receive(&world, source, tag, 8)).collect();
            send(&world, 0, 0, 0);
            let lens: Vec<_> = receives.into_iter().map(|receive| receive.succeed().sent).collect();
            assert_eq!(lens, [0, 1, 2, 3, 4, 5, 6, 7]);
            misfit.cancel();
            misfit.assert_cancelled();
        }
    });
}

#[test]
fn a_wildcard_takes_the_earliest_arrival_whatever_its_rank() {
    Job::new(4).run(|weft| {
        let world = weft.world();
        for (order, tag) in [([3, 1, 2], Tag(1)), ([2, 3, 1], Tag::ANY)] {
            if world.rank() != Rank(0) {
                expect(&world, 0, 0, 0);
                send(&world, 0, 1, SMALL);
                continue;
            }
            let early = order.map(|peer| {
                send(&world, peer, 0, 0);
                world.probe(Rank(peer), Tag(1)).unwrap().source
            });
            let taken =
                order.map(|_| Operation::receive(&world, Rank::ANY, tag, SMALL).succeed().source);
            assert_eq!(taken, early);
        }
    });
}

#[test]
fn deep_queues_match_in_any_order() {
    Job::new(2).run(|weft| {
        let (world, depth) = (weft.world(), scaled(8192) as i32);
        let scattered = (0..depth).map(|i| (i64::from(i) * 7919 % i64::from(depth)) as i32);
        if world.rank() == Rank(0) {
            meet(&world);
            scattered.for_each(|tag| send(&world, 1, tag, SMALL));
            let sends: Vec<_> = (0..depth)
                .map(|tag| Operation::send(&world, Mode::Standard, 1, tag, SMALL))
                .collect();
            meet(&world);
            sends.into_iter().for_each(|send| _ = send.succeed());
        } else {
            let receive =
                |tag| Operation::receive(&world, FORMS[tag as usize % 2].0, Tag(tag), SMALL);
            let posted: Vec<_> = (0..depth).map(receive).collect();
            meet(&world);
            (0..).zip(posted).for_each(|(tag, posted)| assert_eq!(posted.succeed().tag, Tag(tag)));
            meet(&world);
            scattered.for_each(|tag| assert_eq!(receive(tag).succeed().tag, Tag(tag)));
        }
    });
}

#[test]
fn the_largest_tag_travels() {
    Job::new(2).run(|weft| match weft.rank() {
        Rank(0) => send(&weft.world(), 1, weft.max_tag(), SMALL),
        _ => {
            let status = Operation::receive(&weft.world(), Rank::ANY, Tag::ANY, SMALL).succeed();
            assert_eq!(status.tag.0, weft.max_tag());
        }
    });
}

#[test]
fn seven_ranks_flooding_a_wildcard_receiver_are_each_served() {
    const STOP: Tag = Tag(1);
    Job::new(8).set("pml.unexpected_limit=1MiB").run(|weft| {
        let world = weft.world();
        if world.rank() != Rank(0) {
            // The flood ends only once every rank has been served, so starving one is a hang.
            let stop = Operation::receive(&world, Rank(0), STOP, 0);
            let mut count = 0u64;
            while !stop.is_complete() {
                world.send(&[count], Rank(0), Tag(0)).unwrap();
                count += 1;
            }
            stop.succeed();
            return world.send(&[count], Rank(0), STOP).unwrap();
        }
        let (mut served, mut stops, mut ended) = ([0u64; 8], Vec::new(), 0);
        while ended < 7 {
            let mut number = [0u64];
            let status = world.recv(&mut number, Rank::ANY, Tag::ANY).unwrap();
            let count = &mut served[status.source.0 as usize];
            assert_eq!(number[0], *count, "from rank {}", status.source);
            *count += 1;
            ended += usize::from(status.tag == STOP);
            if stops.is_empty() && served[1..].iter().all(|&count| count >= scaled(5000) as u64) {
                stops.extend(
                    (1..8).map(|to| Operation::send(&world, Mode::Standard, to, STOP.0, 0)),
                );
            }
        }
        stops.into_iter().for_each(|stop| _ = stop.succeed());
    });
}
