//! The jobs that ranks spawn.
//!
//! Each has a launcher to itself, `weft spawned`, so that its failures are its own. The launcher
//! above keeps those in [`SpawnedJobs`], and hands its options down as [`ParentOptions`]. The
//! orders come straight from the rank, over a socket that it has passed up through PMI.
//!
//! Under Hydra or a PMIx launcher there is a [`keeper`] for each rank instead.

mod jobs;
mod keeper;

pub(super) use jobs::{SPAWNED, SpawnedJobs};
pub(crate) use keeper::keep_rank;

use super::{
    Binding, Input, Interrupted, Job, Outcome, Preload, Program, Streams, Universe,
    hosts::is_this_host,
};
use anyhow::{Context, Result, bail};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use rustix::stdio;
use serde::{Deserialize, Serialize};
use std::{
    cell::RefCell, env, ffi::OsString, fs::File, path::Path, process::ExitCode, time::Duration,
};
use weft_pml::tools::{FoundProgram, SpawnChannel, SpawnOrders};

/// Holds [`ParentOptions`].
const VARIABLE: &str = "_WEFT_PARENT_JOB";

/// The options that a spawned job takes from its parent's launcher.
#[derive(Serialize, Deserialize)]
struct ParentOptions {
    keep_going: bool,
    binding: Binding,
    streams: Streams,
    /// Where the paths of the streams' files begin, if not in the launcher's working directory.
    directory: Option<OsString>,
    sets_open_mpi_variables: bool,
    preload: Preload,
    grace: Duration,
}

impl ParentOptions {
    fn of(job: &Job) -> Self {
        Self {
            keep_going: job.keep_going,
            binding: job.binding.loosened(),
            streams: Streams { input: Input::None, appends: true, ..job.streams.clone() },
            directory: None,
            sets_open_mpi_variables: job.sets_open_mpi_variables,
            preload: job.preload,
            grace: job.grace,
        }
    }

    fn enter_directory(&self) -> Result<()> {
        let Some(directory) = &self.directory else { return Ok(()) };
        env::set_current_dir(directory)
            .with_context(|| format!("cannot enter {}", directory.display()))
    }

    fn encode(&self) -> Result<String> {
        Ok(URL_SAFE_NO_PAD.encode(postcard::to_allocvec(self)?))
    }

    /// A process that no `weft` has started hands down the defaults.
    fn from_env() -> Result<Self> {
        let Ok(text) = env::var(VARIABLE) else { return Ok(Self::of(&Job::new(Vec::new()))) };
        let options = URL_SAFE_NO_PAD.decode(text).ok().map(|bytes| postcard::from_bytes(&bytes));
        options.and_then(Result::ok).context("`weft` has been replaced since the job began")
    }
}

/// The variable by which a rank of a job that is handed over passes `job`'s options on.
pub(super) fn hand_down(job: &Job) -> Result<(String, String)> {
    let mut options = ParentOptions::of(job);
    // The site's launcher tags the lines.
    options.streams.tag = None;
    if job.streams.files.iter().any(Option::is_some) {
        options.directory = Some(env::current_dir()?.into());
    }
    Ok((VARIABLE.into(), options.encode()?))
}

/// The process that spawned a job, as that job's launcher sees it.
pub(crate) struct Parent {
    pub(super) port: String,
    /// Names the job in messages.
    pub(super) label: String,
    /// Until the job's end has been reported.
    channel: RefCell<Option<SpawnChannel>>,
}

impl Parent {
    pub(super) fn report_start(&self) {
        self.channel.borrow().iter().for_each(SpawnChannel::report_start);
    }

    /// Only the first call counts.
    pub(super) fn report_end(&self, outcome: &Outcome) {
        let Some(channel) = self.channel.take() else { return };
        channel.report_end(&match outcome.failures.first() {
            Some(failure) => format!("its {failure}"),
            None => "all its ranks have ended".into(),
        });
    }
}

/// Runs the job that the process at the other end of the standard input orders.
pub(crate) fn run_spawned() -> Result<ExitCode> {
    // SAFETY: nothing here has opened a descriptor yet. One that is inherited from a rank, such as
    // a transport's socket, would hide that rank's death.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    let channel = SpawnChannel::new(stdio::stdin().try_clone_to_owned()?);
    stdio::dup2_stdin(File::open("/dev/null")?)?;
    let ordered = channel.orders().map_err(Into::into).and_then(prepare);
    let (mut job, port, label) = match ordered {
        Ok(ordered) => ordered,
        Err(error) => return Ok(refuse(channel, &error)),
    };
    job.parent = Some(Parent { port, label, channel: Some(channel).into() });
    match (job.run(), job.parent.and_then(|parent| parent.channel.take())) {
        (Ok(outcome), _) => Ok(outcome.code().into()),
        (Err(error), Some(channel)) => Ok(refuse(channel, &error)),
        // Whoever sent the signal knows of it.
        (Err(error), None) => Ok(error.downcast::<Interrupted>()?.code().into()),
    }
}

/// A job that cannot start is an error of the rank that ordered it, and no failed job.
fn refuse(channel: SpawnChannel, error: &anyhow::Error) -> ExitCode {
    channel.report_end(&format!("{error:#}"));
    ExitCode::SUCCESS
}

/// The job, its parent's port, and its label.
fn prepare(orders: SpawnOrders) -> Result<(Job, String, String)> {
    let mut hosts = orders.programs.iter().flat_map(|program| &program.hosts);
    if let Some((host, _)) = hosts.find(|(host, _)| !is_this_host(host)) {
        bail!(
            "the hint host names {host}, and only Hydra and prterun spawn on other hosts: start \
             the job under one of them, or give `mpiexec` the hosts and `--universe-size`"
        );
    }
    let options = ParentOptions::from_env()?;
    // SAFETY: this process has one thread so far.
    unsafe { adopt_environment(orders.environment.clone()) };
    let first = orders.programs.first().and_then(|it| Path::new(&it.path).file_name());
    let label = format!("in the spawned job of {}", first.unwrap_or_default().display());
    let port = orders.port.clone();
    Ok((job_of(orders, options)?, port, label))
}

/// Replaces this process's variables.
///
/// # Safety
///
/// It must have only one thread.
unsafe fn adopt_environment(variables: Vec<(OsString, OsString)>) {
    let settable = variables.iter().filter(|pair| !pair.0.as_encoded_bytes().contains(&b'='));
    // SAFETY: no other thread reads them meanwhile.
    unsafe {
        libc::clearenv();
        settable.for_each(|(name, value)| env::set_var(name, value));
    }
}

fn job_of(orders: SpawnOrders, options: ParentOptions) -> Result<Job> {
    options.enter_directory()?;
    let ParentOptions {
        keep_going, binding, streams, sets_open_mpi_variables, preload, grace, ..
    } = options;
    let program = |found: FoundProgram| Program {
        ranks: found.ranks,
        name: found.path,
        args: found.args,
        env: found.variables,
        directory: Some(found.directory.into()),
        ..Program::default()
    };
    Ok(Job {
        keep_going,
        beyond_loopback: !orders.loopback_only,
        binding,
        streams,
        sets_open_mpi_variables,
        preload,
        grace,
        universe: orders.universe_size.map_or(Universe::Infinite, Universe::Slots),
        ..Job::new(orders.programs.into_iter().map(program).collect())
    })
}
