//! What Weft needs from the program that started the job.

use super::{
    names::NameService,
    spawn::{Launch, SpawnOrders, spawn_error},
};
use crate::Result;
use std::os::fd::RawFd;

/// A process's place in its job.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement {
    /// This process, in `0..size`.
    pub rank: u32,
    /// The number of ranks.
    pub size: u32,
    /// Stands for this host's own identity, to simulate several hosts.
    pub host_id: Option<[u8; 16]>,
    /// The process that started this host's ranks, or 0 if it is unknown.
    pub launcher_pid: u32,
    /// Every rank is on this host.
    pub loopback_only: bool,
    /// How many CPUs all the ranks have between them, if they are on one host and that is known.
    pub cpus: Option<u32>,
    /// The launcher sends [`Event::RankEnded`], and has a final barrier that spares dead ranks.
    pub reports_deaths: bool,
    /// Another job has spawned this one on its own CPUs.
    pub is_spawned: bool,
}

/// News from the launcher.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A rank has ended without finalizing.
    RankEnded {
        /// The rank that ended.
        rank: u32,
        /// How, worded to follow "rank N": `was killed by signal 9 (SIGKILL)`.
        cause: String,
    },
    /// Every rank has entered the final barrier, or has ended.
    FinalBarrierDone,
    /// The launcher is gone or has broken the protocol. No event follows.
    LauncherLost(String),
}

/// A launcher: a store of one record per rank.
pub trait Launcher: Send {
    /// Where this process stands.
    fn placement(&self) -> Placement;

    /// Publishes this rank's record and waits until every rank has. Called once.
    fn exchange(&mut self, record: &[u8]) -> Result<()>;

    /// The record of another rank. Works during the final barrier too.
    fn fetch(&mut self, rank: u32) -> Result<Vec<u8>>;

    /// Equal for ranks on one node, if the launcher says so without being asked for each rank. It
    /// tells all ranks the same.
    fn node(&mut self, _rank: u32) -> Option<u64> {
        None
    }

    /// Enters the final barrier without waiting: [`Event::FinalBarrierDone`] tells its end. Only
    /// a launcher that [reports deaths](Placement::reports_deaths) has one.
    fn enter_final_barrier(&mut self) -> Result<()> {
        Err(super::launcher_error("this launcher has no final barrier"))
    }

    /// Which of the job's programs this rank runs, if the launcher says.
    fn application(&mut self) -> Option<u32> {
        None
    }

    /// Begins to start a new job.
    fn spawn(&mut self, _orders: SpawnOrders) -> Result<Launch> {
        Err(spawn_error("this launcher cannot spawn"))
    }

    /// The port in the orders that this job was spawned by, if it was.
    fn parent_port(&mut self) -> Option<String> {
        None
    }

    /// How many ranks can usefully run in all, if the launcher says.
    fn universe_size(&mut self) -> Option<u32> {
        None
    }

    /// The launcher's own published names, if it keeps any.
    fn names(&mut self) -> Option<&mut dyn NameService> {
        None
    }

    /// Takes the events so far. Never blocks.
    fn poll(&mut self) -> Vec<Event> {
        Vec::new()
    }

    /// Becomes readable when there are events. Always the same descriptor.
    fn wait_fd(&self) -> Option<RawFd> {
        None
    }

    /// Whether events are waiting that `wait_fd` does not show.
    fn has_events(&self) -> bool {
        false
    }

    /// Tells the launcher that this rank has finalized.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    /// Asks the launcher to end the whole job. The process exits next.
    fn abort(&mut self, _code: i32) {}
}
