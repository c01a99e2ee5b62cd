//! The job of a process that no launcher started.

use super::{
    Launcher, Placement, launcher_error,
    spawn::{Launch, SpawnOrders, own},
};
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

    fn spawn(&mut self, orders: SpawnOrders) -> Result<Launch> {
        Ok(Box::new(|| own::launch_here(orders)))
    }

    fn universe_size(&mut self) -> Option<u32> {
        let given = std::env::var("MPIEXEC_UNIVERSE_SIZE").unwrap_or_default().to_lowercase();
        match given.trim() {
            "" | "system" => Some(std::thread::available_parallelism().ok()?.get() as u32),
            size => size.parse().ok().filter(|&size| size > 0),
        }
    }
}
