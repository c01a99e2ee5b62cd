//! The flags and variables that scripts for Hydra and Open MPI use.

use super::{mpiexec, sorted_lines};
use std::{fs, os::unix::fs::symlink, process::Command};
use weft_tests::{artifact, run_command, scratch_dir, weft_command};

#[test]
fn each_spelling_gives_the_number_of_ranks() {
    for (options, ranks) in [
        ("", 1),
        ("-np 4 --oversubscribe --allow-run-as-root", 4),
        ("-n3 -host localhost:4 --bind-to=none", 3),
        ("--np=2 -launcher ssh -iface lo --prtemca plm_ssh_agent ssh", 2),
        ("-host localhost:3,127.0.0.1", 4),
        ("-H localhost -H localhost", 2),
        ("-ppn 2 -hosts localhost:3", 2),
        ("-ppn 2 -n 4", 4),
        ("-npernode 3", 3),
        ("--map-by ppr:3:node", 3),
        ("-c 2 --map-by node --map-by :oversubscribe --grace 1 --set pml.spin=0", 2),
    ] {
        let outcome =
            run_command(&mut mpiexec(&format!("{options} printenv OMPI_COMM_WORLD_SIZE")));
        assert_eq!(sorted_lines(&outcome), vec![ranks.to_string(); ranks], "{options}");
    }
}

#[test]
fn mpirun_alone_fills_the_cores() {
    let scratch = scratch_dir();
    let mpirun = scratch.path().join("mpirun");
    symlink(artifact("weft"), &mpirun).unwrap();
    for (line, ranks) in [("echo here", 6), ("--map-by socket echo here", 6), ("-n 2 echo here", 2)]
    {
        let mut command = Command::new(&mpirun);
        command.args(line.split(' ')).env("HWLOC_SYNTHETIC", "package:2 core:3 pu:2");
        assert_eq!(sorted_lines(&run_command(&mut command)), vec!["here"; ranks], "{line}");
    }
}

#[test]
fn a_program_is_looked_for_in_its_own_directory_first() {
    let scratch = scratch_dir();
    let path = |file: &str| scratch.path().join(file);
    fs::create_dir(path("run")).unwrap();
    for (link, target) in [
        ("model", "/bin/false"),
        ("run/model", "/usr/bin/printenv"),
        ("outer", "/usr/bin/printenv"),
    ] {
        symlink(target, path(link)).unwrap();
    }
    for program in ["./model", "model", "./outer"] {
        let outcome =
            run_command(mpiexec(&format!("-wdir run {program} PWD")).current_dir(&scratch));
        assert_eq!(sorted_lines(&outcome), [path("run").to_str().unwrap()], "{program}");
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_with_the_reason() {
    for (line, cause) in [
        ("--rankfile ranks echo started", "--rankfile: list the hosts in order"),
        ("-membind interleave:0 echo started", "numactl"),
        ("--oversubscibe echo started", "did you mean -oversubscribe?"),
        ("--no-such-flag echo started", "unknown option --no-such-flag; see --help"),
        ("-l=yes echo started", "-l takes no value"),
        ("-n", "-n needs a value"),
        ("-n 2", "no program"),
        ("-n 0 echo started", "-n 0: expected a number from 1 to 16384"),
        ("-host localhost:many echo started", "HOST:SLOTS"),
        ("-outfile-pattern %t echo started", "a pattern may hold"),
        ("--output timestamp echo started", "not \"timestamp\""),
        ("--mca btl usnic echo started", "--mca btl usnic: Weft has no transport like"),
        ("--mca btl_tcp_eager_limit lots echo started", "takes a number"),
        ("-bind-to core echo started : -bind-to none true", "it holds for the whole job"),
        ("echo started : -ppn 2 true", "it holds for the whole job"),
    ] {
        assert_eq!(run_command(&mut mpiexec(line)).assert_failure().assert_says(cause).stdout, "");
    }
}

#[test]
fn ranks_inherit_the_variables_that_the_flags_allow() {
    for (options, expected) in [
        ("", "a b"),
        ("-genvnone", ""),
        ("-genvnone -envall", "a b"),
        ("-genvlist B,C", "b"),
        ("-envnone -x A -env B 2", "a 2"),
    ] {
        let mut command = mpiexec(options);
        command.args(["sh", "-c", "echo $A $B"]).envs([("A", "a"), ("B", "b")]);
        assert_eq!(sorted_lines(&run_command(&mut command)), [expected], "{options}");
    }
}

#[test]
fn mca_settings_reach_the_ranks_and_those_that_weft_lacks_are_named() {
    let scratch = scratch_dir();
    fs::write(scratch.path().join("tune"), "--mca btl tcp,self\n-x A=tuned\n").unwrap();
    for (options, transport) in [
        ("--mca pml ob1 --mca btl self,vader", "shm"),
        ("-gmca btl ^sm -mca btl_tcp_if_include lo", "tcp"),
        ("--mca btl self,tcp --transports shm", "shm"),
        ("--tune tune", "tcp"),
    ] {
        let mut command = mpiexec(&format!("-n 2 --mca coll_tuned_priority 9 {options}"));
        command.arg(artifact("weft")).args(["explain", "--as-rank"]).current_dir(scratch.path());
        let outcome = run_command(&mut command);
        outcome.assert_success().assert_says(&format!("rank 0 to rank 1: {transport}"));
        outcome.assert_says("warning: --mca coll_tuned_priority 9 has no effect");
    }
    let outcome = run_command(mpiexec("--tune tune printenv A").current_dir(scratch.path()));
    assert_eq!(outcome.stdout, "tuned\n");
}

#[test]
fn the_time_limit_comes_from_the_flag_or_else_the_variable() {
    let run = |limit, line| run_command(mpiexec(line).env("MPIEXEC_TIMEOUT", limit));
    assert_eq!(run("0.1", "sleep 600").assert_says("time limit").status.code(), Some(124));
    assert_eq!(run("600", "--timeout 0.1 sleep 600").status.code(), Some(124));
    run("0.01", "--timeout 0 sleep 0.2").assert_success();
    run("-1", "sleep 0.1").assert_success();
    run("soon", "true").assert_failure().assert_says("MPIEXEC_TIMEOUT=soon: expected a number");
}

#[test]
fn the_help_and_the_man_pages_list_the_flags() {
    let scratch = scratch_dir();
    run_command(weft_command().arg("manual").arg(scratch.path())).assert_success();
    let page = |name| fs::read_to_string(scratch.path().join(name)).unwrap().replace("\\-", "-");
    for text in [run_command(&mut mpiexec("--help")).stdout, page("mpiexec.1"), page("mpirun.1")] {
        for term in ["-np", "-outfile-pattern", "--rankfile", "--transports A,B", "MPIEXEC_TIMEOUT"]
        {
            assert!(text.contains(term), "{term} is not in:\n{text}");
        }
    }
}
