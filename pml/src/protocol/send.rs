//! Starting a send: eagerly, or by announcing it.

use super::{Addressed, Outbound, Token, credit::charge, outgoing::Payload};
use crate::{
    Mode, Rank, Result,
    buffer::Buffer,
    engine::{Engine, detour},
    request::{NO_PEER, State, flag},
    wire::{Words, kind, put_words},
};
use weft_abi::raw::{self, STATUS_BUSY, STATUS_DONE};

/// A message that took the fast path.
#[derive(Clone, Copy)]
pub(crate) struct Direct {
    /// The slot that its request will have.
    slot: u32,
    sequence: u64,
    pub(crate) pending: bool,
}

impl Engine {
    /// Starts a send of `buffer`, which is lent until the request completes. If `may_hold`, the
    /// send may be part of a burst whose tail waits for the next call.
    #[inline(always)]
    pub(crate) fn start_send(
        &mut self,
        to: Addressed,
        buffer: Buffer<'_>,
        mode: Mode,
        may_hold: bool,
    ) -> Result<u32> {
        match self.send_direct(to, buffer, mode) {
            Some(sent) => Ok(self.record_direct(to, buffer, sent)),
            None => self.start_send_in_full(to, buffer, mode, may_hold),
        }
    }

    /// The fast path: an eager message, straight to a reliable transport. One that is not
    /// pending needs no request.
    #[inline(always)]
    pub(crate) fn send_direct(
        &mut self,
        to: Addressed,
        buffer: Buffer<'_>,
        mode: Mode,
    ) -> Option<Direct> {
        let slot = self.core.requests.next_slot()?;
        let peer = self.core.peers.get_mut(to.peer)?;
        let plain = matches!(mode, Mode::Standard | Mode::Ready) && buffer.datatype.is_none();
        if !plain
            || buffer.len >= peer.direct_below
            || !peer.outbox.is_empty()
            || self.core.detours & detour::HELD != 0
        {
            return None;
        }
        let credit = peer.account.credit.checked_sub(charge(buffer.len))?;
        let frame = raw::Outgoing {
            header: Words::with_envelope(kind::EAGER, &to.envelope).stamp(
                peer.sent,
                peer.received,
                false,
            ),
            payload: raw::Bytes { data: buffer.data, len: buffer.len },
            token: Token::Frame(slot).to_bits(),
        };
        // SAFETY: the buffer is lent, and if the frame is pending, the request in `slot` is held.
        let status =
            unsafe { self.modules.get_mut(usize::from(peer.control))?.send(to.peer, 0, &frame) };
        if status == STATUS_BUSY {
            return None;
        }
        peer.account.credit = credit;
        peer.sent += 1;
        Some(Direct { slot, sequence: peer.sent - 1, pending: status != STATUS_DONE })
    }

    /// The request of a message that `send_direct` has just sent.
    #[inline(always)]
    pub(crate) fn record_direct(&mut self, to: Addressed, buffer: Buffer<'_>, sent: Direct) -> u32 {
        let state = if sent.pending { State::Settled } else { State::Complete };
        let buffer = Buffer::bytes(buffer.data, buffer.len);
        let flags = flag::SEND | flag::REVOCABLE;
        let request = self.core.requests.occupy(sent.slot, state, flags, to, buffer);
        (request.sequence, request.holds) = (sent.sequence, sent.pending.into());
        sent.slot
    }

    #[inline(never)]
    fn start_send_in_full(
        &mut self,
        to: Addressed,
        buffer: Buffer<'_>,
        mode: Mode,
        may_hold: bool,
    ) -> Result<u32> {
        self.check_open()?;
        buffer.check_len()?;
        let flags = flag::SEND | if mode == Mode::Synchronous { flag::SYNCHRONOUS } else { 0 };
        if to.peer == Rank::NULL.0 {
            self.release_burst();
            return self.core.requests.create(
                State::Complete,
                flags,
                NO_PEER,
                to.envelope,
                Buffer::bytes(buffer.data, 0),
            );
        }
        if mode == Mode::Buffered {
            return self.start_buffered_send(to, buffer);
        }
        let slot = self.core.requests.create(State::Queued, flags, to.peer, to.envelope, buffer)?;
        if self.core.detours & detour::DEAD_PEERS != 0
            && let Some(error) = self.core.doom(&to)
        {
            self.core.fail(slot, error);
        } else if self.core.native.is_some() {
            self.send_natively(slot);
        } else if to.peer == self.core.rank {
            self.release_burst();
            self.core.send_to_self(slot);
        } else {
            self.send_to_peer(slot, to.peer, may_hold);
        }
        Ok(slot)
    }

    #[inline]
    fn send_to_peer(&mut self, slot: u32, rank: u32, may_hold: bool) {
        let len = self.core.requests[slot].len;
        let peer = self.core.peer(rank);
        // A rank that only sends never waits, so this is where it hears of credit and acks.
        if peer.replay.is_long() || (len <= peer.eager_limit && peer.account.credit < charge(len)) {
            self.poll();
            if self.core.requests[slot].state != State::Queued {
                return;
            }
        }
        let flags = self.continue_burst(rank, len, may_hold);
        let peer = self.core.peer(rank);
        let backlog = !peer.is_clear_to_send();
        if backlog || !self.transmit_envelope(slot, flags) {
            let id = self.core.requests.wire_id(slot);
            self.core.peer(rank).outbox.push_back(Outbound::Envelope(id));
            self.core.give_work(rank);
            if backlog {
                self.do_chores();
            }
        }
    }

    /// Sends a queued send's envelope, and says whether the transport took it.
    #[inline]
    pub(super) fn transmit_envelope(&mut self, slot: u32, flags: u32) -> bool {
        let request = &self.core.requests[slot];
        let (rank, synchronous) = (request.peer, request.has(flag::SYNCHRONOUS));
        let len = request.len + if synchronous { 8 } else { 0 };
        let id = self.core.requests.wire_id(slot);
        let Some(peer) = self.core.peers.get_mut(rank) else { return false };
        let sequence = peer.sent;
        if len > peer.eager_limit || peer.account.credit < charge(len) {
            return self.announce(slot, flags);
        }
        let mut pack = |room: &mut [u8]| {
            request.load(0, if synchronous { put_words(room, &[id.0]) } else { room })
        };
        let payload = match request.address_of(0..0) {
            Some(data) if !synchronous => Payload::Lent(raw::Bytes { data, len }),
            _ => Payload::Packed(len, &mut pack),
        };
        let words = Words::with_envelope(
            if synchronous { kind::SYNCHRONOUS } else { kind::EAGER },
            &request.envelope,
        );
        let status = peer.transmit(&mut self.modules, words, payload, flags, Token::Frame(slot));
        if status == STATUS_BUSY {
            return false;
        }
        peer.account.credit -= charge(len);
        self.core.envelope_left(slot, sequence, status);
        if !synchronous {
            self.core.settle(slot);
        }
        true
    }
}

impl crate::engine::Core {
    #[inline]
    pub(super) fn envelope_left(&mut self, slot: u32, sequence: u64, status: u32) {
        let request = &mut self.requests[slot];
        (request.state, request.sequence) = (State::Announced, sequence);
        request.flags |= flag::REVOCABLE;
        request.holds += u32::from(status != STATUS_DONE);
    }
}
