//! Fortran and C++ programs run on Weft through the binding libraries of the distribution's MPICH.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use weft_tests::{Job, repository, run_command, scratch_dir, skip};

use super::{exclusively, has, prefix};

/// Unpacked and not installed, so that no other MPI gets onto a search path.
const UNPACK: &str = r#"
    [ -d debian-mpich ] && exit
    rm -rf debian-mpich.part && mkdir debian-mpich.part && cd debian-mpich.part || exit
    apt-get download -qq -o APT::Sandbox::User="$(id -un)" libmpich12 libmpich-dev || exit
    for package in *.deb; do dpkg -x "$package" . || exit; done
    cd .. && mv debian-mpich.part debian-mpich
"#;

/// The folders of MPICH's headers and of its libraries. Without them, the calling test is skipped.
fn mpich() -> Option<[PathBuf; 2]> {
    let peers = repository().join("target/peers");
    fs::create_dir_all(&peers).unwrap();
    // Not `run_command`: a download may take longer than a test may.
    let output = exclusively("debian-mpich", || {
        Command::new("sh").args(["-c", UNPACK]).current_dir(&peers).output().unwrap()
    });
    if !output.status.success() {
        skip(&format!("apt gave no MPICH: {}", String::from_utf8_lossy(&output.stderr)));
        return None;
    }
    let (root, triple) =
        (peers.join("debian-mpich/usr"), format!("{}-linux-gnu", std::env::consts::ARCH));
    Some([root.join("include").join(&triple).join("mpich"), root.join("lib").join(triple)])
}

fn passes(compiler: &str, flags: &[&str], source: &str, binding: &str) {
    let Some([headers, libraries]) = has(compiler).then(mpich).flatten() else { return };
    let directory = scratch_dir();
    let flag = |name: &str, path: &Path| format!("{name}{}", path.display());
    let mut build = Command::new(compiler);
    build.current_dir(&directory).args(flags).arg(repository().join("tests/mpi").join(source));
    build.args([flag("-I", &headers), flag("-Wl,-rpath,", &libraries)]);
    // MPICH's own library is not linked, since what that depends on is not installed.
    build.args([libraries.join(binding), prefix().join("lib/weft/libmpich.so.12")]);
    build.arg(flag("-Wl,-rpath-link,", &prefix().join("lib/weft")));
    run_command(build.args(["-o", "program"])).assert_success();
    for outcome in Job::new(3).once().launch_program(directory.path().join("program"), [""; 0]) {
        outcome.assert_success().assert_says("3 ranks on Weft");
    }
}

#[test]
fn each_of_mpich_s_fortran_interfaces_works() {
    for interface in ["-DHEADER", "-DMODULE", "-DF08"] {
        let flags = [interface, "-ffree-line-length-none", "-fallow-argument-mismatch"];
        passes("gfortran", &flags, "bindings.F90", "libmpichfort.so.12");
    }
}

#[test]
fn mpich_s_cxx_classes_work() {
    passes("c++", &[], "bindings.cc", "libmpichcxx.so.12");
}
