//! Several programs in one job.

use super::{Tree, mpiexec, sorted_lines, weft_run};
use std::fs;
use weft_tests::{run_command, scratch_dir};

const SHOW: [&str; 3] = ["sh", "-c", "echo $PMI_RANK/$PMI_SIZE $A $B $(pwd)"];

#[test]
fn the_programs_share_one_world_and_know_their_numbers() {
    let tree = Tree::new();
    let job = tree.job();
    for (launcher, first) in [("bin/mpiexec", &[][..]), ("bin/weft", &["run"])] {
        let mut command = tree.command(tree.path(launcher));
        command.args(first).args(["-n", "2"]).arg(&job).arg(":").arg(&job);
        let outcome = run_command(command.args([":", "-n", "2"]).arg(&job));
        tree.assert_ran(&outcome, 5);
        for (rank, program) in [0, 0, 1, 2, 2].into_iter().enumerate() {
            outcome.assert_says(&format!("rank {rank} runs program {program}"));
        }
    }
}

#[test]
fn each_program_has_its_own_options() {
    for (mut command, second) in [
        (weft_run("--genv A=a --env B=1 --wdir /usr"), "--host localhost:2 --env A=2"),
        (mpiexec("-env B 1 -wdir /usr"), "-genv A a -host localhost:2 -env A=2"),
        (mpiexec("-x A=a -env B=1 -wd /usr"), "-np 2 -x A=2"),
    ] {
        command.current_dir("/").args(SHOW).arg(":").args(second.split(' ')).args(SHOW);
        assert_eq!(
            sorted_lines(&run_command(&mut command)),
            ["0/3 a 1 /usr", "1/3 2 /", "2/3 2 /"]
        );
    }
}

#[test]
fn a_colon_after_two_dashes_is_an_argument_and_a_stray_one_is_an_error() {
    for launcher in [weft_run, mpiexec] {
        for (line, expected) in [
            ("-n 1 -- echo a : -- b", &["a : -- b"][..]),
            ("-n 1 echo a:b ::", &["a:b ::"]),
            ("echo -- : echo b", &["--", "b"]),
            ("echo a : -- echo b : c", &["a", "b : c"]),
        ] {
            assert_eq!(sorted_lines(&run_command(&mut launcher(line))), expected);
        }
        for line in
            ["echo a :", ": echo a", "echo a : : echo b", "echo a : -n 2", "echo a : nosuch"]
        {
            assert_eq!(run_command(&mut launcher(line)).assert_failure().stdout, "", "{line}");
        }
        let too_many = run_command(&mut launcher("-n 16384 true : true"));
        too_many.assert_failure().assert_says("16384 ranks at most");
    }
}

#[test]
fn a_file_may_list_the_programs() {
    let scratch = scratch_dir();
    let run = |flag: &str, text: &str| {
        fs::write(scratch.path().join("apps"), text).unwrap();
        run_command(mpiexec(&format!("-l {flag} apps")).current_dir(scratch.path()))
    };
    let text =
        "\u{feff}# two\r\n-genv A 'a b'\r\n\r\n-n 2 \\\r\n printenv A # ranks\r\necho '$A;'\r\n";
    for flag in ["-configfile", "--app"] {
        assert_eq!(sorted_lines(&run(flag, text)), ["[0] a b", "[1] a b", "[2] $A;"]);
    }
    for (line, cause) in [
        ("-n x true", "apps:2: -n x: expected a number"),
        ("echo 'a", "apps:2: a quote is not closed"),
        ("--app apps", "apps:2: one such file cannot name another"),
    ] {
        run("--app", &format!("true\n{line}")).assert_failure().assert_says(cause);
    }
}
