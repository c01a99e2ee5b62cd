//! What a site gets beside the libraries: `weft info`'s account of them, the modulefile and the packages.

use serde_json::{Value, json};
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};
use weft_tests::{artifact, repository, run_command, scratch_dir, skip};

/// Runs `scripts/SCRIPT BUILD DESTINATION`.
fn run_script(script: &str, destination: &Path) {
    let mut command = Command::new(repository().join("scripts").join(script));
    command.arg(artifact("weft").parent().unwrap()).arg(destination);
    run_command(&mut command).assert_success();
}

fn install(folder: &Path) -> PathBuf {
    let (first, moved) = (folder.join("first"), folder.canonicalize().unwrap().join("moved"));
    run_script("install", &first);
    fs::rename(first, &moved).unwrap();
    moved
}

#[test]
fn info_states_the_mpi_libraries_and_bindings_that_are_there() {
    let folder = scratch_dir();
    let prefix = install(folder.path());
    let info = |flags: &[&str]| {
        let mut weft = Command::new(prefix.join("bin/weft"));
        run_command(weft.env_clear().arg("info").args(flags)).assert_success().stdout.clone()
    };
    let report = || serde_json::from_str::<Value>(&info(&["--json"])).unwrap();
    let abi = |name: &str| {
        report()["mpi"]["abis"].as_array().unwrap().iter().find(|it| it["name"] == name).cloned()
    };
    assert_eq!(abi("standard").unwrap()["level"], "5.0");
    assert!(info(&[]).contains("MPI 5.0 in the MPICH ABI, as libmpi.so.12, libmpich.so.12"));
    assert!(report()["build"]["compilers"].to_string().contains("rustc"));

    let (libraries, modules) = (prefix.join("lib/weft"), prefix.join("include/weft/mpi"));
    for file in [
        "libweft_mpi_abi.so",
        "libweft_plugin_tcp.so",
        "libweft_plugin_relay.so",
        "libweft_optional_xdp.so",
    ] {
        fs::remove_file(libraries.join(file)).unwrap();
    }
    for file in ["libweft_mpifort.so", "libweft_mpifh.so", "libweft_mpi_ompi.so"] {
        _ = fs::remove_file(libraries.join(file));
    }
    _ = fs::remove_file(modules.join("mpi.mod"));
    fs::write(libraries.join("libweft_mpi_ompi.so"), "no library").unwrap();
    fs::write(modules.join("mpi_f08.mod"), "").unwrap();
    fs::write(modules.join("modules-compiler.txt"), "Acme Fortran 7\nacmefc\n").unwrap();
    assert!(abi("standard").is_none() && abi("Open MPI").unwrap()["unusable"].is_string());
    let Value::Object(report) = report() else { panic!("the report is an object") };
    assert_eq!(report["mpi"]["bindings"], json!(["C", "use mpi_f08"]));
    assert_eq!(report["mpi"]["fortran_compiler"], "Acme Fortran 7");
    // tcp is also built in.
    let left_out = report["build"]["transports_left_out"].as_array().unwrap();
    assert!(left_out.contains(&json!("xdp")) && !left_out.contains(&json!("tcp")));
}

#[test]
fn the_modulefile_finds_a_moved_tree_through_a_link() {
    if Command::new("modulecmd").arg("--version").output().is_err() {
        return skip("environment-modules is not installed");
    }
    let folder = scratch_dir();
    let (prefix, site) = (install(folder.path()), folder.path().join("site"));
    let modulefile = prefix.join("share/modulefiles/weft").join(env!("CARGO_PKG_VERSION"));
    fs::create_dir_all(site.join("weft")).unwrap();
    std::os::unix::fs::symlink(modulefile, site.join("weft/stable")).unwrap();
    let script = r#"eval "$(modulecmd sh load weft)"; command -v mpicc; echo "$LD_LIBRARY_PATH"
        eval "$(modulecmd sh unload weft)"; echo "$PATH$LD_LIBRARY_PATH$MANPATH""#;
    let mut shell = Command::new("sh");
    shell.env_clear().env("PATH", "/usr/bin:/bin").env("MODULEPATH", site).args(["-c", script]);
    let (outcome, prefix) = (run_command(&mut shell), prefix.display());
    let expected = format!("{prefix}/bin/mpicc\n{prefix}/lib/weft\n/usr/bin:/bin\n");
    assert_eq!(outcome.stdout, expected, "{outcome}");
}

#[test]
fn outside_its_own_tree_the_deb_has_only_names_of_its_own() {
    if Command::new("dpkg-deb").arg("--version").output().is_err() {
        return skip("dpkg-deb is not installed");
    }
    let (folder, root) = (scratch_dir(), scratch_dir());
    run_script("package", folder.path());
    let mut packages = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
    let deb = packages.find(|path| path.extension().is_some_and(|it| it == "deb")).unwrap();
    run_command(Command::new("dpkg-deb").arg("-x").arg(deb).arg(root.path())).assert_success();
    let files = ["usr", "!", "-type", "d"];
    let outside = run_command(Command::new("find").current_dir(root.path()).args(files));
    outside.assert_success().assert_says("usr/share/man/man1/weft-run.1.gz");
    assert!(outside.stdout.lines().all(|file| file.contains("weft")), "{outside}");
    for page in ["mpicc.1", "mpic++.1", "mpicxx_abi.1"] {
        let page = root.path().join("opt/weft/share/man/man1").join(page);
        assert!(fs::read_to_string(page).unwrap().contains("MPI_CC"));
    }
    let module = root.path().join("usr/share/modules/modulefiles/weft");
    assert!(module.join(env!("CARGO_PKG_VERSION")).is_file());
}
