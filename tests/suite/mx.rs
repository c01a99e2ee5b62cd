//! What is particular to mx.

use crate::verbs::{live_counter, pass};
use std::{env, fs};
use weft_pml::{Rank, Weft};
use weft_tests::Job;

fn pair() -> Job {
    Job::new(2).only(&["mx", "mx-native"]).env("WEFT_LOG", "info")
}

fn pass_every_size(weft: &Weft) {
    for len in [0, 8, 8 << 10, 16 << 10, 100_000, 5 << 20] {
        pass(&weft.world(), len as u64, len);
    }
}

#[test]
fn ucx_keeps_its_shared_memory_path_and_the_log_shows_it() {
    for outcome in pair().run(pass_every_size) {
        let shared = ["sysv", "posix"].map(|path| format!("reaches rank 1 by {path}/memory"));
        assert!(shared.iter().any(|line| outcome.stderr.contains(line)), "{outcome}");
    }
}

#[test]
fn by_default_ucx_makes_no_file_that_a_kill_could_leave() {
    pair().run(|weft| {
        pass_every_size(weft);
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        assert!(!maps.contains("ucx_shm_posix"), "{maps}");
    });
}

#[test]
fn ucx_tcp_path_works_and_stays_on_loopback() {
    let job = pair().set("transport.mx.paths=tcp").env("UCX_NET_DEVICES", "all");
    for outcome in job.run(|weft| {
        pass_every_size(weft);
        let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
        let ours: Vec<_> =
            descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
        let table = fs::read_to_string("/proc/self/net/tcp").unwrap();
        let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
        let local: Vec<_> = rows
            .filter(|row| ours.contains(&format!("socket:[{}]", row[9]).into()))
            .map(|row| row[1])
            .collect();
        let loopback = format!("{:08X}:", u32::from_ne_bytes([127, 0, 0, 1]));
        assert!(
            !local.is_empty() && local.iter().all(|address| address.starts_with(&loopback)),
            "{local:?}"
        );
    }) {
        outcome.assert_says("reaches rank 1 by tcp/lo");
    }
}

#[test]
fn in_fragment_mode_a_large_message_goes_by_ucx_rendezvous() {
    pair().only(&["mx"]).run(|weft| {
        pass(&weft.world(), 1, 4 << 20);
        let expected = if weft.world().rank() == Rank(0) { 4 } else { 0 };
        assert_eq!(live_counter(weft, "frames_sent_by_rendezvous"), expected);
    });
}

#[test]
fn in_offload_mode_ucx_matches_and_no_frame_is_sent() {
    pair().only(&["mx-native"]).run(|weft| {
        pass_every_size(weft);
        assert_eq!(live_counter(weft, "frames_sent"), 0);
        assert!(live_counter(weft, "tagged_sends") + live_counter(weft, "tagged_receives") >= 6);
    });
}

#[test]
fn ranks_that_disagree_on_the_mode_get_an_error_at_the_start() {
    for outcome in pair().only(&["mx"]).launch(|| {
        let mode = if env::var("PMI_RANK").unwrap() == "0" { "native" } else { "pml" };
        let weft = Weft::builder().set(format!("pml.matching={mode}")).init().unwrap();
        weft.finalize().unwrap();
    }) {
        outcome.assert_failure().assert_says("pml.matching");
    }
}

#[test]
fn a_job_on_one_host_passes_over_the_sites_devices() {
    let job = pair().set("transport.mx.paths=tcp").set("transport.mx.devices=mlx5_0:1");
    for outcome in job.run(pass_every_size) {
        outcome.assert_says("reaches rank 1 by tcp/lo").assert_says("in place of mlx5_0:1");
    }
}

#[test]
fn a_path_that_cannot_be_used_is_named_in_the_error() {
    for outcome in pair().once().set("transport.mx.paths=pigeon").run_failing(|_| {}) {
        outcome.assert_says("pigeon");
    }
}
