//! The plugin that wraps another, and the faults that it brings about.

use crate::verbs::{live_counter, pass};
use std::time::{Duration, Instant};
use weft_tests::{Job, artifact, run_command, weft_command};

const PLUGIN: &str = "libweft_optional_impair.so";

pub(crate) fn over(transport: &str) -> Job {
    let job = Job::new(2).only(&[transport]).set("transports=impair");
    job.set(&format!("transport.impair.over={transport}"))
}

#[test]
fn it_conforms_over_shm_and_over_tcp() {
    for inner in ["shm", "tcp"] {
        let mut check = weft_command();
        check.args(["plugin", "check", "--set", &format!("transport.impair.over={inner}")]);
        run_command(check.arg(artifact(PLUGIN)))
            .assert_success()
            .assert_says("ok       later-peers");
    }
}

#[test]
fn nothing_is_lost_however_often_it_drops_the_link() {
    for inner in ["shm", "tcp"] {
        over(inner).set("transport.impair.drop_every=41").run(|weft| {
            for seed in 0..600 {
                pass(&weft.world(), seed, [8, 3000, 300_000][seed as usize % 3]);
            }
            weft.world().barrier().unwrap();
            assert!(live_counter(weft, "links_dropped") > 3);
        });
    }
}

#[test]
fn a_link_that_passes_nothing_but_the_news_of_its_failures_is_given_up() {
    let job = over("tcp").set("transport.impair.drop_every=2").set("pml.peer_timeout=1s");
    for outcome in
        job.run_failing(|weft| (0..100_000).for_each(|_| weft.world().barrier().unwrap()))
    {
        outcome.assert_says("it fails whenever it has connected");
    }
}

#[test]
fn no_frame_arrives_before_its_delay_and_each_is_counted() {
    over("shm").set("transport.impair.delay=20ms").run(|weft| {
        weft.world().barrier().unwrap();
        let (began, sent) = (Instant::now(), live_counter(weft, "frames_sent"));
        (0..10).for_each(|_| weft.world().barrier().unwrap());
        assert!(began.elapsed() >= Duration::from_millis(20) * 9);
        assert!(live_counter(weft, "frames_sent") >= sent + 10);
        assert!(live_counter(weft, "inner_frames_received") >= 10);
    });
}

#[test]
fn the_wrapped_transport_keeps_its_own_parameters_and_errors() {
    for (setting, words) in [
        ("transport.tcp.congestion=pigeon", "tcp: transport.tcp.congestion: the kernel refuses"),
        ("transport.tcp.congestoin=reno", "did you mean \"congestion\""),
        ("transport.impair.over=tpc", "unknown transport \"tpc\"; did you mean \"tcp\""),
        ("transport.impair.over=Impair", "would wrap itself"),
    ] {
        for outcome in over("tcp").set(setting).run_failing(|_| {}) {
            outcome.assert_says(words);
        }
    }
}

#[test]
fn it_is_short_and_safe_and_the_template_is_short() {
    let wrapper = include_str!("../../plugins/impair/src/lib.rs");
    assert!(wrapper.lines().count() < 120 && !wrapper.contains("unsafe"));
    assert!(include_str!("../../cli/templates/rust/lib.rs").lines().count() <= 200);
}
