//! Starts the process of each rank.

use super::{
    Input, Job, LAUNCHER_VARIABLE,
    binding::Plan,
    hosts::this_host,
    output::Source,
    program::{Executable, Position},
    signals,
    streams::Writer,
};
use anyhow::{Context, Result, bail};
use rustix::{
    io::{Errno, FdFlags, fcntl_setfd},
    process::{self, Pid, Resource, Rlimit, Signal},
    stdio,
    thread::sched_setaffinity,
};
use std::{
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Child, Stdio},
};
use weft_pml::tools::Directory;

/// The launcher's descriptors for each rank: PMI, two pipes and a pidfd.
const DESCRIPTORS_PER_RANK: u64 = 4;
const SPARE_DESCRIPTORS: u64 = 32;

/// What all ranks of a job are started from.
pub(super) struct Spawner<'job> {
    job: &'job Job,
    executables: Vec<Executable>,
    plan: Plan,
    host: String,
}

/// A rank that has just started.
pub(super) struct Started {
    pub(super) child: Child,
    /// The launcher's end of its PMI socket.
    pub(super) socket: UnixStream,
    pub(super) output: [Source; 2],
}

impl<'job> Spawner<'job> {
    pub(super) fn new(job: &'job Job) -> Result<Self> {
        let executables = job.executables()?;
        executables.iter().try_for_each(Executable::check_directory)?;
        let streams = &job.streams;
        let more =
            streams.files.iter().flatten().count() + usize::from(streams.input == Input::All);
        raise_descriptor_limit(job.ranks().into(), DESCRIPTORS_PER_RANK + more as u64)?;
        let plan = job.binding.plan(job.ranks())?;
        let spawner = Self { job, executables, plan, host: this_host() };
        (0..job.ranks()).try_for_each(|rank| streams.create_shared_files(spawner.writer(rank)))?;
        Ok(spawner)
    }

    /// How many CPUs the job may use.
    pub(super) fn usable_cpus(&self) -> Option<u32> {
        self.plan.usable_cpus()
    }

    pub(super) fn universe_size(&self) -> Option<u32> {
        self.job.universe.size(self.job.ranks(), self.plan.slots)
    }

    /// What to tell the user of the ranks' CPUs.
    pub(super) fn reports(&self) -> impl Iterator<Item = String> {
        (0..self.job.ranks()).filter_map(|rank| self.plan.report(rank, rank, &self.host))
    }

    fn writer(&self, rank: u32) -> Writer<'_> {
        Writer { rank, ranks: self.job.ranks(), host: &self.host, host_number: 0 }
    }

    pub(super) fn spawn(&self, rank: u32, input: Stdio) -> Result<Started> {
        let executable = Executable::of_rank(&self.executables, rank).expect("a rank of the job");
        self.start(executable, rank, input)
            .with_context(|| format!("cannot start {} as rank {rank}", executable.name.display()))
    }

    fn start(&self, executable: &Executable, rank: u32, input: Stdio) -> Result<Started> {
        let (streams, writer) = (&self.job.streams, self.writer(rank));
        let files = [streams.open(0, writer)?, streams.open(1, writer)?];
        let (socket, theirs) = UnixStream::pair()?;
        let ranks = self.job.ranks();
        let position = Position { rank, ranks, local_rank: rank, local_ranks: ranks };
        let mut command = executable.command();
        command
            .envs(position.variables(self.job.sets_open_mpi_variables))
            .env(LAUNCHER_VARIABLE, std::process::id().to_string())
            .env("PMI_FD", theirs.as_raw_fd().to_string())
            .env_remove(Directory::UNIVERSE_VARIABLE)
            .stdin(input)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        let (launcher, cpus, merges) = (process::getpid(), self.plan.cpus(rank), streams.merges);
        let prepare = move || {
            end_with_launcher(launcher)?;
            signals::restore_in_child();
            if let Some(cpus) = &cpus {
                sched_setaffinity(None, cpus)?;
            }
            if merges {
                stdio::dup2_stderr(stdio::stdout())?;
            }
            Ok(fcntl_setfd(&theirs, FdFlags::empty())?)
        };
        // SAFETY: `prepare` only makes system calls.
        let child = unsafe { command.pre_exec(prepare) }.spawn();
        let mut child = child.map_err(|error| executable.explain(error))?;

        let tag = streams.tag.as_ref().map(|tag| tag.expand(writer)).unwrap_or_default();
        let source = |pipe: OwnedFd, file: Option<_>| {
            let is_shown = file.is_none() || streams.copies;
            Source { pipe, tag: tag.clone(), file, is_shown }
        };
        let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).expect("piped");
        let [for_stdout, for_stderr] = files;
        let output = [source(stdout.into(), for_stdout), source(stderr.into(), for_stderr)];
        Ok(Started { child, socket, output })
    }
}

/// Has the kernel kill this process when `launcher` dies. Safe between `fork` and `exec`.
pub(super) fn end_with_launcher(launcher: Pid) -> io::Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if process::getppid() == Some(launcher) { Ok(()) } else { Err(Errno::SRCH.into()) }
}

/// Ranks inherit the new limit, which leaves each room for several connections to every peer.
fn raise_descriptor_limit(ranks: u64, per_rank: u64) -> Result<()> {
    let Rlimit { current, maximum } = process::getrlimit(Resource::Nofile);
    let ceiling = maximum.unwrap_or(u64::MAX);
    let inherited = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as u64;
    let needed = inherited + SPARE_DESCRIPTORS + per_rank * ranks;
    if needed > ceiling {
        bail!(
            "{ranks} ranks need {needed} open files, and the limit is {ceiling}: raise `ulimit -Hn`"
        );
    }
    let current = current.map(|current| current.max(ceiling.min(inherited + 1024 + 16 * ranks)));
    process::setrlimit(Resource::Nofile, Rlimit { current, maximum })
        .context("cannot raise the limit on open files")
}
