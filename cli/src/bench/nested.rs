//! A measuring job among the ranks that a launcher started.
//!
//! A launcher serves each process one job, and every contender and pass needs a fresh one. So the
//! [`Control`] job stands in for the launcher.

use super::{
    Contender,
    control::Control,
    deadline::{Armed, Deadline},
};
use anyhow::Result;
use std::{os::fd::RawFd, sync::Arc, time::Duration};
use weft_pml::{
    Error, ErrorKind, Rank, Weft,
    tools::{Event, Launcher, Placement},
};

pub(super) struct NestedJob<'control> {
    control: &'control Control,
    weft: Weft,
    deadline: Arc<Deadline>,
}

impl<'control> NestedJob<'control> {
    /// Every rank must call it.
    pub(super) fn start(control: &'control Arc<Control>, contender: &Contender) -> Result<Self> {
        let deadline = Arc::new(Deadline::new()?);
        let launcher = StandIn {
            control: control.clone(),
            deadline: deadline.clone(),
            records: Vec::new(),
            event: None,
        };
        let weft = contender.flags.builder().launcher(Box::new(launcher)).init()?;
        Ok(Self { control, weft, deadline })
    }

    pub(super) fn weft(&self) -> &Weft {
        &self.weft
    }

    /// The transport that reaches `peer`, or why none does.
    pub(super) fn route(&self, peer: Rank) -> Result<Result<String, String>> {
        let route = self.weft.route(peer)?;
        let opened = route.candidates.iter().filter(|it| !it.module.is_empty());
        let mut reasons: Vec<_> = opened
            .filter_map(|it| Some(format!("{}: {}", it.transport, it.lost_because.as_ref()?)))
            .collect();
        reasons.dedup();
        Ok(route.transport().map(str::to_owned).ok_or_else(|| reasons.join("; ")))
    }

    /// Has `peer` fail if the result lives for `--timeout` beyond the `allowance`.
    pub(super) fn limit(&self, peer: Rank, allowance: Duration) -> Result<Armed<'_>> {
        self.deadline.arm(peer, allowance.saturating_add(self.control.timeout()))
    }

    /// Waits for all ranks, by way of no link that is being measured.
    pub(super) fn barrier(&self) -> Result<()> {
        self.control.barrier(Some(&self.weft))
    }

    pub(super) fn finish(self) -> Result<()> {
        // The final barrier blocks, so no peer may still need an answer by then.
        self.barrier()?;
        Ok(self.weft.finalize()?)
    }
}

struct StandIn {
    control: Arc<Control>,
    deadline: Arc<Deadline>,
    records: Vec<Vec<u8>>,
    event: Option<Event>,
}

fn launcher_error(error: anyhow::Error) -> Error {
    Error::new(ErrorKind::Launcher, format!("{error:#}"))
}

impl Launcher for StandIn {
    fn placement(&self) -> Placement {
        // So finalize uses our barrier, and needs no link: some pairs may have none.
        Placement { reports_deaths: true, ..self.control.placement() }
    }

    fn exchange(&mut self, record: &[u8]) -> weft_pml::Result<()> {
        self.records = self.control.share(&record.to_vec()).map_err(launcher_error)?;
        Ok(())
    }

    fn fetch(&mut self, rank: u32) -> weft_pml::Result<Vec<u8>> {
        Ok(self.records[rank as usize].clone())
    }

    fn enter_final_barrier(&mut self) -> weft_pml::Result<()> {
        self.control.barrier(None).map_err(launcher_error)?;
        self.event = Some(Event::FinalBarrierDone);
        Ok(())
    }

    fn poll(&mut self) -> Vec<Event> {
        self.event.take().into_iter().chain(self.deadline.take_event()).collect()
    }

    fn wait_fd(&self) -> Option<RawFd> {
        Some(self.deadline.fd())
    }

    fn has_events(&self) -> bool {
        self.event.is_some()
    }
}
