//! Two jobs that different launchers have started on one host.

use super::{
    foreign::{HYDRA, MPIRUN, run_isolated},
    wait_until,
};
use crate::launch::foreign::tree_beside;
use std::{env, thread};
use weft_pml::{Comm, Port, Rank, Tag, Weft};

/// Each meets the next, and the last the first. The last is no launcher at all.
const LAUNCHERS: [&str; 4] = ["\"$TREE/bin/weft\" run -n 2", "hydra -n 2", "mpirun -n 2", ""];

fn pairs() -> impl Iterator<Item = (&'static str, &'static str)> {
    LAUNCHERS.into_iter().zip(LAUNCHERS.into_iter().cycle().skip(1))
}

#[test]
fn they_meet_through_a_file_and_after_parting_one_outlives_the_other() {
    let Some(tree) = tree_beside(&[HYDRA, MPIRUN]) else { return };
    tree.add_family();
    for ((victim, survivor), roles) in
        pairs().zip([["accept", "connect"], ["connect", "accept"]].repeat(2))
    {
        let script = format!(
            "rm -f port parted dead
             ({victim} ./family {} die || echo the other job has died; touch dead) &
             {survivor} ./family {} live",
            roles[0], roles[1]
        );
        run_isolated(&tree, &script)
            .assert_success()
            .assert_says("the other job has died")
            .assert_says("rank 0 has outlived the other job");
    }
}

#[test]
fn they_meet_by_a_published_name_and_use_shm() {
    const ROLE: &str = "_WEFT_TEST_ROLE";
    if let Ok(role) = env::var(ROLE) {
        return meet(&role);
    }
    let Some(tree) = tree_beside(&[HYDRA, MPIRUN]) else { return };
    let (binary, thread) = (env::current_exe().unwrap(), thread::current());
    let test = format!("'{}' {} --exact --nocapture", binary.display(), thread.name().unwrap());
    for (one, other) in pairs() {
        let script = format!(
            "{one} env {ROLE}=accept {test} & {other} env {ROLE}=connect {test} && wait $!"
        );
        run_isolated(&tree, &script)
            .assert_success()
            .assert_says("accept: all over shm")
            .assert_says("connect: all over shm");
    }
}

fn meet(role: &str) {
    let weft = Weft::init().unwrap();
    let (world, root) = (weft.world(), Rank(0));
    let other = if role == "accept" {
        let port = (weft.rank() == root).then(|| Port::open(&weft).unwrap());
        port.iter().for_each(|port| weft.publish("service", port.name()).unwrap());
        world.accept(port.as_ref(), root).unwrap()
    } else {
        let name = wait_until(|| weft.look_up("service").ok());
        world.connect_to_port(&name, root, Comm::CONNECT_TIMEOUT).unwrap()
    };
    let peers = || (0..other.remote_size()).map(Rank);
    peers().for_each(|peer| other.send(&[weft.rank().0], peer, Tag(0)).unwrap());
    for peer in peers() {
        let mut theirs = [u32::MAX];
        other.recv(&mut theirs, peer, Tag(0)).unwrap();
        assert_eq!((theirs, other.route(peer).unwrap().transport()), ([peer.0], Some("shm")));
    }
    other.disconnect().unwrap();
    weft.finalize().unwrap();
    println!("{role}: all over shm");
}
