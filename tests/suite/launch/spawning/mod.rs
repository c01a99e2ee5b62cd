//! Starting new jobs and publishing names, under each launcher.

mod apart;
mod ending;
mod foreign;
mod hosts;
mod names;
mod starting;

use std::{env, thread, time::Duration};
use weft_pml::{
    Program,
    tools::{AddressRecord, Directory, Spawned},
};
use weft_tests::Job;

const PORT: &str = "weft:a+port/name;$x\\y";

/// What `weft run` tells its rank, which another launcher inside it must not pass on.
const FORGET: &str = "env -u PMI_FD -u PMI_RANK -u PMI_SIZE -u MPI_LOCALNRANKS -u _WEFT_APPNUM \
                      -u _WEFT_LAUNCHER_FILE";

fn under_weft(ranks: u32) -> Job {
    Job::new(ranks).once()
}

/// One process, which sees no launcher.
fn alone() -> Job {
    under_weft(1).option("--bind=none").under(&Vec::from_iter(FORGET.split_whitespace()))
}

/// Runs `body` in the job and in those that it spawns. So many ranks in all must come through.
#[track_caller]
fn run(job: &Job, finishers: u32, body: impl FnOnce(&Directory)) -> Vec<weft_tests::Outcome> {
    let outcomes = job.launch(|| joined(body));
    outcomes.iter().for_each(|outcome| _ = outcome.assert_success().assert_finished(finishers));
    outcomes
}

fn joined(body: impl FnOnce(&Directory)) {
    let directory = Directory::join().unwrap();
    directory.exchange(AddressRecord::default()).unwrap();
    body(&directory);
    directory.finish().unwrap();
}

/// The test, once more.
fn itself() -> Program {
    Program::new(env::current_exe().unwrap()).args(env::args_os().skip(1))
}

fn shell(script: &str) -> Program {
    Program::new("sh").args(["-c", script])
}

fn wait_until<T>(mut found: impl FnMut() -> Option<T>) -> T {
    loop {
        match found() {
            Some(it) => return it,
            None => thread::sleep(Duration::from_millis(1)),
        }
    }
}

fn ending_of(mut spawned: Spawned) -> String {
    wait_until(|| spawned.ending())
}
