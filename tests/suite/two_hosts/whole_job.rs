//! `weft inspect` and the job's report, across hosts and under Hydra.

use super::{
    TwoHosts,
    network::{self, Fault, RAILS},
};
use crate::{
    inspect::{inspect_until, while_progressing},
    report::Folder,
    tcp::swap,
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use std::{process, thread};
use weft_pml::{Rank, Tag};
use weft_tests::{Flag, run_command, weft_command};

fn two_ranks_on_each() -> TwoHosts {
    TwoHosts { ranks_per_host: 2, ..TwoHosts::new() }.set("transports=shm,tcp")
}

#[test]
fn one_inspect_names_a_deadlock_across_two_hosts() {
    two_ranks_on_each().run(|weft| {
        let (world, rank) = (weft.world(), weft.rank().0);
        let step = |from: u32| {
            let to = (from + 1) % 4;
            format!(
                "rank {from} waits for rank {to} (receive from rank {to}, tag 7, on world (ranks 0-3))"
            )
        };
        let pass_on = || world.send(&[0u8], Rank((rank + 3) % 4), Tag(7)).unwrap();
        let inspect_and_resolve = || {
            let cycle = format!("wait cycle: {}\n", [0, 1, 2, 3].map(step).join("; "));
            inspect_until("20s", &["4 of its 4 ranks answered", &cycle]);
            let arguments = ["inspect", "--local", "--wait=20s", &process::id().to_string()];
            run_command(weft_command().args(arguments))
                .assert_says("2 of its 4 ranks answered; 2 on other hosts went unasked")
                .assert_says("no wait cycle");
            pass_on();
        };
        thread::scope(|scope| {
            let inspector = (rank == 0).then(|| scope.spawn(inspect_and_resolve));
            world.recv(&mut [0u8], Rank((rank + 1) % 4), Tag(7)).unwrap();
            if inspector.is_none() {
                pass_on();
            }
        });
    });
}

#[test]
fn a_stopped_rank_on_another_host_is_silent_hides_no_other_and_goes_on_unharmed() {
    two_ranks_on_each().run(|weft| {
        let (world, mut pid) = (weft.world(), [process::id() as i32]);
        world.broadcast(&mut pid, Rank(2)).unwrap();
        let has_pid = |rank: u32| Flag::new(format!("rank {rank} has had the broadcast"));
        has_pid(weft.rank().0).raise();
        let signal = |signal| kill_process(Pid::from_raw(pid[0]).unwrap(), signal).unwrap();
        match weft.rank().0 {
            0 => while_progressing(weft, || {
                (1..4).for_each(|rank| has_pid(rank).wait());
                signal(Signal::STOP);
                let texts = ["3 of its 4 ranks", "\nrank 2 does not answer", "it holds up rank 3"];
                inspect_until("1s", &texts);
                signal(Signal::CONT);
                Flag::new("inspected").raise();
            }),
            1 => while_progressing(weft, || Flag::new("inspected").wait()),
            2 => {
                while_progressing(weft, || Flag::new("inspected").wait());
                world.send(&[0u8], Rank(3), Tag(0)).unwrap();
            }
            _ => _ = world.recv(&mut [0u8], Rank(2), Tag(0)).unwrap(),
        }
    });
}

#[test]
fn the_report_tells_the_transports_apart_and_lists_a_failover() {
    let folder = Folder::new();
    for _ in two_ranks_on_each().set(&folder.setting()).run(|weft| {
        let (world, rank) = (weft.world(), weft.rank().0);
        swap(&world, rank ^ 1, 0, 100);
        swap(&world, rank ^ 2, 0, 100);
        if rank % 2 == 0 {
            let mut is_used = [0u8];
            while is_used == [0] {
                swap(&world, rank ^ 2, 0, 1 << 20);
                is_used = [u8::from(network::bytes_received(RAILS[0]) > 1 << 20)];
                match rank {
                    0 => world.send(&is_used, Rank(2), Tag(1)).unwrap(),
                    _ => _ = world.recv(&mut is_used, Rank(0), Tag(1)).unwrap(),
                }
            }
            if rank == 0 {
                Fault::Reset.inject(1, RAILS[0]);
            }
            swap(&world, rank ^ 2, 0, 8 << 20);
        }
    }) {
        let [report] = &folder.reports()[..] else { panic!("there is not one report") };
        let class =
            |transport| json!({"transport": transport, "up_to": 128, "messages": 1, "bytes": 100});
        let pairs = &report["ranks"][1]["pairs"];
        assert_eq!([&pairs[0]["to"], &pairs[1]["to"]], [0, 3]);
        assert_eq!([&pairs[0]["sizes"][0], &pairs[1]["sizes"][0]], [&class("shm"), &class("tcp")]);
        let failovers = report["ranks"][0]["failovers"].as_array().unwrap();
        let failover = failovers.iter().find(|it| it["to"] == 2).unwrap();
        assert_eq!(failover["lost"], "tcp (rail0)");
        assert!(failover["continued_on"].as_str().unwrap().starts_with("tcp (rail"), "{failover}");
    }
}
