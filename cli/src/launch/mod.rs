//! Runs a job on this machine: starts its ranks, serves them PMI-1, and sees to their end.
//!
//! Read [`Job`] first. Each rank leads a process group of its own, and has `PMI_RANK` and
//! [`LAUNCHER_VARIABLE`] in its environment, as have the programs that it starts.

mod binding;
mod failure;
mod guard;
mod input;
pub(crate) mod mpi_library;
mod output;
mod pmi;
mod rank;
mod signals;
mod spawn;
mod supervisor;

pub(crate) use binding::{Bind, Unit};
pub(crate) use failure::{Failure, Interrupted};
pub(crate) use mpi_library::Preload;

use anyhow::Result;
use output::Sink;
use rustix::io::Errno;
use std::{ffi::OsString, io::Write, path::PathBuf, time::Duration};
use weft_conf::Sources;

/// Holds the launcher's process id.
pub(crate) const LAUNCHER_VARIABLE: &str = "_WEFT_LAUNCHER_PID";
/// The most ranks of one job.
pub(crate) const MAX_RANKS: u32 = 16_384;

/// What to run, and how.
pub(crate) struct Job {
    pub ranks: u32,
    pub program: OsString,
    pub args: Vec<OsString>,
    /// Added to the ranks' environment.
    pub env: Vec<(OsString, OsString)>,
    pub directory: Option<PathBuf>,
    /// Handed down to the ranks, unchecked.
    pub sources: Sources,
    /// A failed rank does not end the others, which are told of it.
    pub keep_going: bool,
    /// The ranks may be in different network namespaces.
    pub beyond_loopback: bool,
    pub bind: Bind,
    /// Each rank is placed on the next of these; by default, on the next of what it is bound to.
    pub map: Option<Unit>,
    /// Each line of a rank's output begins with its number.
    pub tag_output: bool,
    pub preload: Preload,
    /// The job is ended after this long.
    pub timeout: Option<Duration>,
    /// The time between asking ranks to end and killing them.
    pub grace: Duration,
    /// Output goes into the [`Outcome`], and rank 0 gets no input.
    pub capture: bool,
}

/// How a job ended.
#[derive(Debug, Default)]
pub(crate) struct Outcome {
    /// In the order seen, without the ranks that the launcher ended.
    pub failures: Vec<Failure>,
    pub timed_out: bool,
    /// With [`Job::capture`], the first 64 MiB.
    pub stdout: Vec<u8>,
    /// Likewise. It names the failures too.
    pub stderr: Vec<u8>,
}

impl Job {
    pub(crate) fn new(ranks: u32, program: impl Into<OsString>) -> Self {
        Self {
            ranks,
            program: program.into(),
            args: Vec::new(),
            env: Vec::new(),
            directory: None,
            sources: Sources::from_env(),
            keep_going: false,
            beyond_loopback: false,
            bind: Bind::default(),
            map: None,
            tag_output: false,
            preload: Preload::default(),
            timeout: None,
            grace: Duration::from_secs(2),
            capture: false,
        }
    }

    /// Runs the job to its end. An error means that it could not start, or is [`Interrupted`].
    pub(crate) fn run(&self) -> Result<Outcome> {
        self.run_into(None)
    }

    /// As [`run`](Self::run), with the ranks' standard output written to `stdout` as it comes.
    pub(crate) fn run_into(&self, stdout: Option<Box<dyn Write + Send>>) -> Result<Outcome> {
        anyhow::ensure!(
            (1..=MAX_RANKS).contains(&self.ranks),
            "a job has 1 to {MAX_RANKS} ranks, not {}",
            self.ranks
        );
        let sink = |own| if self.capture { Ok(Sink::capture()) } else { Sink::stream(own) };
        let stdout = match stdout {
            Some(writer) => Sink::writer(writer),
            None => sink(rustix::stdio::stdout())?,
        };
        let mut sinks = [stdout, sink(rustix::stdio::stderr())?];
        sinks.iter_mut().for_each(|sink| sink.tags_lines = self.tag_output);
        supervisor::run(self, sinks).map_err(name_the_limit)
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
