//! What parents and children can do together.

use super::*;
use crate::{programs::play, windows};
use weft_pml::{Group, Tag};
use weft_tests::{Setup, program, scaled};

#[test]
fn parents_and_children_talk_over_their_transport() {
    run_on_both(&job(2), [2, 3], |comm, is_child| {
        assert_eq!((comm.size(), comm.remote_size()), if is_child { (3, 2) } else { (2, 3) });
        assert!(comm.is_inter() && comm.weft().take_parent().is_none());
        assert_eq!(comm.route(ROOT).unwrap().transport(), Some(Setup::current().transport));
        converse(&comm, &SIZES);
        assert_all_take_part(&comm);
        comm.disconnect().unwrap();
    });
}

#[test]
fn jobs_on_one_host_use_shm() {
    run_on_both(&job(1).only(&["shm"]).set("transports=tcp,shm"), [1, 1], |comm, _| {
        assert_eq!(comm.route(ROOT).unwrap().transport(), Some("shm"));
        converse(&comm, &[LARGE]);
    });
}

#[test]
fn random_programs_and_windows_fit_the_model_across_jobs() {
    run_on_both(&job(2), [2, 2], |comm, is_child| {
        let all = comm.merge(is_child).unwrap();
        assert_eq!(all.rank().0, comm.rank().0 + 2 * u32::from(is_child));
        let mut sizes = thresholds();
        sizes.retain(|&size| size <= 256 << 10);
        for seed in 0..scaled(30) as u64 {
            play(&all, &program::Program::random(seed, all.size(), &sizes));
        }
        (0..4).for_each(|seed| windows::random::play(&all, seed));
        drop(all);
        comm.disconnect().unwrap();
    });
}

#[test]
fn children_of_two_spawns_meet_through_their_parent() {
    let parent = |weft: &Weft| {
        let [elder, younger] = [2, 1].map(|ranks| spawn(&weft.world(), ranks));
        let (side, bridge) = (elder.merge(false).unwrap(), younger.merge(false).unwrap());
        share_all(&side.connect(ROOT, Some((&bridge, Rank(1))), Tag(7)).unwrap(), false);
    };
    run(&job(1), 4, parent, |comm| {
        let (world, family) = (comm.weft().world(), comm.merge(true).unwrap());
        let met = match world.size() {
            2 => family.connect(ROOT, None, Tag(7)),
            _ => world.connect(ROOT, Some((&family, ROOT)), Tag(7)),
        };
        let met = met.unwrap();
        if world.size() == 1 {
            // The parent is the same process however it was met.
            assert_eq!(met.remote_group().world_rank(ROOT), comm.remote_group().world_rank(ROOT));
        }
        share_all(&met, world.size() == 1);
    });
}

fn share_all(comm: &Comm, high: bool) {
    converse(comm, &[SMALL, LARGE]);
    let all = comm.merge(high).unwrap();
    assert_eq!(all.size(), 4);
    assert_all_take_part(&all);
    let halves = all.split(Some(all.rank().0 % 2), 0).unwrap().unwrap();
    assert_all_take_part(&halves.dup().unwrap());
}

#[test]
fn a_group_of_several_jobs_makes_a_communicator() {
    run_on_both(&job(2), [2, 1], |comm, is_child| {
        let all = comm.merge(is_child).unwrap();
        let backwards = Group::from_world_ranks(
            all.group().iter().collect::<Vec<_>>().into_iter().rev().collect(),
        );
        let made = comm.weft().create_comm(&backwards, Tag(3)).unwrap().unwrap();
        assert_eq!(made.rank().0, 2 - all.rank().0);
        assert_all_take_part(&made);
    });
}

#[test]
fn a_job_that_never_connects_is_an_error_of_every_parent() {
    job(2)
        .once()
        .keep_going()
        .launch(|| {
            let weft = Weft::init().unwrap();
            let try_to_run = |program| weft.world().spawn(&[program], Rank(1));
            assert_refused(
                try_to_run(Program::new("no-such")),
                ErrorKind::Spawn,
                "no such program",
            );
            assert_refused(
                try_to_run(Program::new("true")),
                ErrorKind::Spawn,
                "before it connected",
            );
            assert_refused(
                weft.world().spawn(&[], Rank(2)),
                ErrorKind::Root,
                "not in a group of 2",
            );
            assert_all_take_part(&weft.world());
            weft.finalize().unwrap();
        })
        .iter()
        .for_each(|outcome| _ = outcome.assert_success().assert_finished(2));
}

#[test]
fn unexpected_messages_of_all_jobs_stay_within_one_limit() {
    const LIMIT: usize = 256 << 10;
    const FLOOD: i32 = 400;
    let parent = |weft: &Weft| {
        let jobs = [(); 3].map(|()| spawn(&weft.world(), 2));
        for comm in &jobs {
            (0..2).for_each(|child| expect(comm, child, FLOOD, 0));
        }
        let held = weft.snapshot().unexpected_bytes;
        assert!((1..=LIMIT).contains(&held), "{held}");
        for (comm, child) in jobs.iter().flat_map(|comm| [(comm, 0), (comm, 1)]) {
            (0..FLOOD).for_each(|tag| expect(comm, child, tag, 1000));
        }
    };
    run(&job(1).set(&format!("pml.unexpected_limit={LIMIT}")), 7, parent, |comm| {
        let start = |tag| Operation::send(&comm, Mode::Standard, 0, tag, 1000);
        let sends: Vec<_> = (0..FLOOD).map(start).collect();
        send(&comm, 0, FLOOD, 0);
        sends.into_iter().for_each(|send| drop(send.succeed()));
    });
}

#[test]
fn a_plugin_of_abi_1_0_is_passed_over_for_other_jobs() {
    let (job, _plugin) = crate::vendor::over_extras(2);
    let job = job
        .set("transports=extras,tcp")
        .set("transport.extras.priority=1000")
        .set("pml.explain=true");
    let body = |comm: Comm| {
        let sibling = comm.weft().route(Rank(1 - comm.rank().0)).unwrap();
        assert_eq!(sibling.transport(), Some("extras"));
        assert_eq!(comm.route(ROOT).unwrap().transport(), Some("tcp"));
        converse(&comm, &[SMALL, LARGE]);
    };
    for outcome in launch(&job, |weft| body(spawn(&weft.world(), 2)), body) {
        outcome.assert_success().assert_finished(4);
        outcome.assert_says("rank 1 to the other job's ranks 0-1: tcp on ");
        outcome.assert_says("not extras on unix: it cannot serve the processes of other jobs");
    }
}

#[test]
fn with_native_matching_another_job_is_refused_by_name() {
    for outcome in Job::new(1).when(Setup::is_native).keep_going().launch(|| {
        let Ok(weft) = Weft::init() else { return };
        let spawned = weft.world().spawn(&[itself()], ROOT);
        assert_refused(spawned, ErrorKind::Unsupported, "pml.matching = \"pml\"");
        weft.finalize().unwrap();
    }) {
        outcome.assert_finished(2);
    }
}
