//! The ranks' input and output under `weft run`.

use super::{run_script, weft_run};
use std::{fs::File, io::Write, process::Stdio};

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
fn only_rank_zero_gets_the_input() {
    let mut command = weft_run("-n 3");
    command.args(["sh", "-c", "sed s/^/$PMI_RANK:/"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut launcher = command.spawn().unwrap();
    launcher.stdin.take().unwrap().write_all(b"a\nb\n").unwrap();
    assert_eq!(launcher.wait_with_output().unwrap().stdout, b"0:a\n0:b\n");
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
