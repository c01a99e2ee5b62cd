//! With no suppression, Valgrind's memcheck finds nothing in a correct program, and still finds mistakes.

use crate::mpi::{ABIS, compile};
use std::process::Command;
use weft_mpi_table::Abi;
use weft_tests::{Job, scratch_dir, skip};

const MEMCHECK: [&str; 6] = [
    "valgrind",
    "--quiet",
    "--error-exitcode=9",
    "--leak-check=full",
    "--errors-for-leak-kinds=definite,indirect,possible",
    "--show-leak-kinds=definite,indirect,possible",
];

/// Two ranks under memcheck. Without it, the calling test is skipped.
fn job(options: &[&str]) -> Option<Job> {
    if !Job::is_rank() && Command::new("valgrind").arg("--version").output().is_err() {
        skip("valgrind is not installed");
        return None;
    }
    Some(Job::new(2).only(&["shm", "shm-pipelined", "tcp"]).under(&[&MEMCHECK, options].concat()))
}

#[test]
fn a_mixed_run_has_no_memory_error_or_leak() {
    // A rank exits from inside Rust's test harness, whose threads and tables are then possibly lost.
    let certain =
        ["--errors-for-leak-kinds=definite,indirect", "--show-leak-kinds=definite,indirect"];
    let Some(job) = job(&certain) else { return };
    crate::programs::play_random_programs(job.only(&["shm", "tcp"]), 12);
}

#[test]
fn an_mpi_program_gets_a_report_for_its_mistakes_alone() {
    let Some(job) = job(&[]) else { return };
    let (folder, once) = (scratch_dir(), job.clone().once());
    for abi in ABIS {
        let program = compile("tests/mpi/memcheck.c", abi);
        let job = if abi == Abi::Mpich { &job } else { &once };
        for outcome in job.launch_program(&program, [folder.path().join("records")]) {
            outcome.assert_success().assert_says("2 ranks on Weft");
            assert!(outcome.stderr.is_empty(), "{outcome}");
        }
    }
    let program = compile("tests/mpi/memcheck.c", Abi::Mpich);
    for (mistake, report) in [("overrun", "0 bytes after a block"), ("unreceived", "uninitialised")]
    {
        for outcome in once.launch_program(&program, ["", mistake]) {
            outcome.assert_failure().assert_says(report);
        }
    }
}
