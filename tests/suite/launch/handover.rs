//! Job scripts that span hosts, which are network namespaces, under real launchers and a real Slurm.

use super::{Tree, peer, sorted_lines};
use std::{fs, path::Path, path::PathBuf, process::Command};
use weft_tests::{Outcome, repository, run_command, skip};

/// Has a space, quotes and commands, which no shell on the way may read.
const AWKWARD: &str = "a  b;$(echo c) 'd\" %t";

/// An installed Weft, and a folder with `./program`.
pub(super) struct Site {
    pub(super) tree: Tree,
}

impl Site {
    /// The test is skipped unless the files that it `needs` exist.
    pub(super) fn new(needs: &[PathBuf]) -> Option<Self> {
        if !rustix::process::geteuid().is_root() {
            skip("scripts/cluster needs root");
            return None;
        }
        if let Some(missing) = needs.iter().find(|path| !path.exists()) {
            skip(&format!("{} is missing: run `scripts/setup test`", missing.display()));
            return None;
        }
        let site = Self { tree: Tree::new() };
        fs::rename(site.tree.job(), site.file("program")).unwrap();
        Some(site)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.tree.scratch.path().join(name)
    }

    /// One of the repository's scripts, with Weft's `mpiexec` on `PATH` and then `launcher`.
    fn command(&self, script: &str, launcher: &Path) -> Command {
        let folders = [&self.tree.path("bin"), Path::new("/usr/bin"), launcher.parent().unwrap()];
        let mut command = self.tree.command(repository().join("scripts").join(script));
        command.env("PATH", std::env::join_paths(folders).unwrap()).env("AWKWARD", AWKWARD);
        command.env("WEFT_TRANSPORT_TCP_INTERFACES", "link0");
        // Hydra may fail if the input's end is left unread, and prterun never passes it on.
        command.env("READ_INPUT", if launcher == prterun() { "head -n 1" } else { "cat" });
        // The wheel's Open MPI has been moved from where it was built.
        let prefix = peer("ompi");
        command.env("OMPI_LIBDIR_LOC", prefix.join("lib/openmpi"));
        command.envs([("PRTE_PREFIX", &prefix), ("PMIX_PREFIX", &prefix)]);
        command
    }

    /// Runs a shell script on the first of two hosts.
    pub(super) fn run(&self, launcher: &Path, script: &str) -> Outcome {
        let shell = repository().join("scripts/remote-shell");
        let first = "nsenter --net=/run/netns/host1 unshare --uts sh -ec";
        let mut command = self.command("cluster", launcher);
        command.env("HYDRA_LAUNCHER_EXEC", &shell).env("PRTE_MCA_plm_ssh_agent", &shell);
        command.env("HYDRA_LAUNCHER", "ssh").env("HYDRA_IFACE", "link0");
        run_command(command.args(first.split(' ')).arg(format!("hostname host1; {script}")))
    }

    /// Submits a batch script to a Slurm of so many nodes, and gives the job's output.
    pub(super) fn submit(
        &self,
        nodes: u32,
        launcher: &Path,
        options: &str,
        script: &str,
    ) -> Outcome {
        fs::write(self.file("job.sh"), format!("#!/bin/sh -e\n#SBATCH {options}\n{script}"))
            .unwrap();
        let submit = "sbatch --quiet --wait -o out -e err job.sh; status=$?
                      cat out; cat err >&2; exit $status";
        run_command(self.command("slurm", launcher).args([&nodes.to_string(), "sh", "-c", submit]))
    }

    /// What every launcher must do with a job of four ranks. `run` has the hosts `host1:2,host2:2`.
    fn assert_hands_over(&self, run: impl Fn(&str) -> Outcome) {
        let outcome = run(r#"
            mpiexec --explain --mca btl self,tcp ./program >ring 2>&1
            mpiexec --map-by node -n 4 sh -c 'echo $PMI_RANK $(hostname) $MPI_LOCALRANKID'
            mpiexec -n 1 printenv AWKWARD : -n 1 -env B "$AWKWARD" printenv B \
                : -n 1 echo "$AWKWARD" : -n 1 -wdir /usr pwd
            mpiexec -outfile-pattern 'on/%h.%r' printenv PMI_SIZE
            echo input | mpiexec $READ_INPUT
            mpiexec cat </dev/null
            mpiexec --report-bindings -bind-to hwthread -host host2 \
                grep Cpus_allowed_list /proc/self/status >bound 2>&1
            MPIEXEC_TIMEOUT=1 mpiexec sleep 600 >/dev/null || echo limit $?
            mpiexec ./program abort >/dev/null || echo aborted"#);
        let mut expected = vec!["0 host1 0", "1 host2 0", "2 host1 1", "3 host2 1"];
        expected.extend([AWKWARD, AWKWARD, AWKWARD, "/usr", "input", "limit 124", "aborted"]);
        expected.sort_unstable();
        assert_eq!(sorted_lines(&outcome), expected, "{outcome}");

        let read = |name| fs::read_to_string(self.file(name)).unwrap();
        let ring = Outcome { stdout: read("ring"), ..outcome };
        self.tree.assert_ran(&ring, 4);
        ring.assert_says("rank 0 to ranks 1-3: tcp on link0")
            .assert_says("rank 1 to ranks 0,2-3: tcp");
        assert_eq!([read("on/host1.0"), read("on/host2.3")], ["4\n", "4\n"]);
        let bound = read("bound");
        let cpu = bound.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:\t")).unwrap();
        assert!(cpu.parse::<u32>().is_ok() && bound.contains(&format!(": CPU {cpu}\n")), "{bound}");
    }

    fn assert_numbers_programs(&self, run: impl Fn(&str) -> Outcome) {
        let outcome = run("mpiexec -n 2 ./program : -n 2 ./program");
        self.tree.assert_ran(&outcome, 4);
        outcome.assert_says("rank 1 runs program 0").assert_says("rank 2 runs program 1");
    }
}

pub(super) fn hydra() -> PathBuf {
    peer("mpich/bin/mpiexec.hydra")
}

pub(super) fn prterun() -> PathBuf {
    peer("ompi/bin/prterun")
}

pub(super) fn srun() -> PathBuf {
    "/usr/bin/srun".into()
}

pub(super) fn slurm() -> Vec<PathBuf> {
    let daemons = ["slurmctld", "slurmd", "munged"].map(|name| Path::new("/usr/sbin").join(name));
    daemons.into_iter().chain([srun()]).collect()
}

#[test]
fn a_host_file_spans_two_hosts_through_hydra() {
    let Some(site) = Site::new(&[hydra()]) else { return };
    fs::write(site.file("hosts"), "localhost:2\nhost2 slots=2\n").unwrap();
    let run = |script: &str| site.run(&hydra(), &script.replace("mpiexec", "mpiexec -f hosts"));
    site.assert_hands_over(run);
    site.assert_numbers_programs(run);
    run("mpiexec -stdin 1 cat").assert_failure().assert_says("to rank 0 only");
    run("mpiexec --output-filename d hostname").assert_success().assert_says("host2");
    assert_eq!(fs::read_to_string(site.file("d/1/rank.2/stdout")).unwrap(), "host2\n");
}

/// Hydra dies of `SIGPIPE` if it passes the end on after rank 0's host has finished.
#[test]
fn without_input_rank_0_starts_only_once_hydra_has_passed_the_end_on() {
    let Some(site) = Site::new(&[hydra()]) else { return };
    let late =
        format!("#!/bin/bash\nexec {} \"$@\" < <(sleep 0.3; touch ended)", hydra().display());
    fs::write(site.file("late"), late).unwrap();
    let script = "mkdir first; install late first/mpiexec.hydra; PATH=$PWD/first:$PATH
                  mpiexec -host host2 rm ended </dev/null
                  mpiexec -host host2 -stdin none rm ended <late";
    site.run(&hydra(), script).assert_success();
}

#[test]
fn a_job_across_hosts_says_what_it_waits_for_before_its_time_limit_ends_it() {
    let Some(site) = Site::new(&[hydra()]) else { return };
    // A loaded machine may take longer to reach the hang.
    let script = "for limit in 2 8 40; do
                      mpiexec --timeout $limit -hosts host2,host1 ./program hang 2>said || echo status $?
                      ! grep -q 'wait cycle' said || break
                  done; cat said";
    site.run(&hydra(), script)
        .assert_says("status 124")
        .assert_says("the job is about to reach its time limit")
        .assert_says("rank 0 waits for rank 1 (finalize); rank 1 waits for rank 0 (MPI_Probe");
}

#[test]
fn either_hydra_keeps_an_uneven_layout_and_may_go_on_after_a_death() {
    let launchers = [hydra(), peer("impi/bin/mpiexec.hydra")];
    let Some(site) = Site::new(&launchers) else { return };
    for launcher in &launchers {
        let run = |line: &str| {
            let remote = "-iface link0 -bootstrap ssh -bootstrap-exec $HYDRA_LAUNCHER_EXEC";
            let root = peer("impi");
            site.run(launcher, &format!("I_MPI_ROOT={} mpiexec {remote} {line}", root.display()))
        };
        for (hosts, expected) in [
            ("host2,host1:2 -n 4", ["0 host2", "1 host1", "2 host1", "3 host2"]),
            ("host1:3,host2 --map-by node", ["0 host1", "1 host2", "2 host1", "3 host1"]),
        ] {
            let outcome = run(&format!("-hosts {hosts} sh -c 'echo $PMI_RANK $(hostname)'"));
            assert_eq!(sorted_lines(&outcome), expected, "{outcome}");
        }
        run("--keep-going -host host1 sh -c 'kill -9 $$' : -host host2 sh -c 'sleep 1; hostname'")
            .assert_failure()
            .assert_says("host2\n");
        run("--keep-going -host host1,host2 ./program die").assert_says("rank 0 of 2 used");
    }
}

#[test]
fn a_pbs_node_file_spans_two_hosts_through_prterun() {
    let Some(site) = Site::new(&[prterun()]) else { return };
    fs::write(site.file("nodes"), "host1\nhost1\nhost2\nhost2\n").unwrap();
    let run = |script: &str| site.run(&prterun(), &format!("export PBS_NODEFILE=nodes; {script}"));
    site.assert_hands_over(run);
    site.assert_numbers_programs(run);
    assert_eq!(sorted_lines(&run("echo rank | mpiexec -stdin 2 head -n 1")), ["rank"]);
}

#[test]
fn the_launcher_gets_none_of_the_ranks_variables() {
    let Some(site) = Site::new(&[hydra()]) else { return };
    // A rank's parent is Hydra's proxy.
    let count = "grep -zc -e ^LD_ -e ^OWN= /proc/$PPID/environ; printenv OWN LD_LIBRARY_PATH";
    let outcome = site.run(&hydra(), &format!("mpiexec -host host2 -env OWN 1 sh -c '{count}'"));
    let library = site.tree.path("lib/weft").display().to_string();
    assert!(outcome.assert_success().stdout.starts_with(&format!("0\n1\n{library}")), "{outcome}");
}

#[test]
fn a_batch_script_on_one_node_runs_the_allocations_ranks() {
    let Some(site) = Site::new(&slurm()) else { return };
    let script = "mpiexec ./program; mpiexec -n 1 sh -c 'echo step ${SLURM_STEP_ID:-none}'";
    let outcome = site.submit(1, &srun(), "--ntasks=3", script);
    site.tree.assert_ran(&outcome, 3);
    outcome.assert_says("step none");
}

#[test]
fn a_batch_script_on_two_nodes_goes_through_srun() {
    let Some(site) = Site::new(&slurm()) else { return };
    let options = "--nodes=2 --ntasks-per-node=2";
    site.assert_hands_over(|script| site.submit(2, &srun(), options, script));
}

#[test]
fn in_a_batch_script_every_launcher_numbers_the_programs() {
    let Some(site) = Site::new(&[slurm(), vec![hydra(), prterun()]].concat()) else { return };
    for launcher in [srun(), hydra(), prterun()] {
        let options = "--nodes=2 --ntasks-per-node=2";
        let chosen = |script: &str| format!("WEFT_RUN_LAUNCHER={} {script}", launcher.display());
        site.assert_numbers_programs(|script| site.submit(2, &launcher, options, &chosen(script)));
    }
}
