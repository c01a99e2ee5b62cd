//! What keeps a rank from the bypass. It says why, and goes on through the kernel.

use super::{CAPABLE, SERVED_ROOT, exchange, job, on};
use crate::verbs::live_counter;
use weft_pml::Weft;
use weft_tests::{Cluster, Job, compile_c, scratch_dir};

#[track_caller]
fn goes_on_and_says(job: Job, advice: &str, check: impl FnOnce(&Weft)) {
    for outcome in job.run(|weft| {
        exchange(weft, 10, 5000);
        assert_eq!(live_counter(weft, "sent_by_bypass"), 0);
        check(weft);
    }) {
        outcome.assert_says("weft[0] warn xdp: no bypass on link0, ").assert_says(advice);
        assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
    }
}

#[test]
fn a_rank_without_privilege_says_so_and_goes_on() {
    let advice =
        "no privilege to open an AF_XDP socket: run `weft xdp serve` on this host, or give";
    goes_on_and_says(job(2).on(Cluster::UNPRIVILEGED), advice, |_| {});
}

#[test]
fn a_rank_on_an_old_kernel_says_so_and_goes_on() {
    let old = job(2).under(&["setarch", "--uname-2.6"]);
    goes_on_and_says(old, "the bypass needs Linux 5.9 or later, and this is 2.6.", |_| {});
}

#[test]
fn a_rank_with_a_small_memlock_limit_says_so_and_goes_on() {
    let limited = job(2).on(CAPABLE).under(&["prlimit", "--memlock=65536"]);
    goes_on_and_says(
        limited,
        "memlock limit of 64 KiB for all of this user's is too small: raise `ulimit -l`",
        |_| {},
    );
}

#[test]
fn a_rank_beside_another_programs_hook_or_socket_says_so_and_goes_on() {
    let scratch = scratch_dir();
    let squatter = scratch.path().join("squatter");
    if !Job::is_rank() {
        compile_c("tests/plugins/squatter.c", &squatter, [""; 0]);
    }
    let beside = |what| job(2).under(&[squatter.to_str().unwrap(), what]);
    goes_on_and_says(
        beside("hook"),
        "another program's XDP hook, which Weft leaves alone: remove it",
        |_| {
            on("host1", "ip link show link0").assert_says("name squatter");
        },
    );
    let advice = "says: link0 has another process's XDP hook, which Weft leaves alone: remove it";
    goes_on_and_says(beside("hook").on(SERVED_ROOT), advice, |_| {});
    goes_on_and_says(
        beside("queue"),
        "queue 0 is busy with another program's AF_XDP socket: end that",
        |_| {},
    );
}

#[test]
fn a_rank_whose_driver_lacks_xdp_says_so_and_goes_on() {
    let replace = r#"for n in 1 2; do
        ip -n host$n address flush link0; ip -n host$n link set link0 down
        ip -n host$n link set link0 name below up
        ip -n host$n link add link0 link below up type macvlan
        ip -n host$n address add 10.1.0.$n/24 dev link0
        until ip -n host$n link show link0 | grep -q 'state UP'; do sleep 0.01; done
    done; exec "$@""#;
    let advice =
        "its driver refuses XDP, Operation not supported (os error 95): name a physical card";
    goes_on_and_says(job(2).within(&["sh", "-c", replace, "sh"]), advice, |_| {});
}
