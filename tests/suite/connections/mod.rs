//! Jobs that grow: spawning, ports, and what is left when jobs part or die.

mod collectives;
mod deaths;
mod parting;
mod ports;
mod spawning;

use std::env;
use weft_pml::{Comm, ErrorKind, Mode, Program, Rank, Result, Sum, Weft};
use weft_tests::{Job, Outcome, traffic::*};

const ROOT: Rank = Rank(0);

fn job(ranks: u32) -> Job {
    Job::new(ranks).matched_by_pml()
}

/// Starts the test once more, as a job of so many ranks.
fn spawn(comm: &Comm, ranks: u32) -> Comm {
    comm.spawn(&[itself().ranks(ranks)], ROOT).unwrap()
}

fn itself() -> Program {
    Program::new(env::current_exe().unwrap()).args(env::args_os().skip(1))
}

/// Runs `parent` on the job's ranks, and `child` on those that are spawned.
#[track_caller]
fn launch(job: &Job, parent: impl FnOnce(&Weft), child: impl FnOnce(Comm)) -> Vec<Outcome> {
    job.launch(|| {
        let weft = Weft::init().unwrap();
        match weft.take_parent() {
            Some(comm) => child(comm),
            None => parent(&weft),
        }
        weft.finalize().unwrap();
    })
}

/// As [`launch`], where so many ranks in all must finish.
#[track_caller]
fn run(job: &Job, finishers: u32, parent: impl FnOnce(&Weft), child: impl FnOnce(Comm)) {
    for outcome in launch(job, parent, child) {
        outcome.assert_success().assert_finished(finishers);
    }
}

/// As [`run`], with one body for both jobs. It has their intercommunicator, and whether it is the child.
#[track_caller]
fn run_on_both(job: &Job, [parents, children]: [u32; 2], body: impl Fn(Comm, bool)) {
    let parent = |weft: &Weft| body(spawn(&weft.world(), children), false);
    run(job, parents + children, parent, |comm| body(comm, true));
}

/// Every member sends every member of the other group a message of each size.
fn converse(comm: &Comm, sizes: &[usize]) {
    for &len in sizes {
        let send = |peer| Operation::send(comm, Mode::Standard, peer, 1, len);
        let sends: Vec<_> = (0..comm.remote_size()).map(send).collect();
        (0..comm.remote_size()).for_each(|peer| expect(comm, peer, 1, len));
        sends.into_iter().for_each(|send| drop(send.succeed()));
    }
}

fn assert_all_take_part(comm: &Comm) {
    let mut sum = [0];
    comm.allreduce(&[comm.rank().0 + 1], &mut sum, Sum).unwrap();
    assert_eq!(sum[0], comm.remote_size() * (comm.remote_size() + 1) / 2);
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.err().expect("it fails");
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
}
