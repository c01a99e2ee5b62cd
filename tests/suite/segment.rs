//! Collectives within a host, through the segment that a communicator shares.

use crate::shm::counter;
use std::{fs, thread, time::Duration};
use weft_pml::{Comm, ErrorKind, Mode, Rank, Sum, Tag, raw};
use weft_tests::{Job, scaled, traffic::*};

/// How many this process has mapped.
fn segments() -> usize {
    fs::read_to_string("/proc/self/maps").unwrap().matches("weft-segment").count()
}

/// Gives a communicator its segment.
pub(crate) fn warm_up(comm: &Comm) {
    (0..20).for_each(|_| comm.barrier().unwrap());
}

fn job(ranks: u32) -> Job {
    Job::new(ranks).only(&["shm"])
}

#[test]
fn a_communicator_in_use_gets_a_segment_which_goes_when_it_is_freed() {
    job(3).run(|weft| {
        let (comm, before) = (weft.world().dup().unwrap(), segments());
        comm.barrier().unwrap();
        assert_eq!(segments(), before);
        warm_up(&comm);
        assert_eq!(segments(), before + 1);
        let (frames, ones) = (counter(weft, "frames_received"), vec![1u64; 1 << 20]);
        let mut sums = vec![0; ones.len()];
        comm.allreduce(&ones, &mut sums, Sum).unwrap();
        assert!(sums.iter().all(|&sum| sum == 3));
        // By messages, its 8 MiB would take hundreds. A few may wake a sleeper.
        assert!(counter(weft, "frames_received") - frames < 200);
        drop(comm);
        assert_eq!(segments(), before);
    });
}

#[test]
fn there_is_none_over_a_network_or_where_it_cannot_be_made() {
    let limited = job(3).under(&["prlimit", "--fsize=1000000"]);
    for job in [Job::new(3).only(&["tcp"]), limited] {
        job.run(|weft| {
            warm_up(&weft.world());
            let mut sums = [0; 2000];
            weft.world().allreduce(&[1u64; 2000], &mut sums, Sum).unwrap();
            assert_eq!((sums, segments()), ([3; 2000], 0));
        });
    }
}

#[test]
fn a_sum_has_the_same_bits_with_a_segment_and_without() {
    job(11).run(|weft| {
        let mut random = fastrand::Rng::with_seed(weft.rank().0.into());
        let term = || (random.f64() - 0.5) * 10f64.powi(random.i32(0..9));
        let terms = Vec::from_iter(std::iter::repeat_with(term).take(100_003));
        for (size, count) in [2, 5, 11].into_iter().flat_map(|it| [(it, 40), (it, terms.len())]) {
            let color = (weft.rank().0 < size).then_some(0);
            let Some(comm) = weft.world().split(color, 0).unwrap() else { continue };
            let sums = || {
                let mut sums = [(); 2].map(|()| vec![0f64; count]);
                comm.allreduce(&terms[..count], &mut sums[0], Sum).unwrap();
                comm.reduce(&terms[..count], &mut sums[1], Sum, Rank(1)).unwrap();
                sums
            };
            let (without, before) = (sums(), segments());
            warm_up(&comm);
            assert!(segments() > before && sums() == without, "{count} on {size} ranks");
        }
    });
}

#[test]
fn members_that_sleep_are_woken_whoever_comes_last() {
    job(10).set("pml.spin=0").set("pml.sleep_after=0").run(|weft| {
        let (world, rank) = (weft.world(), weft.rank().0);
        let mut random = fastrand::Rng::with_seed(rank.into());
        for round in 0..scaled(300) as u32 {
            thread::sleep(Duration::from_micros(random.u64(..100)));
            let count = [1, 90_000][usize::from(round % 16 == 0)];
            let mut sums = vec![0; count];
            world.allreduce(&vec![round + rank; count], &mut sums, Sum).unwrap();
            assert!(sums.iter().all(|&sum| sum == 10 * round + 45));
        }
        assert_eq!(segments(), 1);
    });
}

#[test]
fn a_member_that_waits_there_moves_its_other_messages() {
    job(2).unattended().run(|weft| {
        let world = weft.world();
        warm_up(&world);
        let receive =
            (world.rank() == Rank(0)).then(|| Operation::receive(&world, Rank(1), Tag(0), LARGE));
        if receive.is_none() {
            Operation::send(&world, Mode::Synchronous, 0, 0, LARGE).succeed();
        }
        world.barrier().unwrap();
        receive.into_iter().for_each(|receive| _ = receive.succeed());
    });
}

#[test]
fn members_that_disagree_all_fail_and_the_next_collective_works() {
    job(10).run(|weft| {
        let (world, is_odd_one) = (weft.world(), weft.rank() == Rank(9));
        warm_up(&world);
        for [usual, odd] in [[8, 9], [8, 1 << 20], [1 << 20, 2 << 20]] {
            let len = if is_odd_one { odd } else { usual };
            let error = world.allreduce(&vec![1u8; len], &mut vec![0; len], Sum).unwrap_err();
            assert!(error.to_string().contains("the members of a collective disagree"), "{error}");
        }
        let error = match is_odd_one {
            true => world.barrier(),
            false => world.allreduce(&[0u8], &mut [0], Sum),
        };
        assert!(matches!(error.unwrap_err().kind(), ErrorKind::Root | ErrorKind::Count));
        let mut sums = vec![0; 1 << 20];
        world.allreduce(&vec![1u8; 1 << 20], &mut sums, Sum).unwrap();
        assert!(sums.iter().all(|&sum| sum == 10));
    });
}

#[test]
fn later_collectives_work_if_members_disagreed_before_there_was_a_segment() {
    job(2).run(|weft| {
        let (world, len) = (weft.world(), 4096 << weft.rank().0);
        world.allgather(&vec![0u8; len], &mut vec![0; 2 * len]).unwrap_err();
        for round in 0..40u64 {
            let mut sums = [0; 2];
            world.allreduce(&[round; 2], &mut sums, Sum).unwrap();
            assert_eq!(sums, [2 * round; 2]);
        }
    });
}

#[test]
fn an_operation_finds_its_operands_as_well_aligned_as_any_type_needs() {
    job(3).run(|weft| {
        warm_up(&weft.world());
        #[repr(align(64))]
        struct Line([u8; 64]);
        let check = |left: *const u8, right: *mut u8, _| {
            assert_eq!([left.addr() % 64, right.addr() % 64], [0, 0]);
        };
        let (mut send, mut recv) = (Line([0; 64]), Line([0; 64]));
        let allreduce = raw::Collective::Allreduce {
            send: raw::Elements::dense(send.0.as_mut_ptr(), 1, 64),
            recv: recv.0.as_mut_ptr(),
            operation: &raw::Operation::closure(check, true),
        };
        // SAFETY: the buffers outlive the call.
        unsafe { allreduce.run(&weft.world()) }.unwrap();
    });
}
