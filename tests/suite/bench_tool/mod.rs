//! `weft bench` and `weft tune`.

mod launched;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde_json::{Value, json};
use std::{fs, path::Path, thread};
use weft_tests::{Outcome, artifact, repository, run_command, scratch_dir, weft_command};

const QUICK: [&str; 8] =
    ["--passes", "2", "--time", "1ms", "--sizes", "0,8,100KiB", "--depths", "16"];

fn weft(folder: &Path, args: &[&str]) -> Outcome {
    run_command(weft_command().current_dir(folder).args(args))
}

fn read_json(folder: &Path, name: &str) -> Value {
    serde_json::from_slice(&fs::read(folder.join(name)).unwrap()).unwrap()
}

#[test]
fn every_test_is_measured_on_every_transport_and_stored() {
    let folder = scratch_dir();
    let outcome = weft(
        folder.path(),
        &[&["bench", "shm", "tcp", "--json", "a.json", "--csv", "a.csv"], &QUICK[..]].concat(),
    );
    outcome.assert_success();
    outcome.assert_says("tcp median");
    let results = read_json(folder.path(), "a.json");
    let rows = results["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 2 * (5 * 3 + 1));
    for row in rows.iter().filter(|row| row["test"] == "latency") {
        assert!(
            0.0 < row["median"].as_f64().unwrap() && row["median"].as_f64() <= row["p99"].as_f64()
        );
        assert_eq!(row["passes"].as_array().unwrap().len(), 2);
    }
    assert_eq!(results["transports"][0]["config"]["pml.unexpected_limit"], r#""64 MiB""#);
    assert_eq!(
        fs::read_to_string(folder.path().join("a.csv")).unwrap().lines().count(),
        1 + rows.len()
    );
    weft(folder.path(), &["bench", "compare", "a.json", "a.json"])
        .assert_says("0 of 32 rows changed");
}

#[test]
fn a_plugins_name_stays_text_in_the_page_and_the_csv() {
    let folder = scratch_dir();
    let files = ["./libweft_plugin_<b>x.so", "./libweft_plugin_=1+1.so"];
    for file in files {
        fs::copy(artifact("libweft_plugin_shm.so"), folder.path().join(file)).unwrap();
    }
    let args = [
        &["bench", "--tests", "latency", "--html", "a.html", "--csv", "a.csv"],
        &files[..],
        &QUICK[..],
    ]
    .concat();
    weft(folder.path(), &args).assert_success();
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    assert!(
        read("a.html").contains("&lt;b&gt;x")
            && !read("a.html").contains("<b>x")
            && read("a.html").contains("<svg")
    );
    assert!(read("a.csv").contains("\n'=1+1,latency") && !read("a.csv").contains("\n="));
}

#[test]
fn compare_reads_version_1_and_shows_only_changes_beyond_the_noise() {
    let folder = scratch_dir();
    let stored = repository().join("tests/data/bench-v1.json");
    let mut later: Value = serde_json::from_slice(&fs::read(&stored).unwrap()).unwrap();
    // Both medians grow by a half, but only the first row's passes stand apart.
    for (row, passes) in [(0, json!([1.4, 1.5, 1.6])), (1, json!([0.9, 1.5, 1.6]))] {
        (later["rows"][row]["median"], later["rows"][row]["passes"]) = (json!(1.5), passes);
    }
    fs::write(folder.path().join("b.json"), format!("\u{feff}{later:#}").replace('\n', "\r\n"))
        .unwrap();
    let outcome = weft(folder.path(), &["bench", "compare", stored.to_str().unwrap(), "b.json"]);
    outcome.assert_says("+50%  worse");
    outcome.assert_says("1 of 2 rows changed");

    later["version"] = json!(2);
    fs::write(folder.path().join("b.json"), later.to_string()).unwrap();
    let outcome = weft(folder.path(), &["bench", "compare", "b.json", "b.json"]);
    outcome.assert_failure();
    outcome.assert_says("version 2");
}

#[test]
fn bad_input_is_named_before_anything_is_measured() {
    let folder = scratch_dir();
    for (args, cause) in [
        (&["bench", "smh"][..], "shm"),
        (&["bench", "--sizes", "2GiB"], "the limit is 1 GiB"),
        (&["bench", "--json", "missing/a.json"], "cannot write missing/a.json"),
        (&["bench", "compare", "a.json", "b.json"], "cannot read a.json"),
        (&["bench", "--slow-factor", "nan"], "a number above 1"),
        (&["bench", "--as-rank"], "needs two ranks or more"),
        (&["tune", "--as-rank"], "needs two ranks or more"),
        (&["tune", "shm", "shm"], "one section for \"shm\""),
        (&["tune", "-o", "."], "name a new file"),
    ] {
        let outcome = weft(folder.path(), args);
        outcome.assert_failure();
        outcome.assert_says(cause);
    }
}

#[test]
fn tune_writes_a_configuration_that_is_accepted() {
    let folder = scratch_dir();
    // The rest of the suite is load.
    let args = ["tune", "shm", "--passes", "1", "--max-load", "100", "-o", "tuned.toml"];
    weft(folder.path(), &args).assert_success();
    let tuned = fs::read_to_string(folder.path().join("tuned.toml")).unwrap();
    assert!(
        tuned.contains("[transport.shm]")
            && tuned.contains("\neager_limit = ")
            && tuned.contains("\nzero_copy_min = ")
    );
    weft(folder.path(), &["config", "check", "--config", "tuned.toml"]).assert_success();
}

#[test]
fn tune_refuses_a_loaded_machine_and_writes_nothing() {
    let folder = scratch_dir();
    let allowed = sched_getaffinity(None).unwrap();
    let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).take(2).collect();
    let confine_to = |cpus: &[usize]| {
        let mut set = CpuSet::new();
        cpus.iter().for_each(|&cpu| set.set(cpu));
        sched_setaffinity(None, &set).unwrap();
    };
    let outcomes = thread::scope(|scope| {
        let tune = scope.spawn(|| {
            confine_to(&cpus);
            let (own, program) = (["tune", "shm", "-o", "tuned.toml"], artifact("weft"));
            let launched = [&["run", "-n", "2", program.to_str().unwrap()], &own[..]].concat();
            [&own[..], &launched].map(|args| weft(folder.path(), args))
        });
        thread::scope(|spinners| {
            for cpu in cpus.chunks(1) {
                spinners.spawn(|| {
                    confine_to(cpu);
                    while !tune.is_finished() {}
                });
            }
        });
        tune.join().unwrap()
    });
    for outcome in outcomes {
        outcome.assert_failure().assert_says("this machine is too busy");
    }
    assert!(!folder.path().join("tuned.toml").exists());
}
