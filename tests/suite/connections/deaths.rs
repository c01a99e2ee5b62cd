//! One job's death, as the other meets it.

use super::*;
use crate::dead_peers::die;
use weft_pml::{Lock, Tag, Window};
use weft_tests::Flag;

/// Two parents spawn two children, which do not finish. The parents must.
#[track_caller]
fn outlive(parent: impl FnOnce(Comm), child: impl FnOnce(Comm)) {
    let parent = |weft: &Weft| {
        parent(spawn(&weft.world(), 2));
        assert_all_take_part(&weft.world());
    };
    for outcome in launch(&job(2), parent, child) {
        outcome.assert_finished(2);
    }
}

#[test]
fn after_disconnect_a_death_does_not_touch_the_other_job() {
    let part = |comm: Comm| {
        converse(&comm, &[SMALL]);
        comm.disconnect().unwrap();
    };
    let parent = |comm: Comm| {
        let weft = comm.weft().clone();
        part(comm);
        Flag::new("dying").wait();
        std::thread::sleep(std::time::Duration::from_millis(300));
        assert!(weft.progress().is_ok() && weft.snapshot().failures.is_empty());
    };
    outlive(parent, |comm| {
        let world = comm.weft().world();
        part(comm);
        world.barrier().unwrap();
        Flag::new("dying").raise();
        die()
    });
}

#[test]
fn a_wait_for_a_dead_job_fails_whether_or_not_they_have_talked() {
    for have_talked in [true, false] {
        let greet = |comm: &Comm| converse(comm, if have_talked { &[SMALL] } else { &[] });
        let parent = |comm: Comm| {
            greet(&comm);
            comm.weft().world().barrier().unwrap();
            Flag::new("waiting").raise();
            let source = [Rank(1), Rank::ANY][comm.rank().0 as usize];
            assert_refused(comm.recv(&mut [0u8], source, Tag(5)), ErrorKind::PeerFailed, "");
            assert_refused(comm.barrier(), ErrorKind::PeerFailed, "");
            assert_refused(comm.disconnect(), ErrorKind::PeerFailed, "");
        };
        outlive(parent, |comm| {
            greet(&comm);
            Flag::new("waiting").wait();
            die()
        });
    }
}

#[test]
fn a_collective_fails_on_every_survivor_and_a_new_job_takes_the_dead_ones_place() {
    let parent = |weft: &Weft| {
        let comm = spawn(&weft.world(), 2);
        let all = comm.merge(false).unwrap();
        let failure = std::iter::repeat_with(|| all.barrier()).find(Result::is_err);
        assert_refused(failure.unwrap(), ErrorKind::PeerFailed, "");
        drop((comm, all));
        let comm = spawn(&weft.world(), 1);
        converse(&comm, &[SMALL, LARGE]);
        comm.disconnect().unwrap();
    };
    let child = |comm: Comm| {
        if comm.size() == 1 {
            converse(&comm, &[SMALL, LARGE]);
            return comm.disconnect().unwrap();
        }
        let all = comm.merge(true).unwrap();
        if comm.rank() == Rank(1) {
            all.barrier().unwrap();
            Flag::new("merged").wait();
            die()
        }
        let _ = all.barrier();
        Flag::new("merged").raise();
        loop {
            std::thread::park();
        }
    };
    for outcome in launch(&job(5), parent, child) {
        outcome.assert_finished(6);
    }
}

#[test]
fn children_learn_of_their_parents_death() {
    let parent = |weft: &Weft| {
        let _comm = spawn(&weft.world(), 2);
        (0..2).for_each(|child| Flag::new(child).wait());
        die()
    };
    for outcome in launch(&job(1).keep_going(), parent, |comm| {
        Flag::new(comm.rank().0).raise();
        assert_refused(comm.recv(&mut [0u8], ROOT, Tag(0)), ErrorKind::PeerFailed, "another job");
    }) {
        outcome.assert_failure().assert_finished(2);
    }
}

#[test]
fn a_dead_holder_of_a_lock_is_named_by_its_rank_in_its_own_job() {
    // Rank 0 is the target, and ranks 2 and 3 are the children.
    let play = |comm: Comm, is_child| {
        let all = comm.merge(is_child).unwrap();
        let window = Window::<u64>::allocate(&all, 1).unwrap();
        let (held, told) = (Flag::new("held"), |rank| Flag::new(format!("told {rank}")));
        if all.rank() == Rank(3) {
            let _epoch = window.lock(ROOT, Lock::Exclusive).unwrap();
            held.raise();
            (0..3).for_each(|rank| Flag::new(rank).wait());
            die()
        }
        Flag::new(all.rank().0).raise();
        held.wait();
        let blame = if is_child { "rank 1 has failed" } else { "rank 1 of another job has failed" };
        assert_refused(window.lock(ROOT, Lock::Shared).map(drop), ErrorKind::PeerFailed, blame);
        println!("rank {} is told", all.rank());
        told(all.rank().0).raise();
        (0..3).for_each(|rank| told(rank).wait());
    };
    for setting in ["pml.share_windows=true", "pml.share_windows=false"] {
        let parent = |weft: &Weft| play(spawn(&weft.world(), 2), false);
        for outcome in
            launch(&job(2).once().keep_going().set(setting), parent, |comm| play(comm, true))
        {
            assert_eq!(outcome.stdout.matches(" is told").count(), 3, "{outcome}");
        }
    }
}

#[test]
fn a_process_out_of_reach_is_named_by_its_rank_in_its_own_job() {
    let parent = |weft: &Weft| {
        let apart = Program::new("env").args(["_WEFT_SET_0=transports=tcp", "_WEFT_SET_1="]);
        let apart = apart.args([env::current_exe().unwrap()]).args(env::args_os().skip(1));
        let comm = weft.world().spawn(&[apart], ROOT).unwrap();
        let sent = comm.send(&[0u8], ROOT, Tag(0));
        assert_refused(sent, ErrorKind::Unreachable, "from rank 0 to rank 0 of another job (");
        Flag::new("tried").raise();
    };
    run(&job(1).only(&["shm"]), 2, parent, |_comm| Flag::new("tried").wait());
}
