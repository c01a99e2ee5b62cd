//! Starting and ending jobs: `weft run`, other launchers, and the installed tree.

mod binding;
mod finalize;
mod foreign;
mod handover;
mod hosts;
mod installed;
mod joining;
mod lifetime;
mod mock;
mod mpi_library;
mod mpiexec;
mod programs;
mod spawning;
mod streams;

use std::{
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};
use weft_tests::{Outcome, artifact, repository, run_command, scratch_dir, weft_command};

/// `weft run OPTIONS`, up to the program.
fn weft_run(options: &str) -> Command {
    let mut command = weft_command();
    command.arg("run").args(options.split_whitespace());
    command
}

/// `mpiexec OPTIONS`, outside any batch job that the tests themselves run in.
fn mpiexec(options: &str) -> Command {
    let mut command = weft_command();
    for name in ["SLURM_JOB_ID", "PBS_NODEFILE", "LSB_DJOB_HOSTFILE"] {
        command.env_remove(name);
    }
    command.arg0("mpiexec").args(options.split_whitespace());
    command
}

/// The lines that a job printed, which come from its ranks in any order.
#[track_caller]
fn sorted_lines(outcome: &Outcome) -> Vec<&str> {
    let mut lines: Vec<_> = outcome.assert_success().stdout.lines().collect();
    lines.sort_unstable();
    lines
}

/// A file of another MPI's.
fn peer(path: &str) -> PathBuf {
    repository().join("target/peers").join(path)
}

fn run_script(options: &str, script: &str) -> Outcome {
    run_command(weft_run(options).args(["sh", "-c", script]))
}

/// Through a shell: a file that this process wrote could still be open in another test's child, and
/// then could not be run.
fn write_script(path: &Path, text: &str) {
    let write = "printf %s \"$1\" >\"$0\"; chmod +x \"$0\"";
    run_command(Command::new("sh").args(["-c", write]).arg(path).arg(text)).assert_success();
}

/// An installation that has been moved since it was made.
struct Tree {
    scratch: tempfile::TempDir,
}

impl Tree {
    fn new() -> Self {
        let tree = Self { scratch: scratch_dir() };
        let first = tree.scratch.path().join("first place");
        let mut install = Command::new(repository().join("scripts/install"));
        run_command(install.arg(artifact("weft").parent().unwrap()).arg(&first)).assert_success();
        std::fs::rename(first, tree.path("")).unwrap();
        tree
    }

    fn path(&self, inside: &str) -> PathBuf {
        self.scratch.path().join("moved").join(inside)
    }

    /// A command that has nothing of Cargo's or of the user's to lean on, and stays on loopback.
    fn command(&self, program: impl Into<PathBuf>) -> Command {
        let mut command = Command::new(program.into());
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.scratch.path());
        command.env("WEFT_TRANSPORT_TCP_INTERFACES", "lo").current_dir(self.scratch.path());
        command.env("_WEFT_NAMES_DIR", self.scratch.path());
        command
    }

    /// Builds `tests/launch/SOURCE` with `compiler`.
    fn compile(&self, compiler: impl Into<PathBuf>, source: &str, flags: &[String]) -> PathBuf {
        static BUILT: AtomicU32 = AtomicU32::new(0);
        let name = format!("program-{}", BUILT.fetch_add(1, Ordering::Relaxed));
        let program = self.scratch.path().join(name);
        let mut command = self.command(compiler);
        command.args(["-Wall", "-Werror"]).arg(repository().join("tests/launch").join(source));
        run_command(command.arg("-o").arg(&program).args(flags).arg("-ldl")).assert_success();
        program
    }

    fn job(&self) -> PathBuf {
        self.compile(self.path("bin/mpicc"), "job.c", &[])
    }

    /// Builds `family.c` as `./family`.
    fn add_family(&self) {
        let program = self.compile(self.path("bin/mpicc"), "family.c", &[]);
        std::fs::rename(program, self.scratch.path().join("family")).unwrap();
    }

    /// Asserts that all `ranks` of `job.c` finished, in one job and on this tree's library.
    #[track_caller]
    fn assert_ran(&self, outcome: &Outcome, ranks: u32) {
        let folder = self.path("lib/weft");
        for rank in 0..ranks {
            let line = format!("rank {rank} of {ranks} used {}", folder.display());
            outcome.assert_success().assert_says(&line);
        }
    }
}

#[test]
fn bad_input_gets_one_error_and_starts_nothing() {
    for (line, cause) in [
        ("-n 4 no-such-program", "no-such-program: no such program"),
        ("-n 4 ./no-such-file", "no such file"),
        ("-n 4 /etc/passwd", "not executable"),
        ("-n 4 /etc", "is a directory"),
        ("-n 0 echo started", "0 is not in 1..=16384"),
        ("-n -1 echo started", "-1 is not in 1..=16384"),
        ("-n 4 --transports smh echo started", "smh"),
        ("-n 4 --set pml.unexpectd_limit=1 echo started", "unexpected_limit"),
        ("-n 4 --config /no/such.toml echo started", "/no/such.toml"),
        ("-n 4 --wdir /no/such echo started", "no such directory"),
        ("-n 4 --bind share --map core echo started", "leave out --map"),
        ("-n 4 --env =1 echo started", "write it as NAME=VALUE"),
    ] {
        let outcome = run_command(&mut weft_run(line));
        assert_eq!(outcome.assert_failure().stdout, "");
        assert_eq!(outcome.stderr.lines().filter(|it| it.contains(cause)).count(), 1, "{outcome}");
    }
}

#[test]
fn the_descriptor_limit_is_raised_or_named() {
    let under = |limit: &str| {
        let script = format!("ulimit {limit} 64 && exec \"$0\" run -n 256 echo here");
        run_command(Command::new("sh").args(["-c", &script]).arg(artifact("weft")))
    };
    assert_eq!(under("-Sn").assert_success().stdout, "here\n".repeat(256));
    under("-n").assert_failure().assert_says("raise `ulimit -Hn`");
}
