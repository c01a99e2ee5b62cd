//! Valgrind finds no error and no leak in a mixed run.

use std::process::Command;
use weft_tests::{Job, skip};

#[test]
fn a_mixed_run_has_no_memory_error_or_leak() {
    if !Job::is_rank() && Command::new("valgrind").arg("--version").output().is_err() {
        return skip("valgrind is not installed");
    }
    let valgrind = [
        "valgrind",
        "--quiet",
        "--error-exitcode=9",
        "--leak-check=full",
        "--errors-for-leak-kinds=definite,indirect",
        "--show-leak-kinds=definite,indirect",
    ];
    crate::programs::play_random_programs(Job::new(2).only(&["shm", "tcp"]).under(&valgrind), 12);
}
