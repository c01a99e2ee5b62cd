//! Runs the [`Barrier`] over ordinary messages, which every transport and matching mode carries.

use super::barrier::{Barrier, Report};
use crate::{
    Error, ErrorKind, Mode, Rank, Result, Tag,
    buffer::Buffer,
    process::{Addressed, Directory, PeerId, Roster},
    request::{Call, RequestId},
    worker::Worker,
};
use std::collections::BTreeSet;

/// It lends its buffers to requests, so it must last until the worker is closed.
pub(super) struct Meeting {
    barrier: Barrier,
    roster: Roster,
    inbox: Vec<u8>,
    receive: Option<RequestId>,
    /// Each report on its way, with its destination and its bytes.
    sends: Vec<(RequestId, u32, Vec<u8>)>,
    /// Per contact, a receive that nothing matches. Its failure wakes this thread at a death.
    watches: Vec<(RequestId, u32)>,
    watched: BTreeSet<u32>,
    /// How many of the worker's failed peers the barrier has been told of.
    failures_seen: usize,
}

impl Meeting {
    pub(super) fn new(directory: &Directory) -> Self {
        Self {
            barrier: Barrier::enter(directory.rank(), directory.size()),
            roster: directory.roster(),
            inbox: vec![0; Report::MAX_LEN],
            receive: None,
            sends: Vec::new(),
            watches: Vec::new(),
            watched: BTreeSet::new(),
            failures_seen: 0,
        }
    }

    /// Acts on what has happened. Gives the requests to wait for, or `None` once it is over.
    pub(super) fn advance(&mut self, worker: &mut Worker) -> Result<Option<Vec<RequestId>>> {
        self.take_reports(worker)?;
        self.take_losses(worker);
        for rank in self.barrier.advance() {
            self.tell(worker, rank)?;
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

    fn take_reports(&mut self, worker: &mut Worker) -> Result<()> {
        loop {
            let receive = match self.receive {
                Some(receive) => receive,
                None => {
                    let inbox = Buffer::bytes(self.inbox.as_mut_ptr(), self.inbox.len());
                    let slot = worker.post(address(Rank::ANY, PeerId::ANY), inbox)?;
                    *self.receive.insert(worker.requests().id(slot))
                }
            };
            let Some(status) = worker.requests().collect(receive.slot()) else { return Ok(()) };
            self.receive = None;
            let (from, peer) = (status.source.0, PeerId::of_rank(status.source.0));
            match status.error {
                // Its sender has died, which shows as a loss.
                Some(error) if error.kind() == ErrorKind::PeerFailed => {}
                Some(error) => return Err(error),
                None if !self.roster.is_other(peer) => {}
                None => match Report::decode(&self.inbox[..status.delivered]) {
                    Some(report) => self.barrier.hear(from, report),
                    None => {
                        worker.fail_peer(peer, peer.failed("it sent a garbled report in finalize"))
                    }
                },
            }
        }
    }

    fn take_losses(&mut self, worker: &mut Worker) {
        let mut lose = |rank, error: &Error| {
            let is_death = error.kind() != ErrorKind::Unreachable;
            self.barrier.lose(rank, is_death.then(|| error.to_string()));
        };
        let seen = std::mem::replace(&mut self.failures_seen, worker.failures().count());
        for (peer, error) in worker.failures().since(seen).filter(|it| !self.roster.is_later(it.0))
        {
            lose(peer.world_rank(), error);
        }
        let mut is_pending = |request: RequestId, rank| {
            let status = worker.requests().collect(request.slot());
            status.map(|status| status.error.inspect(|error| lose(rank, error))).is_none()
        };
        self.sends.retain(|&(send, rank, _)| is_pending(send, rank));
        self.watches.retain(|&(watch, rank)| is_pending(watch, rank));
    }

    fn tell(&mut self, worker: &mut Worker, rank: u32) -> Result<()> {
        // As a send, this bears our rank as its source. As a receive, it thus matches nothing.
        let address = address(Rank(self.roster.me().world_rank()), PeerId::of_rank(rank));
        if self.watched.insert(rank) {
            let slot = worker.post(address, Buffer::EMPTY)?;
            self.watches.push((worker.requests().id(slot), rank));
        }
        let mut bytes = self.barrier.report().encode();
        let buffer = Buffer::bytes(bytes.as_mut_ptr(), bytes.len());
        let slot = worker.send(address, buffer, Mode::Standard, Call::Alone)?;
        self.sends.push((worker.requests().id(slot), rank, bytes));
        Ok(())
    }
}

fn address(source: Rank, peer: PeerId) -> Addressed {
    Addressed::among_all(source, Tag::FINALIZE, peer)
}
