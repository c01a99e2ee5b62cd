//! The two ranks of a measuring job. Rank 0 keeps the time, and prints a line per case.

use super::{Disturbed, Test, load::LoadMeter};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use std::{
    hint::black_box,
    process::ExitCode,
    time::{Duration, Instant},
};
use weft_pml::{Comm, Rank, Tag, Weft};

pub(super) const SAMPLES: &str = "samples ";
pub(super) const DISTURBED: &str = "disturbed ";
/// A round that takes this long may have waited for a CPU.
const SLOW_ROUND: Duration = Duration::from_micros(500);
const MOST_SAMPLES: usize = 2000;
const WINDOW: usize = 64;
/// A window of large messages is cut to this much memory.
const WINDOW_BYTES: usize = 16 << 20;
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
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Case {
    pub test: Test,
    /// Bytes, or for [`Test::Depth`] receives.
    pub size: usize,
}

pub(super) fn main(plan: &str) -> Result<ExitCode> {
    let plan: Plan = serde_json::from_str(plan)?;
    let weft = Weft::init()?;
    if let Err(error) = run_cases(&weft, &plan) {
        println!("{DISTURBED}{}", serde_json::to_string(&error.downcast::<Disturbed>()?)?);
        // The peer is in the middle of a case, so finalizing would wait for ever.
        std::process::exit(1);
    }
    weft.finalize()?;
    Ok(ExitCode::SUCCESS)
}

fn run_cases(weft: &Weft, plan: &Plan) -> Result<()> {
    let meter = plan.max_load.map(LoadMeter::start);
    for &case in &plan.cases {
        let samples = Trial::new(weft.world(), case, plan.touch).run(plan.time, meter.as_ref())?;
        if weft.rank() == Rank(0) {
            println!("{SAMPLES}{}", serde_json::to_string(&samples)?);
        }
    }
    Ok(meter.map_or(Ok(()), |meter| meter.check())?)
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
    fn new(world: Comm, case: Case, touch: bool) -> Self {
        let (len, messages) = match case.test {
            Test::Latency | Test::Overlap => (case.size, 1),
            Test::Bandwidth | Test::Bidirectional | Test::Rate => {
                (case.size, (WINDOW_BYTES / case.size.max(1)).clamp(1, WINDOW))
            }
            Test::Depth => (8, case.size),
        };
        let (leads, peer) = (world.rank() == Rank(0), Rank(1 - world.rank().0));
        Self {
            world,
            leads,
            peer,
            case,
            touch,
            outgoing: vec![1; len],
            incoming: vec![vec![2; len]; messages],
            alone: Duration::ZERO,
        }
    }

    fn run(mut self, time: Duration, meter: Option<&LoadMeter>) -> Result<Vec<f64>> {
        self.checked_round(0x35)?;
        let mut quickest = Duration::MAX;
        for _ in 0..3 {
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
        let rounds = (time.as_nanos() / u128::from(agreed[0])).max(3) as usize;
        let stride = rounds.div_ceil(MOST_SAMPLES);
        let mut samples = Vec::with_capacity(MOST_SAMPLES);
        for round in 0..rounds {
            let start = round.is_multiple_of(stride).then(Instant::now);
            self.round()?;
            let Some(took) = start.map(|start| start.elapsed()) else { continue };
            samples.push(self.figure(took));
            // Under load, the remaining rounds could take minutes.
            if let Some(meter) = meter.filter(|_| took > SLOW_ROUND) {
                meter.check_so_far()?;
            }
        }
        self.checked_round(0xca)?;
        Ok(samples)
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
