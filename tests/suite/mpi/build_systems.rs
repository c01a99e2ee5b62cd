//! Other projects' builds find the installed library.

use std::{fs, path::Path, process::Command};

use weft_tests::{Job, Outcome, repository, run_command, scratch_dir};

use super::{has, prefix};

fn runs_on_weft(program: &Path) {
    for outcome in Job::new(2).once().launch_program(program, [""; 0]) {
        outcome.assert_success().assert_says("2 ranks on Weft");
    }
}

#[test]
fn the_wrappers_take_the_compiler_as_mpich_s_do() {
    for (wrapper, variable, flag) in [
        ("mpicc", "MPICH_CC", "-cc=second"),
        ("mpic++", "MPICH_CXX", "-cxx=second"),
        ("mpif90", "MPICH_FC", "-fc=second"),
    ] {
        let mut command = Command::new(prefix().join("bin").join(wrapper));
        command
            .env_remove("MPI_CC")
            .env_remove("MPI_CXX")
            .env_remove("MPI_FC")
            .env(variable, "first")
            .arg("-show");
        run_command(&mut command).assert_success().assert_says("first -I");
        run_command(command.arg(flag)).assert_success().assert_says("second -I");
    }
}

#[test]
fn the_wrappers_answer_open_mpi_s_questions() {
    let folder = prefix().join("lib/weft").display().to_string();
    for (question, answer) in
        [("--showme:libs", "mpi_ompi"), ("--showme:libdirs", &folder), ("-showme:command", "mine")]
    {
        let outcome =
            run_command(Command::new(prefix().join("bin/mpicc_ompi")).args(["-cc=mine", question]));
        assert_eq!(outcome.assert_success().stdout.trim_end(), answer);
    }
}

/// Builds `c`, `cxx` and `fortran` from the project `text`, in the file `name`, with Weft first on `PATH`.
fn builds_three_languages(name: &str, text: &str, script: &str) -> Outcome {
    let directory = scratch_dir();
    let path = |file: &str| directory.path().join(file);
    for (source, copy) in [
        ("check.h", "check.h"),
        ("sessions.c", "c.c"),
        ("exceptions.cc", "cxx.cc"),
        ("hello.f90", "fortran.f90"),
    ] {
        fs::copy(repository().join("tests/mpi").join(source), path(copy)).unwrap();
    }
    fs::write(path(name), text).unwrap();
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", &format!("PATH=$0/bin:$PATH\n{script}")])
        .arg(prefix())
        .current_dir(&directory);
    let outcome = run_command(&mut shell);
    outcome.assert_success();
    ["c", "cxx", "fortran"].iter().for_each(|program| runs_on_weft(&path("build").join(program)));
    outcome
}

#[test]
fn cmake_finds_all_three_languages() {
    let project = "cmake_minimum_required(VERSION 3.16)
        project(ring C CXX Fortran)
        find_package(MPI 5.0 REQUIRED C CXX Fortran)
        message(\"${MPI_Fortran_HAVE_F77_HEADER} ${MPI_Fortran_HAVE_F90_MODULE} ${MPI_Fortran_HAVE_F08_MODULE}\")
        add_executable(c c.c)
        add_executable(cxx cxx.cc)
        add_executable(fortran fortran.f90)
        target_link_libraries(c MPI::MPI_C)
        target_link_libraries(cxx MPI::MPI_CXX)
        target_link_libraries(fortran MPI::MPI_Fortran)";
    if has("cmake") && has("gfortran") {
        builds_three_languages("CMakeLists.txt", project, "cmake -B build && cmake --build build")
            .assert_says(&format!(
                "Found MPI_CXX: {}",
                prefix().join("lib/weft/libmpi.so").display()
            ))
            .assert_says("TRUE TRUE TRUE");
    }
}

#[test]
fn meson_finds_all_three_languages() {
    let project = "project('ring', 'c', 'cpp', 'fortran')
        executable('c', 'c.c', dependencies: dependency('mpi', language: 'c', method: 'config-tool'))
        executable('cxx', 'cxx.cc', dependencies: dependency('mpi', language: 'cpp', method: 'config-tool'))
        executable('fortran', 'fortran.f90', dependencies: dependency('mpi', language: 'fortran', method: 'config-tool'))";
    if has("meson") && has("gfortran") {
        builds_three_languages(
            "meson.build",
            project,
            "meson setup build && meson compile -C build",
        );
    }
}

#[test]
fn the_autotools_find_all_three_languages() {
    let project = "AC_INIT([ring], [1])
        m4_include([ax_mpi.m4])
        AC_PROG_CC
        AC_PROG_CXX
        AC_PROG_FC
        m4_foreach([language], [[C], [C++], [Fortran]], [AC_LANG(language) AX_MPI([], [AC_MSG_ERROR([no MPI])])])
        mkdir build
        $MPICC c.c -o build/c && $MPICXX cxx.cc -o build/cxx && $MPIFC fortran.f90 -o build/fortran || exit";
    if has("autoconf") && has("gfortran") {
        let script = "cp /usr/share/aclocal/ax_mpi.m4 . && autoconf && ./configure";
        builds_three_languages("configure.ac", project, script);
    }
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
