//! The job that a launcher started, which only coordinates the measuring jobs.
//!
//! Every call is made by all ranks, and goes through rank 0, so that a broken link between two
//! others does it no harm. A rank that fails says so in place of its next contribution.

use super::{results::Machine, testbed::open_modules};
use crate::config::Flags;
use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    process::ExitCode,
    sync::{
        OnceLock,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};
use weft_pml::{
    Mode, Rank, Tag, Weft,
    tools::{Launcher, Placement},
};

const TAG: Tag = Tag(0);
/// How long a waiting rank leaves its core to those that measure.
const NAP: Duration = Duration::from_millis(1);
/// More than any packet holds.
const LONG_MESSAGE: usize = 64 << 10;

pub(super) struct Control {
    weft: Weft,
    placement: Placement,
    timeout: Duration,
    /// What ended the measuring, once every rank knows.
    failure: OnceLock<String>,
}

#[derive(Serialize, Deserialize)]
struct Complaint {
    host: String,
    text: String,
}

type Contribution = Result<Vec<u8>, Complaint>;
type Answer = Result<Vec<Vec<u8>>, String>;

/// Who learns all the contributions.
#[derive(Clone, Copy, PartialEq)]
enum Audience {
    First,
    All,
}

impl Control {
    pub(super) fn join(
        mut launcher: Box<dyn Launcher>,
        flags: &Flags,
        timeout: Duration,
    ) -> Result<Self> {
        let placement = launcher.placement();
        let flags = configure(flags, placement.loopback_only).unwrap_or_else(|error| {
            // If this rank only exited, srun would leave the others waiting for it.
            eprintln!("weft: rank {} on {}: {error:#}", placement.rank, Machine::this().host);
            launcher.abort(1);
            std::process::exit(1)
        });
        let weft =
            flags.builder().launcher(launcher).init().context("cannot coordinate the ranks")?;
        let control = Self { weft, placement, timeout, failure: OnceLock::new() };
        control.check_links();
        Ok(control)
    }

    /// Ends the job unless long messages pass to and from rank 0, since later waits have no limit.
    fn check_links(&self) {
        let fail = |cause: anyhow::Error| {
            let host = Machine::this().host;
            self.abort(&cause.context(format!("on {host}, cannot coordinate through rank 0")))
        };
        if self.placement.rank == 0 {
            // Only the other end knows which link is late.
            return self.trade_long_messages(1..self.placement.size).unwrap_or_else(fail);
        }
        let (running, finished) = mpsc::channel::<()>();
        thread::scope(|threads| {
            threads.spawn(move || {
                if finished.recv_timeout(self.timeout) == Err(RecvTimeoutError::Timeout) {
                    fail(anyhow!("no long message passed within --timeout: check the link's MTU"));
                }
            });
            self.trade_long_messages(0..1).unwrap_or_else(fail);
            drop(running);
        });
    }

    fn trade_long_messages(&self, peers: std::ops::Range<u32>) -> Result<()> {
        let (world, outgoing) = (self.weft.world(), vec![0u8; LONG_MESSAGE]);
        let mut incoming = vec![outgoing.clone(); peers.len()];
        Ok(world.scope(|scope| {
            for (peer, message) in peers.map(Rank).zip(&mut incoming) {
                scope.irecv(message, peer, TAG)?;
                scope.isend_in(Mode::Synchronous, &outgoing, peer, TAG)?;
            }
            Ok(())
        })?)
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(super) fn placement(&self) -> Placement {
        self.placement
    }

    pub(super) fn host_id(&self) -> [u8; 16] {
        self.weft.host_id()
    }

    /// Gives every rank the values of all, in order.
    pub(super) fn share<T: Serialize + DeserializeOwned>(&self, own: &T) -> Result<Vec<T>> {
        self.collect(own, Audience::All)
    }

    /// As [`share`](Self::share), but only rank 0 gets any.
    pub(super) fn gather<T: Serialize + DeserializeOwned>(&self, own: &T) -> Result<Vec<T>> {
        self.collect(own, Audience::First)
    }

    /// Waits for all ranks. Meanwhile `job` goes on answering its peers.
    pub(super) fn barrier(&self, job: Option<&Weft>) -> Result<()> {
        self.exchange(Ok(Vec::new()), Audience::First, job).map(drop)
    }

    /// Ends all ranks at once, for a failure that leaves another in the middle of a test.
    pub(super) fn abort(&self, error: &anyhow::Error) -> ! {
        self.weft.abort(1, &format!("{error:#}"))
    }

    /// Leaves the job. Rank 0 alone gives the outcome, which is an error if any rank had one.
    pub(super) fn conclude(&self, outcome: Result<ExitCode>) -> Result<ExitCode> {
        let own = outcome
            .as_ref()
            .map(|_| Vec::new())
            .map_err(|error| Complaint { host: Machine::this().host, text: format!("{error:#}") });
        let agreed = self.exchange(own, Audience::First, None);
        self.weft.finalize()?;
        if self.placement.rank == 0 { agreed.and(outcome) } else { Ok(ExitCode::SUCCESS) }
    }

    fn collect<T>(&self, own: &T, audience: Audience) -> Result<Vec<T>>
    where
        T: Serialize + DeserializeOwned,
    {
        let all = self.exchange(Ok(postcard::to_allocvec(own)?), audience, None)?;
        Ok(all.iter().map(|bytes| postcard::from_bytes(bytes)).collect::<Result<_, _>>()?)
    }

    fn exchange(
        &self,
        own: Contribution,
        audience: Audience,
        job: Option<&Weft>,
    ) -> Result<Vec<Vec<u8>>> {
        let answer = match self.failure.get() {
            Some(failure) => Ok(Err(failure.clone())),
            None if self.placement.rank == 0 => self.answer(own, audience, job),
            None => self.ask(&own, job),
        };
        answer
            .unwrap_or_else(|error| self.abort(&error.context("cannot coordinate the ranks")))
            .map_err(|failure| anyhow!("{}", self.failure.get_or_init(|| failure)))
    }

    fn ask(&self, own: &Contribution, job: Option<&Weft>) -> Result<Answer> {
        self.weft.world().send(&postcard::to_allocvec(own)?, Rank(0), TAG)?;
        self.receive(Rank(0), job)
    }

    fn answer(&self, own: Contribution, audience: Audience, job: Option<&Weft>) -> Result<Answer> {
        let others = (1..self.placement.size).map(Rank);
        let theirs = others.clone().map(|rank| self.receive(rank, job));
        let answer = combine([Ok(own)].into_iter().chain(theirs).collect::<Result<_>>()?);
        let told = answer.as_deref().map(|all| if audience == Audience::All { all } else { &[] });
        let told = postcard::to_allocvec(&told)?;
        for rank in others {
            self.weft.world().send(&told, rank, TAG)?;
        }
        Ok(answer)
    }

    fn receive<T: DeserializeOwned>(&self, from: Rank, job: Option<&Weft>) -> Result<T> {
        let world = self.weft.world();
        while let Some(job) = job
            && world.iprobe(from, TAG)?.is_none()
        {
            job.progress()?;
            thread::sleep(NAP);
        }
        let mut bytes = vec![0u8; world.probe(from, TAG)?.sent];
        world.recv(&mut bytes, from, TAG)?;
        Ok(postcard::from_bytes(&bytes)?)
    }
}

/// The coordinating job's configuration, which is known to open on this host.
fn configure(flags: &Flags, loopback_only: bool) -> Result<Flags> {
    // These leave the measuring jobs what only one job can have, such as a card's queue.
    let transports = if loopback_only {
        "shm"
    } else if open_modules(flags, false)?.iter().any(|module| module.transport == "relay") {
        "tcp,relay"
    } else {
        "tcp"
    };
    let quiet = ["matching=pml", "progress_thread=false", "inspect=false", "explain=false"];
    let flags = flags.unreported().set(format!("transports={transports}"));
    let flags = quiet.iter().fold(flags, |flags, it| flags.set(format!("pml.{it}")));
    open_modules(&flags, loopback_only)
        .with_context(|| format!("cannot coordinate the ranks over {transports}"))?;
    Ok(flags)
}

/// The first complaint, with its rank unless all have the same; or else every value.
fn combine(all: Vec<Contribution>) -> Answer {
    let complaints = || all.iter().map(|it| it.as_ref().err());
    match complaints().enumerate().find_map(|(rank, it)| Some((rank, it?))) {
        None => Ok(all.into_iter().flatten().collect()),
        Some((_, first)) if complaints().all(|it| it.is_some_and(|it| it.text == first.text)) => {
            Err(first.text.clone())
        }
        Some((rank, Complaint { host, text })) => Err(format!("rank {rank} on {host}: {text}")),
    }
}
