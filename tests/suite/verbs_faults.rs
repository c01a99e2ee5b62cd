//! verbs on cards and networks that misbehave, as `tests/plugins/ibverbs_faults.c` makes Soft-RoCE do.

use crate::verbs::{counter, live_counter, pass};
use std::{
    env,
    path::PathBuf,
    sync::LazyLock,
    time::{Duration, Instant},
};
use weft_pml::{ErrorKind, Rank, Tag, Weft};
use weft_tests::{Job, Outcome, Setup, artifact, compile_c, run_command, skip, weft_command};

static INTERPOSER: LazyLock<PathBuf> = LazyLock::new(|| {
    let file = env::temp_dir().join(format!("ibverbs_faults-{}.so", std::process::id()));
    compile_c("tests/plugins/ibverbs_faults.c", &file, ["-shared", "-fPIC", "-ldl"]);
    file
});

fn can_run() -> bool {
    if Job::is_rank() || !Setup::selected().iter().any(|setup| setup.name == "verbs") {
        return false;
    }
    let is_in_guest = env::var_os("_WEFT_RDMA_GUEST").is_some();
    if !is_in_guest {
        skip("it needs the two devices of scripts/rdma-guest");
    }
    is_in_guest
}

fn with_fault(fault: &str) -> Job {
    let job = Job::new(2).env("FAULT", fault).env("WEFT_LOG", "info");
    if can_run() { job.only(&["verbs"]).env("LD_PRELOAD", &*INTERPOSER) } else { job.only(&[]) }
}

/// With tcp behind it, and ranked as a card is.
fn before_tcp(fault: &str) -> Job {
    with_fault(fault).set("transports=[\"verbs\", \"tcp\"]").set("transport.verbs.priority=50")
}

fn converse(weft: &Weft) {
    [8, 3000, 300_000].into_iter().for_each(|len| pass(&weft.world(), 1, len));
    weft.world().barrier().unwrap();
}

/// Keeps both ranks talking for about that long.
pub(crate) fn converse_for(weft: &Weft, time: Duration) {
    let (began, other) = (Instant::now(), Rank(1 - weft.rank().0));
    loop {
        let (ours, mut theirs) = ([u8::from(began.elapsed() > time)], [0u8]);
        weft.world().send(&ours, other, Tag(3)).unwrap();
        weft.world().recv(&mut theirs, other, Tag(3)).unwrap();
        if ours[0] | theirs[0] != 0 {
            return;
        }
    }
}

fn count(outcome: &Outcome, words: &str) -> usize {
    outcome.stderr.matches(words).count()
}

#[test]
fn a_partition_with_full_membership_is_taken_wherever_it_stands() {
    for outcome in with_fault("limited-first").run(converse) {
        outcome.assert_says("partition 0xffff");
    }
}

#[test]
fn a_port_with_limited_membership_alone_is_not_used() {
    for outcome in with_fault("limited-only").run_failing(|_| {}) {
        outcome.assert_says("a full member of no partition");
    }
}

#[test]
fn a_port_that_pairs_but_passes_no_packets_gives_way_to_tcp() {
    for outcome in before_tcp("no-packets").run(|weft| converse_for(weft, Duration::from_secs(3))) {
        outcome.assert_says("does not answer on verbs").assert_says("using tcp");
    }
}

#[test]
fn a_call_that_waits_for_the_next_hop_holds_nothing_up() {
    before_tcp("route-blocks").run(converse);
    before_tcp("join-blocks").run(converse);
}

#[test]
fn a_rail_that_never_came_up_is_seldom_tried() {
    let job = before_tcp("no-route").set("transport.verbs.devices=rxe0");
    for outcome in job.run(|weft| {
        converse(weft);
        eprintln!("tcp is up");
        converse_for(weft, Duration::from_secs(3));
    }) {
        let later = outcome.stderr.rsplit("tcp is up").next().unwrap();
        assert!(count(&outcome, "ibverbs: route") >= 2, "{outcome}");
        assert!(later.matches("ibverbs: route").count() <= 6, "{outcome}");
    }
}

#[test]
fn a_card_that_grants_no_inline_data_gets_none() {
    for outcome in with_fault("no-inline").run(converse) {
        assert_eq!(counter(&outcome, "frames_inline"), 0);
        assert_eq!(count(&outcome, "lost a rail"), 0, "{outcome}");
    }
}

#[test]
fn a_rail_that_connects_and_fails_at_once_is_given_up() {
    before_tcp("sends-fail").run(converse);
    for outcome in with_fault("sends-fail").set("pml.peer_timeout=4s").keep_going().launch(|| {
        let weft = Weft::init().unwrap();
        assert_eq!(weft.world().barrier().unwrap_err().kind(), ErrorKind::PeerFailed);
    }) {
        outcome.assert_finished(2).assert_says("it fails whenever it has connected");
    }
}

#[test]
fn the_card_waits_out_a_stall_as_long_as_the_link_timeout() {
    for outcome in with_fault("none").set("transport.verbs.devices=rxe0").run(converse) {
        let waits = counter(&outcome, "waits_ms") / count(&outcome, "waits_ms") as u64;
        assert!((3333..6666).contains(&waits), "{outcome}");
    }
}

#[test]
fn ordering_is_relaxed_for_all_that_no_peer_writes() {
    for outcome in with_fault("none").run(converse) {
        assert!(
            count(&outcome, "other relaxed") > 0 && count(&outcome, "other strict") == 0,
            "{outcome}"
        );
    }
}

#[test]
fn an_old_kernel_gets_libibverbs_own_fork_safety_and_no_cache() {
    for outcome in with_fault("old-kernel").set("transport.verbs.devices=rxe0").run(|weft| {
        let mut buffer = vec![1u8; 300_000];
        for _ in 0..3 {
            match weft.rank() {
                Rank(0) => weft.world().send(&buffer, Rank(1), Tag(0)).unwrap(),
                _ => drop(weft.world().recv(&mut buffer, Rank(0), Tag(0)).unwrap()),
            }
        }
        assert_eq!(live_counter(weft, "registrations"), 3);
    }) {
        let before_registering = outcome.stderr.split("ibverbs: register").next().unwrap();
        assert!(
            before_registering.contains("fork_init") && count(&outcome, "fork_init") == 2,
            "{outcome}"
        );
    }
}

#[test]
fn a_card_that_is_passed_over_gets_one_warning() {
    for outcome in with_fault("no-srq").env("WEFT_LOG", "warn").run(converse) {
        assert_eq!(count(&outcome, "rxe1:1: it has no shared receive queue"), 1, "{outcome}");
    }
}

#[test]
fn a_job_on_one_host_opens_no_port_unless_it_is_asked_to() {
    let job = with_fault("none").set("transports=[]").env("WEFT_LOG", "warn");
    for outcome in job.clone().set("transport.verbs.service_level=1").run(converse) {
        assert_eq!(outcome.stderr, "", "{outcome}");
    }
    for outcome in job.set("transport.verbs.devices=rxe0").run(converse) {
        outcome.assert_says("ibverbs: open");
    }
}

#[test]
fn each_port_is_rated_by_its_speed_and_its_kind() {
    let rate = |fault| {
        let mut info = weft_command();
        info.args(["info", "--json", "--transports"]).arg(artifact("libweft_plugin_verbs.so"));
        let said = run_command(info.env("FAULT", fault).env("LD_PRELOAD", &*INTERPOSER))
            .assert_success()
            .stdout
            .clone();
        let report: serde_json::Value = serde_json::from_str(&said).unwrap();
        let verbs =
            report["transports"].as_array().unwrap().iter().find(|it| it["name"] == "verbs");
        let modules = verbs.unwrap()["modules"].as_array().unwrap().iter();
        modules
            .map(|it| format!("{} {} {}", it["name"], it["priority"], it["bandwidth_mb_per_s"]))
            .collect::<Vec<_>>()
    };
    if can_run() {
        assert_eq!(rate("two-speeds"), [r#""rxe1:1" 50 50000"#, r#""rxe0:1" 50 3125"#]);
        assert!(rate("none")[0].starts_with(r#""rxe0:1" 5 "#), "Soft-RoCE comes after tcp");
    }
}
