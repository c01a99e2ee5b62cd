//! Which CPUs the ranks get: on this machine, and on hwloc's synthetic ones.

use super::{mpiexec, run_script};
use std::{fs, process::Command};
use weft_tests::{artifact, run_command, scratch_dir, skip, weft_command};

/// 16 cores of two threads. Each socket has two NUMA nodes, each of those two L3 caches.
const MACHINE: &str = "package:2 numa:2 l3:2 l2:2 l1:1 core:1 pu:2";
const CPUS: &str = "grep Cpus_allowed_list: /proc/self/status";

/// The path of libhwloc. Without one, the test is skipped.
fn hwloc() -> Option<String> {
    let cache = run_command(Command::new("/sbin/ldconfig").arg("-p")).stdout;
    let line = cache.lines().find(|line| line.contains("libhwloc.so.15 "));
    let path = line.and_then(|line| line.split(" => ").nth(1)).map(String::from);
    if path.is_none() {
        skip("libhwloc.so.15 is missing: run `scripts/setup test`");
    }
    path
}

fn synthetic(options: &str) -> Command {
    let mut command = mpiexec(&format!("--report-bindings {options} true"));
    command.env("HWLOC_SYNTHETIC", MACHINE);
    command
}

/// Each rank's CPUs as reported, with `-` for one that is not bound.
#[track_caller]
fn reported(command: &mut Command) -> String {
    let outcome = run_command(command);
    let lines = outcome.assert_success().stderr.lines();
    Vec::from_iter(lines.map(|line| line.split_once(": CPU ").map_or("-", |it| it.1))).join(" ")
}

#[test]
fn ranks_are_bound_apart_only_when_there_are_enough_cpus() {
    let cpus = rustix::thread::sched_getaffinity(None).unwrap().count() as usize;
    let masks = |options: String| {
        let outcome = run_script(&options, "grep Cpus_allowed: /proc/self/status");
        outcome.assert_success().stdout.lines().collect::<std::collections::HashSet<_>>().len()
    };
    assert_eq!(masks(format!("-n {cpus}")), cpus);
    assert_eq!(masks(format!("-n {cpus} --map hwthread")), cpus);
    assert_eq!(masks(format!("-n {cpus} --bind hwthread --map socket")), cpus);
    assert_eq!(masks(format!("-n {cpus} --bind none")), 1);
    assert_eq!(masks(format!("-n {}", cpus + 1)), 1);
}

#[test]
fn each_policy_gives_the_cpus_that_it_names() {
    if hwloc().is_none() {
        return;
    }
    for (options, expected) in [
        ("-n 2", "0-15 16-31"),
        ("-n 3", "0-9 10-19 20-31"),
        ("-n 2 -bind-to none", "- -"),
        ("-n 3 -bind-to core", "0-1 2-3 4-5"),
        ("-n 3 -bind-to hwthread", "0 1 2"),
        ("-n 3 -bind-to hwthread -map-by core", "0 2 4"),
        ("-n 3 --use-hwthread-cpus", "0 1 2"),
        ("-n 2 -bind-to l1cache", "0-1 2-3"),
        ("-n 2 -bind-to L2cache", "0-1 2-3"),
        ("-n 3 -bind-to l3cache", "0-3 4-7 8-11"),
        ("-n 5 -bind-to numa", "0-7 8-15 16-23 24-31 0-7"),
        ("-n 3 -bind-to socket", "0-15 16-31 0-15"),
        ("-n 3 -bind-to socket -map-by core", "0-15 0-15 0-15"),
        ("-n 3 -bind-to core -map-by package", "0-1 16-17 2-3"),
        ("-n 4 -bind-to core -map-by socket --rank-by core", "0-1 2-3 16-17 18-19"),
        ("-n 3 -bind-to core:overload-allowed --map-by numa", "0-1 8-9 16-17"),
        ("-n 3 -bind-to core:6", "0-11 12-23 0-11"),
        ("-n 3 -bind-to core:3 -map-by socket", "0-5 16-21 6-11"),
        ("-n 2 -bind-to core -map-by core:4", "0-1 8-9"),
        ("-n 3 -bind-to user:0+2,5", "0,2 5 0,2"),
        ("-n 3 --map-by slot:PE=3", "0-5 6-11 12-17"),
        ("-n 2 --map-by core:PE=3 --bind-to core", "0-5 6-11"),
        ("-n 2 --map-by node:PE=3 --use-hwthread-cpus", "0-2 3-5"),
        ("-n 2 --cpus-per-proc 2", "0-3 4-7"),
        ("-n 4 --map-by socket:PE=3", "0-5 16-21 6-11 22-27"),
        ("-n 3 --map-by socket:PE=8:OVERSUBSCRIBE", "0-15 16-31 0-15"),
        ("--map-by ppr:2:socket", "0-15 0-15 16-31 16-31"),
        ("--map-by ppr:2:socket --bind-to core", "0-1 2-3 16-17 18-19"),
        ("--map-by ppr:1:numa:PE=2", "0-3 8-11 16-19 24-27"),
        ("-n 3 --npersocket 2 --cpus-per-rank 4", "0-7 8-15 16-23"),
        ("--map-by ppr:2:node", "0-15 16-31"),
        ("-n 2 --cpu-set 2-3,8-9", "4-7 16-19"),
        ("-n 2 --cpu-set 2,8 --bind-to none", "4-5,16-17 4-5,16-17"),
        ("-n 3 --cpu-list 9,2,5 --bind-to cpu-list:ordered", "18-19 4-5 10-11"),
        ("-n 2 --cpu-set 1,4 --use-hwthread-cpus", "1 4"),
        ("-n 3 --map-by pe-list=3,1,2:ordered", "6-7 2-3 4-5"),
        ("-n 2 --mca hwloc_base_binding_policy numa", "0-7 8-15"),
    ] {
        assert_eq!(reported(&mut synthetic(options)), expected, "{options}");
    }
    assert!(reported(&mut synthetic("-n 17 -bind-to core")).ends_with(" 28 30 1"));
    assert_eq!(reported(&mut synthetic("-n 33 -bind-to numa")), ["-"; 33].join(" "));
}

#[test]
fn a_binding_that_cannot_be_had_is_refused() {
    if hwloc().is_none() {
        return;
    }
    for (options, cause) in [
        ("-n 5 --map-by socket:PE=3", "cannot give 5 ranks 3 cores each"),
        ("-n 1 --map-by l3cache:PE=3 --oversubscribe", "has room for 0"),
        ("-n 17 --nooversubscribe", "17 ranks do not fit in 16 slots"),
        ("--map-by socket:PE=2 --bind-to numa", "PE=N binds a rank to N cores"),
        ("--cpu-set 0,16", "has core 16, but this job may use only 0-15"),
        ("--cpu-set 3-1", "is written as 0-3,8"),
        ("-bind-to user:32", "has CPU 32"),
        ("-bind-to core:0", "-bind-to core:0: expected a count"),
        ("-bind-to gpu", "not \"gpu\""),
        ("--map-by ppr:2", "ppr:N:UNIT"),
        ("--map-by socket:span", "not \"span\""),
        ("--rank-by numa", "--rank-by numa: ranks are numbered by"),
    ] {
        run_command(&mut synthetic(options)).assert_failure().assert_says(cause);
    }
    run_command(synthetic("-bind-to l3cache").env("HWLOC_SYNTHETIC", "core:2 pu:1"))
        .assert_failure()
        .assert_says("no l3cache on this machine");
}

#[test]
fn the_sites_default_holds_where_the_command_line_is_silent() {
    if hwloc().is_none() {
        return;
    }
    let scratch = scratch_dir();
    let site = scratch.path().join("site.toml");
    fs::write(&site, "[run]\nbind = \"core\"\nmap = \"numa\"\n").unwrap();
    for (options, expected) in [
        ("-n 2", "0-1 8-9"),
        ("-n 2 -bind-to l3cache", "0-3 8-11"),
        ("-n 2 --map-by socket", "0-1 16-17"),
        ("-n 2 --map-by :oversubscribe", "0-1 8-9"),
        ("-n 2 --bind share", "0-15 16-31"),
    ] {
        assert_eq!(reported(synthetic(options).env("WEFT_CONFIG", &site)), expected, "{options}");
    }
    assert_eq!(reported(synthetic("-n 2").env("WEFT_RUN_BIND", "l3cache")), "0-3 4-7");
    let info = run_command(weft_tests::weft_command().arg("info").env("WEFT_RUN_BIND", "l3cache"));
    info.assert_says("run.bind").assert_says("l3cache");
    assert_eq!(reported(synthetic("-n 2").env("HYDRA_BINDING", "numa")), "0-7 8-15");

    fs::write(&site, "[run]\nbind = \"cores\"\n").unwrap();
    run_command(weft_command().args(["config", "check"]).arg(&site))
        .assert_failure()
        .assert_says("site.toml:2: run.bind: ranks are bound to");
}

#[test]
fn the_report_is_what_the_kernel_applies() {
    if hwloc().is_none() {
        return;
    }
    for options in ["", "-bind-to numa", "-bind-to core", "--map-by slot:PE=1 --use-hwthread-cpus"]
    {
        let outcome = run_command(&mut mpiexec(&format!("--report-bindings {options} {CPUS}")));
        let applied = outcome.assert_success().stdout.split('\t').nth(1).unwrap();
        assert!(outcome.stderr.ends_with(&format!(": CPU {applied}")), "{outcome}");
    }
    let described = run_command(mpiexec("-bind-to numa true").env("HWLOC_SYNTHETIC", MACHINE));
    described.assert_success().assert_says("no rank is bound");
}

#[test]
fn without_hwloc_only_the_bindings_that_need_it_fail() {
    let Some(library) = hwloc() else { return };
    let without = |options: &str| {
        let script = format!("mount --bind /dev/null {library} && exec \"$0\" run {options} true");
        run_command(
            Command::new("unshare").args(["-rm", "sh", "-c", &script]).arg(artifact("weft")),
        )
    };
    if !run_command(Command::new("unshare").args(["-rm", "true"])).status.success() {
        return skip("this user may not make a mount namespace");
    }
    for options in ["", "--bind core", "--map socket:PE=1"] {
        without(&format!("--report-bindings {options}"))
            .assert_success()
            .assert_says("is bound to");
    }
    without("--bind numa").assert_failure().assert_says("needs hwloc: cannot load libhwloc.so.15");
}
