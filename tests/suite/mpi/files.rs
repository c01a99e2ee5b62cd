//! File I/O. The cases are in tests/mpi/file*.c.

use std::process::Command;

use weft_mpi_table::Abi;
use weft_tests::{Job, Outcome, run_command, scaled, scratch_dir, skip};

use super::{ABIS, compile, exclusively};

/// Runs `program` in an empty directory.
fn launch(program: &str, abi: Abi, job: &Job, arguments: &[&str]) -> Vec<Outcome> {
    let directory = scratch_dir();
    let arguments = [&[directory.path().to_str().unwrap()], arguments].concat();
    // Tests share programs, and one that is running cannot be compiled again.
    exclusively(program, || {
        job.launch_program(compile(&format!("tests/mpi/{program}"), abi), arguments)
    })
}

fn passes(program: &str, abi: Abi, job: &Job, arguments: &[&str]) {
    for outcome in launch(program, abi, job, arguments) {
        outcome.assert_success().assert_says(" ranks on Weft");
    }
}

#[test]
fn every_call_follows_the_standard() {
    for abi in ABIS {
        passes("files.c", abi, &Job::new(1).once(), &[]);
        passes("files.c", abi, &Job::new(3), &[]);
    }
}

#[test]
fn random_views_agree_with_plain_reads() {
    let seeds = scaled(60);
    for (ranks, job) in [(1, Job::new(1).once()), (2, Job::new(2).once()), (3, Job::new(3))] {
        let [first, end] = [ranks * seeds, (ranks + 1) * seeds].map(|seed| seed.to_string());
        passes("file_views.c", Abi::Mpich, &job, &[&first, &end]);
    }
}

#[test]
fn pieces_are_gathered_short_writes_go_on_and_failures_reach_every_rank() {
    passes("file_faults.c", Abi::Mpich, &Job::new(3), &["calls"]);
}

#[test]
fn offsets_pass_4_gib_and_memory_stays_bounded() {
    passes("file_faults.c", Abi::Mpich, &Job::new(2).once(), &["large"]);
}

#[test]
fn a_failed_close_goes_to_the_handler_that_the_file_had() {
    for outcome in launch("file_faults.c", Abi::Standard, &Job::new(2).once(), &["fatal"]) {
        outcome.assert_failure().assert_says("MPI_File_close: cannot close: Input/output error");
    }
}

#[test]
fn a_death_during_a_collective_write_fails_it() {
    let job = Job::new(4).only(&["shm", "tcp"]).keep_going();
    for outcome in launch("file_faults.c", Abi::Mpich, &job, &["death"]) {
        assert_eq!(outcome.stdout.matches("[survived]").count(), 3, "{outcome}");
    }
}

#[test]
fn a_full_disk_fails_a_collective_write_on_every_rank() {
    // The program's directory is the launcher's last argument but one.
    let mount = r#"mount -t tmpfs -o size=1m tmpfs "${@: -2:1}" && exec "$@""#;
    let within = ["unshare", "-rm", "bash", "-c", mount, "bash"];
    let trial = run_command(Command::new(within[0]).args(&within[1..]).args(["true", "/tmp", ""]));
    if !trial.status.success() {
        return skip(&format!("no tmpfs can be mounted in a namespace: {}", trial.stderr));
    }
    passes("file_faults.c", Abi::Mpich, &Job::new(3).once().within(&within), &["full"]);
}
