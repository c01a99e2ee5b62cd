//! How spawned jobs end, and what they leave behind.

use super::*;
use rustix::process::{Pid, Signal, getppid, kill_process};
use std::{fs, process};
use weft_tests::{Flag, scaled};

/// Whether the process is gone, or waits only to be reaped.
fn is_dead(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

#[test]
fn a_failed_job_is_reported_and_spares_its_parent() {
    let body = |directory: &Directory| {
        let script = "[ $PMI_RANK = 1 ] || exec sleep 600; printf last >&2; exit 3";
        let spawned = directory.spawn(&[shell(script).ranks(2)], PORT).unwrap();
        assert_eq!(ending_of(spawned), "its rank 1 exited with status 3");
    };
    for outcome in under_weft(2).launch(|| joined(body)) {
        let said = "last\nweft: in the spawned job of sh, rank 1 exited with status 3\n";
        assert_eq!(outcome.assert_finished(2).assert_says(said).status.code(), Some(3));
    }
    run(&alone(), 1, body);
}

#[test]
fn a_spawned_job_outlives_its_failed_parent() {
    for outcome in under_weft(1).option("--grace=0").launch(|| {
        joined(|directory| {
            let Some(parent) = directory.parent_port() else {
                directory.spawn(&[itself()], &process::id().to_string()).unwrap();
                process::exit(5);
            };
            wait_until(|| fs::metadata(format!("/proc/{parent}")).err());
            // Its own launcher still serves it.
            ending_of(directory.spawn(&[shell("")], PORT).unwrap());
        });
    }) {
        assert_eq!(outcome.assert_finished(1).status.code(), Some(5));
    }
}

#[test]
fn the_time_limit_ends_spawned_jobs_after_their_parent() {
    let job = under_weft(1).option("--timeout=2").option("--grace=0.1");
    for outcome in job.launch(|| {
        joined(|directory| drop(directory.spawn(&[shell("trap '' TERM; sleep 600")], PORT)));
    }) {
        assert_eq!(outcome.assert_says("time limit").status.code(), Some(124));
    }
}

#[test]
fn a_signal_or_the_launchers_death_ends_every_job() {
    for signal in [Signal::TERM, Signal::KILL] {
        for outcome in under_weft(1).launch(|| {
            joined(|directory| {
                println!("pid {}", process::id());
                match directory.parent_port().as_deref() {
                    None => drop(directory.spawn(&[itself()], PORT).unwrap()),
                    Some(PORT) => drop(directory.spawn(&[itself()], "second").unwrap()),
                    Some(_) => Flag::new("all run").raise(),
                }
                if directory.parent_port().is_none() {
                    Flag::new("all run").wait();
                    kill_process(getppid().unwrap(), signal).unwrap();
                }
                thread::sleep(Duration::from_secs(600));
            });
        }) {
            let pids = outcome.stdout.lines().filter_map(|line| line.strip_prefix("pid "));
            if signal == Signal::TERM {
                assert_eq!((outcome.status.code(), pids.clone().count()), (Some(143), 3));
            }
            pids.for_each(|pid| wait_until(|| is_dead(pid).then_some(())));
        }
    }
}

#[test]
fn a_killed_launcher_takes_its_own_job_alone() {
    for outcome in under_weft(1).launch(|| {
        joined(|directory| {
            let started = Flag::new("started");
            if directory.parent_port().is_some() {
                started.wait();
                kill_process(getppid().unwrap(), Signal::KILL).unwrap();
                thread::sleep(Duration::from_secs(600));
            }
            let spawned = directory.spawn(&[itself()], PORT).unwrap();
            started.raise();
            assert_eq!(ending_of(spawned), "its launcher was killed");
        });
    }) {
        outcome.assert_finished(1).assert_says("the launcher of a spawned job was killed");
        assert_eq!(outcome.status.code(), Some(137));
    }
}

/// A process's descriptors, threads, and children whether dead or alive.
fn holdings(pid: Pid) -> [usize; 3] {
    let list = |folder: &str| fs::read_dir(folder).unwrap().flatten();
    let count = |part| list(&format!("/proc/{pid}/{part}")).count();
    let statuses = list("/proc").filter_map(|it| fs::read_to_string(it.path().join("status")).ok());
    let children = statuses.filter(|status| status.contains(&format!("\nPPid:\t{pid}\n")));
    [count("fd"), count("task"), children.count()]
}

#[test]
fn rounds_of_spawning_leave_nothing_behind() {
    for (job, has_joined) in [(under_weft(1), true), (alone(), false)] {
        run(&job, 1, |directory| {
            let both = || [rustix::process::getpid(), getppid().unwrap()].map(holdings);
            let mut before = both();
            // Unless it has answered this rank, the launcher may not have opened its pidfd yet.
            before[1][0] += usize::from(!has_joined);
            for round in 0..scaled(60) {
                let spawned = directory.spawn(&[Program::new("true").ranks(2)], PORT).unwrap();
                if round % 2 == 0 {
                    ending_of(spawned);
                }
            }
            let is_no_more = |now: [[_; 3]; 2]| {
                now.as_flattened().iter().zip(before.as_flattened()).all(|(now, then)| now <= then)
            };
            wait_until(|| is_no_more(both()).then_some(()));
        });
    }
}
