//! Programs that spawn and publish under other launchers, on one host.

use super::{itself, names::PLACE};
use crate::launch::{
    Tree,
    foreign::{ISOLATE, tree_beside},
    mock::{Mock, Server},
    peer,
};
use weft_pml::{Rank, Tag};
use weft_tests::{Outcome, run_command, scratch_dir};

pub(super) const HYDRA: &str = "mpich/bin/mpiexec.hydra";
pub(super) const INTEL: &str = "impi/bin/mpiexec.hydra";
pub(super) const MPIRUN: &str = "ompi/bin/mpirun";

/// Runs `./family names` with a host's names to each rank, so that only the launcher's are shared.
pub(super) const NAMES_APART: &str =
    "sh -c '_WEFT_NAMES_DIR=$(mktemp -d -p .) exec ./family names'";

/// Runs a shell script in which `hydra`, `intel` and `mpirun` are those launchers, on loopback.
pub(super) fn run_isolated(tree: &Tree, script: &str) -> Outcome {
    let launchers = r#"
        hydra() { "$HYDRA" -launcher fork -iface lo "$@"; }
        intel() { "$INTEL" -bootstrap fork -iface lo "$@"; }
        mpirun() { "$MPIRUN" --allow-run-as-root --oversubscribe "$@"; }"#;
    let mut command = tree.command("unshare");
    command.envs([("HYDRA", peer(HYDRA)), ("INTEL", peer(INTEL)), ("MPIRUN", peer(MPIRUN))]);
    command.env("I_MPI_ROOT", peer("impi")).env("TREE", tree.path(""));
    run_command(command.args(ISOLATE).args(["sh", "-c", &format!("{launchers}\n{script}")]))
}

/// What `./family two` prints wherever it runs.
#[track_caller]
pub(super) fn assert_spawned_two(tree: &Tree, outcome: &Outcome) {
    tree.assert_ran(outcome, 3);
    let here = tree.scratch.path().canonicalize().unwrap();
    outcome
        .assert_says(&format!("child 0 of 3 runs program 0 as first in {}\n", here.display()))
        .assert_says("child 1 of 3 runs program 1 as second in /usr\n")
        .assert_says("child 2 of 3 runs program 1 as second in /usr\n")
        .assert_says("the parents are done");
}

/// `universe` is the launcher's flag for one of 7.
fn spawns_and_publishes(file: &str, launcher: &str, universe: &str) -> Option<Tree> {
    let tree = tree_beside(&[file])?;
    tree.add_family();
    let run = |line: &str| run_isolated(&tree, &format!("{launcher} {line}"));

    // Children that had the launcher's setting, and not their parents', could not reach those.
    let line = format!("{launcher} {universe} -n 2 env WEFT_TRANSPORTS=tcp ./family two");
    let outcome = run_isolated(&tree, &format!("export WEFT_TRANSPORTS=shm; {line}"));
    assert_spawned_two(&tree, &outcome);
    outcome.assert_says("in a universe of 7").assert_says("child 2 has a universe of 7");

    run("-n 1 ./family failures")
        .assert_success()
        .assert_says("no-such-program: no such program on PATH")
        .assert_says("before it connected: its rank 1 exited with status 0")
        .assert_says("before it connected: its rank 1 exited with status 3")
        .assert_says("before it connected: its rank 1 was killed by signal 9")
        .assert_says("a child has spawned in turn");

    // As on a host that lacks Weft.
    let silent = "_WEFT_LAUNCHER_FILE=/bin/true WEFT_PML_PEER_TIMEOUT=100ms";
    run(&format!("-n 1 env {silent} ./family one talk '' 2"))
        .assert_success()
        .assert_says("2 of the 2 new ranks have not been heard from");

    run(&format!("-n 2 {NAMES_APART}")).assert_success().assert_says("rank 1 has seen the name");
    Some(tree)
}

#[test]
fn hydra_spawns_and_keeps_names() {
    spawns_and_publishes(HYDRA, "hydra", "-usize 7");
}

#[test]
fn intels_hydra_spawns_and_keeps_names() {
    spawns_and_publishes(INTEL, "intel", "-usize 7");
}

#[test]
fn mpirun_spawns_and_keeps_names_and_a_parent_outlives_its_child() {
    let Some(tree) = spawns_and_publishes(MPIRUN, "mpirun", "--host localhost:7") else { return };
    run_isolated(&tree, "mpirun -n 1 ./family outlive")
        .assert_failure()
        .assert_says("the parent has outlived its child");
}

#[test]
fn a_name_that_the_host_cannot_keep_does_not_stay_with_the_launcher() {
    let Some(tree) = tree_beside(&[HYDRA]) else { return };
    tree.add_family();
    run_isolated(&tree, &format!("hydra -n 1 env {PLACE}=. ./family republish")).assert_success();
}

#[test]
fn a_child_that_was_built_for_another_mpi_gets_wefts_library() {
    let Some(tree) = tree_beside(&[HYDRA]) else { return };
    let [include, lib] = ["include", "lib"].map(|it| peer("mpich").join(it).display().to_string());
    let rpath = format!("-Wl,--disable-new-dtags,-rpath,{lib}");
    let flags = [format!("-I{include}"), format!("{lib}/libmpi.so.12"), rpath];
    let program = tree.compile("cc", "family.c", &flags);
    // The parent has it in a way that no child inherits.
    let loader = r#"$(ldd /bin/sh | grep -o '/[^ ]*/ld-[^ ]*') --inhibit-rpath '' \
                    --library-path "$TREE/lib/weft""#;
    let outcome = run_isolated(&tree, &format!("hydra -n 1 {loader} {} two", program.display()));
    assert_spawned_two(&tree, &outcome);
}

#[test]
fn under_a_pmix_server_that_does_neither_this_host_spawns_and_keeps_names() {
    let (mut mock, scratch) = (Mock::new(Server::SlurmPmix, 2), scratch_dir());
    mock.job = mock.job.once().env(PLACE, scratch.path());
    mock.run(2, |weft| {
        if let Some(parent) = weft.take_parent() {
            parent.send(weft.look_up("service").unwrap().as_bytes(), Rank(1), Tag(0)).unwrap();
            parent.disconnect().unwrap();
            weft.finalize().unwrap();
            // The launcher does not wait for it, so it does not count as finished.
            std::process::exit(0);
        }
        let publishes = weft.rank() == Rank(1);
        if publishes {
            weft.publish("service", "port").unwrap();
        }
        let child = weft.world().spawn(&[itself()], Rank(0)).unwrap();
        if publishes {
            let mut found = [0u8; 4];
            child.recv(&mut found, Rank(0), Tag(0)).unwrap();
            assert_eq!(&found, b"port");
        }
        child.disconnect().unwrap();
        weft.finalize().unwrap();
    });
}
