//! Starting a send: eagerly, or by announcing it.

use super::{Addressed, Token, credit::charge, outgoing::Payload, parts::part_len};
use crate::{
    Mode, Rank, Result,
    buffer::Buffer,
    engine::{Core, Engine, detour},
    envelope::Envelope,
    request::{NO_PEER, RequestId, State, flag},
    wire::{Words, kind, put_words},
};
use weft_abi::raw::{self, STATUS_BUSY, STATUS_DONE};

/// How a send was asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Call {
    /// If it is done at once, it needs no request.
    Blocking,
    Alone,
    InBurst,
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
        let call = if may_hold { Call::InBurst } else { Call::Alone };
        let plain = matches!(mode, Mode::Standard | Mode::Ready) && buffer.datatype.is_none();
        match plain.then(|| self.send_direct(to, buffer, call)).flatten().flatten() {
            Some(request) => Ok(request.slot()),
            None => self.start_send_in_full(to, buffer, mode, may_hold),
        }
    }

    /// The fast path: a standard send of plain bytes, straight to a reliable transport.
    #[inline(always)]
    pub(crate) fn send_direct(
        &mut self,
        to: Addressed,
        buffer: Buffer<'_>,
        call: Call,
    ) -> Option<Option<RequestId>> {
        if call == Call::InBurst && self.core.burst.takes(&to, buffer.len) {
            return self.join_batch(to, buffer).map(Some);
        }
        let Core { peers, requests, burst, detours, .. } = &mut self.core;
        let (peer, needs_request) = (peers.get_mut(to.peer)?, call != Call::Blocking);
        if buffer.len >= peer.direct.below || !peer.outbox.is_empty() {
            let (envelope, bytes) = (to.envelope.to_words(), (buffer.data, buffer.len));
            return match *detours == detour::NATIVE && peer.engaged {
                true => self.send_native_direct(to.peer, envelope, bytes, needs_request),
                false => self.send_indirect(to.peer, envelope, bytes, call).map(Some),
            };
        }
        let credit = peer.account.credit.checked_sub(charge(buffer.len))?;
        let mut vacancy = requests.vacancy()?;
        if *detours & detour::HELD != 0 {
            return None;
        }
        // All that can be is written before the call, so that little has to be kept across it.
        let opens_batch = call == Call::InBurst && burst.count(to.peer, buffer.len);
        if call != Call::InBurst {
            burst.length = 0;
        }
        if needs_request {
            vacancy.describe(flag::SEND | flag::REVOCABLE, to, buffer).sequence = peer.sent;
        }
        let words = Words::with_envelope(kind::EAGER, &to.envelope);
        let frame = raw::Outgoing {
            header: words.stamp(peer.sent, peer.received, false),
            payload: raw::Bytes { data: buffer.data, len: buffer.len },
            token: Token::Frame(vacancy.slot()).to_bits(),
        };
        peer.account.credit = credit;
        // SAFETY: the module is open while a peer names it. The buffer is lent, and if the frame
        // is pending, the request in the vacancy is held.
        let request = match unsafe { peer.direct.send(to.peer, &frame) } {
            STATUS_DONE => {
                peer.sent += 1;
                needs_request.then(|| vacancy.occupy(State::Complete))
            }
            STATUS_BUSY => {
                peer.account.credit += charge(frame.payload.len);
                return None;
            }
            _ => {
                if !needs_request {
                    vacancy.describe(flag::SEND, to, buffer);
                }
                vacancy.hold();
                peer.sent += 1;
                Some(vacancy.occupy(State::Settled))
            }
        };
        if opens_batch {
            self.open_batch(to.envelope.context, to.envelope.source);
        }
        Some(request)
    }

    /// A plain send that cannot take the fast path. An error changes nothing, and is left for
    /// the caller to meet again on a path that can report it.
    #[inline(never)]
    fn send_indirect(
        &mut self,
        peer: u32,
        envelope: (u64, u64),
        (data, len): (*mut u8, usize),
        call: Call,
    ) -> Option<RequestId> {
        let to = Addressed { envelope: Envelope::from_words(envelope), peer };
        let (buffer, may_hold) = (Buffer::bytes(data, len), call == Call::InBurst);
        let slot = self.start_send_in_full(to, buffer, Mode::Standard, may_hold).ok()?;
        Some(self.core.requests.id(slot))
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
        let flags = flags | if may_hold { flag::UNATTENDED } else { 0 };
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
            self.core.queue_envelope(rank, slot);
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
        let module = peer.control;
        if !peer.retains && len > part_len(&self.modules[usize::from(module)].capabilities, request)
        {
            let announces = synchronous || self.is_better_fetched(slot, module);
            return if announces { self.announce(slot, flags) } else { self.transmit_lead(slot) };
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

impl Core {
    #[inline]
    pub(super) fn envelope_left(&mut self, slot: u32, sequence: u64, status: u32) {
        let request = &mut self.requests[slot];
        (request.state, request.sequence) = (State::Announced, sequence);
        request.flags |= flag::REVOCABLE;
        request.holds += u32::from(status != STATUS_DONE);
    }
}
