//! What one rank of a job of 100,000 costs when it talks to six neighbours, over the real
//! transports. The benchmark runs this.
//!
//! Only that rank, its neighbours and rank 0 exist, all in this process. The figure includes what
//! the neighbours spend on talking to the rank, so it errs on the high side.

use std::{fs, thread};
use weft_pml::{Mode, Rank, Tag, Weft};
use weft_tests::{simulation::Noticeboard, traffic::*};

const SIZE: u32 = 100_000;
const CENTRE: u32 = 51_275;
/// On a grid of 50 by 50 by 40, each with the transports that it allows.
const NEIGHBOURS: [(u32, &str); 6] = [
    (CENTRE - 1, "shm"),
    (CENTRE + 1, "shm"),
    (CENTRE - 50, "shm"),
    (CENTRE + 50, "shm"),
    (CENTRE - 2500, "tcp"),
    (CENTRE + 2500, "tcp"),
];

fn resident_mib() -> f64 {
    let rollup = fs::read_to_string("/proc/self/smaps_rollup").expect("/proc is mounted");
    let line = rollup.lines().find_map(|line| line.strip_prefix("Pss:")).expect("it has the line");
    line.trim_end_matches("kB").trim().parse::<f64>().expect("it is a number") / 1024.0
}

fn main() -> weft_pml::Result<()> {
    let board = Noticeboard::default();
    let start = |rank, transports| {
        let builder = Weft::builder().launcher(board.launcher(rank, SIZE));
        builder.set(format!("transports={transports}")).init()
    };
    let mut ranks = vec![start(0, "tcp")?];
    for (rank, transports) in NEIGHBOURS {
        ranks.push(start(rank, transports)?);
    }

    let before = resident_mib();
    ranks.push(start(CENTRE, "shm,tcp")?);
    let (centre, neighbours) = (&ranks[7], &ranks[1..7]);
    for len in SIZES.into_iter().cycle().take(100) {
        for (from, to) in neighbours.iter().flat_map(|other| [(centre, other), (other, centre)]) {
            let receive = Operation::receive(&to.world(), from.rank(), Tag(0), len);
            let Rank(destination) = to.rank();
            let send = Operation::send(&from.world(), Mode::Standard, destination, 0, len);
            while !(send.is_complete() & receive.is_complete()) {}
            send.succeed();
            receive.succeed();
        }
    }
    println!("result large-job {:.3}", resident_mib() - before);

    thread::scope(|scope| {
        let ends: Vec<_> = ranks.iter().map(|weft| scope.spawn(|| weft.finalize())).collect();
        ends.into_iter().try_for_each(|end| end.join().expect("finalize does not panic"))
    })
}
