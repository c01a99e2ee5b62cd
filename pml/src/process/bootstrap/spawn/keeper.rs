//! Spawning through another launcher, which starts a *keeper*, `weft keep`, in each rank's place.
//!
//! The launcher is told only how many to start, where, and the port's name. A keeper calls that
//! port for the [`SpawnOrders`], and runs its rank as a child. So no word of the user's has to fit
//! the launcher's protocol, and a rank that ends before it has connected is noticed.

use super::{
    super::{launcher_error, pmi::Pmi, pmix},
    SpawnOrders, Spawned, Watch, own, spawn_error,
};
use crate::Result;
use std::{env, path::PathBuf};

/// What a launcher is asked to start.
pub(in super::super) struct KeeperJob {
    pub(in super::super) weft: PathBuf,
    /// So many keepers on that host, or where the launcher likes, in the order of their ranks.
    pub(in super::super) runs: Vec<(Option<String>, u32)>,
}

impl KeeperJob {
    pub(in super::super) fn of(orders: &SpawnOrders) -> Result<Self> {
        let mut runs: Vec<(Option<String>, u32)> = Vec::new();
        for program in &orders.programs {
            let slots = program.hosts.iter().map(|(host, slots)| (Some(host), *slots)).cycle();
            let mut left = program.ranks;
            for (host, slots) in slots.chain([(None, left)]) {
                let count = slots.min(left);
                match runs.last_mut() {
                    _ if count == 0 => break,
                    Some(last) if last.0.as_ref() == host => last.1 += count,
                    _ => runs.push((host.cloned(), count)),
                }
                left -= count;
            }
        }
        Ok(Self { weft: own::find_weft()?, runs })
    }
}

/// For a launcher that has been given the keepers already.
pub(in super::super) fn launched(orders: SpawnOrders) -> Spawned {
    Spawned(Watch::Keepers(orders))
}

/// A keeper's place in the launcher's job, which its rank takes over.
pub struct Seat {
    rank: u32,
    port: String,
    /// There is none under PMIx.
    pmi: Option<Pmi>,
}

impl Seat {
    /// The subcommand of `weft` that is a keeper.
    pub const SUBCOMMAND: &str = "keep";

    /// Reads what the launcher has given this process.
    pub fn take() -> Result<Self> {
        let number = |name| {
            let number = env::var(name).ok().and_then(|text| text.parse().ok());
            number.ok_or_else(|| launcher_error(format!("the launcher did not set {name}")))
        };
        if let Ok(port) = env::var(pmix::PORT_VARIABLE) {
            return Ok(Self { rank: number("PMIX_RANK")?, port, pmi: None });
        }
        let (fd, rank, size) = (number("PMI_FD")?, number("PMI_RANK")?, number("PMI_SIZE")?);
        let (pmi, port) = Pmi::share(fd, rank, size)?;
        let port = port.ok_or_else(|| spawn_error("the launcher did not pass the port on"))?;
        Ok(Self { rank, port, pmi: Some(pmi) })
    }

    /// The rank that this process keeps.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    pub(crate) fn port(&self) -> &str {
        &self.port
    }

    /// The variable, if any, by which the rank finds its parent's port.
    pub fn variable(&self) -> Option<(&'static str, String)> {
        self.pmi.is_none().then(|| pmix::Kept::variable(&self.port))
    }

    /// Leaves the job in good order for a rank that has ended and not done so. The launcher would
    /// otherwise end the job that spawned this one too.
    pub fn vacate(self) {
        match self.pmi {
            Some(pmi) => pmi.vacate(),
            None => pmix::vacate(),
        }
    }
}
