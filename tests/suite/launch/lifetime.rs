//! How a job under `weft run` ends.

use super::{Tree, run_script, weft_run};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open},
};
use std::{
    io::{BufRead, BufReader, Lines},
    process::{Child, ChildStdout, Stdio},
};
use weft_tests::run_command;

fn start(script: &str) -> (Child, Lines<BufReader<ChildStdout>>) {
    let mut command = weft_run("-n 3 --timeout 90 --grace 60");
    command.args(["sh", "-c", script]).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut launcher = command.spawn().unwrap();
    let lines = BufReader::new(launcher.stdout.take().unwrap()).lines();
    (launcher, lines)
}

#[test]
fn a_failure_is_named_after_the_ranks_last_words_and_ends_the_others() {
    for (fault, cause, code) in [
        ("exit 3", "exited with status 3", 3),
        ("kill -9 $$", "was killed by signal 9 (SIGKILL)", 137),
    ] {
        let script = format!("[ $PMI_RANK = 1 ] || exec sleep 600; printf last >&2; {fault}");
        let outcome = run_script("-n 3", &script);
        assert_eq!(outcome.stderr, format!("last\nweft: rank 1 {cause}\n"));
        assert_eq!(outcome.status.code(), Some(code));
    }
}

#[test]
fn the_time_limit_ends_even_ranks_that_ignore_it() {
    let outcome = run_script("-n 2 --timeout 0.3 --grace 0.1", "trap '' TERM; sleep 600");
    assert_eq!(outcome.assert_says("time limit").status.code(), Some(124));
}

#[test]
fn signals_reach_every_rank() {
    let script = "trap 'echo user' USR1; trap 'echo end; exit' TERM; echo ready
                  while :; do sleep 0.05; done";
    let (mut launcher, mut lines) = start(script);
    for (expected, signal) in
        [("ready", Some(Signal::USR1)), ("user", Some(Signal::TERM)), ("end", None)]
    {
        (0..3).for_each(|_| assert_eq!(lines.next().unwrap().unwrap(), expected));
        signal.into_iter().for_each(|it| kill_process(Pid::from_child(&launcher), it).unwrap());
    }
    assert_eq!(launcher.wait().unwrap().code(), Some(128 + libc::SIGTERM));
}

#[test]
fn killing_the_launcher_leaves_no_process() {
    let (mut launcher, lines) = start("trap '' TERM HUP; sleep 600 & echo $$; echo $!; wait");
    let mut pids: Vec<_> = lines.take(6).map(Result::unwrap).collect();
    let children = format!("/proc/{0}/task/{0}/children", launcher.id());
    pids.extend(
        std::fs::read_to_string(children).unwrap_or_default().split_whitespace().map(Into::into),
    );
    let open = |pid: &String| {
        pidfd_open(Pid::from_raw(pid.parse().unwrap()).unwrap(), PidfdFlags::empty())
    };
    let processes: Vec<_> = pids.iter().map(|pid| open(pid).unwrap()).collect();
    launcher.kill().unwrap();
    launcher.wait().unwrap();
    for (process, pid) in processes.iter().zip(&pids) {
        let patience = Timespec { tv_sec: 30, tv_nsec: 0 };
        let ended = poll(&mut [PollFd::new(process, PollFlags::IN)], Some(&patience));
        assert_eq!(ended, Ok(1), "process {pid} outlived the launcher");
    }
}

#[test]
fn a_rank_that_breaks_the_protocol_fails() {
    let outcome = run_command(weft_run("-n 2 bash -c").arg("echo nonsense >&$PMI_FD; sleep 600"));
    outcome.assert_failure().assert_says("broke the PMI protocol");
}

#[test]
fn a_rank_that_leaves_early_never_hangs_the_others() {
    let tree = Tree::new();
    let job = tree.job();
    for (script, cause) in [
        ("exec $0 leave", "exited without finalizing"),
        ("exec $0 die", "was killed by signal 9"),
        ("[ $PMI_RANK = 2 ] || exec $0 stay", "exited without joining the job"),
    ] {
        for (options, survivors) in [("-n 3", 0), ("-n 3 --keep-going", 2)] {
            let outcome = run_command(weft_run(options).args(["sh", "-c", script]).arg(&job));
            outcome.assert_failure().assert_says(&format!("weft: rank 2 {cause}"));
            assert_eq!(outcome.stdout.lines().count(), survivors, "{outcome}");
        }
    }
    let outcome = run_command(weft_run("-n 3 --keep-going").arg(&job).arg("abort"));
    assert_eq!(outcome.assert_says("rank 2 aborted the job").status.code(), Some(7));
    let without_first = "[ $PMI_RANK = 0 ] || exec $0";
    let outcome = run_command(weft_run("-n 3 --keep-going sh -c").arg(without_first).arg(&job));
    outcome.assert_failure().assert_says("rank 0 published no address");
}
