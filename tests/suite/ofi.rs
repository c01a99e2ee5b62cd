//! What is particular to ofi.

use crate::verbs::{counter, limit_memlock, live_counter, pass};
use rustix::process::Signal;
use std::ptr::null;
use weft_pml::{ErrorKind, Rank, Tag, Weft};
use weft_tests::{Job, traffic::meet};

fn pair() -> Job {
    Job::new(2).when(|setup| setup.transport == "ofi").env("WEFT_LOG", "info")
}

#[test]
fn a_large_message_is_read_by_rma() {
    pair().run(|weft| {
        pass(&weft.world(), 1, 3 << 20);
        assert_eq!(live_counter(weft, "rma_reads") > 0, weft.rank() == Rank(1));
        assert!(live_counter(weft, "frames_sent") < 10);
    });
}

#[test]
fn a_message_that_cannot_be_registered_is_copied() {
    for outcome in pair().only(&["ofi-verbs-native"]).launch(|| {
        let weft = Weft::init().unwrap();
        meet(&weft.world());
        limit_memlock(4096);
        pass(&weft.world(), 1, 1 << 20);
        assert_eq!(live_counter(&weft, "rma_reads"), 0);
        weft.finalize().unwrap();
    }) {
        outcome.assert_success().assert_says("copying instead of RMA");
    }
}

#[test]
fn in_offload_mode_the_provider_matches_what_is_posted_in_time() {
    for outcome in pair().only(&["ofi-shm-native", "ofi-verbs-native"]).unattended().run(|weft| {
        let (world, other) = (weft.world(), Rank(1 - weft.rank().0));
        meet(&world);
        let receives: Vec<_> =
            (0..100).map(|tag| world.irecv(vec![0u8], other, Tag(tag)).unwrap()).collect();
        weft.progress().unwrap();
        meet(&world);
        (0..100).rev().for_each(|tag| world.send(&[tag as u8], other, Tag(tag)).unwrap());
        for (tag, receive) in receives.into_iter().enumerate() {
            assert_eq!(receive.wait().0, [tag as u8]);
        }
    }) {
        let is_trusted = !["1.17: shm", "1.18: shm"].iter().any(|it| outcome.stderr.contains(it));
        assert_eq!(counter(&outcome, "matched_by_provider") >= 200, is_trusted, "{outcome}");
    }
}

#[test]
fn more_receives_and_unexpected_messages_than_a_provider_holds_keep_their_order() {
    const COUNT: u32 = 5000;
    pair().run(|weft| {
        let (world, other) = (weft.world(), Rank(1 - weft.rank().0));
        let post = || {
            (0..COUNT).map(|n| {
                world.irecv(vec![0u32], other, [Tag::ANY, Tag(1)][n as usize % 2]).unwrap()
            })
        };
        let send = || (0..COUNT).for_each(|n| world.send(&[n], other, Tag(1)).unwrap());
        let early: Vec<_> = post().collect();
        world.barrier().unwrap();
        send();
        send();
        world.barrier().unwrap();
        let all = early.into_iter().chain(post()).map(|receive| receive.wait().0[0]);
        assert!(all.eq((0..COUNT).chain(0..COUNT)));
    });
}

#[test]
fn a_job_on_one_host_stays_on_loopback_whatever_the_sites_domain() {
    for outcome in pair()
        .only(&["ofi-tcp"])
        .set("transport.ofi.domain=eth7")
        .run(|weft| pass(&weft.world(), 1, 8))
    {
        outcome.assert_says("not using eth7").assert_says(" on lo");
    }
}

#[test]
fn a_wrong_provider_is_named_in_the_error() {
    for outcome in pair().once().set("transport.ofi.provider=pigeon").run_failing(|_| {}) {
        outcome.assert_says("no provider \"pigeon\"");
    }
}

#[test]
fn ranks_with_different_providers_get_an_error_that_names_both() {
    for outcome in pair().only(&["ofi-shm"]).launch(|| {
        let provider = if std::env::var("PMI_RANK").unwrap() == "0" { "shm" } else { "tcp" };
        let weft =
            Weft::builder().set(format!("transport.ofi.provider={provider}")).init().unwrap();
        let error = weft.world().barrier().unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unreachable
                && error.to_string().contains("transport.ofi.provider"),
            "{error}"
        );
        let _ = weft.finalize();
    }) {
        outcome.assert_finished(2);
    }
}

#[test]
fn loading_libfabric_leaves_the_programs_signals_alone() {
    let handlers = || {
        // SAFETY: it only reads each action.
        [libc::SIGINT, libc::SIGTERM, libc::SIGSEGV, libc::SIGABRT].map(|signal| unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, null(), &mut action);
            action.sa_sigaction
        })
    };
    for outcome in pair().only(&["ofi-tcp"]).launch(|| {
        let before = handlers();
        let weft = Weft::init().unwrap();
        assert_eq!(handlers(), before);
        weft.finalize().unwrap();
    }) {
        outcome.assert_success().assert_finished(2);
    }
}

/// In a PID namespace of its own, every job's rank has the same pid.
#[test]
fn what_a_killed_job_left_in_dev_shm_is_cleared_by_the_next_even_with_its_pid() {
    const TWICE: &str = r#"mount -t tmpfs none /dev/shm
        KILL=1 unshare -pf --mount-proc "$@"
        echo "left: $(ls /dev/shm | wc -l)"
        unshare -pf --mount-proc "$@" && echo "then: $(ls /dev/shm | wc -l)""#;
    let job = Job::new(1).only(&["ofi-shm"]).within(&["unshare", "-rm", "sh", "-c", TWICE, "sh"]);
    for outcome in job.run(|_| {
        if std::env::var_os("KILL").is_some() {
            rustix::process::kill_process(rustix::process::getpid(), Signal::KILL).unwrap();
        }
    }) {
        outcome.assert_says("left: 1").assert_says("then: 0");
    }
}
