//! The job of a process that no launcher started.

use super::{Launcher, Placement, launcher_error};
use crate::Result;

#[derive(Default)]
pub(super) struct Alone {
    on_network: bool,
}

impl Alone {
    pub(super) fn on_network() -> Self {
        Self { on_network: true }
    }
}

impl Launcher for Alone {
    fn placement(&self) -> Placement {
        Placement { size: 1, loopback_only: !self.on_network, ..Placement::default() }
    }

    fn exchange(&mut self, _record: &[u8]) -> Result<()> {
        Ok(())
    }

    fn fetch(&mut self, rank: u32) -> Result<Vec<u8>> {
        Err(launcher_error(format!("rank {rank} has published nothing")))
    }
}
