//! Whichever MPI library a rank asks for is Weft's, or the job ends with an error.

use super::Tree;
use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};
use weft_tests::{artifact, repository, run_command, skip};

const NAMES: [(&str, &str); 3] =
    [("libmpi.so.12", "mpi"), ("libmpi_abi.so.1", "mpi_abi"), ("libmpi.so.40", "mpi_ompi")];

impl Tree {
    fn weft_run(&self) -> Command {
        let mut command = self.command(self.path("bin/weft"));
        command.args(["run", "-n", "2"]);
        command
    }

    /// Builds a library from `text`, in the folder of the other MPI.
    fn library(&self, name: &str, text: &str) -> PathBuf {
        fs::create_dir_all(self.path("other")).unwrap();
        let (source, library) = (self.path("other/library.c"), self.path("other").join(name));
        fs::write(&source, text).unwrap();
        let mut compiler = self.command("cc");
        run_command(compiler.args(["-shared", "-fPIC", "-o"]).arg(&library).arg(source))
            .assert_success();
        library
    }

    /// The flags that build for Weft's library `name`, and then have the loader find an empty one.
    fn for_another_mpi(&self, soname: &str, name: &str, tags: &str) -> Vec<String> {
        self.library(soname, "");
        vec![
            format!("-I{}", self.path("include/weft").join(name).display()),
            format!("-L{}", self.path("lib/weft").display()),
            format!("-l{name}"),
            format!("-Wl,--{tags}-new-dtags,-rpath,{}", self.path("other").display()),
        ]
    }

    fn opener(&self) -> PathBuf {
        self.compile("cc", "opener.c", &[])
    }
}

#[test]
fn a_binary_gets_wefts_library_whatever_starts_it() {
    let tree = Tree::new();
    for tags in ["enable", "disable"] {
        for (soname, name) in NAMES {
            let flags = tree.for_another_mpi(soname, name, tags);
            let job = tree.compile("cc", "job.c", &flags);
            run_command(&mut tree.command(&job)).assert_failure();
            tree.assert_ran(&run_command(tree.weft_run().arg(&job)), 2);
            // Neither the program's name nor the search path survives this script.
            let mut script = tree.weft_run();
            script.args(["sh", "-c", "LD_LIBRARY_PATH=$OTHER $JOB"]);
            script.env("JOB", &job).env("OTHER", tree.path("other"));
            tree.assert_ran(&run_command(&mut script), 2);
            let opener = tree.compile("cc", "opener.c", &flags[3..]);
            run_command(tree.weft_run().arg(opener).arg(soname)).assert_success();
        }
    }
}

#[test]
fn a_binary_that_reaches_mpi_through_a_library_gets_wefts() {
    let tree = Tree::new();
    for (soname, name) in NAMES {
        let mut flags = tree.for_another_mpi(soname, name, "disable");
        flags.extend(["-shared", "-fPIC"].map(String::from));
        let solver = tree.compile("cc", "job.c", &flags);
        let mut linker = tree.command("cc");
        linker.arg(solver).args(["-Wl,--allow-shlib-undefined", "-o", "through"]);
        run_command(&mut linker).assert_success();
        tree.assert_ran(&run_command(tree.weft_run().arg("./through")), 2);
    }
}

#[test]
fn a_binary_that_opens_an_mpi_library_by_its_path_gets_wefts() {
    let tree = Tree::new();
    let (file, link) = (tree.library("libmpi.so.40.30.4", ""), tree.path("other/libmpi.so"));
    symlink(&file, &link).unwrap();
    for paths in [&[&*file][..], &[&link], &[&file, Path::new("libmpi.so")]] {
        run_command(tree.weft_run().arg(tree.opener()).args(paths)).assert_success();
    }
}

#[test]
fn the_library_can_be_chosen_by_hand() {
    let tree = Tree::new();
    for ((soname, name), choice) in NAMES.into_iter().zip(["mpich", "abi", "openmpi"]) {
        let job = tree.compile("cc", "job.c", &tree.for_another_mpi(soname, name, "disable"));
        tree.assert_ran(&run_command(tree.weft_run().args(["--preload", choice]).arg(job)), 2);
    }
}

#[test]
fn a_library_with_much_thread_local_storage_still_loads() {
    let tree = Tree::new();
    let text = "__attribute__((tls_model(\"initial-exec\"))) __thread char cache[6000];\n\
                char *touch(void) { return cache; }";
    let allocator = tree.library("allocator.so", text);
    let flags = ["-Wl,--no-as-needed".into(), allocator.display().to_string()];
    run_command(tree.weft_run().arg(tree.compile("cc", "opener.c", &flags))).assert_success();
}

#[test]
fn an_abi_that_weft_lacks_or_a_second_one_ends_the_job() {
    let tree = Tree::new();
    let (opener, old) = (tree.opener(), tree.library("libmpi.so.20", ""));
    run_command(tree.weft_run().arg(&opener).arg(&old))
        .assert_failure()
        .assert_says(&format!("loads {}, whose ABI Weft does not have", old.display()));
    run_command(tree.weft_run().arg(&opener).args(["libmpi.so.12", "libmpi.so.40"]))
        .assert_failure()
        .assert_says("needs both libmpi.so.12 and libmpi.so.40");
    let second = ["-Wl,--no-as-needed", "-lmpi", "-lmpi_ompi"].map(String::from);
    run_command(tree.weft_run().arg(tree.compile(tree.path("bin/mpicc"), "job.c", &second)))
        .assert_failure()
        .assert_says("needs both libmpi.so.12 and libmpi.so.40");
}

#[test]
fn another_mpi_that_the_loader_never_names_ends_the_job() {
    for (peer, soname, cause) in [
        ("mpich", "libmpi.so.12", "runs on another MPI library"),
        ("ompi", "libmpi.so.40", "weft_run_cannot_start_Open_MPI_itself"),
    ] {
        let library = repository().join("target/peers").join(peer).join("lib").join(soname);
        if !library.exists() {
            return skip(&format!("{} is missing: run `scripts/setup test`", library.display()));
        }
        let tree = Tree::new();
        // Without the audit module, it is as good as linked statically.
        let mut job = tree.weft_run();
        job.args(["env", "-u", "LD_AUDIT", "-u", "LD_LIBRARY_PATH", "UCX_TLS=sm,self"]);
        let mut isolated = tree.command("unshare");
        isolated.env("OPAL_PREFIX", repository().join("target/peers/ompi"));
        isolated.args(super::foreign::ISOLATE).arg(job.get_program()).args(job.get_args());
        if !run_command(tree.command("unshare").args(["-rn", "true"])).status.success() {
            return skip("this user may not make a network namespace");
        }
        run_command(isolated.arg(tree.opener()).arg(library)).assert_failure().assert_says(cause);
    }
}

#[test]
fn the_audit_module_brings_no_second_c_library() {
    let mut readelf = Command::new("readelf");
    let shown = run_command(readelf.arg("-d").arg(artifact("libweft_mpi_audit.so")));
    assert!(!shown.assert_says("SYMTAB").stdout.contains("NEEDED"), "{shown}");
}
