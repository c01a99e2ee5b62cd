//! `weft keep`: what another launcher starts in place of each rank of a spawned job.
//!
//! It runs the rank as its child. If the job fails before it has connected, that is an error of the
//! process that spawns, and the launcher sees no failure. Afterwards the keeper ends as its rank does.

use super::{ParentOptions, adopt_environment, job_of};
use crate::launch::{
    Failure,
    handover::is_launchers,
    hosts::this_host,
    signals::{self, Signals},
    spawn::end_with_launcher,
    streams::Writer,
};
use anyhow::{Context, Result};
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, getpid, pidfd_open, setrlimit};
use std::{
    env,
    ffi::OsStr,
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::{CommandExt, ExitStatusExt},
    },
    process::{Child, ExitCode, ExitStatus, Stdio},
};
use weft_pml::tools::{Directory, ParentLine, Seat, SpawnOrders, Verdict};

pub(crate) fn keep_rank() -> Result<ExitCode> {
    let (seat, host) = (Seat::take()?, this_host());
    let rank = seat.rank();
    match ParentLine::call(&seat) {
        Ok((parent, orders)) => {
            if let Some(status) = watch(parent, start(&seat, orders, &host), rank, &host)? {
                return Ok(end_as(status));
            }
        }
        Err(error) => eprintln!("weft: spawned rank {rank} on {host} has no orders: {error}"),
    }
    seat.vacate();
    Ok(ExitCode::SUCCESS)
}

/// Waits for the rank's end, and gives its status unless its job has been given up.
fn watch(
    mut parent: ParentLine,
    started: Result<(Child, OwnedFd)>,
    rank: u32,
    host: &str,
) -> Result<Option<ExitStatus>> {
    let (mut child, exit) = match started {
        Ok(started) => started,
        Err(error) => {
            parent.report_end(&format!("its rank {rank} cannot start on {host}: {error:#}"));
            return Ok(None);
        }
    };
    let verdict = match parent.verdict_before(exit.as_fd()) {
        Some(verdict) => verdict,
        None => {
            let failure = Failure::from_status(rank, child.wait()?);
            let failure = failure.unwrap_or(Failure::new(rank, "exited with status 0"));
            parent.report_end(&format!("its {failure} on {host}"))
        }
    };
    if verdict == Verdict::GivenUp {
        child.kill()?;
    }
    Ok(Some(child.wait()?).filter(|_| verdict == Verdict::Connected))
}

/// Gives the rank's process, and a descriptor that shows its exit.
fn start(seat: &Seat, orders: SpawnOrders, host: &str) -> Result<(Child, OwnedFd)> {
    let is_own =
        |name: &OsStr| is_launchers(name) || name.as_encoded_bytes().starts_with(b"MPI_LOCAL");
    let parents = orders.environment.iter().filter(|pair| !is_own(&pair.0)).cloned();
    // SAFETY: this process has one thread.
    unsafe {
        adopt_environment(env::vars_os().filter(|it| is_own(&it.0)).chain(parents).collect())
    };
    let universe = orders.universe_size.map(|size| size.to_string());
    let (job, rank) = (job_of(orders, ParentOptions::from_env()?)?, seat.rank());
    let executable = job.executable_of(rank)?;
    executable.check_directory()?;
    job.streams.redirect(Writer { rank, ranks: job.ranks(), host, host_number: 0 })?;

    let mut command = executable.command();
    command.env(Directory::UNIVERSE_VARIABLE, universe.unwrap_or_default());
    command.envs(seat.variable()).stdin(Stdio::null());
    if job.keep_going {
        signals::ignore_hydras_notice();
    }
    // Launchers signal the whole process group, so the rank gets its own copy and decides.
    std::mem::forget(Signals::catch()?);
    let keeper = getpid();
    let prepare = move || {
        signals::restore_in_child();
        end_with_launcher(keeper)
    };
    // SAFETY: `prepare` only makes system calls.
    let child = unsafe { command.pre_exec(prepare) }.spawn();
    let child = child.map_err(|error| executable.explain(error));
    let child = child.with_context(|| format!("cannot run {}", executable.name.display()))?;
    let exit = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
    Ok((child, exit))
}

/// Launchers treat a death by a signal unlike an exit status, so this dies by the same.
fn end_as(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        // The rank's core file must not be replaced by this process's.
        let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    Failure::from_status(0, status).map_or(0, |failure| failure.code).into()
}
