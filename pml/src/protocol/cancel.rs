//! Cancel. Either a request is reported cancelled and no byte is delivered, or it completes as
//! usual: the receiver's unexpected queue alone decides which.

use super::Arrival;
use crate::{
    engine::{Core, Engine},
    envelope::Envelope,
    request::{State, flag},
    wire::{BadFrame, Control, WireId, kind},
};

impl Engine {
    pub(crate) fn cancel(&mut self, slot: u32) {
        self.release_burst();
        if !self.core.requests[slot].has(flag::SEALED) {
            self.cancel_unmatched(slot);
        }
        self.do_chores();
    }

    pub(crate) fn cancel_unmatched(&mut self, slot: u32) {
        let request = &self.core.requests[slot];
        let inner = request.extras.as_ref().and_then(|extras| extras.inner);
        match (request.state, inner) {
            (State::Posted, _) => {
                self.core.posted.remove(slot);
                self.core.cancelled(slot);
            }
            (State::Queued, _) => self.core.cancelled(slot),
            (State::Native, _) => self.cancel_natively(slot),
            (State::Proxy | State::Complete, Some(inner)) => self.cancel_inner(slot, inner),
            (State::Announced | State::Settled | State::Complete, None)
                if request.has(flag::REVOCABLE) =>
            {
                self.core.revoke(slot)
            }
            _ => {}
        }
    }

    fn cancel_inner(&mut self, proxy: u32, inner: u32) {
        let request = &self.core.requests[inner];
        let may_change = request.has(flag::REVOCABLE)
            || request.extras.as_ref().is_some_and(|extras| extras.inner.is_some());
        let was_complete = self.core.requests[proxy].state == State::Complete;
        if was_complete && !may_change && request.state != State::Queued {
            return;
        }
        // A proxy that had completed waits again, for the answer.
        self.core.requests[proxy].state = State::Proxy;
        self.cancel_unmatched(inner);
        if self.core.requests[proxy].state == State::Proxy
            && self.core.requests[inner].state == State::Complete
        {
            self.core.mirror(proxy, inner);
        }
        self.core.resume_buffered(inner);
    }
}

impl Core {
    fn cancelled(&mut self, slot: u32) {
        self.requests[slot].flags |= flag::CANCELLED;
        self.withdraw_offers(slot);
        self.settle(slot);
    }

    /// A buffered send that could not be cancelled is complete again, while its copy goes on.
    fn resume_buffered(&mut self, copy: u32) {
        let request = &self.requests[copy];
        let extras = request.extras.as_ref().filter(|extras| extras.block.is_some());
        if let Some(proxy) = extras.and_then(|extras| extras.parent)
            && !request.has(flag::REVOKING | flag::CANCELLED)
            && self.requests[proxy].state == State::Proxy
        {
            self.settle(proxy);
        }
    }

    /// Asks for a message back. The question holds the request until it is answered.
    pub(crate) fn revoke(&mut self, slot: u32) {
        let send = self.requests.wire_id(slot);
        let request = &mut self.requests[slot];
        request.flags &= !flag::REVOCABLE;
        let (rank, envelope, sequence) = (request.peer, request.envelope, request.sequence);
        if rank == self.rank {
            if self.remove_unmatched(rank, envelope, sequence) {
                self.cancelled(slot);
            }
            return;
        }
        if let Some(error) = self.peer(rank).failure.clone() {
            return self.fail(slot, error);
        }
        let request = &mut self.requests[slot];
        request.flags |= flag::REVOKING;
        if request.state == State::Complete {
            request.state = State::Settled;
        }
        self.hold(slot);
        self.queue_control(rank, Control::Cancel { send, envelope, sequence }, None);
    }

    pub(super) fn answer_cancel(
        &mut self,
        rank: u32,
        send: WireId,
        envelope: Envelope,
        sequence: u64,
    ) {
        let answer = if self.remove_unmatched(rank, envelope, sequence) {
            Control::Cancelled { send }
        } else {
            Control::Refused { send }
        };
        self.queue_control(rank, answer, None);
    }

    pub(super) fn cancel_answered(&mut self, slot: u32, cancelled: bool) -> Result<(), BadFrame> {
        let request = &mut self.requests[slot];
        if !request.has(flag::REVOKING) || (cancelled && request.state == State::Sending) {
            return Err("an answer to a cancel that cannot have it");
        }
        request.flags &= !flag::REVOKING;
        if cancelled {
            self.cancelled(slot);
        }
        self.resume_buffered(slot);
        self.release_hold(slot);
        Ok(())
    }

    fn remove_unmatched(&mut self, rank: u32, envelope: Envelope, sequence: u64) -> bool {
        let found = self
            .unexpected
            .find_sent(rank, sequence)
            .filter(|&slot| self.unexpected.get(slot).0 == envelope);
        let Some(slot) = found else { return false };
        if let Arrival::Frame { kind, payload, .. } = self.unexpected.remove(slot).2 {
            if kind != kind::ANNOUNCE {
                self.peer(rank).account.drain(payload.bytes().len());
                self.payload_consumed(rank, payload.bytes().len());
            }
            self.shelf.recycle(payload);
        }
        true
    }
}
