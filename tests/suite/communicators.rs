//! Making communicators, and freeing them.

use weft_pml::{Comm, ErrorKind, Group, Rank, Tag, raw};
use weft_tests::{Job, assert_payload, payload};

/// The world ranks of those that `comm` addresses, as they report them.
fn peers(comm: &Comm) -> Vec<u32> {
    let mut peers = vec![0; comm.remote_size() as usize];
    comm.allgather(&[comm.weft().rank().0], &mut peers).unwrap();
    assert!(comm.remote_group().iter().eq(peers.iter().copied()));
    peers
}

#[test]
fn a_duplicate_has_its_own_messages() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        let (request, pending) = world.idup().unwrap();
        let blocking = world.dup().unwrap();
        assert_eq!(raw::wait(weft, request).unwrap().error, None);
        let comms = [world, pending.get().unwrap(), blocking];
        for (number, comm) in comms.iter().enumerate() {
            comm.send(&[number], Rank(1 - comm.rank().0), Tag(0)).unwrap();
        }
        for (number, comm) in comms.iter().enumerate().rev() {
            let mut got = [usize::MAX];
            comm.recv(&mut got, Rank::ANY, Tag::ANY).unwrap();
            assert_eq!(got, [number]);
        }
    });
}

#[test]
fn transfers_finish_after_their_communicator_is_freed() {
    Job::new(2).run(|weft| {
        let other = Rank(1 - weft.rank().0);
        for len in [8, 1 << 20] {
            let comm = weft.world().dup().unwrap();
            let receive = comm.irecv(vec![0u8; len], Rank::ANY, Tag(3)).unwrap();
            let send = comm.isend(payload(7, len), other, Tag(3)).unwrap();
            drop(comm);
            weft.world().dup().unwrap().barrier().unwrap();
            let (bytes, status) = receive.wait();
            assert_eq!(status.unwrap().source, other);
            assert_payload(7, &bytes);
            send.wait().1.unwrap();
        }
    });
}

#[test]
fn a_split_orders_by_key_and_then_by_rank() {
    Job::new(6).once().run(|weft| {
        let rank = weft.rank().0;
        let part =
            weft.world().split((rank != 3).then_some(rank % 2), if rank == 4 { -1 } else { 0 });
        let expected = [Some(vec![4, 0, 2]), (rank != 3).then(|| vec![1, 5])];
        assert_eq!(part.unwrap().as_ref().map(peers), expected[rank as usize % 2]);
    });
}

#[test]
fn overlapping_groups_are_created_without_the_other_ranks() {
    Job::new(4).once().run(|weft| {
        let (world, rank) = (weft.world(), weft.rank().0);
        // Rank 3 leads the second group, and may speak before the first group's leader does.
        let groups = [vec![2, 0, 1], vec![3, 0], vec![1]].map(Group::from_world_ranks);
        for group in groups.iter().filter(|group| group.rank_of(rank).is_some()) {
            let comm = world.create_group(group, Tag(5)).unwrap().unwrap();
            assert!(group.iter().eq(peers(&comm)));
        }
        let created = world.create(&groups[0]).unwrap();
        assert_eq!(created.as_ref().map(peers), (rank != 3).then(|| vec![2, 0, 1]));
        let outside = weft.self_comm().create(&groups[0]);
        assert_eq!(outside.err().unwrap().kind(), ErrorKind::Argument);
    });
}

#[test]
fn an_intercommunicator_addresses_the_other_group() {
    Job::new(5).run(|weft| {
        let (world, rank) = (weft.world(), weft.rank().0);
        let (odd, local) = (rank % 2 == 1, world.split(Some(rank % 2), 0).unwrap().unwrap());
        let bridge = (local.rank() == Rank(1)).then_some((&world, Rank(if odd { 2 } else { 3 })));
        let inter = local.connect(Rank(1), bridge, Tag(9)).unwrap().dup().unwrap();
        assert_eq!(peers(&inter), if odd { vec![0, 2, 4] } else { vec![1, 3] });
        if rank < 4 {
            let mut got = [0];
            inter.send(&[rank], inter.rank(), Tag(0)).unwrap();
            let status = inter.recv(&mut got, Rank::ANY, Tag::ANY).unwrap();
            assert_eq!((got, status.source), ([rank ^ 1], inter.rank()));
        }
        assert_eq!(peers(&inter.merge(!odd).unwrap()), [1, 3, 0, 2, 4]);
        assert_eq!(peers(&inter.merge(odd).unwrap()), [0, 2, 4, 1, 3]);
        assert_eq!(peers(&inter.merge(true).unwrap()), [0, 2, 4, 1, 3]);
        let pair = inter.split(Some(rank / 2), 0).unwrap();
        assert_eq!(pair.as_ref().map(peers), (rank < 4).then(|| vec![rank ^ 1]));
    });
}

#[test]
fn a_leaders_bad_argument_fails_its_whole_group() {
    Job::new(2).once().run(|weft| {
        let world = weft.world();
        let error = world.connect(Rank(0), Some((&world, Rank(7))), Tag(0)).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Rank);
        assert!(error.to_string().contains("the remote leader 7 is not another rank"));
    });
}

#[test]
fn ranks_may_order_a_blocking_collective_differently_against_a_non_blocking_one() {
    weft_tests::Job::new(2).once().run(|weft| {
        let world = weft.world();
        let early = (world.rank().0 == 0).then(|| world.idup().unwrap());
        world.barrier().unwrap();
        let (request, _pending) = early.unwrap_or_else(|| world.idup().unwrap());
        assert!(weft_pml::raw::wait(weft, request).unwrap().error.is_none());
    });
}

pub(crate) fn resident_bytes() -> usize {
    let sizes = std::fs::read_to_string("/proc/self/statm").unwrap();
    let pages: usize = sizes.split(' ').nth(1).unwrap().parse().unwrap();
    pages * rustix::param::page_size()
}

#[test]
fn freed_communicators_take_no_memory_while_a_receive_is_posted() {
    Job::new(1).once().run(|weft| {
        let world = weft.world();
        let _posted = world.irecv(vec![0u8], Rank(0), Tag(0)).unwrap();
        // Several at a time, so that no table is exactly full when one is freed.
        let churn = |rounds| (0..rounds).for_each(|_| drop([(); 3].map(|()| world.dup().unwrap())));
        churn(1000);
        let before = resident_bytes();
        churn(50_000);
        let growth = resident_bytes().saturating_sub(before);
        assert!(growth < 1 << 20, "it grew by {growth} bytes");
    });
}
