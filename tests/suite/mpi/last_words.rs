//! What ranks have printed survives a crash or an abort, and an abort never waits for ever.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use weft_mpi_table::Abi;
use weft_tests::{Job, Outcome, Setup, repository, run_command, scratch_dir, skip};

use super::{compile, has, peer, prefix};

static PROGRAM: LazyLock<PathBuf> =
    LazyLock::new(|| compile("tests/mpi/last_words.cc", Abi::Mpich));

const ENDS: [&str; 3] = ["abort", "error", "crash"];

fn weft_run(ranks: u32) -> Command {
    Job::new(ranks).option("--timeout=30").command(Setup::named("shm"))
}

/// How a job that must fail ended, and what it left in the file called `file`.
fn fails(command: &mut Command) -> (Outcome, String) {
    let directory = scratch_dir();
    let outcome = run_command(command.current_dir(&directory));
    assert!(!outcome.assert_failure().stderr.contains("time limit"), "{outcome}");
    (outcome, fs::read_to_string(directory.path().join("file")).unwrap_or_default())
}

#[track_caller]
fn assert_kept(outcome: &Outcome, ranks: impl IntoIterator<Item = u32>) {
    for rank in ranks {
        for words in ["a whole line", "no newline"] {
            outcome.assert_says(&format!("rank {rank}, {words}"));
        }
    }
    outcome.assert_says("before MPI_Init").assert_says("a stream").assert_says("the reason");
}

#[test]
fn every_rank_s_output_survives_the_end_of_one() {
    for end in ENDS {
        let (outcome, _) = fails(weft_run(2).arg(&*PROGRAM).args(["print", end]));
        assert_kept(&outcome, 0..2);
        outcome.assert_says("rank 0, a stream").assert_says("rank 1, a stream");
    }
}

#[test]
fn the_reason_for_an_abort_survives_under_hydra() {
    let Some(mpich) = peer("mpich") else { return };
    // Hydra listens on every interface, so it gets a network with nothing but loopback.
    let isolated = || {
        let mut command = Command::new("unshare");
        command.args(["-rn", "sh", "-c", "/sbin/ip link set lo up && exec \"$@\"", "sh"]);
        command
    };
    if !run_command(isolated().arg("true")).status.success() {
        return skip("this user may not make a network namespace");
    }
    // Losing the reason takes a race.
    for end in ENDS.repeat(8) {
        let mut hydra = isolated();
        hydra.arg(mpich.join("bin/mpiexec.hydra")).env("WEFT_TRANSPORTS", "shm");
        hydra.env_remove("LD_LIBRARY_PATH").args("-launcher fork -iface lo -n 2".split(' '));
        assert_kept(&fails(hydra.arg(&*PROGRAM).args(["print", end])).0, 0..2);
    }
}

#[test]
fn an_abort_leaves_the_rank_that_explains_it_a_moment_to_do_so() {
    // A loaded machine may hold that rank up for longer, but not every time.
    let mut jobs = (0..10).map(|_| fails(weft_run(2).arg(&*PROGRAM).args(["lag", "abort"])).0);
    assert!(jobs.any(|outcome| outcome.stdout.contains("a late reason")));
}

#[test]
fn no_thread_finalizes_once_another_has_aborted() {
    let (outcome, _) = fails(weft_run(2).arg(&*PROGRAM).args(["print", "thread"]));
    assert_eq!(outcome.status.code(), Some(3), "{outcome}");
}

#[test]
fn an_abort_flushes_files_and_cxx_streams_that_have_their_own_buffers() {
    let (outcome, file) = fails(weft_run(1).arg(&*PROGRAM).args(["buffer", "abort"]));
    assert_kept(outcome.assert_says("a log"), [0]);
    assert_eq!(file, "a file");
}

#[test]
fn an_abort_passes_over_streams_that_other_threads_are_blocked_in() {
    for (end, code) in [("abort", 3), ("error", 1)] {
        let (outcome, file) = fails(weft_run(2).arg(&*PROGRAM).args(["block", end]));
        assert_kept(outcome.assert_says(&format!("aborted the job with code {code}")), 0..2);
        assert_eq!(file, "a file");
    }
}

#[test]
fn an_abort_ends_the_job_though_a_stream_cannot_be_flushed() {
    let (outcome, _) = fails(weft_run(2).arg(&*PROGRAM).args(["clog", "abort"]));
    assert_eq!(outcome.assert_says("rank 1: MPI_Abort").status.code(), Some(3), "{outcome}");
}

fn fortran_program(directory: &Path) -> PathBuf {
    let mut gfortran = Command::new("gfortran");
    gfortran.args(["-Wall", "-Werror"]).arg(repository().join("tests/mpi/last_words.f90"));
    gfortran.arg(prefix().join("lib/weft/libmpi.so")).current_dir(directory);
    run_command(&mut gfortran).assert_success();
    directory.join("a.out")
}

#[test]
fn gfortran_s_output_survives() {
    if !has("gfortran") {
        return;
    }
    let directory = scratch_dir();
    let program = fortran_program(directory.path());
    let run = |end| fails(weft_run(1).arg(&program).arg(end));
    run("crash").0.assert_says("a whole line\nno newline");
    run("nested").0.assert_says("aborted the job with code 3");
    assert_eq!(run("abort").1, "a file\n");

    // gfortran buffers its standard output only when that is a file.
    let log = directory.path().join("log");
    fails(weft_run(1).args(["sh", "-c", "\"$0\" crash > \"$1\""]).args([&program, &log]));
    assert_eq!(fs::read_to_string(log).unwrap(), "a whole line\nno newline");
}
