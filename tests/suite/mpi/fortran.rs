//! Fortran programs that are built with Weft alone.

use std::{collections::HashSet, process::Command};

use weft_mpi_table::{Abi, fortran, symbols};
use weft_tests::{artifact, repository, run_command, scratch_dir};

use super::{has, passes_in, prefix, sizes};

fn passes(wrapper: &str, sources: &[&str], flags: &[&str]) {
    passes_under(&[], wrapper, sources, flags);
}

fn passes_under(tool: &[&str], wrapper: &str, sources: &[&str], flags: &[&str]) {
    if !has("gfortran") {
        return;
    }
    let directory = scratch_dir();
    let mut build = Command::new(prefix().join("bin").join(wrapper));
    build.args(sources.iter().map(|source| repository().join("tests/mpi").join(source)));
    let built = run_command(build.args(flags).args(["-o", "program"]).current_dir(&directory));
    assert!(!built.assert_success().stderr.contains("ld:"), "{built}");
    passes_in(directory.path(), |job| job.under(tool));
}

#[test]
fn each_interface_works() {
    let strict =
        ["-Wall", "-Werror", "-Wno-unused", "-Wno-unused-dummy-argument", "-Wno-compare-reals"];
    for (wrapper, interface, more) in [
        ("mpif77", "-DHEADER", &[][..]),
        ("mpif90", "-DMODULE", &strict),
        ("mpifort", "-DF08", &strict),
    ] {
        let flags = [&[interface, "-DWEFT", "-O2", "-ffree-line-length-none"], more].concat();
        passes(wrapper, &["bindings.F90"], &flags);
    }
}

#[test]
fn mpif_h_suits_fixed_form() {
    passes("mpif77", &["fixed_form.f"], &["-no-pie", "-fno-pic"]);
}

#[test]
fn mpi_f08_takes_array_sections() {
    for level in ["-O0", "-O3"] {
        // One case passes an array that is not allocated.
        let flags = [level, "-Wall", "-Werror", "-Wno-maybe-uninitialized"];
        passes("mpifort", &["sections.F90", "sections.c"], &flags);
    }
}

#[test]
fn memcheck_finds_nothing_in_them() {
    if has("valgrind") {
        let memcheck = ["valgrind", "--quiet", "--error-exitcode=9"];
        passes_under(&memcheck, "mpifort", &["sections.F90", "sections.c"], &["-g"]);
    }
}

/// What the standard gives no Fortran binding.
fn is_only_in_c(name: &str) -> bool {
    let ends = ["_c2f", "_f2c", "_c2f08", "_f082c", "_toint", "_fromint"];
    name.starts_with("MPI_T_") || ends.iter().any(|end| name.ends_with(end))
}

#[test]
fn every_function_is_declared_in_each_module_and_defined() {
    let source = fortran::modules();
    let (in_mpi, in_f08) = source.split_once("\nmodule mpi_f08").unwrap();
    let defined = sizes(&artifact("libweft_mpifort.so"));
    let declared = |text: &str| -> HashSet<String> {
        let heads = text.split(['(', '\n']).filter_map(|line| {
            let (_, name) = line.split_once("subroutine ").or(line.split_once("function "))?;
            (name.contains("MPI_") && !name.contains("_function")).then(|| name.into())
        });
        heads.collect()
    };
    let (in_mpi, in_f08) = (declared(in_mpi), declared(in_f08));
    for name in in_mpi.union(&in_f08) {
        let symbol =
            if name.ends_with("_f08ts") { name.clone() } else { name.to_lowercase() + "_" };
        assert!(defined.contains_key(&symbol), "{symbol} is not defined");
    }

    let standard: HashSet<_> = symbols(Abi::Standard).into_iter().collect();
    let functions = symbols(Abi::Mpich).into_iter().filter(|name| {
        let own = name.trim_start_matches('P');
        own.starts_with("MPI_") && !is_only_in_c(own)
    });
    for name in functions {
        assert!(in_mpi.contains(&name) || name.ends_with("_c"), "`mpi` lacks {name}");
        // The standard ABI lacks what has been removed. Addresses are as wide as counts, so some forms are one.
        let is_old = !standard.contains(&name) && !name.contains("_Status_f")
            || name.contains("_Attr_")
            || name.contains("_Keyval_");
        let is_same = ["_extent_c", "_resized_c"].iter().any(|end| name.ends_with(end));
        let has = |suffix| in_f08.contains(&format!("{name}{suffix}"));
        assert!(has("_f08") || has("_f08ts") || is_old || is_same, "`mpi_f08` lacks {name}");
    }
}
