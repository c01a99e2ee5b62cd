//! Jobs under the launchers that clusters have.

use super::{Tree, peer};
use weft_tests::{run_command, skip};

/// The launchers listen on every interface, so they get a network with nothing but loopback.
pub(super) const ISOLATE: [&str; 5] =
    ["-rn", "sh", "-c", "/sbin/ip link set lo up && exec \"$@\"", "sh"];

/// An installation, unless one of the `launchers` is missing or cannot be isolated.
pub(super) fn tree_beside(launchers: &[&str]) -> Option<Tree> {
    if let Some(missing) = launchers.iter().map(|it| peer(it)).find(|path| !path.exists()) {
        skip(&format!("{} is missing: run `scripts/setup test`", missing.display()));
        return None;
    }
    let tree = Tree::new();
    if !run_command(tree.command("unshare").args(ISOLATE).arg("true")).status.success() {
        skip("this user may not make a network namespace");
        return None;
    }
    Some(tree)
}

fn runs_and_aborts_under(launcher: &str, options: &str) {
    let Some(tree) = tree_beside(&[launcher]) else { return };
    let launcher = peer(launcher);
    let job = tree.job();
    let command = || {
        let mut command = tree.command("unshare");
        command.args(ISOLATE).arg(&launcher).args(options.split(' ')).args(["-n", "3"]).arg(&job);
        command
    };
    for transport in ["shm", "tcp"] {
        tree.assert_ran(&run_command(command().env("WEFT_TRANSPORTS", transport)), 3);
    }
    let two_programs = run_command(command().args([":", "-n", "1"]).arg(&job));
    two_programs.assert_says("rank 2 runs program 0").assert_says("rank 3 runs program 1");
    run_command(command().arg("abort")).assert_failure().assert_says("rank 2: MPI_Abort");
    run_command(command().arg("die")).assert_failure();
}

#[test]
fn jobs_run_under_hydra() {
    runs_and_aborts_under("mpich/bin/mpiexec.hydra", "-launcher fork -iface lo");
}

#[test]
fn jobs_run_under_pmix() {
    runs_and_aborts_under("ompi/bin/mpirun", "--allow-run-as-root --oversubscribe");
}

#[test]
fn a_launcher_that_is_not_understood_never_gives_jobs_of_one() {
    let tree = Tree::new();
    let job = tree.job();
    for (variables, advice) in [
        (&[("SLURM_STEP_NUM_TASKS", "2")][..], "srun --mpi=pmi2"),
        (&[("PMI_FD", "99"), ("PMI_RANK", "0"), ("PMI_SIZE", "2")], "not an open socket"),
    ] {
        let outcome = run_command(tree.command(&job).envs(variables.iter().copied()));
        outcome.assert_failure().assert_says(advice);
    }
}
