//! Host files and allocations, as far as one machine can show them.

use super::{mpiexec, sorted_lines, write_script};
use std::{fs, os::unix::fs::symlink};
use weft_tests::{artifact, run_command, scratch_dir};

#[test]
fn a_file_of_this_host_alone_needs_no_other_launcher() {
    let scratch = scratch_dir();
    let file = scratch.path().join("hosts");
    let own = rustix::system::uname().nodename().to_string_lossy().to_uppercase();
    let text =
        format!("\u{feff}# three\r\n\r\nLocalhost:2\r\n{own}  SLOTS=3 # forms\r\n::1\r\n::1");
    fs::write(&file, text).unwrap();
    let ranks = |options: &str, variable: &str| {
        let mut command = mpiexec(&format!("{options} /bin/echo"));
        command.current_dir(scratch.path()).env("PATH", "/nowhere").env(variable, &file);
        sorted_lines(&run_command(&mut command)).len()
    };
    assert_eq!(ranks("-f hosts", "UNUSED"), 7);
    assert_eq!(ranks("--hostfile hosts -n 9", "UNUSED"), 9);
    assert_eq!(ranks("", "HYDRA_HOST_FILE"), 7);
    assert_eq!(ranks("", "PBS_NODEFILE"), 7);
    assert_eq!(ranks("-n 2", "PBS_NODEFILE"), 2);
    assert_eq!(ranks("-host localhost", "PBS_NODEFILE"), 1);
}

#[test]
fn a_bad_host_file_is_named_with_its_line() {
    let scratch = scratch_dir();
    for (text, cause) in [
        ("localhost\nlocalhost slots=two", "hosts:2: a host has 1 to"),
        ("# nothing", "hosts: it names no host"),
        ("localhost:20000", "16384 ranks at most, not 20000"),
        ("l\0o\0", "hosts: it is UTF-16"),
        (&"localhost\n".repeat(110_000), "hosts: it is larger than the limit of 1 MiB"),
    ] {
        fs::write(scratch.path().join("hosts"), text).unwrap();
        let outcome = run_command(mpiexec("-f hosts echo started").current_dir(scratch.path()));
        assert_eq!(outcome.assert_failure().assert_says(cause).stdout, "");
    }
    run_command(&mut mpiexec("-f /no/such true")).assert_failure().assert_says("/no/such: cannot");
}

#[test]
fn weft_never_takes_itself_for_the_sites_launcher() {
    let scratch = scratch_dir();
    let hydra = scratch.path().join("mpiexec.hydra");
    let run = || {
        let mut command = mpiexec("-host localhost,other.invalid /bin/echo started");
        let outcome = run_command(command.env("PATH", scratch.path()));
        assert_eq!(outcome.assert_failure().stdout, "");
        outcome
    };
    symlink(artifact("weft"), &hydra).unwrap();
    run().assert_says("ranks on other.invalid").assert_says("it needs mpiexec.hydra or prterun");

    fs::remove_file(&hydra).unwrap();
    let script = format!("#!/bin/bash\nexec -a mpiexec '{}' \"$@\"", artifact("weft").display());
    write_script(&hydra, &script);
    run().assert_says("leads back to Weft's");
}
