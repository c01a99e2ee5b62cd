//! A vendor's job: making a plugin, checking it, and keeping it working on later hosts.

use std::{fs, path::Path, process::Command, time::Duration};
use weft_tests::{
    Job, Outcome, Setup, artifact, compile_c, repository, run_command, scratch_dir, weft_command,
};

use crate::verbs_faults::converse_for;

fn check(plugin: &Path, options: &[&str]) -> Outcome {
    run_command(weft_command().args(["plugin", "check"]).arg(plugin).args(options))
}

fn new_plugin(folder: &Path, name: &str, language: &str) -> Outcome {
    run_command(
        weft_command().current_dir(folder).args(["plugin", "new", name, "--lang", language]),
    )
}

fn compile_plugin(source: &str, plugin: &Path, headers: &str, define: &str) {
    let headers = format!("-I{}", repository().join(headers).display());
    compile_c(source, plugin, ["-shared", "-fPIC", &headers, define]);
}

/// A job over a plugin of `tests/plugins`, and the folder that holds it. It runs beside tcp alone,
/// since the other set-ups would change nothing.
fn over_plugin(name: &str, headers: &str, ranks: u32) -> (Job, Option<tempfile::TempDir>) {
    let job = Job::new(ranks).only(&["tcp"]);
    if Job::is_rank() || !Setup::selected().iter().any(|setup| setup.name == "tcp") {
        return (job, None);
    }
    let folder = scratch_dir();
    let plugin = folder.path().join(format!("libweft_plugin_{name}.so"));
    let source = format!("tests/plugins/{name}.c");
    compile_plugin(&source, &plugin, headers, "-DMEMORY=MAP_PRIVATE");
    let job = job.set(&format!("transports={name}"));
    (job.set(&format!("plugin_path=[{:?}]", folder.path())), Some(folder))
}

pub(crate) fn over_extras(ranks: u32) -> (Job, Option<tempfile::TempDir>) {
    over_plugin("extras", "abi/frozen/1.0", ranks)
}

#[test]
fn the_next_transport_is_used_if_any_plugin_leaves_a_first_connection_unanswered() {
    let (job, _plugin) = over_plugin("mute", "abi/include", 2);
    for outcome in job.set("transports=mute,tcp").launch(|| {
        let weft = weft_pml::Weft::init().unwrap();
        converse_for(&weft, Duration::from_secs(3));
        weft.finalize().unwrap();
    }) {
        outcome.assert_success().assert_finished(2);
        outcome.assert_says("does not answer on mute").assert_says("using tcp");
    }
}

#[test]
fn the_unanswered_transport_is_named_even_if_the_next_one_is_late_to_answer() {
    let (job, _plugin) = over_plugin("mute", "abi/include", 2);
    for outcome in
        job.set("transports=mute,tcp").set("pml.peer_timeout=2s").unattended().launch(|| {
            let weft = weft_pml::Weft::init().unwrap();
            if weft.rank().0 == 1 {
                std::thread::sleep(Duration::from_millis(500));
            }
            converse_for(&weft, Duration::ZERO);
            converse_for(&weft, Duration::from_secs(1));
            weft.finalize().unwrap();
        })
    {
        outcome.assert_success().assert_says("rank 1 does not answer on mute");
    }
}

#[test]
fn shm_conforms() {
    check(&artifact("libweft_plugin_shm.so"), &[]).assert_success().assert_says("ok       put");
}

#[test]
fn a_plugins_memory_must_behave_as_that_of_malloc() {
    let folder = scratch_dir();
    let check_memory = |flags: &str| {
        let plugin = folder.path().join("extras.so");
        compile_plugin(
            "tests/plugins/extras.c",
            &plugin,
            "abi/include",
            &format!("-DMEMORY={flags}"),
        );
        check(&plugin, &["--rule", "allocate"])
    };
    check_memory("MAP_PRIVATE").assert_success().assert_says("ok       allocate");
    check_memory("MAP_SHARED").assert_failure().assert_says("a forked child shares");
    check_memory("MAP_PRIVATE|MAP_POPULATE").assert_failure().assert_says("untouched pages");
}

#[test]
fn tcp_conforms() {
    check(&artifact("libweft_plugin_tcp.so"), &[])
        .assert_success()
        .assert_says("ok       silent-link on weft0")
        .assert_says("ok       stranger on weft0");
}

#[test]
fn a_plugin_that_misses_a_silent_link_or_admits_a_stranger_fails() {
    let folder = scratch_dir();
    for (fault, rule) in [("-DNO_HEALTH", "silent-link"), ("-DONE_SECRET", "stranger")] {
        let preload = folder.path().join(rule);
        compile_c("tests/plugins/network_faults.c", &preload, ["-shared", "-fPIC", fault]);
        let mut check = weft_command();
        check
            .args(["plugin", "check", "--time-limit", "5", "--rule", rule])
            .env("LD_PRELOAD", preload);
        run_command(check.arg(artifact("libweft_plugin_tcp.so")))
            .assert_failure()
            .assert_says(&format!("broken rule {rule}:"));
    }
}

#[test]
fn a_c_plugin_built_for_abi_1_0_conforms_on_this_host() {
    let folder = scratch_dir();
    let plugin = folder.path().join("libweft_plugin_old.so");
    compile_plugin("cli/templates/c/plugin.c", &plugin, "abi/frozen/1.0", "-Wextra");
    check(&plugin, &[]).assert_success().assert_says("19 passed");
}

#[test]
fn a_new_c_plugin_builds_and_carries_frames() {
    let folder = scratch_dir();
    new_plugin(folder.path(), "acme", "c").assert_success();
    let made = folder.path().join("acme");
    run_command(Command::new("make").current_dir(&made)).assert_success();
    check(&made.join("libweft_plugin_acme.so"), &["--rule", "intact"]).assert_success();
}

#[test]
fn a_new_rust_plugin_builds_and_conforms() {
    let (folder, target) =
        (scratch_dir(), Path::new(env!("CARGO_TARGET_TMPDIR")).join("new-plugin"));
    new_plugin(folder.path(), "acme", "rust").assert_success();
    let made = folder.path().join("acme");
    assert!(fs::read_to_string(made.join("README.md")).unwrap().contains("libweft_plugin_acme.so"));
    // The versions that this build has fetched already.
    fs::copy(repository().join("Cargo.lock"), made.join("Cargo.lock")).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(made).args([
        "build",
        "--quiet",
        "--offline",
        "--config",
        "profile.dev.debug=false",
    ]);
    assert!(cargo.arg("--target-dir").arg(&target).status().unwrap().success());
    let plugin = folder.path().join("libweft_plugin_acme.so");
    fs::copy(target.join("debug/libweft_plugin_acme.so"), &plugin).unwrap();
    check(&plugin, &[]).assert_success().assert_says("24 passed");
}

#[test]
fn new_refuses_a_bad_name_and_a_folder_in_use() {
    let folder = scratch_dir();
    for name in ["", "../up", "Acme", "a-b", "a\"b"] {
        new_plugin(folder.path(), name, "c")
            .assert_failure()
            .assert_says("cannot name a transport");
    }
    new_plugin(folder.path(), "acme", "C").assert_success();
    new_plugin(folder.path(), "acme", "rust").assert_failure().assert_says("not an empty folder");
}

#[test]
fn check_names_a_file_that_is_no_plugin() {
    check(Path::new("/no/such.so"), &[]).assert_failure().assert_says("cannot check /no/such.so");
    let folder = scratch_dir();
    let text = folder.path().join("notes.so");
    fs::write(&text, "words").unwrap();
    check(&text, &[]).assert_failure().assert_says("not a Weft plugin");
}

#[test]
fn each_broken_plugin_fails_for_its_own_reason() {
    let faults = [
        ("DROP", "intact", "no-loss", "never came"),
        ("REORDER", "intact", "in-order", "came after frame"),
        ("CORRUPT", "intact", "intact", "has changed: byte"),
        ("COMPLETE_TWICE", "intact", "one-completion", "completed twice"),
        ("CRASH", "intact", "no-crash", "SIGABRT"),
        ("HANG", "intact", "no-blocking", "commit` has not returned"),
        ("SLEEP_ON", "wake", "wake", "slept"),
        ("NEVER_SLEEP", "idle", "idle", "woke"),
        ("HIDE_FAILURE", "failure", "failure", "`failed`"),
        ("GET_NOTHING", "get", "get", "after transfers"),
    ];
    let folder = scratch_dir();
    // At the same time, since several of them have to wait out the time limit.
    std::thread::scope(|scope| {
        for (fault, scenario, rule, how) in faults {
            let plugin = folder.path().join(format!("{fault}.so"));
            compile_plugin(
                "tests/plugins/broken.c",
                &plugin,
                "abi/include",
                &format!("-DFAULT={fault}"),
            );
            scope.spawn(move || {
                check(&plugin, &["--rule", scenario, "--time-limit", "6"])
                    .assert_failure()
                    .assert_says(&format!("broken rule {rule}:"))
                    .assert_says(how);
            });
        }
    });
}

#[test]
fn the_reference_states_every_rule_that_the_kit_checks() {
    let reference = fs::read_to_string(repository().join("docs/plugin-contract.md")).unwrap();
    let listed = run_command(weft_command().args(["plugin", "check", "--list"]));
    for line in listed.assert_says("no-crash").stdout.lines() {
        let (name, statement) = line.split_once(' ').unwrap();
        assert!(reference.contains(&format!("| `{name}` | {} |", statement.trim())), "{line}");
    }
}
