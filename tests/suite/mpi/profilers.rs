//! A profiler hears of MPI calls also when Weft's library has to replace another.

use std::{fs, path::PathBuf, process::Command};

use weft_tests::{Job, Outcome, Setup, compile_c, run_command, scratch_dir};

use super::prefix;

/// Each name that programs know a library by, with the names of Weft's library of that ABI and of its stand-in.
const NAMES: [(&str, &str, &str); 4] = [
    ("libmpi.so.12", "mpi", "mpi"),
    ("libmpich.so.12", "mpi", "mpich"),
    ("libmpi_abi.so.1", "mpi_abi", "mpi_abi"),
    ("libmpi.so.40", "mpi_ompi", "ompi"),
];

/// A folder with a profiler and another MPI library, which only a `DT_RPATH` leads to.
struct Site {
    folder: tempfile::TempDir,
    flags: Vec<String>,
}

impl Site {
    fn new(name: &str, abi: &str) -> Self {
        let folder = scratch_dir();
        let path = |file: &str| folder.path().join(file);
        fs::write(path("other.c"), "int MPI_Init(void) { __builtin_abort(); }").unwrap();
        compile_c(path("other.c"), path(name), ["-shared", "-fPIC", &format!("-Wl,-h,{name}")]);
        let flags = vec![
            format!("-I{}", prefix().join("include/weft").join(abi).display()),
            format!("-Wl,--disable-new-dtags,-rpath,{}", folder.path().display()),
            path(name).display().to_string(),
        ];
        let site = Self { folder, flags };
        site.build("tests/mpi/profiler.c", "profiler.so", &["-shared", "-fPIC"]);
        site
    }

    fn profiler(&self) -> PathBuf {
        self.folder.path().join("profiler.so")
    }

    /// Builds `source` for the other library, which comes after `ahead` and lacks most functions.
    fn build(&self, source: &str, output: &str, ahead: &[&str]) -> PathBuf {
        let output = self.folder.path().join(output);
        let lenient = ["-Wl,--no-as-needed,-z,undefs,--allow-shlib-undefined"];
        let flags = lenient.iter().chain(ahead).copied().chain(self.flags.iter().map(|it| &**it));
        compile_c(source, &output, flags);
        output
    }

    fn program(&self, ahead: &[&str]) -> PathBuf {
        // The other library need not define what a weak reference names.
        let source = self.folder.path().join("program.c");
        let text = "#include <mpi.h>\n#pragma weak MPI_Finalize\n\
                    int main(void) { return MPI_Init(0, 0) || MPI_Finalize(); }";
        fs::write(&source, text).unwrap();
        self.build(source.to_str().unwrap(), "program", ahead)
    }
}

#[track_caller]
fn assert_profiled(outcome: &Outcome, ranks: usize) {
    let runs = outcome.assert_success().stdout.matches("the profiler ran").count();
    assert!(runs == ranks && outcome.stderr.is_empty(), "{outcome}");
}

fn weft_run() -> Command {
    Job::new(2).command(Setup::named("shm"))
}

#[test]
fn a_profiler_that_is_linked_ahead_of_mpi_stays_ahead() {
    for (name, abi, stand_in) in NAMES {
        let site = Site::new(name, abi);
        let program = site.program(&[site.profiler().to_str().unwrap()]);
        assert_profiled(&run_command(weft_run().arg(&program)), 2);
        assert_profiled(&run_command(weft_run().args(["sh", "-c", "\"$0\""]).arg(&program)), 2);

        // As under another launcher. The prefix has a space, at which LD_PRELOAD would split.
        let mut alone = Command::new(program);
        alone.env("WEFT_TRANSPORTS", "shm").current_dir(prefix().join("lib/weft"));
        let stand_in = format!("./libweft_preload_{stand_in}.so");
        assert_profiled(&run_command(alone.env("LD_PRELOAD", stand_in)), 1);
    }
}

#[test]
fn a_profiler_that_only_a_library_of_the_programs_links_stays_ahead() {
    let site = Site::new("libmpi.so.12", "mpi");
    let path = |file: &str| site.folder.path().join(file).display().to_string();
    let solver = "#include <mpi.h>\nint solve(void) { return MPI_Init(0, 0) || MPI_Finalize(); }";
    fs::write(path("solver.c"), solver).unwrap();
    site.build(&path("solver.c"), "solver.so", &["-shared", "-fPIC", &path("profiler.so")]);
    fs::write(path("main.c"), "int solve(void);\nint main(void) { return solve(); }").unwrap();
    let flags = [&path("solver.so"), &site.flags[1], "-Wl,--allow-shlib-undefined"];
    compile_c(path("main.c"), path("main"), flags);
    assert_profiled(&run_command(weft_run().arg(path("main"))), 2);
}

#[test]
fn a_preloaded_profiler_stays_ahead_wherever_it_is_in_the_list() {
    let site = Site::new("libmpi.so.12", "mpi");
    let (program, profiler) = (site.program(&[]), site.profiler());
    let inherited = format!("--env=LD_PRELOAD={}", profiler.display());
    assert_profiled(&run_command(weft_run().arg(inherited).arg(&program)), 2);
    let appended = ["sh", "-c", "LD_PRELOAD=$LD_PRELOAD:$0 \"$1\""];
    assert_profiled(&run_command(weft_run().args(appended).args([&profiler, &program])), 2);
}

#[test]
fn a_preloaded_profiler_s_rpath_does_not_bring_in_another_mpi() {
    let site = Site::new("libmpi.so.12", "mpi");
    let opener = site.folder.path().join("opener");
    compile_c("tests/launch/opener.c", &opener, ["-ldl"]);
    let inherited = format!("--env=LD_PRELOAD={}", site.profiler().display());
    run_command(weft_run().arg(inherited).arg(opener)).assert_success();
}
