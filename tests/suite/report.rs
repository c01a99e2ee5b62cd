//! The report that `pml.report` asks for.

use serde_json::{Value, json};
use std::{env, fs, thread, time::Duration};
use tempfile::TempDir;
use weft_pml::{Mode, Program, Rank, Tag, Weft};
use weft_tests::{Flag, Job, Setup, artifact, run_command, scratch_dir, weft_command};

/// Where a test's jobs write their reports.
pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        // A rank runs the test again, and exits without dropping this.
        let folder = scratch_dir();
        if Job::is_rank() {
            fs::remove_dir(folder.path()).unwrap();
        }
        Self(folder)
    }

    pub(crate) fn setting(&self) -> String {
        self.setting_for("")
    }

    fn setting_for(&self, name: &str) -> String {
        format!("pml.report={}", self.0.path().join(name).display())
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names =
            Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// By their names.
    pub(crate) fn reports(&self) -> Vec<Value> {
        let names = self.names().into_iter().filter(|name| name.ends_with(".json"));
        names.map(|name| serde_json::from_str(&self.read(&name)).unwrap()).collect()
    }
}

/// Of each class of size: its limit, its messages and their bytes.
fn sizes(of: &Value) -> Vec<[u64; 3]> {
    let classes = of["sizes"].as_array().unwrap().iter();
    classes.map(|it| ["up_to", "messages", "bytes"].map(|key| it[key].as_u64().unwrap())).collect()
}

#[test]
fn every_kind_of_send_counts_once_and_nothing_of_wefts_own() {
    let folder = Folder::new();
    let outcomes = Job::new(2).set(&folder.setting()).run(|weft| {
        let (world, to) = (weft.world(), Rank(1));
        if weft.rank() == to {
            let mut buffer = vec![0u8; 300_000];
            return (0..205).for_each(|_| _ = world.recv(&mut buffer, Rank(0), Tag(0)).unwrap());
        }
        (0..100).for_each(|_| world.send(&[0u8; 8], to, Tag(0)).unwrap());
        let burst =
            Vec::from_iter((0..100).map(|_| world.isend(vec![0u8; 5], to, Tag(0)).unwrap()));
        burst.into_iter().for_each(|send| _ = send.wait().1.unwrap());
        world.send_in(Mode::Synchronous, &[0u8; 0], to, Tag(0)).unwrap();
        world.send(&vec![0u8; 300_000], to, Tag(0)).unwrap();
        let mut persistent = world.send_init(Mode::Standard, vec![0u8; 100], to, Tag(0)).unwrap();
        (0..3).for_each(|_| _ = persistent.start().and_then(|()| persistent.wait()).unwrap());
        world.send(&[0u8], Rank::NULL, Tag(0)).unwrap();
        let own = world.irecv(vec![0u8; 2], Rank(0), Tag(0)).unwrap();
        world.send(&[0u8; 2], Rank(0), Tag(0)).and_then(|()| own.wait().1).unwrap();
    });
    if Job::is_rank() {
        return;
    }
    let reports = folder.reports();
    assert_eq!(reports.len(), outcomes.len());
    for report in reports {
        assert_eq!(
            [&report["format"], &report["size"], &report["missing"]],
            [&json!(1), &json!(2), &json!([])]
        );
        assert_eq!(report["sent"], json!({"messages": 206, "bytes": 301_602}));
        let [own, other] = [0, 1].map(|to| &report["ranks"][0]["pairs"][to]);
        assert_eq!((sizes(own), &own["sizes"][0]["transport"]), (vec![[2, 1, 2]], &json!("self")));
        let mut counted = sizes(other);
        counted.sort_unstable();
        assert_eq!(counted, [[0, 1, 0], [8, 200, 1300], [128, 3, 300], [1 << 19, 1, 300_000]]);
        let transport = other["sizes"][0]["transport"].as_str().unwrap();
        assert!(Setup::selected().iter().any(|setup| setup.transport.contains(transport)));
    }
}

#[test]
fn only_time_in_a_blocking_call_counts_as_waiting() {
    let folder = Folder::new();
    for _ in Job::new(2).once().set(&folder.setting_for("run.json")).run(|weft| {
        let (world, has_waited) = (weft.world(), Flag::new("has waited"));
        if weft.rank() == Rank(1) {
            has_waited.wait();
            let send = world.isend(vec![0u8], Rank(0), Tag(0)).unwrap();
            while !send.test() {}
            return;
        }
        thread::scope(|scope| {
            scope.spawn(|| {
                while !weft.snapshot().waits.iter().any(|wait| wait.seconds > 0.1) {
                    thread::sleep(Duration::from_millis(10));
                }
                has_waited.raise();
            });
            world.recv(&mut [0u8], Rank(1), Tag(0)).unwrap();
        });
    }) {
        assert_eq!(folder.names(), ["run.html", "run.json"]);
        let ranks = &folder.reports()[0]["ranks"];
        let time = |rank: usize, key| ranks[rank][key].as_f64().unwrap();
        assert!((0.1..time(0, "seconds")).contains(&time(0, "waiting_seconds")), "{ranks}");
        assert_eq!(time(1, "waiting_seconds"), 0.0);
        assert!(folder.read("run.html").contains("rank 1 to rank 0: 1 B"));
    }
}

#[test]
fn a_spawned_job_writes_beside_its_parent_and_neither_counts_the_other_as_a_rank() {
    let folder = Folder::new();
    for outcome in Job::new(1).only(&["tcp"]).set(&folder.setting_for("run")).launch(|| {
        let weft = Weft::init().unwrap();
        let itself = Program::new(env::current_exe().unwrap()).args(env::args_os().skip(1));
        let spawn = || weft.world().spawn(&[itself.ranks(2)], Rank(0)).unwrap();
        let other = weft.take_parent().unwrap_or_else(spawn);
        match (weft.size(), weft.rank()) {
            (1, _) => other.send(&[0u8; 3000], Rank(1), Tag(0)).unwrap(),
            (_, Rank(1)) => _ = other.recv(&mut [0u8; 3000], Rank(0), Tag(0)).unwrap(),
            _ => {}
        }
        other.disconnect().and_then(|()| weft.finalize()).unwrap();
    }) {
        outcome.assert_success().assert_finished(3);
        assert_eq!(folder.names()[2..], ["run.html", "run.json"]);
        let [child, parent] = &folder.reports()[..] else { panic!("{:?}", folder.names()) };
        assert_eq!([&parent["size"], &child["size"]], [1, 2]);
        let others = parent["ranks"][0]["pairs"].as_array().unwrap().last().unwrap();
        assert!(others["to"].is_null() && sizes(others).contains(&[4096, 1, 3000]), "{others}");
        for rank in [parent, child].into_iter().flat_map(|it| it["ranks"].as_array().unwrap()) {
            assert_eq!(rank["failover_count"], 0, "a parting is no failover");
        }
    }
}

#[test]
fn the_parts_come_up_a_tree_and_a_dead_rank_is_missing() {
    let folder = Folder::new();
    for _ in Job::new(36).once().keep_going().set(&folder.setting()).launch(|| {
        let weft = Weft::init().unwrap();
        if weft.rank() == Rank(34) {
            std::process::exit(1);
        }
        weft.world().send_in(Mode::Synchronous, &[0u8], Rank(34), Tag(0)).unwrap_err();
        weft.finalize().unwrap_err();
    }) {
        let report = &folder.reports()[0];
        assert_eq!((&report["missing"], &report["ranks"][34]["rank"]), (&json!([34]), &json!(35)));
        assert!(folder.read(&folder.names()[0]).contains("1 of the ranks did not report: 34."));
    }
}

#[test]
fn a_path_that_cannot_be_written_fails_the_start_and_not_the_end() {
    for (value, why) in [
        ("/proc/none/run", "pml.report: cannot write /proc/none/run.json"),
        ("True", "\"pml.report\" takes a path"),
    ] {
        let job = Job::new(2).once().set(&format!("pml.report={value}"));
        for outcome in job.run_failing(|weft| weft.world().barrier().unwrap()) {
            outcome.assert_says(why).assert_finished(0);
        }
    }
}

#[test]
fn a_relative_path_in_a_file_starts_at_that_files_folder() {
    let (folder, elsewhere) = (Folder::new(), Folder::new());
    let file = folder.0.path().join("weft.toml");
    if !Job::is_rank() {
        fs::write(&file, "pml.report = \"run\"").unwrap();
    }
    let job = Job::new(1).once().env("WEFT_CONFIG", &file);
    for _ in job.option(&format!("--wdir={}", elsewhere.0.path().display())).run(|_| {}) {
        assert_eq!(folder.names(), ["run.html", "run.json", "weft.toml"]);
    }
}

#[test]
fn the_jobs_of_wefts_tools_write_no_report() {
    let (folder, weft) = (Folder::new(), artifact("weft"));
    let bench = "bench shm --tests latency --sizes 8 --passes 1 --time 1ms";
    for line in
        ["explain", "run -n 2 weft explain --as-rank", bench, &format!("run -n 2 weft {bench}")]
    {
        let words =
            line.split(' ').map(|it| if it == "weft" { weft.as_os_str() } else { it.as_ref() });
        run_command(weft_command().args(words).env("WEFT_PML_REPORT", folder.0.path()))
            .assert_success();
        assert!(folder.names().is_empty(), "weft {line}");
    }
}
