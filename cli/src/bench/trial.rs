//! What two ranks do to measure one test at one size. The leader keeps the time.

use super::{Disturbed, Test, load::LoadMeter};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use std::{
    hint::black_box,
    time::{Duration, Instant},
};
use weft_pml::{Comm, Rank, Tag};

const WARM_UP_ROUNDS: usize = 3;
const FEWEST_ROUNDS: usize = 3;
/// The two ranks agree whether to go on after this many rounds at most.
const LONGEST_BATCH: usize = 256;
const WINDOW: usize = 64;
/// A case is allowed the time that it takes at this many bytes a second, counting each message as
/// `SHORTEST_MESSAGE` at least.
const SLOW_RATE: f64 = 10e6;
const SHORTEST_MESSAGE: usize = 1 << 10;
const DATA: Tag = Tag(0);
const SIGNAL: Tag = Tag(1);
const FIRST_DEEP_TAG: i32 = 2;

#[derive(Serialize, Deserialize)]
pub(crate) struct Plan {
    pub cases: Vec<Case>,
    pub time: Duration,
    /// Every ping-pong writes what it sends and reads what it gets, as a program would.
    pub touch: bool,
    /// The job fails if a rank has no CPU for more percent of its time. Ranks must not sleep.
    pub max_load: Option<u8>,
    pub effort: Effort,
}

/// How much one case may cost, beside its time.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Effort {
    /// A window of large messages is cut to this much memory.
    window_bytes: usize,
    most_samples: usize,
}

impl Effort {
    pub(crate) const ONE_PAIR: Self = Self { window_bytes: 16 << 20, most_samples: 2000 };
    /// A slow link holds up all the others, and a rank keeps samples for each of its peers.
    pub(super) const EVERY_PAIR: Self = Self { window_bytes: 4 << 20, most_samples: 200 };
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Case {
    pub test: Test,
    /// Bytes, or for [`Test::Depth`] receives.
    pub size: usize,
}

impl Plan {
    /// The length of a round's messages, and how many go one way.
    fn messages(&self, case: Case) -> (usize, usize) {
        match case.test {
            Test::Latency | Test::Overlap => (case.size, 1),
            Test::Bandwidth | Test::Bidirectional | Test::Rate => {
                (case.size, (self.effort.window_bytes / case.size.max(1)).clamp(1, WINDOW))
            }
            Test::Depth => (8, case.size),
        }
    }

    /// How long `case` may take on a slow link that works.
    pub(super) fn allowance(&self, case: Case) -> Duration {
        let (len, messages) = self.messages(case);
        // Two rounds are checked.
        let rounds = WARM_UP_ROUNDS + FEWEST_ROUNDS + 2;
        let bytes = (rounds * messages) as f64 * len.max(SHORTEST_MESSAGE) as f64;
        self.time.saturating_mul(4).saturating_add(Duration::from_secs_f64(bytes / SLOW_RATE))
    }

    /// Runs every case in a job of two ranks, holding what `guard` gives for it, and gives `report`
    /// its samples. Those of rank 0 count. If it is [`Disturbed`], it is so on both ranks.
    pub(super) fn run<Guard>(
        &self,
        world: &Comm,
        guard: impl Fn(Case) -> Result<Guard>,
        mut report: impl FnMut(Vec<f64>) -> Result<()>,
    ) -> Result<()> {
        let (leads, peer) = (world.rank() == Rank(0), Rank(1 - world.rank().0));
        let meter = self.max_load.map(LoadMeter::start);
        for (position, &case) in self.cases.iter().enumerate() {
            let _guard = guard(case)?;
            let mut trial = Trial::new(world.clone(), peer, leads, case, self);
            report(trial.run(self, meter.as_ref())?)?;
            if let Some(meter) = meter.as_ref().filter(|_| position + 1 == self.cases.len()) {
                trial.agree(true, meter.check())?;
            }
        }
        Ok(())
    }

    /// Runs one case with `peer`, which does the same. The samples of the one that leads count.
    pub(super) fn run_case(
        &self,
        world: Comm,
        peer: Rank,
        leads: bool,
        case: Case,
    ) -> Result<Vec<f64>> {
        Trial::new(world, peer, leads, case, self).run(self, None)
    }
}

struct Trial {
    world: Comm,
    leads: bool,
    peer: Rank,
    case: Case,
    touch: bool,
    outgoing: Vec<u8>,
    incoming: Vec<Vec<u8>>,
    /// For overlap: what the transfer takes alone.
    alone: Duration,
}

fn pattern(rank: Rank, salt: u8, len: usize) -> impl Iterator<Item = u8> {
    (0..len).map(move |offset| (offset ^ offset >> 8 ^ offset >> 16) as u8 ^ salt ^ rank.0 as u8)
}

impl Trial {
    fn new(world: Comm, peer: Rank, leads: bool, case: Case, plan: &Plan) -> Self {
        let (len, messages) = plan.messages(case);
        Self {
            world,
            leads,
            peer,
            case,
            touch: plan.touch,
            outgoing: vec![1; len],
            incoming: vec![vec![2; len]; messages],
            alone: Duration::ZERO,
        }
    }

    fn run(&mut self, plan: &Plan, meter: Option<&LoadMeter>) -> Result<Vec<f64>> {
        self.checked_round(0x35)?;
        let mut quickest = Duration::MAX;
        for _ in 0..WARM_UP_ROUNDS {
            let start = Instant::now();
            self.round()?;
            quickest = quickest.min(start.elapsed());
        }
        let mut agreed = [quickest.as_nanos().max(1) as u64];
        if self.leads {
            self.world.send(&agreed, self.peer, SIGNAL)?;
        } else {
            self.world.recv(&mut agreed, self.peer, SIGNAL)?;
        }
        self.alone = Duration::from_nanos(agreed[0]);
        let rounds = ((plan.time.as_nanos() / u128::from(agreed[0])) as usize).max(FEWEST_ROUNDS);
        let stride = rounds.div_ceil(plan.effort.most_samples);
        let mut samples = Vec::with_capacity(plan.effort.most_samples);
        let (began, mut batch) = (Instant::now(), 0..FEWEST_ROUNDS);
        while !batch.is_empty() {
            for round in batch.clone() {
                let start = round.is_multiple_of(stride).then(Instant::now);
                self.round()?;
                samples.extend(start.map(|start| self.figure(start.elapsed())));
            }
            // Under load, or on a link that let the first rounds through in a burst, the rest
            // could take minutes.
            let is_late = self.leads && began.elapsed() / 2 > plan.time;
            if self.agree(is_late, meter.map_or(Ok(()), LoadMeter::check_so_far))? {
                break;
            }
            batch = batch.end..rounds.min(batch.end + LONGEST_BATCH.min(2 * batch.len()));
        }
        self.checked_round(0xca)?;
        Ok(samples)
    }

    /// Whether either rank wants to stop. It fails on both if either was disturbed.
    fn agree(&self, stops: bool, load: Result<(), Disturbed>) -> Result<bool> {
        let ours = [u32::from(stops), load.err().map_or(0, |disturbed| disturbed.percent)];
        let mut theirs = [0u32; 2];
        for sends in [self.leads, !self.leads] {
            if sends {
                self.world.send(&ours, self.peer, SIGNAL)?;
            } else {
                self.world.recv(&mut theirs, self.peer, SIGNAL)?;
            }
        }
        match ours[1].max(theirs[1]) {
            0 => Ok(stops || theirs[0] != 0),
            percent => Err(Disturbed { percent }.into()),
        }
    }

    /// A round with fresh contents, every byte of which is checked.
    fn checked_round(&mut self, salt: u8) -> Result<()> {
        let len = self.outgoing.len();
        self.outgoing = pattern(self.world.rank(), salt, len).collect();
        let touch = std::mem::take(&mut self.touch);
        self.round()?;
        self.touch = touch;
        if !self.leads || matches!(self.case.test, Test::Latency | Test::Bidirectional) {
            let expected: Vec<u8> = pattern(self.peer, salt, len).collect();
            ensure!(
                self.incoming.iter().all(|message| *message == expected),
                "a message of {len} bytes arrived with the wrong contents"
            );
        }
        Ok(())
    }

    fn figure(&self, round: Duration) -> f64 {
        let (seconds, messages) = (round.as_secs_f64().max(1e-9), self.incoming.len() as f64);
        let bytes = messages * self.case.size as f64;
        match self.case.test {
            Test::Latency => seconds / 2.0 * 1e6,
            Test::Bandwidth => bytes / seconds / 1e9,
            Test::Bidirectional => 2.0 * bytes / seconds / 1e9,
            Test::Rate => messages / seconds / 1e6,
            Test::Depth => seconds / messages * 1e9,
            // Computing took as long as the transfer alone, so no overlap doubles the time.
            Test::Overlap => (200.0 - 100.0 * seconds / self.alone.as_secs_f64()).clamp(0.0, 100.0),
        }
    }

    fn round(&mut self) -> Result<()> {
        match self.case.test {
            Test::Latency => self.ping_pong(),
            Test::Depth => self.deep_queue(),
            Test::Bidirectional => self.window(true, true),
            Test::Bandwidth | Test::Rate | Test::Overlap => self.window(self.leads, !self.leads),
        }
    }

    fn ping_pong(&mut self) -> Result<()> {
        for sends in [self.leads, !self.leads] {
            if sends {
                if self.touch {
                    self.outgoing.fill(black_box(7));
                }
                self.world.send(&self.outgoing, self.peer, DATA)?;
            } else {
                self.world.recv(&mut self.incoming[0], self.peer, DATA)?;
                if self.touch {
                    black_box(
                        self.incoming[0].iter().fold(0u8, |sum, &byte| sum.wrapping_add(byte)),
                    );
                }
            }
        }
        Ok(())
    }

    fn window(&mut self, sends: bool, receives: bool) -> Result<()> {
        let computing = if self.case.test == Test::Overlap { self.alone } else { Duration::ZERO };
        let Self { world, peer, outgoing, incoming, .. } = self;
        world.scope(|scope| {
            let messages = incoming.len();
            for message in incoming.iter_mut().filter(|_| receives) {
                scope.irecv(message, *peer, DATA)?;
            }
            for _ in (0..messages).filter(|_| sends) {
                scope.isend(&*outgoing, *peer, DATA)?;
            }
            if !computing.is_zero() {
                let start = Instant::now();
                while start.elapsed() < computing {}
            }
            Ok(())
        })?;
        self.signal_leader()
    }

    /// Messages arrive in another order than their receives were posted in.
    fn deep_queue(&mut self) -> Result<()> {
        let depth = self.incoming.len();
        if self.leads {
            self.signal_leader()?;
            // A prime above any depth visits every tag once.
            for tag in (0..depth).map(|turn| turn * 1_299_709 % depth) {
                self.world.send(&self.outgoing, self.peer, Tag(FIRST_DEEP_TAG + tag as i32))?;
            }
        } else {
            let Self { world, peer, incoming, .. } = self;
            world.scope(|scope| {
                for (tag, message) in (FIRST_DEEP_TAG..).zip(incoming) {
                    scope.irecv(message, *peer, Tag(tag))?;
                }
                world.send(&[0u8; 0], *peer, SIGNAL)
            })?;
        }
        self.signal_leader()
    }

    fn signal_leader(&self) -> Result<()> {
        if self.leads {
            self.world.recv(&mut [0u8; 0], self.peer, SIGNAL)?;
        } else {
            self.world.send(&[0u8; 0], self.peer, SIGNAL)?;
        }
        Ok(())
    }
}
