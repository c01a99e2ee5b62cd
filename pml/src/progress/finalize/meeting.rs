//! Runs the [`Barrier`] over ordinary messages, which every transport and matching mode carries.

use super::barrier::{Barrier, Report};
use crate::{
    Error, ErrorKind, Mode, Rank, Result, Tag, buffer::Buffer, engine::Engine, protocol::Addressed,
    request::RequestId,
};
use std::collections::BTreeSet;

/// It lends its buffers to requests, so it must last until the engine is closed.
pub(super) struct Meeting {
    barrier: Barrier,
    inbox: Vec<u8>,
    receive: Option<RequestId>,
    /// Each report on its way, with its destination and its bytes.
    sends: Vec<(RequestId, u32, Vec<u8>)>,
    /// Per contact, a receive that nothing matches. Its failure wakes this thread at a death.
    watches: Vec<(RequestId, u32)>,
    watched: BTreeSet<u32>,
    /// How many of the engine's dead peers the barrier has been told of.
    deaths_seen: usize,
}

impl Meeting {
    pub(super) fn new(rank: u32, size: u32) -> Self {
        Self {
            barrier: Barrier::enter(rank, size),
            inbox: vec![0; Report::MAX_LEN],
            receive: None,
            sends: Vec::new(),
            watches: Vec::new(),
            watched: BTreeSet::new(),
            deaths_seen: 0,
        }
    }

    /// Acts on what has happened. Gives the requests to wait for, or `None` once it is over.
    pub(super) fn advance(&mut self, engine: &mut Engine) -> Result<Option<Vec<RequestId>>> {
        self.take_reports(engine)?;
        self.take_losses(engine);
        for rank in self.barrier.advance() {
            self.tell(engine, rank)?;
        }
        if self.barrier.is_over() && self.sends.is_empty() {
            return Ok(None);
        }
        let sends = self.sends.iter().map(|send| send.0);
        Ok(Some(
            self.watches.iter().map(|watch| watch.0).chain(sends).chain(self.receive).collect(),
        ))
    }

    /// The first death that this rank has seen or heard of.
    pub(super) fn death(&self) -> Option<Error> {
        self.barrier.death().map(|death| Error::new(ErrorKind::PeerFailed, death))
    }

    fn take_reports(&mut self, engine: &mut Engine) -> Result<()> {
        loop {
            let receive = match self.receive {
                Some(receive) => receive,
                None => {
                    let inbox = Buffer::bytes(self.inbox.as_mut_ptr(), self.inbox.len());
                    let slot = engine.post_receive(address(Rank::ANY, Rank::ANY.0), inbox)?;
                    *self.receive.insert(engine.core.requests.id(slot))
                }
            };
            let Some(status) = engine.core.collect(receive.slot()) else { return Ok(()) };
            self.receive = None;
            let Rank(from) = status.source;
            match status.error {
                // Its sender has died, which shows as a loss.
                Some(error) if error.kind() == ErrorKind::PeerFailed => {}
                Some(error) => return Err(error),
                None if !engine.core.is_other_rank(from) => {}
                None => match Report::decode(&self.inbox[..status.delivered]) {
                    Some(report) => self.barrier.hear(from, report),
                    None => engine.core.reject(from, "a garbled report in finalize"),
                },
            }
        }
    }

    fn take_losses(&mut self, engine: &mut Engine) {
        let core = &mut engine.core;
        let mut lose = |rank, error: Option<Error>| {
            if let Some(error) = error {
                let is_death = error.kind() != ErrorKind::Unreachable;
                self.barrier.lose(rank, is_death.then(|| error.to_string()));
            }
        };
        while let Some(&rank) = core.dead.get(self.deaths_seen) {
            lose(rank, core.peer(rank).failure.clone());
            self.deaths_seen += 1;
        }
        let mut is_pending = |request: RequestId, rank| {
            core.collect(request.slot()).map(|status| lose(rank, status.error)).is_none()
        };
        self.sends.retain(|&(send, rank, _)| is_pending(send, rank));
        self.watches.retain(|&(watch, rank)| is_pending(watch, rank));
    }

    fn tell(&mut self, engine: &mut Engine, rank: u32) -> Result<()> {
        // As a send, this bears our rank as its source. As a receive, it thus matches nothing.
        let address = address(Rank(engine.core.rank), rank);
        if self.watched.insert(rank) {
            let slot = engine.post_receive(address, Buffer::empty())?;
            self.watches.push((engine.core.requests.id(slot), rank));
        }
        let mut bytes = self.barrier.report().encode();
        let buffer = Buffer::bytes(bytes.as_mut_ptr(), bytes.len());
        let slot = engine.start_send(address, buffer, Mode::Standard, false)?;
        self.sends.push((engine.core.requests.id(slot), rank, bytes));
        Ok(())
    }
}

fn address(source: Rank, peer: u32) -> Addressed {
    Addressed::among_all(source, Tag::FINALIZE, peer)
}
