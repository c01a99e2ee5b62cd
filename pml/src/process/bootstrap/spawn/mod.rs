//! Starting a new job: the launcher's half of spawning.
//!
//! Read [`SpawnOrders`], which is what a launcher is given, and [`Spawned`].

pub(super) mod keeper;
pub(super) mod own;
mod program;

pub(super) use keeper::KeeperJob;
pub use keeper::Seat;
pub use own::SpawnChannel;
pub use program::{FoundProgram, Program, is_host_name, is_runnable};

use super::Directory;
use crate::{Error, ErrorKind, Result, traps::Masked};
use serde::{Deserialize, Serialize};
use std::{env, ffi::OsString, fmt};

/// Other launchers would try to start any number.
const MAX_RANKS: u32 = 16_384;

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

impl SpawnOrders {
    /// How many ranks the new job has.
    pub(crate) fn ranks(&self) -> u32 {
        self.programs.iter().map(|program| program.ranks).sum()
    }
}

/// The part of a launch that may take long. It runs while the launcher is free for other threads.
pub(super) type Launch = Box<dyn FnOnce() -> Result<Spawned>>;

/// A job that has been started. Dropping this does nothing to the job.
pub struct Spawned(Watch);

/// How the process that spawns hears of its job.
enum Watch {
    Launcher(own::Report),
    /// They will call its port for these.
    Keepers(SpawnOrders),
}

impl fmt::Debug for Spawned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spawned").finish_non_exhaustive()
    }
}

impl Spawned {
    /// How the job ended, if it has and the launcher tells: `its rank 1 exited with status 3`.
    /// Never blocks.
    pub fn ending(&mut self) -> Option<String> {
        match &mut self.0 {
            Watch::Launcher(report) => report.ending(),
            Watch::Keepers(_) => None,
        }
    }

    /// What the job's keepers wait for, if it has any.
    pub(crate) fn orders_for_keepers(&self) -> Option<&SpawnOrders> {
        match &self.0 {
            Watch::Launcher(_) => None,
            Watch::Keepers(orders) => Some(orders),
        }
    }
}

impl Directory {
    /// Starts one new job of all the `programs`, whose ranks get `port` as their
    /// [`parent_port`](Self::parent_port). Returns once they have been started.
    pub fn spawn(&self, programs: &[Program], port: &str) -> Result<Spawned> {
        super::check_port(port).map_err(spawn_error)?;
        match programs.iter().map(|program| u64::from(program.rank_count())).sum() {
            0 => return Err(spawn_error("cannot spawn a job of no ranks")),
            ranks if ranks > u64::from(MAX_RANKS) => {
                let why = format_args!("a job has 1 to {MAX_RANKS} ranks, not {ranks}");
                return Err(spawn_error(format_args!("cannot spawn: {why}")));
            }
            _ => {}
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

    /// Holds [`Self::universe_size`] for a rank that `weft` has prepared under another launcher.
    pub const UNIVERSE_VARIABLE: &str = "_WEFT_UNIVERSE_SIZE";

    /// How many ranks can usefully run in all, this job's among them, if that is known.
    pub fn universe_size(&self) -> Option<u32> {
        match env::var(Self::UNIVERSE_VARIABLE) {
            Ok(given) => given.parse().ok(),
            Err(_) => self.call(|launcher| launcher.universe_size()),
        }
    }
}

pub(super) fn spawn_error(message: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Spawn, message)
}
