//! Collectives whose members are of several jobs.

use super::{ROOT, assert_refused, itself, job, launch, spawn};
use crate::{collectives::check, dead_peers::die};
use weft_pml::{Comm, ErrorKind, Rank, Sum, Weft, tools::Algorithms};
use weft_tests::Job;

/// So large a job goes by its launcher's nodes, and so counts as apart from any other job.
const PARENTS: u32 = 33;

fn large_job() -> Job {
    job(PARENTS).only(&["shm"]).option("--beyond-loopback")
}

/// Both jobs, with a few members of each in turn.
fn interleaved(comm: &Comm, is_child: bool) -> Option<Comm> {
    let rank = comm.rank().0;
    let few = comm.merge(is_child).unwrap().split((rank < 4).then_some(0), rank as i32).unwrap()?;
    assert_eq!(Algorithms::of(&few).map(|it| (it.ranks, it.hosts)), Ok((7, 2)));
    Some(few)
}

#[test]
fn members_of_two_jobs_agree_on_their_hosts_and_go_in_two_levels() {
    let body =
        |comm: Comm, is_child| interleaved(&comm, is_child).iter().for_each(|it| check(it, &[5]));
    let parent = |weft: &Weft| body(spawn(&weft.world(), 3), false);
    let job = large_job().set("collective.allreduce=two_level").set("collective.gather=two_level");
    for outcome in launch(&job, parent, |comm| body(comm, true)) {
        outcome.assert_success().assert_finished(PARENTS + 3);
    }
}

#[test]
fn a_death_on_one_host_fails_a_collective_in_two_levels_on_the_other() {
    let body = |comm: Comm, is_child: bool| {
        let few = interleaved(&comm, is_child);
        let entered = comm.barrier();
        let Some(few) = few else { return };
        if is_child && comm.rank() == Rank(2) {
            entered.unwrap();
            weft_tests::Flag::new("met").wait();
            die();
        } else if few.rank() == ROOT {
            weft_tests::Flag::new("met").raise();
        }
        assert_refused(few.allreduce(&[1], &mut [0], Sum), ErrorKind::PeerFailed, "");
        if is_child {
            loop {
                std::thread::park();
            }
        }
    };
    let parent = |weft: &Weft| body(spawn(&weft.world(), 3), false);
    let job = large_job().set("collective.allreduce=two_level");
    for outcome in launch(&job, parent, |comm| body(comm, true)) {
        outcome.assert_finished(PARENTS);
    }
}

#[test]
fn jobs_that_disagree_on_an_algorithm_do_not_connect() {
    const REFUSAL: &str = "it must be the same in jobs that connect";
    for outcome in job(1).once().launch(|| {
        let is_child = std::env::args().any(|argument| argument == "child");
        let setting = if is_child { "collective.scan=direct" } else { "collective.scan=auto" };
        let weft = match Weft::builder().set(setting).init() {
            Ok(weft) => weft,
            refused => return assert_refused(refused, ErrorKind::Config, REFUSAL),
        };
        let refused = weft.world().spawn(&[itself().args(["child"])], ROOT);
        assert_refused(refused, ErrorKind::Config, REFUSAL);
        println!("the parent is told");
        weft.finalize().unwrap();
    }) {
        outcome.assert_says("the parent is told");
    }
}
