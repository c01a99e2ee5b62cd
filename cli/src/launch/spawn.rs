//! Starts one rank's process.

use super::{Job, LAUNCHER_VARIABLE, binding, input, mpi_library, signals};
use anyhow::{Context, Result, bail};
use rustix::{
    fs::{Access, access},
    io::{Errno, FdFlags, fcntl_setfd},
    process::{self, Resource, Rlimit, Signal},
    thread::{CpuSet, sched_setaffinity},
};
use std::{
    env,
    ffi::{OsStr, OsString},
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

/// The launcher's descriptors for each rank: PMI, two pipes and a pidfd.
const DESCRIPTORS_PER_RANK: u64 = 4;
const SPARE_DESCRIPTORS: u64 = 32;
/// Set as Hydra sets it, so that a Fortran rank that is killed has lost none of its output.
const GFORTRAN_UNBUFFERED: &str = "GFORTRAN_UNBUFFERED_PRECONNECTED";

/// What all ranks of a job are started from.
pub(super) struct Spawner<'job> {
    job: &'job Job,
    program: PathBuf,
    env: Vec<(OsString, OsString)>,
    cpus: Vec<CpuSet>,
}

impl<'job> Spawner<'job> {
    pub(super) fn new(job: &'job Job) -> Result<Self> {
        let program = std::path::absolute(find_program(&job.program)?)?;
        if let Some(directory) = job.directory.as_ref().filter(|directory| !directory.is_dir()) {
            bail!("cannot run in {}: no such directory", directory.display());
        }
        raise_descriptor_limit(job.ranks.into())?;
        let mut env = job.sources.to_env();
        if env::var_os(GFORTRAN_UNBUFFERED).is_none() {
            env.push((GFORTRAN_UNBUFFERED.into(), "y".into()));
        }
        env.extend(job.env.iter().cloned());
        env.extend(mpi_library::environment(job.preload, &program, &job.env)?);
        env.push((LAUNCHER_VARIABLE.into(), std::process::id().to_string().into()));
        for name in ["PMI_SIZE", "MPI_LOCALNRANKS"] {
            env.push((name.into(), job.ranks.to_string().into()));
        }
        Ok(Self { job, program, env, cpus: binding::plan(job.bind, job.map, job.ranks) })
    }

    /// Returns the process, whose output is piped, and the launcher's end of its PMI socket.
    pub(super) fn spawn(&self, rank: u32) -> Result<(Child, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        let takes_input = rank == 0 && !self.job.capture;
        let mut command = Command::new(&self.program);
        command
            .arg0(&self.job.program)
            .args(&self.job.args)
            .envs(self.env.iter().map(|(name, value)| (name, value)))
            .envs(["PMI_RANK", "MPI_LOCALRANKID"].map(|name| (name, rank.to_string())))
            .env("PMI_FD", theirs.as_raw_fd().to_string())
            .stdin(if takes_input { input::for_first_rank()? } else { Stdio::null() })
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        if let Some(directory) = &self.job.directory {
            command.current_dir(directory);
        }
        let (launcher, cpus) = (process::getpid(), self.cpus.get(rank as usize).copied());
        let prepare = move || {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if process::getppid() != Some(launcher) {
                return Err(Errno::SRCH.into());
            }
            signals::restore_in_child();
            if let Some(cpus) = &cpus {
                sched_setaffinity(None, cpus)?;
            }
            Ok(fcntl_setfd(&theirs, FdFlags::empty())?)
        };
        // SAFETY: `prepare` only makes system calls.
        let child = unsafe { command.pre_exec(prepare) }.spawn();
        if child.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
            bail!("its interpreter does not exist (does the `#!` line end in CRLF?)");
        }
        Ok((child?, ours))
    }
}

/// Looks as a shell does, and then in the working directory, as other MPI launchers do.
fn find_program(name: &OsStr) -> Result<PathBuf> {
    let runnable = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    let (local, shown) = (Path::new(".").join(name), name.display());
    let is_bare = !name.as_bytes().contains(&b'/');
    let search_path = env::var_os("PATH").filter(|_| is_bare);
    let on_path = search_path.iter().flat_map(env::split_paths).map(|folder| folder.join(name));
    match on_path.chain([local.clone()]).find(runnable) {
        Some(path) => Ok(path),
        None if local.is_dir() => bail!("cannot run {shown}: it is a directory"),
        None if local.exists() => bail!("cannot run {shown}: it is not executable"),
        None if is_bare => bail!("cannot run {shown}: no such program on PATH"),
        None => bail!("cannot run {shown}: no such file"),
    }
}

/// Ranks inherit the new limit, which leaves each room for several connections to every peer.
fn raise_descriptor_limit(ranks: u64) -> Result<()> {
    let Rlimit { current, maximum } = process::getrlimit(Resource::Nofile);
    let ceiling = maximum.unwrap_or(u64::MAX);
    let inherited = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as u64;
    let needed = inherited + SPARE_DESCRIPTORS + DESCRIPTORS_PER_RANK * ranks;
    if needed > ceiling {
        bail!(
            "{ranks} ranks need {needed} open files, and the limit is {ceiling}: raise `ulimit -Hn`"
        );
    }
    let current = current.map(|current| current.max(ceiling.min(inherited + 1024 + 16 * ranks)));
    process::setrlimit(Resource::Nofile, Rlimit { current, maximum })
        .context("cannot raise the limit on open files")
}
