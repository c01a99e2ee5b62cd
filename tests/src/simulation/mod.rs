//! Several ranks in one process, stepped from one thread over a simulated network.
//!
//! The network delays frames, answers busy, interleaves its lanes, refuses some transfers and
//! cuts rails, all as its seed decides. It also notes where the PML breaks the plugin contract.

mod launcher;
mod network;
mod transport;

pub use launcher::Noticeboard;
pub use network::Cut;

use crate::program::{self, Player, Program};
use network::{End, Network};
use std::{
    cell::Cell,
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::{Duration, Instant},
};
use weft_abi::Header;
use weft_pml::{Weft, tools::set_clock};

/// Turns without a step of the network or of a rank, after which the job counts as hung.
const PATIENCE: u32 = 200_000;
/// What a turn takes on the simulated clock.
const TURN: Duration = Duration::from_micros(20);

/// What the simulated transport is like.
#[derive(Clone, Copy, Debug)]
pub struct Fabric {
    /// Its modules.
    pub rails: usize,
    /// Its `FEATURE_` flags.
    pub features: u64,
}

impl Fabric {
    const EAGER_LIMIT: usize = 256;
    const MAX_FRAGMENT: usize = 1024;
    const ZERO_COPY_MIN: usize = 1500;
    const MAX_TRANSFER: usize = 2048;
    /// The sizes at which the protocol changes.
    pub const THRESHOLDS: [usize; 4] =
        [Self::EAGER_LIMIT, Self::MAX_FRAGMENT, Self::ZERO_COPY_MIN, Self::MAX_TRANSFER];
}

/// A simulated job.
pub struct Simulation {
    /// Its ranks. Only their calls that do not block make sense.
    pub ranks: Vec<Weft>,
    network: Arc<Mutex<Network>>,
    time: Cell<Instant>,
}

impl Simulation {
    /// Starts `size` ranks, each with these `key=value` settings.
    pub fn start(seed: u64, size: u32, fabric: Fabric, settings: &[&str]) -> Self {
        Self::with_board(seed, (size, Noticeboard::default()), fabric, settings)
    }

    /// The same, with a rank on each of `hosts`. The network makes no difference between them.
    pub fn on_hosts(seed: u64, hosts: &[u32], fabric: Fabric, settings: &[&str]) -> Self {
        let board = Noticeboard::of_hosts(hosts.iter().copied());
        Self::with_board(seed, (hosts.len() as u32, board), fabric, settings)
    }

    fn with_board(
        seed: u64,
        (size, board): (u32, Noticeboard),
        fabric: Fabric,
        settings: &[&str],
    ) -> Self {
        let network = Arc::new(Mutex::new(Network::new(seed)));
        let epoch = Instant::now();
        set_clock(Some(epoch));
        let start = |rank| {
            transport::JOINING.set(Some((fabric, network.clone())));
            let builder = Weft::builder()
                .launcher(board.launcher(rank, size))
                .transport("simulated", &transport::DESCRIPTOR)
                .set("transports=simulated")
                .set("pml.inspect=false")
                .set("pml.progress_thread=false");
            settings.iter().fold(builder, |builder, setting| builder.set(*setting)).init()
        };
        let ranks = (0..size).map(|rank| start(rank).expect("a simulated rank starts")).collect();
        Self { ranks, network, time: Cell::new(epoch) }
    }

    fn network(&self) -> MutexGuard<'_, Network> {
        self.network.lock().expect("no rank has panicked")
    }

    /// How many frames, connections and transfers the network has handled.
    pub fn steps(&self) -> u64 {
        self.network().steps
    }

    /// Arranges a cut.
    pub fn cut(&self, cut: Cut) {
        self.network().cuts.push(cut);
    }

    /// Lets connections be made again on the rails that were cut for good.
    pub fn mend(&self) {
        self.network().mend();
    }

    /// Lets time pass with no call into any rank, as when the program computes.
    pub fn compute(&self, time: Duration) {
        self.time.set(self.time.get() + time);
        self.tick();
    }

    /// Slips a frame in behind those that `from` has on their way to `to`, on the first rail.
    /// It is lost if `to` has no endpoint there.
    pub fn forge(&self, from: u32, to: u32, header: Header, payload: Vec<u8>) {
        self.network().forge(End { rail: 0, rank: to, peer: from }, header, payload);
    }

    fn tick(&self) {
        self.time.set(self.time.get() + TURN);
        set_clock(Some(self.time.get()));
    }

    /// Lets every rank make progress for long enough to move a few messages.
    pub fn settle(&self) {
        for _ in 0..300 {
            self.tick();
            self.ranks.iter().for_each(|weft| weft.progress().expect("it is not finalized"));
        }
    }

    /// Runs `program`, giving turns to the ranks at random, and holds it against the model.
    pub fn play(&self, program: &Program) {
        let mut players: Vec<_> =
            self.ranks.iter().map(|weft| Player::new(program, &weft.world())).collect();

        let (mut idle_turns, mut steps) = (0, 0);
        // Buffered sends outlast the requests that the players hold.
        let is_idle = |weft: &Weft| weft.snapshot().pending_count == 0;
        while !(players.iter().all(Player::is_done) && self.ranks.iter().all(is_idle)) {
            self.tick();
            // Long turns let one rank run far ahead of another.
            let rank = self.network().random.usize(..players.len());
            let longest = if self.network().one_in(8) { 30 } else { 3 };
            let turn = self.network().random.u32(1..longest);
            for _ in 0..turn {
                players[rank].step().unwrap_or_else(|error| panic!("rank {rank}: {error}"));
            }
            idle_turns = if steps == self.steps() { idle_turns + 1 } else { 0 };
            steps = self.steps();
            assert!(idle_turns < PATIENCE, "the job hangs: {:#?}", self.snapshots());
        }

        let fates: Vec<_> = players.iter().map(|player| player.fates().to_vec()).collect();
        for (player, weft) in players.iter().zip(&self.ranks) {
            let rank = weft.rank().0;
            program::check(program, rank, player.history(), &fates, weft.limits())
                .unwrap_or_else(|fault| panic!("rank {rank}: {fault}"));
        }
    }

    fn snapshots(&self) -> Vec<String> {
        let describe = |weft: &Weft| format!("{:?}", weft.snapshot());
        self.ranks.iter().map(describe).collect()
    }

    /// Finalizes every rank, which blocks and so takes a thread each. Then nothing may be left
    /// registered, and the contract must have been kept throughout.
    pub fn finish(self) {
        self.run(|_| {});
    }

    /// As [`finish`](Self::finish), after each rank's thread has run `body`, which may block. The
    /// seed no longer decides all that happens.
    pub fn run(self, body: impl Fn(&Weft) + Sync) {
        set_clock(None);
        self.network().cuts.clear();
        thread::scope(|scope| {
            for weft in &self.ranks {
                scope.spawn(|| {
                    body(weft);
                    weft.finalize().expect("a simulated rank finalizes");
                });
            }
        });
        let network = self.network();
        assert!(network.violations.is_empty(), "{:?}", network.violations);
        assert!(network.regions.is_empty(), "{} regions are left", network.regions.len());
    }
}
