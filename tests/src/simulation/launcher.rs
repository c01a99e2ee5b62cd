//! A launcher for ranks that share a process.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};
use weft_pml::{
    Error, ErrorKind, Result,
    tools::{Event, Launcher, Placement},
};

/// What the ranks of one job have published. Only those that a test starts exist, so the job may
/// be of any size. Rank 0 must start first, and none may talk before all have started.
#[derive(Clone, Default)]
pub struct Noticeboard(Arc<Mutex<Notices>>);

#[derive(Default)]
struct Notices {
    records: HashMap<u32, Vec<u8>>,
    in_final_barrier: usize,
    /// Each rank's, unless all are on this one.
    hosts: Vec<u32>,
}

impl Noticeboard {
    /// For a job whose ranks pretend to be on these hosts.
    pub fn of_hosts(hosts: impl IntoIterator<Item = u32>) -> Self {
        let hosts = hosts.into_iter().collect();
        Self(Arc::new(Mutex::new(Notices { hosts, ..Notices::default() })))
    }

    /// The launcher of one rank.
    pub fn launcher(&self, rank: u32, size: u32) -> Box<dyn Launcher> {
        // No rank dies here. The final barrier is thus the board's, which knows who exists.
        let known = Placement { rank, size, reports_deaths: true, ..Placement::default() };
        let host = self.0.lock().expect("no rank has panicked").hosts.get(rank as usize).copied();
        let host_id = host.map(|host| u128::from(host).to_le_bytes());
        let placement = Placement { host_id, loopback_only: host.is_none(), ..known };
        Box::new(InProcess { board: self.clone(), placement, waiting: false })
    }
}

struct InProcess {
    board: Noticeboard,
    placement: Placement,
    waiting: bool,
}

impl InProcess {
    fn notices(&self) -> std::sync::MutexGuard<'_, Notices> {
        self.board.0.lock().expect("no rank has panicked")
    }
}

impl Launcher for InProcess {
    fn placement(&self) -> Placement {
        self.placement
    }

    fn exchange(&mut self, record: &[u8]) -> Result<()> {
        self.notices().records.insert(self.placement.rank, record.to_vec());
        Ok(())
    }

    fn fetch(&mut self, rank: u32) -> Result<Vec<u8>> {
        let record = self.notices().records.get(&rank).cloned();
        record.ok_or_else(|| Error::new(ErrorKind::Launcher, format!("rank {rank} never started")))
    }

    fn node(&mut self, rank: u32) -> Option<u64> {
        self.notices().hosts.get(rank as usize).map(|&host| host.into())
    }

    fn enter_final_barrier(&mut self) -> Result<()> {
        self.notices().in_final_barrier += 1;
        self.waiting = true;
        Ok(())
    }

    fn poll(&mut self) -> Vec<Event> {
        let done = self.has_events();
        self.waiting &= !done;
        done.then_some(Event::FinalBarrierDone).into_iter().collect()
    }

    fn has_events(&self) -> bool {
        let notices = self.notices();
        self.waiting && notices.in_final_barrier == notices.records.len()
    }
}
