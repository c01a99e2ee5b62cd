//! `weft rank`: what the site's launcher starts in place of the program.

use super::Launcher;
use crate::launch::{
    Binding, Input, Job, Layout, Streams,
    hosts::this_host,
    program::{Executable, Position},
    signals, spawned,
    streams::Writer,
};
use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    thread::sched_setaffinity,
};
use serde::{Deserialize, Serialize};
use std::{
    convert::Infallible,
    env,
    ffi::{OsStr, OsString},
    io::{self, Write},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    thread,
    time::{Duration, SystemTime},
};
use weft_pml::tools::Directory;

pub(super) const SUBCOMMAND: &str = "rank";
/// Holds the orders. Unlike an argument, a variable is hidden from other users.
pub(super) const VARIABLE: &str = "_WEFT_ORDERS";
/// A little less than Linux allows a variable.
const MAX_ORDERS: usize = 120 << 10;
/// Comes first in the orders, so that another release on another host does not misread them.
const RELEASE: &str = concat!(env!("CARGO_PKG_VERSION"), ":");

/// All that a rank must know of its job.
#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    launcher: Launcher,
    layout: Layout,
    executables: Vec<Executable>,
    /// Where the job was started.
    directory: OsString,
    binding: Binding,
    streams: Streams,
    sets_open_mpi_variables: bool,
    keep_going: bool,
    universe_size: Option<u32>,
    /// The variable that gives the options of the jobs that the ranks spawn.
    for_spawned: (String, String),
    /// When rank 0 is to say what a job that nears its time limit is waiting for.
    inspect_at: Option<SystemTime>,
}

impl Orders {
    pub(super) fn new(job: &Job, layout: &Layout, launcher: Launcher) -> Result<Self> {
        let mut executables = job.executables()?;
        executables.iter_mut().for_each(|it| it.unset.retain(|name| !is_launchers(name)));
        Ok(Self {
            launcher,
            layout: layout.clone(),
            executables,
            directory: env::current_dir().context("cannot tell the working directory")?.into(),
            binding: job.binding.clone(),
            streams: Streams { input: job.streams.input.unless_empty(), ..job.streams.clone() },
            sets_open_mpi_variables: job.sets_open_mpi_variables,
            keep_going: job.keep_going,
            universe_size: job.universe.size(job.ranks(), 0),
            for_spawned: spawned::hand_down(job)?,
            inspect_at: job.timeout.and_then(crate::inspect::time_to_ask),
        })
    }

    pub(super) fn pass_to(&self, launcher: &mut Command) -> Result<()> {
        let text = URL_SAFE_NO_PAD.encode(postcard::to_allocvec(self)?);
        ensure!(
            text.len() <= MAX_ORDERS,
            "the job's arguments, variables and hosts are over the limit of 90 KiB across hosts"
        );
        launcher.env(VARIABLE, format!("{RELEASE}{text}"));
        Ok(())
    }

    fn inherited() -> Result<Self> {
        let text = env::var(VARIABLE).ok();
        let text = text.with_context(|| format!("the launcher did not pass {VARIABLE} on"))?;
        let bytes = text.strip_prefix(RELEASE).and_then(|text| URL_SAFE_NO_PAD.decode(text).ok());
        let orders = bytes.and_then(|bytes| postcard::from_bytes(&bytes).ok());
        orders.context("this host has another release of Weft than the one that started the job")
    }

    /// Two launchers go wrong if a rank ends at once, as `hostname` or a missing program does.
    fn await_launcher(&self, rank: u32) {
        const LONGEST_WAIT: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };
        match self.launcher {
            // It dies of SIGPIPE if it passes the end of its input to a host that has finished.
            Launcher::Hydra if rank == 0 && self.streams.input == Input::None => {
                let _ = poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], Some(&LONGEST_WAIT));
            }
            // It waits for ever for a rank that ends before it has noted the pid, and gives no sign of that.
            Launcher::Prterun => thread::sleep(Duration::from_millis(50)),
            _ => {}
        }
    }

    fn obey(&self, rank: u32) -> Result<Infallible> {
        let found = self.layout.place(rank).zip(Executable::of_rank(&self.executables, rank));
        let ((host_number, local_rank, local_ranks), executable) =
            found.context("the launcher has started more ranks than it was asked to")?;
        self.await_launcher(rank);
        let (host, ranks) = (&self.layout.hosts()[host_number], self.layout.numbers().len() as u32);
        if let Some(when) = self.inspect_at.filter(|_| rank == 0) {
            // SAFETY: `weft rank` starts no thread.
            unsafe { crate::inspect::describe_own_job_at(when) }.context("cannot fork")?;
        }
        let plan = self.binding.plan(local_ranks)?;
        if let Some(report) = plan.report(local_rank, rank, host) {
            // One write, so that the lines of several ranks do not mix.
            io::stderr().write_all(format!("weft: {report}\n").as_bytes())?;
        }
        if let Some(cpus) = plan.cpus(local_rank) {
            sched_setaffinity(None, &cpus).context("cannot bind it")?;
        }
        env::set_current_dir(&self.directory)
            .with_context(|| format!("cannot enter {}", self.directory.display()))?;
        executable.check_directory()?;
        let mut command = executable.command();
        let position = Position { rank, ranks, local_rank, local_ranks };
        command.envs(position.variables(self.sets_open_mpi_variables)).env_remove(VARIABLE);
        let universe = self.universe_size.map(|size| size.to_string());
        command.env(Directory::UNIVERSE_VARIABLE, universe.unwrap_or_default());
        command.env(&self.for_spawned.0, &self.for_spawned.1);
        if self.keep_going && self.launcher == Launcher::Hydra {
            signals::ignore_hydras_notice();
        }
        if !self.streams.input.is_for(rank) {
            // A launcher may leave it a pipe that never ends.
            command.stdin(Stdio::null());
        }
        self.streams.redirect(Writer { rank, ranks, host, host_number })?;
        let error = executable.explain(command.exec());
        Err(error.context(format!("cannot run {}", executable.name.display())))
    }
}

/// Whether a variable is one that launchers or logins set for each process.
pub(in crate::launch) fn is_launchers(name: &OsStr) -> bool {
    let prefixes = ["PMI_", "PMIX_", "PRTE_", "OMPI_", "SLURM_", "SLURMD_", "SSH_"];
    name == "HOSTNAME"
        || name == "DISPLAY"
        || prefixes.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

/// Replaces this process with the program of the rank that the launcher started it as.
pub(crate) fn become_rank() -> Result<Infallible> {
    let orders = Orders::inherited().with_context(|| format!("a rank on {}", this_host()))?;
    let name = orders.launcher.rank_variable();
    let rank = env::var(name).ok().and_then(|rank| rank.parse().ok());
    let rank = rank.with_context(|| format!("the launcher did not give the rank in {name}"))?;
    orders.obey(rank).with_context(|| format!("rank {rank} on {}", this_host()))
}

/// Fails if Weft itself was taken for the site's launcher, as when a script of that name runs it.
pub(crate) fn ensure_not_handed_over() -> Result<()> {
    ensure!(
        env::var_os(VARIABLE).is_none(),
        "the site's launcher leads back to Weft's: give the real one's path in run.launcher"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_that_only_begins_like_a_launchers_is_the_users() {
        for name in ["PMI_RANK", "PMIX_RANK", "SLURM_JOB_ID", "SLURMD_NODENAME", "DISPLAY"] {
            assert!(is_launchers(OsStr::new(name)), "{name}");
        }
        for name in ["PMIN", "SLURMY", "HOSTNAMES", "DISPLAY_EVERY"] {
            assert!(!is_launchers(OsStr::new(name)), "{name}");
        }
    }
}
