//! When something runs out, Weft does without it or names the limit to raise.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::{fs, os::unix::fs::PermissionsExt, process::Command};
use weft_pml::{Mode, Weft};
use weft_tests::{Job, artifact, run_command, scratch_dir, skip, traffic::*};

pub(crate) const MIB: usize = 1 << 20;

fn over_shm(ranks: u32) -> Job {
    Job::new(ranks).only(&["shm", "shm-pipelined"])
}

pub(crate) fn lower(resource: Resource, limit: usize) {
    setrlimit(resource, Rlimit { current: Some(limit as u64), ..getrlimit(resource) }).unwrap();
}

/// A line of `/proc/self/status`, in bytes.
pub(crate) fn memory(name: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<usize>().unwrap() << 10
}

pub(crate) fn all_to_all(weft: &Weft, sizes: &[usize]) {
    let world = weft.world();
    let peers = || (0..weft.size()).filter(|&peer| peer != weft.rank().0);
    for &len in sizes {
        let sends: Vec<_> =
            peers().map(|peer| Operation::send(&world, Mode::Standard, peer, 1, len)).collect();
        peers().for_each(|peer| expect(&world, peer, 1, len));
        sends.into_iter().for_each(|send| drop(send.succeed()));
    }
}

/// `job`, with each rank in a mount namespace of its own, in which `script` runs first.
fn with_mounts(job: Job, script: &str) -> Option<Job> {
    let script = format!("{script} && exec \"$@\"");
    let wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", &script, "sh"];
    if !Job::is_rank() {
        let trial = run_command(Command::new(wrapper[0]).args(&wrapper[1..]).arg("true"));
        if !trial.status.success() {
            skip(&format!("it needs a mount namespace: {}", trial.stderr));
            return None;
        }
    }
    Some(job.under(&wrapper))
}

#[test]
fn a_full_dev_shm_of_64_mib_does_no_harm() {
    let fill = "mount -t tmpfs -o size=64m full /dev/shm && fallocate -l 64M /dev/shm/filler";
    let Some(job) = with_mounts(Job::new(2).only(&["shm"]), fill) else { return };
    job.run(|weft| {
        assert!(fs::write("/dev/shm/more", "x").is_err());
        all_to_all(weft, &SIZES);
        assert!(memory("RssShmem:") > 0);
    });
}

#[test]
fn under_a_limit_on_file_size_the_pool_stays_small() {
    over_shm(3).under(&["prlimit", "--fsize=524288"]).run(|weft| all_to_all(weft, &SIZES));
}

#[test]
fn a_limit_on_file_size_below_one_ring_is_named() {
    let job = Job::new(2).only(&["shm"]).under(&["prlimit", "--fsize=8192"]);
    for outcome in job.run_failing(|weft| meet(&weft.world())) {
        outcome.assert_says("raise `ulimit -f`");
        assert!(!outcome.stderr.contains("SIGBUS") && !outcome.stderr.contains("SIGXFSZ"));
    }
}

#[test]
fn where_no_ring_can_be_made_tcp_takes_over() {
    let job = Job::new(2).only(&["shm"]).set("transports=shm,tcp");
    job.under(&["prlimit", "--fsize=16384"]).run(|weft| all_to_all(weft, &SIZES));
}

#[test]
fn shm_reaches_more_peers_than_it_has_descriptors() {
    let job = Job::new(40).only(&["shm"]).under(&["prlimit", "--nofile=36"]);
    job.run(|weft| all_to_all(weft, &[SMALL]));
}

#[test]
fn too_few_descriptors_to_start_with_are_named() {
    for outcome in Job::new(1).only(&["shm", "tcp"]).launch(|| {
        let started = (3..40).find_map(|limit| {
            lower(Resource::Nofile, limit);
            let named =
                |error: &_| assert!(format!("{error}").contains("raise `ulimit -n`"), "{error}");
            Weft::init().inspect_err(named).ok()
        });
        started.unwrap().finalize().unwrap();
    }) {
        outcome.assert_success().assert_finished(1);
    }
}

#[test]
fn the_launcher_counts_the_descriptors_that_it_inherits() {
    let under = |limit: &str| {
        let script = format!(
            "for fd in {{10..69}}; do eval \"exec $fd</dev/null\"; done; \
             ulimit {limit} 80 && exec \"$0\" run -n 10 echo here"
        );
        run_command(Command::new("bash").args(["-c", &script]).arg(artifact("weft")))
    };
    assert_eq!(under("-Sn").assert_success().stdout, "here\n".repeat(10));
    assert_eq!(under("-n").assert_failure().assert_says("raise `ulimit -Hn`").stdout, "");
}

#[test]
fn the_launcher_names_the_limit_on_processes() {
    // The limit does not bind root, and another user may be unable to reach the build.
    let directory = scratch_dir();
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
    let weft = directory.path().join("weft");
    run_command(Command::new("cp").arg(artifact("weft")).arg(&weft)).assert_success();
    let mut command = Command::new("setpriv");
    if rustix::process::getuid().is_root() {
        command.arg("--reuid=65534");
    }
    command.args(["prlimit", "--nproc=8"]).arg(weft).args(["run", "-n", "16", "sleep", "60"]);
    command.env("XDG_CONFIG_HOME", directory.path());
    run_command(&mut command).assert_failure().assert_says("raise `ulimit -u`");
}
