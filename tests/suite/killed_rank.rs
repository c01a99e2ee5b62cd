//! A rank that is killed, at any moment, hangs no one and leaves nothing behind.

use rustix::process::{Signal, getpid, kill_process};
use std::{env, fs, path::Path, thread, time::Duration};
use weft_pml::{Comm, Rank, Result, Tag, Weft};
use weft_tests::{Job, Setup, assert_payload, payload, repeats, scratch_dir};

const RANKS: u32 = 3;
const CUT_OFF: &str = "the other survivor is lost";

fn swap(world: &Comm, peer: u32, seed: u64, len: usize) -> Result<()> {
    let sending = world.isend(payload(seed, len), Rank(peer), Tag(1))?;
    let mut message = vec![0u8; len];
    let received = world.recv(&mut message, Rank(peer), Tag(1));
    // The send must end too, whatever became of the receive.
    let (_, sent) = sending.wait();
    received?;
    assert_payload(seed, &message);
    sent.map(drop)
}

/// Swaps messages of every protocol with each peer in turn, until one fails.
fn talk(world: &Comm, peers: &[u32], seed: u64) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    loop {
        let len = [0, 40, 3000, 60_000, 400_000, 3 << 20][random.usize(..6)];
        peers.iter().try_for_each(|&peer| swap(world, peer, seed, len))?;
    }
}

fn be_the_victim(seed: u64, survivors: &[u32]) {
    let mut random = fastrand::Rng::with_seed(seed);
    // Spread over orders of magnitude, from the first connect to steady traffic.
    let delay = Duration::from_micros(2f64.powf(random.f64() * 15.0) as u64);
    let during_start = random.u8(..8) == 0;
    let started = (!during_start).then(Weft::init);
    thread::spawn(move || {
        thread::sleep(delay);
        kill_process(getpid(), Signal::KILL)
    });
    let weft = started.unwrap_or_else(Weft::init).unwrap();
    talk(&weft.world(), survivors, seed).unwrap();
}

fn survive(seed: u64, victim: u32, other: u32) {
    let error = match Weft::init() {
        Err(error) => error,
        Ok(weft) => {
            let error = talk(&weft.world(), &[victim], seed).unwrap_err();
            if let Err(error) = swap(&weft.world(), other, seed, 500_000) {
                // Offload mode cannot replay what a blocked queue holds.
                assert_eq!(Setup::current().name, "mx-native", "{error}");
                assert!(error.to_string().contains(&format!("rank {other} ")), "{error}");
                println!("{CUT_OFF}");
            }
            // It may report the death again, but it must return.
            let _ = weft.finalize();
            error
        }
    };
    assert!(error.to_string().contains(&format!("rank {victim}")), "{error}");
}

fn shared_segments() -> Vec<String> {
    let names = fs::read_dir("/dev/shm").into_iter().flatten().flatten();
    let names = names.map(|entry| entry.file_name().to_string_lossy().into_owned());
    names.filter(|name| name.contains("weft")).collect()
}

/// Whether the process made a System V segment that still exists. UCX uses those.
fn left_a_segment(pid: &str) -> bool {
    let table = fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default();
    table.lines().any(|row| row.split_whitespace().nth(4) == Some(pid))
}

#[test]
fn a_rank_killed_at_a_random_moment_hangs_no_survivor_and_leaves_nothing() {
    let segments = shared_segments();
    let files = (!Job::is_rank()).then(scratch_dir);
    let files = files.as_ref().map_or(Path::new(""), |directory| directory.path());
    let job = Job::new(RANKS).keep_going().env("TMPDIR", files).env("XDG_RUNTIME_DIR", files);
    for seed in 0..repeats(12, 200) {
        for outcome in job.launch(|| {
            println!("process {}", std::process::id());
            let rank: u32 = env::var("PMI_RANK").unwrap().parse().unwrap();
            let victim = seed as u32 % RANKS;
            let others: Vec<_> = (0..RANKS).filter(|&r| r != rank && r != victim).collect();
            if rank == victim {
                be_the_victim(seed, &others)
            } else {
                survive(seed, victim, others[0])
            }
        }) {
            outcome.assert_failure().assert_says("SIGKILL").assert_finished(RANKS - 1);
            if outcome.stdout.contains(CUT_OFF) {
                outcome.assert_says("shared-memory queue in UCX is blocked");
            }
            let processes = outcome.stdout.lines().filter_map(|line| line.strip_prefix("process "));
            let gone = processes
                .filter(|pid| !Path::new("/proc").join(pid).exists() && !left_a_segment(pid));
            assert_eq!(gone.count(), RANKS as usize, "{outcome}");
            assert_eq!(fs::read_dir(files).unwrap().count(), 0, "a file is left\n{outcome}");
            assert_eq!(shared_segments(), segments);
        }
    }
}
