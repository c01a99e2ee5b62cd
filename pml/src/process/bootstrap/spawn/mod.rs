//! Starting a new job: the launcher's half of spawning.
//!
//! Read [`SpawnOrders`], which is what a launcher is given, and [`Spawned`].

pub(super) mod own;
mod program;

pub use own::SpawnChannel;
pub use program::{FoundProgram, Program, is_runnable};

use super::Directory;
use crate::{Error, ErrorKind, Result, traps::Masked};
use serde::{Deserialize, Serialize};
use std::{env, ffi::OsString};

/// All that a launcher must know to start a job. It holds a secret, and so has no `Debug`.
#[derive(Serialize, Deserialize)]
pub struct SpawnOrders {
    /// Each takes the next ranks, and its place here is their `MPI_APPNUM`.
    pub programs: Vec<FoundProgram>,
    /// That of the process that spawns, which holds its job's settings too.
    pub environment: Vec<(OsString, OsString)>,
    /// The name of the port at which that process waits.
    pub port: String,
    /// That process's `MPI_UNIVERSE_SIZE`.
    pub universe_size: Option<u32>,
    /// That process's transports use loopback alone.
    pub loopback_only: bool,
}

/// The part of a launch that may take long. It runs while the launcher is free for other threads.
pub(super) type Launch = Box<dyn FnOnce() -> Result<Spawned>>;

/// A job that has been started. Dropping this does nothing to the job.
#[derive(Debug, Default)]
pub struct Spawned(Option<own::Report>);

impl Spawned {
    /// How the job ended, if it has and the launcher tells: `its rank 1 exited with status 3`.
    /// Never blocks.
    pub fn ending(&mut self) -> Option<String> {
        self.0.as_mut()?.ending()
    }
}

impl Directory {
    /// Starts one new job of all the `programs`, whose ranks get `port` as their
    /// [`parent_port`](Self::parent_port). Returns once they have been started.
    pub fn spawn(&self, programs: &[Program], port: &str) -> Result<Spawned> {
        super::check_port(port).map_err(spawn_error)?;
        if programs.iter().all(|program| program.rank_count() == 0) {
            return Err(spawn_error("cannot spawn a job of no ranks"));
        }
        let orders = SpawnOrders {
            programs: programs.iter().map(Program::find).collect::<Result<_>>()?,
            environment: env::vars_os().collect(),
            port: port.into(),
            universe_size: self.universe_size(),
            loopback_only: self.loopback_only(),
        };
        let launch = self.call(|launcher| launcher.spawn(orders))?;
        let _masked = Masked::new();
        launch()
    }

    /// The name of the port at which the job that spawned this one waits, if one did.
    pub fn parent_port(&self) -> Option<String> {
        self.call(|launcher| launcher.parent_port())
    }

    /// Holds [`Self::universe_size`] for a rank of a job that `weft run` has handed over.
    pub const UNIVERSE_VARIABLE: &str = "_WEFT_UNIVERSE_SIZE";

    /// How many ranks can usefully run in all, this job's among them, if that is known.
    pub fn universe_size(&self) -> Option<u32> {
        match env::var(Self::UNIVERSE_VARIABLE) {
            Ok(given) => given.parse().ok(),
            Err(_) => self.call(|launcher| launcher.universe_size()),
        }
    }
}

pub(super) fn spawn_error(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Spawn, message)
}
