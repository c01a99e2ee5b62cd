//! Fortran and C++ programs run on Weft through the binding libraries of the distribution's MPICH.

use std::{path::Path, process::Command};

use weft_tests::{repository, run_command, scratch_dir};

use super::{debian::Debian, has, passes_in, prefix};

fn passes(compiler: &str, flags: &[&str], source: &str, binding: &str) {
    let Some(Debian { headers, libraries }) = has(compiler).then(Debian::mpich).flatten() else {
        return;
    };
    let directory = scratch_dir();
    let flag = |name: &str, path: &Path| format!("{name}{}", path.display());
    let mut build = Command::new(compiler);
    build.current_dir(&directory).args(flags).arg(repository().join("tests/mpi").join(source));
    build.args([flag("-I", &headers), flag("-Wl,-rpath,", &libraries)]);
    // MPICH's own library is not linked, since what that depends on is not installed.
    build.args([libraries.join(binding), prefix().join("lib/weft/libmpich.so.12")]);
    build.arg(flag("-Wl,-rpath-link,", &prefix().join("lib/weft")));
    run_command(build.args(["-o", "program"])).assert_success();
    passes_in(directory.path(), |job| job);
}

#[test]
fn each_of_mpich_s_fortran_interfaces_works() {
    for interface in ["-DHEADER", "-DMODULE", "-DF08"] {
        let flags = [interface, "-DMPICH", "-ffree-line-length-none", "-fallow-argument-mismatch"];
        passes("gfortran", &flags, "bindings.F90", "libmpichfort.so.12");
    }
}

#[test]
fn mpich_s_cxx_classes_work() {
    passes("c++", &[], "bindings.cc", "libmpichcxx.so.12");
}
