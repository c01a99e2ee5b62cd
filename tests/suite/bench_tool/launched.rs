//! `weft bench` and `weft tune` as the ranks of a launcher's job.

use super::{read_json, weft};
use serde_json::{Value, json};
use std::{fs, path::Path, process::Command};
use tempfile::TempDir;
use weft_tests::{Outcome, artifact, repository, run_command, scratch_dir, skip};

const BRIEF: &str = "--passes 2 --time 1ms --sizes 4KiB --json a.json";
/// Puts each rank on its host.
const ON_HOSTS: &str = "weft run --beyond-loopback";

/// A folder in which shell scripts run, with `weft` and the repository's scripts on `PATH`.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        Self(scratch_dir())
    }

    /// The test is skipped unless it can make hosts, and the files that it `needs` exist.
    fn with_hosts(needs: &[&Path]) -> Option<Self> {
        if !rustix::process::geteuid().is_root() {
            skip("scripts/cluster needs root");
            return None;
        }
        if let Some(missing) = needs.iter().find(|path| !path.exists()) {
            skip(&format!("{} is missing: run `scripts/setup test`", missing.display()));
            return None;
        }
        Some(Self::new())
    }

    /// Runs `script` under the command `around`.
    fn run(&self, around: &str, script: &str) -> Outcome {
        let own = [artifact("weft").parent().unwrap().to_owned(), repository().join("scripts")];
        let path = own.into_iter().chain(["/usr/bin", "/usr/sbin", "/bin"].map(Into::into));
        let mut command = Command::new("/usr/bin/env");
        command.env_clear().env("PATH", std::env::join_paths(path).unwrap());
        command.env("HOME", self.0.path()).env("PEERS", repository().join("target/peers"));
        command.args(around.split_whitespace()).args(["sh", "-ec", script]);
        run_command(command.current_dir(self.0.path()))
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn results(&self) -> Value {
        read_json(self.0.path(), "a.json")
    }

    /// One run, by two ranks on these hosts, over these transports.
    fn assert_one_pair(&self, outcome: &Outcome, hosts: [u32; 2], transports: &[&str]) {
        assert_eq!(outcome.assert_success().stdout.matches("Two ranks").count(), 1, "{outcome}");
        let results = self.results();
        assert_eq!(column(&results["ranks"], "host_number"), json!(hosts));
        assert_eq!(column(&results["transports"], "name"), json!(transports));
        let rows = results["rows"].as_array().unwrap();
        assert_eq!(rows.len(), 2 * transports.len());
        assert!(rows.iter().all(|row| row["passes"][1].as_f64().unwrap() > 0.0));
    }
}

fn column(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

/// The sender and receiver of each of the links' rows that has all the values in `wanted`.
fn links(results: &Value, wanted: Value) -> Vec<[u64; 2]> {
    let fits = |row: &&Value| wanted.as_object().unwrap().iter().all(|(key, it)| row[key] == *it);
    let rows = results["links"]["rows"].as_array().unwrap().iter().filter(fits);
    rows.map(|row| ["from", "to"].map(|end| row[end].as_u64().unwrap())).collect()
}

fn bench_two_ranks(launcher: &str) -> String {
    format!("{launcher} weft bench --transports shm,tcp --tests latency,bandwidth {BRIEF}")
}

#[test]
fn two_hosts_are_measured_once_over_what_joins_them() {
    let Some(site) = Site::with_hosts(&[]) else { return };
    let outcome = site.run("cluster", &bench_two_ranks(&format!("{ON_HOSTS} -n 2 on-host")));
    site.assert_one_pair(&outcome, [0, 1], &["tcp"]);
    outcome.assert_says("on two hosts").assert_says("Note: shm does not join the two ranks");
    let named = site.run("cluster", &format!("{ON_HOSTS} -n 2 on-host weft bench tcp shm"));
    named.assert_failure().assert_says("weft: shm does not join the two ranks");
}

#[test]
fn two_bound_ranks_of_one_host_are_measured_once_and_report_all_its_cores() {
    let site = Site::new();
    let outcome = site.run("", &bench_two_ranks("weft run -n 2"));
    site.assert_one_pair(&outcome, [0, 0], &["shm", "tcp"]);
    let online = site.run("", "getconf _NPROCESSORS_ONLN").stdout;
    assert_eq!(site.results()["machine"]["cores"].to_string(), online.trim());
}

#[test]
fn hydra_and_open_mpis_launcher_span_two_hosts() {
    let peers = ["mpich/bin/mpiexec.hydra", "ompi/bin/mpirun"];
    let [hydra, mpirun] = peers.map(|it| repository().join("target/peers").join(it));
    let Some(site) = Site::with_hosts(&[&hydra, &mpirun]) else { return };
    for launcher in [
        "$PEERS/mpich/bin/mpiexec.hydra -launcher ssh -launcher-exec $shell -iface link0 \
         -hosts 10.1.0.1,10.1.0.2",
        "PRTE_MCA_plm_ssh_agent=$shell $PEERS/ompi/bin/mpirun --allow-run-as-root -x PATH \
         --bind-to none --host host1,host2",
    ] {
        let bench = bench_two_ranks(&format!("{launcher} -n 2"));
        let script = format!("hostname host1; shell=$(command -v remote-shell); {bench}");
        let outcome = site.run("cluster nsenter --net=/run/netns/host1 unshare --uts", &script);
        site.assert_one_pair(&outcome, [0, 1], &["tcp"]);
        assert_eq!(column(&site.results()["ranks"], "host"), json!(["host1", "host2"]));
    }
}

#[test]
fn two_nodes_of_slurm_are_measured_and_tuned() {
    let needs = ["/usr/sbin/slurmctld", "/usr/sbin/slurmd", "/usr/sbin/munged", "/usr/bin/srun"];
    let Some(site) = Site::with_hosts(&needs.map(Path::new)) else { return };
    // The rest of the suite is load.
    let script = format!(
        "{}
         srun --mpi=pmi2 -N 2 weft tune --as-rank tcp --passes 1 --max-load 100 -o tuned.toml
         weft config check --config tuned.toml
         if srun --mpi=pmi2 -N 2 sh -c '[ $SLURM_PROCID = 0 ] || export WEFT_TRANSPORTS=smh; weft bench'
         then exit 1; fi
         ! srun --mpi=none -N 2 weft bench",
        bench_two_ranks("srun --mpi=pmi2 -N 2")
    );
    let outcome = site.run("slurm 2", &script);
    site.assert_one_pair(&outcome, [0, 1], &["tcp"]);
    outcome.assert_says("weft: rank 1 on host2: ").assert_says("srun --mpi=pmi2");
    let tuned = site.read("tuned.toml");
    assert!(tuned.contains("between the hosts \"host1\" and \"host2\""), "{tuned}");
    assert!(tuned.contains("[transport.tcp]") && tuned.contains("\neager_limit = "), "{tuned}");
}

#[test]
fn a_single_rank_and_ranks_told_to_stay_alone_start_their_own_pair() {
    let site = Site::new();
    let bench = "weft bench shm --tests latency --sizes 8 --passes 1 --time 1ms";
    for (script, runs) in [(format!("-n 1 {bench}"), 1), (format!("-n 2 {bench} --alone"), 2)] {
        let outcome = site.run("", &format!("weft run {script}"));
        assert_eq!(outcome.assert_success().stdout.matches("Two ranks").count(), runs, "{outcome}");
    }
}

#[test]
fn a_failure_on_any_rank_ends_all_and_is_reported_once() {
    let site = Site::new();
    for (job, cause) in [
        ("-n 3 weft tune", "weft: tuning takes two ranks, and the launcher has started 3"),
        ("-n 3 weft bench smh", "weft: cannot measure \"smh\""),
        ("-n 3 weft bench --json missing/a.json", "cannot write missing/a.json"),
        ("-n 1 weft bench : -n 1 weft tune", "rank 1 has other arguments"),
        ("-n 2 weft bench : -n 1 --env WEFT_TRANSPORTS=smh weft bench", "weft: rank 2 on "),
    ] {
        let outcome = site.run("", &format!("weft run {job}"));
        assert_eq!(outcome.assert_failure().stderr.matches(cause).count(), 1, "{outcome}");
    }
}

#[test]
fn the_one_throttled_link_among_four_hosts_is_named() {
    let Some(site) = Site::with_hosts(&[]) else { return };
    // Only what host 2 sends to host 4. A window takes half a second there, and elsewhere a
    // fraction of a millisecond, so no load brings the others near it.
    let script = format!(
        "tc -n host2 qdisc add dev link0 root handle 1: htb
         tc -n host2 class add dev link0 parent 1: classid 1:1 htb rate 4mbit
         tc -n host2 filter add dev link0 parent 1: u32 match ip dst 10.1.0.4 flowid 1:1
         {ON_HOSTS} -n 4 on-host weft bench --transports tcp --passes 1 --time 1ms --sizes 4KiB \
             --json a.json --csv a.csv --html a.html"
    );
    let outcome = site.run("cluster --hosts 4", &script);
    outcome.assert_success().assert_says("4 ranks on 4 hosts").assert_says("in 3 rounds");
    let results = site.results();
    assert_eq!(links(&results, json!({ "test": "latency", "over": "tcp" })).len(), 6);
    assert_eq!(links(&results, json!({ "test": "bandwidth", "over": "tcp" })).len(), 12);
    // Load may make others slow beside the best, but not as slow as this one.
    let rows = results["links"]["rows"].as_array().unwrap().iter();
    let median = |row: &&Value| row["median"].as_f64().unwrap();
    let bandwidths = rows.filter(|row| row["test"] == "bandwidth");
    let worst = bandwidths.min_by(|one, other| median(one).total_cmp(&median(other))).unwrap();
    assert_eq!(json!([worst["from"], worst["to"], worst["slow"]]), json!([1, 3, true]));
    assert!(median(&worst) < 0.001, "it measured more than the link can carry: {worst}");
    let host = results["ranks"][1]["host"].as_str().unwrap();
    let words = Vec::from_iter(outcome.stdout.split_whitespace()).join(" ");
    assert!(words.contains(&format!("1 ({host}) 3 ({host}) tcp bandwidth")), "{outcome}");
    let cells = format!("<td>1 ({host})</td><td>3 ({host})</td><td>tcp</td><td>bandwidth</td>");
    assert!(site.read("a.html").contains(&cells));
    let ends = format!(",1,{host},3,{host},tcp,");
    assert!(site.read("a.csv").lines().any(|it| it.contains(&ends) && it.ends_with(",true")));
    weft(site.0.path(), &["bench", "compare", "a.json", "a.json"]).assert_says("0 of 18 rows");
}

#[test]
fn each_pair_takes_its_own_route_and_one_with_none_is_named() {
    let Some(site) = Site::with_hosts(&[]) else { return };
    let bench = |arguments: &str| {
        let job = format!("_WEFT_RANKS_PER_HOST=2 {ON_HOSTS} -n 4 on-host");
        site.run("cluster", &format!("{job} weft bench --tests latency {BRIEF} {arguments}"))
    };
    bench("--transports shm,tcp").assert_success().assert_says("between hosts, 2 at once");
    let results = site.results();
    assert_eq!(links(&results, json!({ "over": "shm", "within_host": true })), [[0, 1], [2, 3]]);
    assert_eq!(links(&results, json!({ "over": "tcp", "within_host": false })).len(), 4);

    bench("shm").assert_failure().assert_says("with shm: no route");
    let results = site.results();
    assert_eq!(links(&results, json!({})), [[0, 1], [2, 3]]);
    let failed = column(&results["links"]["failed"], "ranks");
    assert_eq!(failed, json!([[0, 2], [0, 3], [1, 2], [1, 3]]));
}

#[test]
fn a_broken_link_is_named_and_the_others_are_still_measured() {
    let Some(site) = Site::with_hosts(&[]) else { return };
    let script = format!(
        "ip -n host2 route add unreachable 10.1.0.3
         ip -n host3 route add unreachable 10.1.0.2
         {ON_HOSTS} -n 3 on-host weft bench --transports tcp --tests latency {BRIEF}"
    );
    site.run("cluster --hosts 3", &script).assert_failure().assert_says("Failed: ranks 1 (");
    let results = site.results();
    assert_eq!(column(&results["links"]["failed"], "ranks"), json!([[1, 2]]));
    assert_eq!(links(&results, json!({})), [[0, 1], [0, 2]]);
}

/// Has a host drop the long packets that the last one sends it, as a wrong MTU would.
fn drop_long_packets(host: u32, last: u32) -> String {
    format!(
        "ip netns exec host{host} nft 'add table inet mtu
             add chain inet mtu input {{ type filter hook input priority 0; }}
             add rule inet mtu input ip saddr 10.1.0.{last} meta length > 1000 drop
             add rule inet mtu input ip6 saddr fd01::{last} meta length > 1000 drop'"
    )
}

#[test]
fn a_link_that_passes_only_short_packets_is_given_up_and_named() {
    let Some(site) = Site::with_hosts(&[Path::new("/usr/sbin/nft")]) else { return };
    let bench = |hosts: u32, timeout: &str| {
        let script = format!(
            "{}
             {ON_HOSTS} -n {hosts} on-host weft bench --transports tcp --tests latency {BRIEF} \
                 --set pml.peer_timeout=10m --timeout {timeout}",
            drop_long_packets(hosts - 1, hosts)
        );
        site.run(&format!("cluster --hosts {hosts}"), &script)
    };
    // The healthy links need a few milliseconds of that.
    bench(3, "10s").assert_failure().assert_says("did not finish a test within --timeout");
    let results = site.results();
    assert_eq!(column(&results["links"]["failed"], "ranks"), json!([[1, 2]]));
    assert_eq!(links(&results, json!({})), [[0, 1], [0, 2]]);

    bench(2, "100ms").assert_failure().assert_says("through rank 0: no long message passed");
}
