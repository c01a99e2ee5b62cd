//! Programs that were built with Open MPI 4 or 5, against its own headers and libraries.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use weft_mpi_table::{Abi, constants};
use weft_tests::{artifact, repository, run_command, scratch_dir};

use super::{debian::Debian, has, passes_in, peer, prefix, sizes};

/// The headers and the libraries of each version that is here.
pub(super) fn versions() -> Vec<[PathBuf; 2]> {
    let four = Debian::open_mpi().map(|it| [it.headers, it.libraries]);
    let five = peer("ompi").map(|prefix| [prefix.join("include"), prefix.join("lib")]);
    four.into_iter().chain(five).collect()
}

/// Builds `source` with a `DT_RPATH` to the real libraries, and runs it on Weft.
fn passes(compiler: &str, source: &str, flags: &[&str], [headers, libraries]: &[PathBuf; 2]) {
    let directory = scratch_dir();
    let flag = |name: &str, path: &Path| format!("{name}{}", path.display());
    let mut build = Command::new(compiler);
    build.current_dir(&directory).arg(repository().join("tests/mpi").join(source));
    build.args([flag("-I", headers), flag("-L", libraries), flag("-Wl,-rpath,", libraries)]);
    // What Open MPI's libraries depend on need not be installed.
    build.args(["-Wl,--disable-new-dtags,--allow-shlib-undefined", "-o", "program"]);
    run_command(build.args(flags).arg("-l:libmpi.so.40")).assert_success();
    passes_in(directory.path(), |job| job.env("LD_LIBRARY_PATH", libraries));
}

#[test]
fn a_handle_may_lie_in_the_executable_or_in_the_library() {
    for version in versions() {
        for flags in [["-fno-pic", "-no-pie"], ["-fPIE", "-pie"], ["-fPIC", "-pie"]] {
            passes("cc", "ompi_habits.c", &flags, &version);
        }
    }
}

#[test]
fn open_mpi_s_cxx_classes_work() {
    if let Some(Debian { headers, libraries }) = has("c++").then(Debian::open_mpi).flatten() {
        let flags = ["-w", "-l:libmpi_cxx.so.40"];
        passes("c++", "bindings.cc", &flags, &[headers, libraries]);
    }
}

#[test]
fn each_of_open_mpi_s_fortran_interfaces_works() {
    let Some(Debian { headers, libraries }) = has("gfortran").then(Debian::open_mpi).flatten()
    else {
        return;
    };
    let linked =
        ["usempif08", "usempi_ignore_tkr", "mpifh"].map(|it| format!("-l:libmpi_{it}.so.40"));
    let version = [headers, libraries];
    for interface in ["-DHEADER", "-DMODULE", "-DF08"] {
        let mut flags =
            vec![interface, "-O2", "-ffree-line-length-none", "-fallow-argument-mismatch"];
        flags.extend(linked.iter().map(String::as_str));
        passes("gfortran", "bindings.F90", &flags, &version);
    }
}

#[test]
fn every_procedure_of_open_mpi_s_fortran_libraries_is_there() {
    let Some(Debian { libraries, .. }) = Debian::open_mpi() else { return };
    let ours = sizes(&artifact("libweft_mpifh.so"));
    for name in ["mpifh", "usempi_ignore_tkr", "usempif08"] {
        let mut theirs: Vec<_> =
            sizes(&libraries.join(format!("libmpi_{name}.so.40"))).into_keys().collect();
        theirs.retain(|name| {
            let is_called = name.trim_start_matches('p').starts_with("mpi") && name.ends_with('_');
            is_called && !name.ends_with("__") && !name.starts_with("mpi_fortran_")
                || name.contains("_callbacks_MOD_")
                || name.contains("_MOD_ompi_")
        });
        assert!(theirs.len() > 300, "only {} were found in {name}", theirs.len());
        theirs.retain(|name| !ours.contains_key(name));
        assert_eq!(theirs, [""; 0]);
    }
}

#[test]
fn the_library_exports_open_mpi_s_functions_and_objects_of_its_sizes() {
    let ours = sizes(&artifact("libweft_mpi_ompi.so"));
    let objects: Vec<_> = constants(Abi::OpenMpi).iter().filter_map(|it| it.object).collect();
    for [headers, libraries] in versions() {
        let header = fs::read_to_string(headers.join("mpi.h")).unwrap();
        let mut compared = 0;
        for (name, size) in sizes(&libraries.join("libmpi.so.40")) {
            let is_function =
                ["MPI_", "MPIX_", "PMPI_", "OMPI_C_"].iter().any(|it| name.starts_with(it))
                    && (name.contains(char::is_lowercase) || name.starts_with("OMPI_C_"));
            if objects.contains(&&*name)
                || name.starts_with("ompi_") && header.contains(&format!(", {name})"))
            {
                assert_eq!(ours.get(&name), Some(&size), "{name}");
                compared += 1;
            } else if is_function {
                assert!(ours.contains_key(&name), "{name} is missing");
            }
        }
        assert!(compared > 90, "only {compared} objects were found");
    }
}

#[test]
fn each_handle_is_the_object_and_the_number_that_it_is_in_open_mpi() {
    for [headers, _] in versions() {
        let header = fs::read_to_string(headers.join("mpi.h")).unwrap();
        let fortran = ["mpif-handles.h", "mpif-io-handles.h"].map(|file| headers.join(file));
        let fortran = fortran.map(|file| fs::read_to_string(file).unwrap_or_default()).concat();
        let mut checks = String::new();
        for constant in constants(Abi::OpenMpi).iter().filter(|it| it.object.is_some()) {
            let (name, number) = (constant.name, constant.value);
            if fortran.contains(&format!("({name}=")) {
                assert!(fortran.contains(&format!("({name}={number})")), "{name} is not {number}");
            }
            let kind = constant.kind.replace("Datatype", "Type");
            if header.contains(&format!("#define {name} ")) {
                checks += &format!(
                    "#ifdef {name}\nCHECK(MPI_{kind}_c2f({name}) == {number} && MPI_{kind}_f2c({number}) == {name});\n#endif\n"
                );
            }
        }
        assert!(checks.lines().count() > 3 * 90);
        let directory = scratch_dir();
        let (source, program) = (directory.path().join("all.c"), directory.path().join("all"));
        let check = repository().join("tests/mpi/check.h");
        fs::write(&source, format!("#include {check:?}\nint main(void) {{\n{checks}}}\n")).unwrap();
        let mut build = Command::new("cc");
        build.args(["-w", "-DOMPI_OMIT_MPI1_COMPAT_DECLS=0", "-I"]).arg(headers).arg(source);
        build.arg(prefix().join("lib/weft/libmpi.so.40")).arg("-o").arg(&program);
        run_command(&mut build).assert_success();
        run_command(Command::new(program).env("LD_LIBRARY_PATH", prefix().join("lib/weft")))
            .assert_success();
    }
}
