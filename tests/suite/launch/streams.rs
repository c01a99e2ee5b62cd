//! The ranks' input and output under `weft run`.

use super::{mpiexec, run_script, sorted_lines, weft_run};
use std::{
    fs::{self, File},
    io::Write,
    process::Stdio,
};
use weft_tests::{run_command, scratch_dir};

#[test]
fn lines_of_different_ranks_never_mix() {
    let script = "for i in $(seq 300); do printf $PMI_RANK; printf -; echo $PMI_RANK; done
                  printf $PMI_RANK-$PMI_RANK; echo apart >&2";
    let outcome = run_script("-n 4", script);
    assert_eq!(outcome.assert_success().stderr, "apart\n".repeat(4));
    for rank in 0..4 {
        let whole = outcome.stdout.lines().filter(|line| *line == format!("{rank}-{rank}"));
        assert_eq!(whole.count(), 301);
    }
}

#[test]
fn one_ranks_output_is_unchanged_however_long_its_line() {
    let outcome = run_script("-n 2", "[ $PMI_RANK = 0 ] || head -c 5000000 /dev/zero");
    assert!(outcome.assert_success().stdout == "\0".repeat(5_000_000));
}

#[test]
fn each_tagged_line_names_its_rank_once_and_the_launchers_name_none() {
    let outcome = run_script("-n 2 --tag-output", "printf 'a\\n\\nb'; echo c >&2");
    let mut lines: Vec<_> = outcome.assert_success().stdout.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["[0] ", "[0] a", "[0] b", "[1] ", "[1] a", "[1] b"]);
    outcome.assert_says("[0] c\n").assert_says("[1] c\n");

    let outcome = run_script("--tag-output", "head -c 3000000 /dev/zero; printf c >&2; exit 3");
    assert!(outcome.stdout == format!("[0] {}", "\0".repeat(3_000_000)));
    assert!(outcome.stderr.starts_with("[0] c\nweft: "), "{}", outcome.stderr);
}

#[test]
fn only_the_chosen_ranks_get_the_input() {
    for (option, expected) in [
        ("", "0:a 0:b"),
        ("--stdin 2", "2:a 2:b"),
        ("--stdin all", "0:a 0:b 1:a 1:b 2:a 2:b"),
        ("--stdin none", ""),
    ] {
        let mut command = weft_run(&format!("-n 3 {option}"));
        command.args(["sh", "-c", "sed s/^/$PMI_RANK:/"]);
        let (input, mut writer) = std::io::pipe().unwrap();
        writer.write_all(b"a\nb\n").unwrap();
        drop(writer);
        let output = String::from_utf8(command.stdin(input).output().unwrap().stdout).unwrap();
        let mut lines: Vec<_> = output.lines().collect();
        lines.sort_unstable();
        assert_eq!(lines.join(" "), expected, "{option}");
    }
    run_script("-n 3 --stdin 3", "true").assert_failure().assert_says("the last is 2");
}

#[test]
fn each_launchers_flags_give_a_rank_its_own_files() {
    for (options, stdout, stderr, is_shown) in [
        ("-outfile-pattern o.%r -errfile-pattern logs/e.%R", "o.3", "logs/e.03", false),
        ("--output-filename 5%", "5%/1/rank.03/stdout", "5%/1/rank.03/stderr", true),
        ("--output-filename d:nocopy", "d/1/rank.03/stdout", "d/1/rank.03/stderr", false),
        ("--output dir=d", "d/1/rank.03/stdout", "d/1/rank.03/stderr", false),
        ("--output file=f:copy", "f.3.out", "f.3.err", true),
    ] {
        let scratch = scratch_dir();
        // The second run replaces the files of the first.
        for _ in 0..2 {
            let mut command = mpiexec(&format!("-n 11 -wdir / {options} sh -c"));
            command.arg("echo out $PMI_RANK; printf err >&2").current_dir(scratch.path());
            let outcome = run_command(&mut command);
            assert_eq!(sorted_lines(&outcome).len(), if is_shown { 11 } else { 0 }, "{outcome}");
        }
        let read = |name| fs::read_to_string(scratch.path().join(name)).unwrap();
        assert_eq!([read(stdout), read(stderr)], ["out 3\n", "err"], "{options}");
    }
}

#[test]
fn ranks_may_share_a_file_and_join_their_streams() {
    let scratch = scratch_dir();
    let mut command = mpiexec("-n 2 -prepend-pattern %r: --merge-stderr-to-stdout -outfile all sh");
    command.args(["-c", "echo out; echo err >&2"]).current_dir(scratch.path());
    assert_eq!(run_command(&mut command).assert_success().stderr, "");
    let text = fs::read_to_string(scratch.path().join("all")).unwrap();
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["0:err", "0:out", "1:err", "1:out"]);
}

#[test]
fn a_file_that_cannot_be_written_is_named() {
    run_script("--stdout /dev/full", "echo lost")
        .assert_failure()
        .assert_says("/dev/full: No space");
    let outcome = run_script("--stderr /dev/null/%r", "echo started");
    assert_eq!(outcome.assert_failure().assert_says("output to /dev/null/0").stdout, "");
}

#[test]
fn a_reader_that_leaves_ends_the_job() {
    let mut command = weft_run("-n 2 --timeout 60 yes");
    let mut launcher = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    drop(launcher.stdout.take());
    assert_eq!(launcher.wait().unwrap().code(), Some(128 + libc::SIGPIPE));
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    let full = File::options().write(true).open("/dev/full").unwrap();
    let output = weft_run("echo lost").stdout(full).output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("No space left"));
}
