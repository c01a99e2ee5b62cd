//! Other projects' builds find the installed library.

use std::{fs, path::Path, process::Command};

use weft_tests::{Job, repository, run_command, scratch_dir};

use super::{has, prefix};

fn runs_on_weft(program: &Path) {
    for outcome in Job::new(2).once().launch_program(program, [""; 0]) {
        outcome.assert_success().assert_says("2 ranks on Weft");
    }
}

#[test]
fn the_wrappers_take_the_compiler_as_mpich_s_do() {
    for (wrapper, variable, flag) in
        [("mpicc", "MPICH_CC", "-cc=second"), ("mpic++", "MPICH_CXX", "-cxx=second")]
    {
        let mut command = Command::new(prefix().join("bin").join(wrapper));
        command.env_remove("MPI_CC").env_remove("MPI_CXX").env(variable, "first").arg("-show");
        run_command(&mut command).assert_success().assert_says("first -I");
        run_command(command.arg(flag)).assert_success().assert_says("second -I");
    }
}

#[test]
fn cmake_finds_weft_for_c_and_cxx() {
    if !has("cmake") {
        return;
    }
    let (directory, source) = (scratch_dir(), repository().join("tests/mpi/sessions.c"));
    let project = format!(
        "cmake_minimum_required(VERSION 3.16)\nproject(ring C CXX)\nfind_package(MPI 4.0 REQUIRED C CXX)\n\
         add_executable(ring {source:?})\ntarget_link_libraries(ring MPI::MPI_C)\n"
    );
    fs::write(directory.path().join("CMakeLists.txt"), project).unwrap();
    let cmake = |arguments: &[&str]| {
        run_command(
            Command::new("cmake").args(arguments).current_dir(&directory).env("MPI_HOME", prefix()),
        )
    };
    let found = format!("Found MPI_CXX: {}", prefix().join("lib/weft/libmpi.so").display());
    cmake(&["-B", "build"]).assert_success().assert_says(&found);
    cmake(&["--build", "build"]).assert_success();
    runs_on_weft(&directory.path().join("build/ring"));
}

#[test]
fn pkg_config_gives_the_flags_of_each_abi() {
    if !has("pkg-config") {
        return;
    }
    let directory = scratch_dir();
    let program = directory.path().join("ring");
    // pkgconf does not escape a space inside a `-Wl,` flag.
    let prefix = directory.path().join("prefix");
    std::os::unix::fs::symlink(super::prefix(), &prefix).unwrap();
    for package in ["weft-mpi", "weft-mpi-abi", "weft-mpi-ompi"] {
        let mut build = Command::new("sh");
        build.args([
            "-c",
            r#"pkg-config --cflags --libs "$1" | xargs cc "$2" -o "$3""#,
            "sh",
            package,
        ]);
        build.arg(repository().join("tests/mpi/sessions.c")).arg(&program);
        run_command(build.env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig"))).assert_success();
        runs_on_weft(&program);
    }
}
