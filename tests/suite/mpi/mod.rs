//! The MPI libraries, as C programs meet them: installed, compiled with `mpicc`, and started by `weft run`.

mod abi;
mod bindings;
mod build_systems;
mod debian;
mod files;
mod fortran;
mod hangs;
mod intel_benchmarks;
mod last_words;
mod open_mpi;
mod profilers;
mod programs;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use weft_mpi_table::Abi;
use weft_tests::{Job, artifact, repository, run_command, skip};

pub(crate) const ABIS: [Abi; 3] = Abi::ALL;

/// Runs `make` while no other test process does, for set-up that they share.
fn exclusively<T>(name: &str, make: impl FnOnce() -> T) -> T {
    let lock =
        std::fs::File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.lock")))
            .unwrap();
    rustix::fs::flock(&lock, rustix::fs::FlockOperation::LockExclusive).unwrap();
    make()
}

/// Where this build is installed. The space in its name is meant.
fn prefix() -> &'static Path {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
        let build = artifact("weft-mpi-table").parent().unwrap().to_owned();
        let prefix = build.join("mpi prefix");
        exclusively("mpi-prefix", || {
            run_command(Command::new(repository().join("scripts/install")).arg(build).arg(&prefix))
                .assert_success();
        });
        prefix
    });
    &PREFIX
}

/// Compiles `source`, which is relative to the repository, with the `mpicc` or `mpicxx` of `abi`.
pub(crate) fn compile(source: &str, abi: Abi) -> PathBuf {
    let language = if source.ends_with(".cc") { "cxx" } else { "cc" };
    let wrapper = format!("bin/mpi{language}{}", ["", "_abi", "_ompi"][abi as usize]);
    let program =
        prefix().join(format!("{}-{abi:?}", Path::new(source).file_stem().unwrap().display()));
    let mut compiler = Command::new(prefix().join(wrapper));
    compiler
        .args(["-Wall", "-Werror", "-pthread"])
        .arg(repository().join(source))
        .args(["-lm", "-o"])
        .arg(&program);
    run_command(&mut compiler).assert_success();
    program
}

/// Whether `tool` is installed. If not, the calling test is skipped.
fn has(tool: &str) -> bool {
    let found = Command::new(tool).arg("--version").output().is_ok();
    if !found {
        skip(&format!("{tool} is not installed"));
    }
    found
}

/// Where another MPI (`mpich` or `impi`) is installed. Without it, the calling test is skipped.
fn peer(name: &str) -> Option<PathBuf> {
    static INSTALLATION: LazyLock<String> = LazyLock::new(|| {
        // Not `run_command`: a download may take longer than a test may.
        let output = exclusively("peers", || {
            Command::new(repository().join("bench/install-peers")).output()
        })
        .unwrap();
        String::from_utf8_lossy(&output.stderr).into_owned()
    });
    let (said, prefix) = (&*INSTALLATION, repository().join("target/peers").join(name));
    if !prefix.join("include/mpi.h").exists() {
        skip(&format!("bench/install-peers has not installed {name}: {said}"));
        return None;
    }
    Some(prefix)
}

/// The size of each symbol that `library` defines.
fn sizes(library: &Path) -> HashMap<String, usize> {
    let mut nm = Command::new("nm");
    let listing = run_command(nm.args(["-D", "--format=posix", "--defined-only"]).arg(library));
    let rows = listing.assert_success().stdout.lines().map(|line| {
        let words: Vec<_> = line.split(' ').collect();
        (words[0].into(), usize::from_str_radix(words[3], 16).unwrap_or(0))
    });
    rows.collect()
}

/// Runs the `program` in `directory` there, on three ranks, which must be Weft's.
fn passes_in(directory: &Path, adjust: impl FnOnce(Job) -> Job) {
    let job = adjust(Job::new(3).once()).option(&format!("--wdir={}", directory.display()));
    for outcome in job.launch_program(directory.join("program"), [""; 0]) {
        outcome.assert_success().assert_says("3 ranks on Weft");
    }
}
