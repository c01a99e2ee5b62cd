//! Answers `weft inspect`, and carries its inquiries between ranks as ordinary messages.
//!
//! No receive is posted for them, since a wildcard at the head of the queue would slow every match.
//! The host's matching says when one has come; a transport that matches is probed now and then.

use super::{Claimed, Matching, Protocol, Worker, snapshot::LISTED};
use crate::{
    Mode, Rank, Tag,
    buffer::Buffer,
    clock,
    inspect::{Inquiry, Next, Server},
    logging::note,
    process::{Addressed, PeerId},
    request::{Call, Slot, State},
};
use std::{
    os::fd::{AsRawFd, RawFd},
    time::{Duration, Instant},
};

const PROBE_EVERY: Duration = Duration::from_millis(50);
/// The ranks that answer through another share this many entries of each list.
const LISTED_IN_ALL: usize = 500_000;
const LISTED_AT_LEAST: usize = 50;

/// It lends its buffers to requests, so it must last until the modules are closed.
pub(super) struct Inquiries {
    server: Option<Server>,
    /// The inquiries that are arriving or leaving.
    moving: Vec<(Slot, Vec<u8>)>,
    next_probe: Instant,
}

fn address(source: Rank, peer: PeerId) -> Addressed {
    Addressed::among_all(source, Tag::INQUIRY, peer)
}

impl Worker {
    /// Call it once the ranks have met.
    pub(crate) fn admit_inspectors(&mut self) {
        let (server, next_probe) = (Server::open(&self.directory), clock::now() + PROBE_EVERY);
        self.inquiries = Some(Box::new(Inquiries { server, moving: Vec::new(), next_probe }));
    }

    pub(super) fn inspector_fd(&self) -> Option<RawFd> {
        self.inquiries.as_ref()?.server.as_ref().map(AsRawFd::as_raw_fd)
    }

    /// Takes a caller's questions, and those that other ranks have sent.
    pub(super) fn serve_inquiries(&mut self, now: Instant) {
        // They are out of the worker meanwhile, so a poll from inside a send passes them over.
        if let Some(mut inquiries) = self.inquiries.take() {
            inquiries.accept(self);
            inquiries.take_in(self, now);
            inquiries.collect(self);
            self.inquiries = Some(inquiries);
        }
    }

    /// Whether a thread must not sleep, since nothing would wake it for an inquiry that is here.
    pub(super) fn have_inquiries_work(&mut self, now: Instant) -> bool {
        let Some(inquiries) = &mut self.inquiries else { return false };
        let Protocol { matching, requests, .. } = &*self.protocol;
        let pattern = address(Rank::ANY, PeerId::ANY).envelope;
        let has_come = match matching {
            Matching::Host(host) => host.has_inquiry(),
            Matching::Offload(offload) => offload.probe(&mut self.modules, &pattern).is_some(),
            Matching::Closed => false,
        };
        if has_come {
            inquiries.next_probe = now;
        }
        has_come || inquiries.moving.iter().any(|it| requests[it.0].state() == State::Complete)
    }

    fn claim_inquiry(&mut self, may_probe: bool) -> Option<(usize, Claimed)> {
        let pattern = address(Rank::ANY, PeerId::ANY).envelope;
        match &mut self.protocol.matching {
            Matching::Host(host) if host.has_inquiry() => {
                host.claim_inquiry(&pattern).map(|(len, message)| (len, Claimed::Host(message)))
            }
            Matching::Offload(offload) if may_probe => offload
                .claim(&mut self.modules, &pattern)
                .map(|(_, len, claim)| (len, Claimed::Offload(claim))),
            _ => None,
        }
    }
}

impl Inquiries {
    fn accept(&mut self, worker: &mut Worker) {
        match self.server.as_mut().map_or(Ok(Vec::new()), Server::accept) {
            Ok(questions) => questions.into_iter().for_each(|it| self.handle(worker, it)),
            Err(error) => {
                // The caller stays queued, and would cut every sleep short.
                note!(Warn, "weft inspect will no longer reach this rank: {error}");
                self.server = None;
            }
        }
    }

    fn take_in(&mut self, worker: &mut Worker, now: Instant) {
        let may_probe = now >= self.next_probe;
        if may_probe {
            self.next_probe = now + PROBE_EVERY;
        }
        while let Some((len, message)) = worker.claim_inquiry(may_probe) {
            let mut bytes = vec![0; len];
            let slot = worker.receive_claimed(message, Buffer::bytes(bytes.as_mut_ptr(), len));
            self.moving.extend(slot.ok().map(|slot| (slot, bytes)));
        }
    }

    /// Handles the inquiries that have arrived, and the questions that could not leave.
    fn collect(&mut self, worker: &mut Worker) {
        for (slot, bytes) in std::mem::take(&mut self.moving) {
            let is_send = worker.requests()[slot].is_send();
            let Some(status) = worker.requests().collect(slot) else {
                self.moving.push((slot, bytes));
                continue;
            };
            let inquiry = || Inquiry::decode(&bytes);
            match status.error {
                None if !is_send => inquiry().into_iter().for_each(|it| self.handle(worker, it)),
                Some(error) if is_send => {
                    inquiry().into_iter().for_each(|it| self.turn_back(worker, it, &error))
                }
                _ => {}
            }
        }
    }

    fn handle(&mut self, worker: &mut Worker, mut inquiry: Inquiry) {
        let size = worker.directory.size();
        match inquiry.next(worker.directory.rank(), size) {
            Some(Next::Answer) => {
                let share = (LISTED_IN_ALL / size as usize).clamp(LISTED_AT_LEAST, LISTED);
                let most = if inquiry.travels() { share } else { LISTED };
                inquiry.answer(Ok(worker.snapshot_of_at_most(most)));
                self.handle(worker, inquiry);
            }
            Some(Next::PassTo(rank)) => {
                if let Err(why) = self.send(worker, &inquiry, PeerId::of_rank(rank)) {
                    self.turn_back(worker, inquiry, &why);
                }
            }
            Some(Next::HandToCaller) => {
                if let Some(server) = &mut self.server {
                    server.hand_over(inquiry);
                }
            }
            None => note!(Debug, "weft inspect has named a path that leads nowhere"),
        }
    }

    fn send(&mut self, worker: &mut Worker, inquiry: &Inquiry, peer: PeerId) -> Result<(), String> {
        // A send would make it a failed peer, and a job must not fail for being inspected.
        if !worker.rails.is_engaged(peer)
            && worker.rails.explain(&mut worker.modules, peer).transport().is_none()
        {
            return Err(format!("no transport leads to {}", worker.directory.label(peer)));
        }
        let mode = if worker.offload().is_some() { Mode::Standard } else { Mode::Synchronous };
        let (to, mut bytes) = (address(Rank(worker.directory.rank()), peer), inquiry.encode());
        let sent =
            worker.send(to, Buffer::bytes(bytes.as_mut_ptr(), bytes.len()), mode, Call::Alone);
        self.moving.push((sent.map_err(|error| error.to_string())?, bytes));
        Ok(())
    }

    fn turn_back(
        &mut self,
        worker: &mut Worker,
        mut inquiry: Inquiry,
        why: &dyn std::fmt::Display,
    ) {
        if !inquiry.is_answered() {
            inquiry
                .answer(Err(format!("cannot be asked by rank {}: {why}", worker.directory.rank())));
            self.handle(worker, inquiry);
        }
    }
}
