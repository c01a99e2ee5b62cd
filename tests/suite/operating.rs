//! `weft explain`, and `weft run`'s command line.

use serde_json::{Value, json};
use std::process;
use weft_tests::{Job, Outcome, artifact, run_command, skip, weft_command};

pub(crate) fn weft(args: &[&str]) -> Outcome {
    run_command(weft_command().args(args))
}

#[test]
fn info_and_explain_suggest_ofi_for_a_card_that_only_it_drives() {
    const CARD: &str = "mount -t tmpfs class /sys/class && cd /sys/class \
        && mkdir -p infiniband/rdmap0/device && ln -s ../efa infiniband/rdmap0/device/driver \
        && exec \"$@\"";
    let with_a_card = |args: &[&str]| {
        let mut command = process::Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", CARD, "sh"]);
        run_command(command.arg(artifact("weft")).args(args))
    };
    let trial = with_a_card(&["--version"]);
    if !trial.status.success() {
        return skip(&format!("it needs a mount namespace: {}", trial.stderr));
    }
    for tool in ["info", "explain"] {
        with_a_card(&[tool])
            .assert_says("an Elastic Fabric Adapter (rdmap0)")
            .assert_says("transport.ofi.provider = \"efa\"");
    }
    let named = with_a_card(&["explain", "--transports", "shm,ofi"]);
    assert!(!named.to_string().contains("Elastic"), "{named}");
}

#[test]
fn explain_names_the_winner_and_why_each_other_transport_lost() {
    weft(&["explain", "-n", "3"])
        .assert_success()
        .assert_says("between ranks 0-2: shm on ")
        .assert_says("not tcp on lo: shm comes first");
    weft(&["explain", "--set", "transport.tcp.priority=1000"]).assert_says(": tcp on lo\n");
    weft(&["explain", "--transports", "tcp"]).assert_says("not shm: left out by \"transports\"");
}

#[test]
fn explain_gives_every_pair_in_json() {
    let outcome = weft(&["explain", "-n", "3", "--json", "--transports", "tcp"]);
    let report: Value = serde_json::from_str(&outcome.assert_success().stdout).unwrap();
    let group = &report["ranks"][1]["groups"][0];
    assert_eq!(group["peers"], json!([0, 2]));
    assert_eq!(
        group["candidates"][0],
        json!({"transport": "tcp", "module": "lo", "lost_because": null})
    );
}

#[test]
fn explain_fails_when_nothing_reaches_a_peer() {
    weft(&["explain", "--transports", "^shm,^tcp,^verbs"])
        .assert_failure()
        .assert_says("left out by");
}

#[test]
fn explain_as_a_rank_fails_once_every_rank_has_printed() {
    let job = ["run", "-n", "2", "--transports", "^shm,^tcp,^verbs"];
    run_command(weft_command().args(job).arg(artifact("weft")).args(["explain", "--as-rank"]))
        .assert_failure()
        .assert_says("rank 0 to rank 1")
        .assert_says("rank 1 to rank 0");
}

#[test]
fn a_real_job_explains_its_routes_when_asked() {
    for outcome in Job::new(4).only(&["tcp"]).option("--explain").run(|_| {}) {
        outcome
            .assert_says("rank 1 to ranks 0,2-3: tcp on lo")
            .assert_says("rank 3 to ranks 0-2: tcp");
    }
}
