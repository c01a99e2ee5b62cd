//! Spawning in jobs that have two hosts, which are network namespaces.

use super::foreign::{INTEL, NAMES_APART, assert_spawned_two};
use crate::launch::{
    handover::{Site, hydra, prterun, slurm, srun},
    peer,
};
use std::{
    fs,
    path::{Path, PathBuf},
};
use weft_tests::Outcome;

fn site(needs: &[PathBuf]) -> Option<Site> {
    Site::new(needs).inspect(|site| site.tree.add_family())
}

#[track_caller]
fn assert_children_on(site: &Site, outcome: &Outcome, hosts: [u32; 3]) {
    assert_spawned_two(&site.tree, outcome);
    for (rank, host) in hosts.iter().enumerate() {
        outcome.assert_says(&format!("child {rank} is on host{host}\n"));
    }
}

/// `direct` is the launcher's own command for one rank on the first host.
fn spawns_on_a_second_host(launcher: &Path, direct: &str) {
    let Some(site) = site(&[launcher.into()]) else { return };
    let intel = format!(
        "export I_MPI_ROOT={} I_MPI_HYDRA_BOOTSTRAP=ssh I_MPI_HYDRA_IFACE=link0 \
         I_MPI_HYDRA_BOOTSTRAP_EXEC=$HYDRA_LAUNCHER_EXEC",
        peer("impi").display()
    );
    let run = |line: &str| site.run(launcher, &format!("{intel}; {line}"));
    let hinted = run(&format!("{direct} -n 1 ./family two host2 host1,host2"));
    assert_children_on(&site, &hinted, [2, 1, 2]);

    let handed_over = run("mpiexec -host host1:2,host2:2 -usize system -n 1 ./family two");
    assert_children_on(&site, &handed_over, [1, 2, 2]);
    handed_over.assert_says("child 2 has a universe of 4");
}

#[test]
fn hydra_spawns_on_a_second_host() {
    spawns_on_a_second_host(&hydra(), "mpiexec.hydra -hosts host1");
}

#[test]
fn intels_hydra_spawns_on_a_second_host() {
    spawns_on_a_second_host(&peer(INTEL), "mpiexec.hydra -hosts host1");
}

#[test]
fn prterun_spawns_on_a_second_host() {
    spawns_on_a_second_host(&prterun(), "prterun --allow-run-as-root --host host1:2,host2:2");
}

#[test]
fn a_job_that_asks_for_no_universe_has_only_its_own_hosts() {
    let Some(site) = site(&[hydra()]) else { return };
    let run = |line: &str| site.run(&hydra(), &format!("mpiexec -host host1:2,host2:2 {line}"));
    let local = run("-n 1 ./family two");
    assert_children_on(&site, &local, [1, 1, 1]);
    local.assert_says("in a universe of 2");
    run("-n 1 ./family one talk host2 1").assert_success().assert_says("`--universe-size`");

    run("-n 3 -outfile-pattern out ./family two host2 host2 && cat out")
        .assert_says("child 0 is on host2")
        .assert_says("the parents are done, in a universe of 4");
}

#[test]
fn under_srun_a_job_is_spawned_on_the_callers_host() {
    let Some(site) = site(&slurm()) else { return };
    let script = format!(
        "srun --mpi=pmi2 ./family two
         srun --mpi=pmi2 {NAMES_APART}
         srun --mpi=pmi2 -N 1 -n 1 -w host1 ./family one talk host2 1
         mpiexec -outfile-pattern handed-over ./family two"
    );
    let outcome = site.submit(2, &srun(), "--nodes=2 --ntasks-per-node=1", &script);
    assert_children_on(&site, &outcome, [2, 2, 2]);
    outcome.assert_says("rank 1 has seen the name").assert_says("only Hydra and prterun spawn");
    let stdout = fs::read_to_string(site.tree.scratch.path().join("handed-over")).unwrap();
    assert_children_on(&site, &Outcome { stdout, ..outcome }, [2, 2, 2]);
}
