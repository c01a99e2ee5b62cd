//! Runs a job on this machine: starts its ranks, serves them PMI-1, and sees to their end.
//!
//! Read [`Job`] first. Each rank leads a process group of its own, and has `PMI_RANK` and
//! [`LAUNCHER_VARIABLE`] in its environment, as have the programs that it starts. A job whose
//! [`Layout`] has other hosts goes to the site's launcher, through [`hand_over`].

mod binding;
mod failure;
mod guard;
mod handover;
mod hosts;
mod input;
pub(crate) mod mpi_library;
mod output;
mod pmi;
mod program;
mod rank;
mod signals;
mod spawn;
mod spawned;
mod streams;
mod supervisor;
mod universe;

pub(crate) use binding::{Bind, Binding, Map};
pub(crate) use failure::{Failure, Interrupted};
pub(crate) use handover::{Launcher, Preferences, become_rank, ensure_not_handed_over, hand_over};
pub(crate) use hosts::{Hosts, Layout, Slots, Spread};
pub(crate) use mpi_library::Preload;
pub(crate) use program::Program;
pub(crate) use spawned::{keep_rank, run_spawned};
pub(crate) use streams::{Input, Pattern, Streams};
pub(crate) use universe::Universe;
pub(crate) use weft_pml::tools::is_runnable;

use anyhow::{Context, Result, ensure};
use output::Sink;
use program::Executable;
use rustix::io::Errno;
use std::{ffi::OsString, io::Write, time::Duration};
use weft_conf::Sources;

/// Holds the launcher's process id.
pub(crate) const LAUNCHER_VARIABLE: &str = "_WEFT_LAUNCHER_PID";
/// The most ranks of one job.
pub(crate) const MAX_RANKS: u32 = 16_384;
/// The exit status after `--timeout`, as timeout(1) has it.
const TIMED_OUT: u8 = 124;

/// What to run, and how.
pub(crate) struct Job {
    /// Each takes the next ranks, and its place here is their `MPI_APPNUM`.
    pub programs: Vec<Program>,
    /// Handed down to the ranks, unchecked.
    pub sources: Sources,
    /// A failed rank does not end the others, which are told of it.
    pub keep_going: bool,
    /// The ranks may be in different network namespaces.
    pub beyond_loopback: bool,
    pub binding: Binding,
    pub streams: Streams,
    /// Scripts find their rank in Open MPI's variables, as well as in Hydra's.
    pub sets_open_mpi_variables: bool,
    pub preload: Preload,
    /// The job is ended after this long.
    pub timeout: Option<Duration>,
    /// The time between asking ranks to end and killing them.
    pub grace: Duration,
    /// Output goes into the [`Outcome`], and no rank gets input.
    pub capture: bool,
    pub universe: Universe,
    /// Who spawned it, if anyone did.
    pub parent: Option<spawned::Parent>,
}

/// How a job ended.
#[derive(Debug, Default)]
pub(crate) struct Outcome {
    /// In the order seen, without the ranks that the launcher ended.
    pub failures: Vec<Failure>,
    pub timed_out: bool,
    /// The exit status of the first spawned job that failed.
    pub spawned_failure: Option<u8>,
    /// With [`Job::capture`], the first 64 MiB.
    pub stdout: Vec<u8>,
    /// Likewise. It names the failures too.
    pub stderr: Vec<u8>,
}

impl Outcome {
    /// The launcher's exit status.
    pub(crate) fn code(&self) -> u8 {
        let own = self.failures.first().map(|failure| failure.code);
        if self.timed_out { TIMED_OUT } else { own.or(self.spawned_failure).unwrap_or(0) }
    }
}

impl Job {
    /// So many ranks of the `weft` command itself.
    pub(crate) fn of_weft(ranks: u32, args: &[&str]) -> Result<Self> {
        let (name, args) = (std::env::current_exe()?.into(), args.iter().map(OsString::from));
        Ok(Self::new(vec![Program { ranks, name, args: args.collect(), ..Program::default() }]))
    }

    pub(crate) fn new(programs: Vec<Program>) -> Self {
        Self {
            programs,
            sources: Sources::from_env(),
            keep_going: false,
            beyond_loopback: false,
            binding: Binding::default(),
            streams: Streams::default(),
            sets_open_mpi_variables: false,
            preload: Preload::default(),
            timeout: None,
            grace: Duration::from_secs(2),
            capture: false,
            universe: Universe::default(),
            parent: None,
        }
    }

    /// Runs the job to its end. An error means that it could not start, or is [`Interrupted`].
    pub(crate) fn run(&self) -> Result<Outcome> {
        self.run_into(None)
    }

    /// As [`run`](Self::run), with the ranks' standard output written to `stdout` as it comes.
    pub(crate) fn run_into(&self, stdout: Option<Box<dyn Write + Send>>) -> Result<Outcome> {
        self.check()?;
        let sink = |own| if self.capture { Ok(Sink::capture()) } else { Sink::stream(own) };
        let stdout = match stdout {
            Some(writer) => Sink::writer(writer),
            None => sink(rustix::stdio::stdout())?,
        };
        let sinks = [stdout, sink(rustix::stdio::stderr())?];
        supervisor::run(self, sinks).map_err(name_the_limit)
    }

    fn ranks(&self) -> u32 {
        self.programs.iter().fold(0, |sum, program| sum.saturating_add(program.ranks))
    }

    fn check(&self) -> Result<()> {
        let ranks = self.ranks();
        ensure!((1..=MAX_RANKS).contains(&ranks), "a job has 1 to {MAX_RANKS} ranks, not {ranks}");
        if let Input::Rank(rank) = self.streams.input {
            ensure!(rank < ranks, "the input is for rank {rank}, but the last is {}", ranks - 1);
        }
        Ok(())
    }

    /// Only that of `rank`, since this host may lack the other programs.
    fn executable_of(&self, rank: u32) -> Result<Executable> {
        let mut end = 0;
        let number = self.programs.iter().position(|program| {
            end += program.ranks;
            rank < end
        });
        let number = number.context("the launcher has started more ranks than it was asked to")?;
        Executable::new(number, &self.programs[number], self)
    }

    fn executables(&self) -> Result<Vec<Executable>> {
        self.programs
            .iter()
            .enumerate()
            .map(|(number, program)| Executable::new(number, program, self))
            .collect()
    }
}

fn name_the_limit(error: anyhow::Error) -> anyhow::Error {
    let advice = match error.downcast_ref::<std::io::Error>().and_then(Errno::from_io_error) {
        Some(Errno::AGAIN) => "raise `ulimit -u`, or the control group's pids.max",
        Some(Errno::MFILE) => "raise `ulimit -n`",
        Some(Errno::NFILE) => "raise fs.file-max",
        _ => return error,
    };
    anyhow::anyhow!("{error:#}; {advice}")
}
