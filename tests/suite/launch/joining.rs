//! What a rank learns from its launcher, and from which one.

use super::mock::{Mock, Server};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use std::{
    env,
    os::{fd::AsRawFd, unix::net::UnixStream},
    process::Command,
};
use weft_pml::{Weft, tools::Directory};
use weft_tests::{Job, run_command, skip, traffic::meet};

fn meet_and_finalize(weft: &Weft) {
    assert_eq!(weft.size(), 2);
    meet(&weft.world());
    weft.finalize().unwrap();
}

#[test]
fn jobs_run_under_a_pmix_server_that_cannot_fetch_on_demand() {
    Mock::new(Server::FluxPmix, 2).run(2, meet_and_finalize);
}

#[test]
fn an_inherited_pmi_fd_gives_way_to_a_pmix_launcher() {
    let mut mock = Mock::new(Server::SlurmPmix, 2);
    (mock.job, mock.passes_pmi_on) = (mock.job.once(), true);
    for descriptor in ["closed", "reused", "still open"] {
        mock.launch(2, || {
            let (own, _) = UnixStream::pair().unwrap();
            let fd = match descriptor {
                "closed" => "999".into(),
                "reused" => own.as_raw_fd().to_string(),
                _ => env::var("PMI_FD").unwrap(),
            };
            // SAFETY: the only other thread waits for this one.
            unsafe { env::set_var("PMI_FD", fd) };
            meet_and_finalize(&Weft::init().unwrap());
        });
    }
}

#[test]
fn an_inherited_pmix_namespace_gives_way_to_a_pmi_launcher() {
    let job = Job::new(2).once().env("PMIX_NAMESPACE", "outer").env("PMIX_RANK", "0");
    job.run(meet_and_finalize);
    job.under(&["sh", "-c", "\"$@\"; exit", "sh"]).run(meet_and_finalize);
}

#[test]
fn ranks_in_separate_pid_namespaces_meet_on_loopback() {
    const APART: [&str; 3] = ["unshare", "-rpf", "--mount-proc"];
    let allowed = || run_command(Command::new(APART[0]).args(&APART[1..]).arg("true")).status;
    if !Job::is_rank() && !allowed().success() {
        return skip("this user may not make a PID namespace");
    }
    Job::new(2).only(&["tcp"]).under(&APART).run(meet_and_finalize);
}

#[test]
fn oversubscription_is_judged_by_the_cpus_that_the_launcher_may_use() {
    let judge = |ranks, expected| {
        for outcome in Job::new(ranks).once().launch(|| {
            let directory = Directory::join().unwrap();
            assert_eq!(directory.outnumbers_cores(), expected);
            directory.finish().unwrap();
        }) {
            outcome.assert_success().assert_finished(ranks);
        }
    };
    // Each rank is bound to a part of them, which must not count as all that there is.
    judge(sched_getaffinity(None).unwrap().count().min(4), false);
    let mut one = CpuSet::new();
    one.set(sched_getcpu());
    sched_setaffinity(None, &one).unwrap();
    judge(2, true);
}
