//! Starting sends, receives and the rounds of chains, probing, and cancelling.
//!
//! Every buffer given here is lent until its request completes. A `try_` function is a fast path
//! for plain bytes: it does its work, or changes nothing and gives `None`.

use super::{
    Worker,
    protocol::{Matching, Protocol},
};
use crate::{
    Error, ErrorKind, Mode, Result, Status,
    buffer::Buffer,
    envelope::Envelope,
    host, offload,
    process::{Addressed, PeerId},
    request::{BufferPlace, Call, RequestId, Round, Slot, Started, State, Way},
};

/// A message that a matched probe keeps from every other receive.
pub(crate) enum Claimed {
    FromNull,
    Host(host::Message),
    Offload(offload::Claim),
}

impl Worker {
    #[inline(always)]
    pub(crate) fn try_send(
        &mut self,
        to: Addressed,
        bytes: Buffer<'_>,
        call: Call,
    ) -> Option<Started> {
        let Protocol { matching, requests, failures, .. } = &mut *self.protocol;
        match matching {
            Matching::Host(host) => host.try_send(requests, &mut self.modules, to, bytes, call),
            Matching::Offload(offload)
                if failures.is_empty()
                    && self.rails.is_engaged(to.peer)
                    && !bytes.is_too_long() =>
            {
                offload.try_send((requests, &mut self.modules), to, bytes, call)
            }
            _ => None,
        }
    }

    #[inline(always)]
    pub(crate) fn try_send_synchronously(
        &mut self,
        to: Addressed,
        bytes: Buffer<'_>,
    ) -> Option<RequestId> {
        let (host, requests) = self.protocol.host()?;
        host.try_send_synchronously(requests, &mut self.modules, to, bytes)
    }

    /// `call` must not be `Blocking`.
    pub(crate) fn send(
        &mut self,
        to: Addressed,
        buffer: Buffer<'_>,
        mode: Mode,
        call: Call,
    ) -> Result<Slot> {
        if matches!(mode, Mode::Standard | Mode::Ready)
            && buffer.datatype.is_none()
            && let Some(Started::Request(request)) = self.try_send(to, buffer, call)
        {
            return Ok(request.slot());
        }
        if mode == Mode::Buffered {
            return self.send_buffered(to, buffer, BufferPlace::PROCESS);
        }
        self.check_open().and(buffer.check_len())?;
        if to.peer == PeerId::NULL {
            return self.requests().create_null(to.envelope);
        }
        self.prepare_to_send(to.peer, buffer.len);
        let slot = self.requests().create_send(to, buffer, mode)?;
        let blocking = self.blocking_failure(&to);
        if self.tally.is_some() && blocking.is_none() {
            self.count_send(&to, buffer.len);
        }
        let Protocol { matching, requests, failures, .. } = &mut *self.protocol;
        match (blocking, matching) {
            (Some(error), _) => requests.fail(slot, error),
            (None, Matching::Host(host)) => host.send(requests, &mut self.modules, slot, call),
            (None, Matching::Offload(offload)) => {
                offload.send((requests, &mut self.modules, failures), slot)
            }
            (None, Matching::Closed) => unreachable!("it was open"),
        }
        if self.requests()[slot].state() == State::Queued {
            // It may only lack a connection, or stand behind frames that now have room.
            self.do_pending_work();
        }
        Ok(slot)
    }

    fn prepare_to_send(&mut self, peer: PeerId, len: usize) {
        match &self.protocol.matching {
            Matching::Host(host) if host.wants_news_before(peer, len) => {
                self.end_burst();
                self.poll();
            }
            Matching::Offload(_) => self.engage(peer),
            _ => {}
        }
    }

    /// Copies a message into the buffer at `place`, and sends the copy.
    pub(crate) fn send_buffered(
        &mut self,
        to: Addressed,
        buffer: Buffer<'_>,
        place: BufferPlace,
    ) -> Result<Slot> {
        self.check_open().and(buffer.check_len())?;
        if to.peer == PeerId::NULL {
            return self.requests().create_null(to.envelope);
        }
        let (block, copy) = self.requests().copy_to_buffer(place, buffer).or_else(|_| {
            // Some of the copies may have left since the last look.
            self.poll_thoroughly();
            self.requests().copy_to_buffer(place, buffer)
        })?;
        let inner = self.send(to, copy, Mode::Standard, Call::Alone);
        self.requests().create_buffered(to, block, inner)
    }

    #[inline(always)]
    pub(crate) fn try_post(&mut self, from: Addressed, bytes: Buffer<'_>) -> Option<RequestId> {
        let Protocol { matching, requests, failures, .. } = &mut *self.protocol;
        match matching {
            _ if !failures.is_empty() || bytes.is_too_long() => None,
            Matching::Host(host) => host.try_post(requests, from, bytes),
            Matching::Offload(offload) => {
                offload.try_post((requests, &mut self.modules, failures), from, bytes)
            }
            Matching::Closed => None,
        }
    }

    /// A blocking receive whose message has arrived. Gives its envelope and its length.
    #[inline(always)]
    pub(crate) fn try_take_arrived(
        &mut self,
        pattern: &Envelope,
        bytes: Buffer<'_>,
    ) -> Option<(Envelope, usize)> {
        let Matching::Host(host) = &mut self.protocol.matching else { return None };
        let arrived =
            host.take_arrived(pattern, Some(bytes).filter(|bytes| !bytes.is_too_long())?)?;
        if host.channels().scheduled() != 0 {
            self.do_pending_work();
        }
        Some(arrived)
    }

    #[inline]
    pub(crate) fn post(&mut self, from: Addressed, buffer: Buffer<'_>) -> Result<Slot> {
        if buffer.datatype.is_none()
            && from.peer != PeerId::NULL
            && let Some(request) = self.try_post(from, buffer)
        {
            return Ok(request.slot());
        }
        buffer.check_len()?;
        let Protocol { matching, requests, failures, .. } = &mut *self.protocol;
        let slot = match matching {
            Matching::Closed => return Err(Error::finalized()),
            _ if from.peer == PeerId::NULL => requests.create_null(from.envelope.of_null())?,
            Matching::Host(host) => match host.post((requests, &mut self.modules), from, buffer)? {
                (slot, true) => return Ok(slot),
                (slot, false) => slot,
            },
            Matching::Offload(offload) => {
                offload.post((requests, &mut self.modules, failures), from, buffer)?
            }
        };
        self.fail_if_hopeless(slot);
        self.do_pending_work();
        Ok(slot)
    }

    /// Looks for the message that a receive would take.
    #[inline(always)]
    pub(crate) fn probe(&mut self, from: Addressed) -> Result<Option<Status>> {
        let found = match &mut self.protocol.matching {
            Matching::Closed => return Err(Error::finalized()),
            _ if from.peer == PeerId::NULL => Some((from.envelope.of_null(), 0)),
            Matching::Host(host) => host.probe(&from.envelope),
            Matching::Offload(offload) => offload.probe(&mut self.modules, &from.envelope),
        };
        self.probed(from, found.map(|(envelope, len)| Status::of(envelope, len, len)))
    }

    /// As `probe`, and keeps that message from every other receive.
    pub(crate) fn claim(&mut self, from: Addressed) -> Result<Option<(Status, Claimed)>> {
        let found = match &mut self.protocol.matching {
            Matching::Closed => return Err(Error::finalized()),
            _ if from.peer == PeerId::NULL => Some((from.envelope.of_null(), 0, Claimed::FromNull)),
            Matching::Host(host) => host
                .probe(&from.envelope)
                .zip(host.claim(&from.envelope))
                .map(|((envelope, len), message)| (envelope, len, Claimed::Host(message))),
            Matching::Offload(offload) => offload
                .claim(&mut self.modules, &from.envelope)
                .map(|(envelope, len, claim)| (envelope, len, Claimed::Offload(claim))),
        };
        self.probed(
            from,
            found.map(|(envelope, len, claimed)| (Status::of(envelope, len, len), claimed)),
        )
    }

    /// A probe that has found nothing waits for its peer, and fails if that has.
    #[inline(always)]
    fn probed<T>(&mut self, from: Addressed, found: Option<T>) -> Result<Option<T>> {
        if !from.envelope.tag.is_internal() {
            self.missed_probe = found.is_none().then(|| (from, self.poll_count()));
        }
        if found.is_none() {
            self.liveness.note_probe(from.peer);
            self.blocking_failure(&from).map_or(Ok(()), Err)?;
        }
        Ok(found)
    }

    pub(crate) fn receive_claimed(&mut self, message: Claimed, buffer: Buffer<'_>) -> Result<Slot> {
        buffer.check_len()?;
        let Protocol { matching, requests, failures, .. } = &mut *self.protocol;
        let slot = match (matching, message) {
            (Matching::Closed, _) => Err(Error::finalized()),
            (_, Claimed::FromNull) => requests.create_null(Envelope::EMPTY.of_null()),
            (Matching::Host(host), Claimed::Host(message)) => {
                host.receive_claimed((requests, &mut self.modules), message, buffer)
            }
            (Matching::Offload(offload), Claimed::Offload(claim)) => {
                offload.receive_claimed((requests, &mut self.modules, failures), claim, buffer)
            }
            _ => Err(Error::new(ErrorKind::Request, "the message is another job's")),
        }?;
        self.do_pending_work();
        Ok(slot)
    }

    /// Receives a claimed message into nothing, which releases its sender.
    pub(crate) fn discard_claimed(&mut self, message: Claimed) {
        if let Ok(slot) = self.receive_claimed(message, Buffer::EMPTY) {
            self.requests().discard(slot);
        }
    }

    /// Sends a message of Weft's own, whose failure is of no interest.
    pub(crate) fn send_notice(&mut self, to: Addressed, mut bytes: Vec<u8>) -> Result<()> {
        let buffer = Buffer::bytes(bytes.as_mut_ptr(), bytes.len());
        let slot = self.send(to, buffer, Mode::Standard, Call::Alone)?;
        self.requests().keep(slot, Box::new(bytes));
        self.requests().discard(slot);
        Ok(())
    }

    /// Cancels a request, unless it has been matched or a handler has been told of its outcome.
    pub(crate) fn cancel(&mut self, slot: Slot) {
        if !self.requests().is_sealed(slot) {
            self.cancel_unmatched(slot);
        }
        self.do_pending_work();
    }

    pub(super) fn cancel_unmatched(&mut self, slot: Slot) {
        let Protocol { matching, requests, .. } = &mut *self.protocol;
        if requests.is_proxy(slot) {
            if let Some(inner) = requests.begin_cancel(slot) {
                self.cancel_unmatched(inner);
                self.requests().end_cancel(slot, inner);
            }
            return;
        }
        match matching {
            Matching::Host(host) => host.cancel(requests, slot),
            Matching::Offload(offload) => offload.cancel(requests, &mut self.modules, slot),
            Matching::Closed => {}
        }
    }

    /// Starts the transfers of a round whose local steps have had this `outcome`.
    pub(crate) fn continue_round(&mut self, mut round: Round, outcome: Result<()>) {
        self.requests().note_local_steps(&mut round, outcome);
        let started = round.links().enumerate().try_for_each(|(position, (way, with, buffer))| {
            let link = match way {
                Way::Send => {
                    let plain = Some(buffer).filter(|buffer| buffer.datatype.is_none());
                    match plain.and_then(|bytes| self.try_send(with, bytes, Call::Blocking)) {
                        Some(Started::Done) => return Ok(()),
                        Some(Started::Request(request)) => request.slot(),
                        None => self.send(with, buffer, Mode::Standard, Call::Alone)?,
                    }
                }
                Way::Receive => self.post(with, buffer)?,
            };
            self.requests().add_to_round(&round, position, link);
            Ok(())
        });
        self.requests().end_round(round, started);
    }

    /// Sends what a burst of sends holds. The runtime does this as it lets any other call in.
    #[inline(always)]
    pub(crate) fn end_burst(&mut self) {
        let Protocol { matching, requests, .. } = &mut *self.protocol;
        if let Matching::Host(host) = matching {
            host.end_burst(requests, &mut self.modules);
        }
    }
}
