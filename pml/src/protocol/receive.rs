//! Posting receives, probing, and what happens at a match.

use super::{Addressed, shelf::Stored};
use crate::{
    Rank, Result, Status, Tag,
    buffer::Buffer,
    engine::{Core, Engine, detour},
    envelope::Envelope,
    request::{Job, NO_PEER, RequestId, State},
    wire::{BadFrame, Body, Control, kind},
};

/// A message that waits for its receive.
pub(crate) enum Arrival {
    /// The frame that brought it, less its header.
    Frame { kind: u8, module: u8, payload: Stored },
    /// A send to this rank itself, whose bytes are still in its buffer.
    Local { slot: u32, len: usize },
}

impl Arrival {
    pub(crate) fn message_len(&self) -> usize {
        match self {
            Self::Frame { kind, payload, .. } => {
                Body::parse(*kind, payload.bytes()).map_or(0, |body| body.message_len())
            }
            Self::Local { len, .. } => *len,
        }
    }
}

/// A message that a matched probe has taken out of the queue.
pub(crate) enum Claimed {
    FromNull,
    Arrival(Envelope, u32, Arrival),
    Native(Envelope, u64),
}

impl Engine {
    /// Starts a receive into `buffer`, which is lent until the request completes.
    #[inline]
    pub(crate) fn post_receive(&mut self, from: Addressed, buffer: Buffer<'_>) -> Result<u32> {
        if self.core.detours != 0 || from.peer == Rank::NULL.0 || buffer.is_too_long() {
            return self.post_receive_in_full(from, buffer);
        }
        self.match_or_post(from, buffer)
    }

    /// The fast path: a plain receive, with no unexpected message to look through.
    #[inline(always)]
    pub(crate) fn post_direct(&mut self, from: Addressed, buffer: Buffer<'_>) -> Option<RequestId> {
        let Core { requests, posted, unexpected, detours, burst, .. } = &mut self.core;
        if *detours != 0 || !unexpected.is_empty() || !posted.has_room() || buffer.is_too_long() {
            let (envelope, bytes) = (from.envelope.to_words(), (buffer.data, buffer.len));
            return match *detours == detour::NATIVE {
                true => self.post_native_direct(from.peer, envelope, bytes),
                false => None,
            };
        }
        let mut vacancy = requests.vacancy()?;
        burst.length = 0;
        posted.push(vacancy.slot(), from.envelope);
        vacancy.describe(0, from, buffer);
        Some(vacancy.occupy(State::Posted))
    }

    /// A blocking receive whose eager message has arrived needs no request. Gives its envelope
    /// and its length.
    #[inline(always)]
    pub(crate) fn receive_arrived(
        &mut self,
        pattern: &Envelope,
        buffer: Buffer<'_>,
    ) -> Option<(Envelope, usize)> {
        let core = &mut self.core;
        if core.detours != 0 || buffer.is_too_long() {
            return None;
        }
        core.burst.length = 0;
        let found = core.unexpected.find(pattern)?;
        let (envelope, rank, Arrival::Frame { kind: kind::EAGER, payload, .. }) =
            core.unexpected.get_mut(found)
        else {
            return None;
        };
        let data = Some(payload.bytes()).filter(|data| data.len() <= buffer.len)?;
        let len = data.len();
        // SAFETY: the caller lends the buffer, which has room.
        unsafe { buffer.write(0, data) };
        if let Stored::Block(block) = payload {
            core.shelf.recycle_block(std::mem::take(block));
        }
        core.unexpected.discard(found);
        let account = &mut core.peers.get_mut(rank).expect("it sent the message").account;
        account.drain(len);
        if account.consume(len) && rank != core.rank {
            core.return_credit(rank);
        }
        self.do_chores();
        Some((envelope, len))
    }

    #[inline(always)]
    fn match_or_post(&mut self, from: Addressed, buffer: Buffer<'_>) -> Result<u32> {
        let slot = self.core.requests.create(State::Posted, 0, from.peer, from.envelope, buffer)?;
        if self.core.unexpected.is_empty() || !self.match_unexpected(slot, &from.envelope) {
            self.core.posted.push(slot, from.envelope);
        }
        Ok(slot)
    }

    #[inline(never)]
    fn match_unexpected(&mut self, slot: u32, pattern: &Envelope) -> bool {
        let Some(found) = self.core.unexpected.find(pattern) else { return false };
        let (envelope, rank, arrival) = self.core.unexpected.remove(found);
        self.core.accept_arrival(slot, rank, envelope, arrival);
        self.do_chores();
        true
    }

    #[inline(never)]
    fn post_receive_in_full(&mut self, from: Addressed, buffer: Buffer<'_>) -> Result<u32> {
        self.check_open()?;
        buffer.check_len()?;
        self.release_burst();
        if from.peer == Rank::NULL.0 {
            return self.core.requests.create(
                State::Complete,
                0,
                NO_PEER,
                from_null(from.envelope),
                buffer,
            );
        }
        let slot = if self.core.native.is_some() {
            self.receive_natively(from, buffer, 0)
        } else {
            self.match_or_post(from, buffer)
        }?;
        if self.core.detours & detour::DEAD_PEERS != 0 {
            self.fail_if_doomed(slot);
        }
        Ok(slot)
    }

    /// Looks for an unexpected message, and with `claim` takes it out of the queue.
    pub(crate) fn probe(
        &mut self,
        from: Addressed,
        claim: bool,
    ) -> Result<Option<(Status, Option<Claimed>)>> {
        self.check_open()?;
        let found = |envelope, len, claimed| Ok(Some((Status::of(envelope, len, len), claimed)));
        if from.peer == Rank::NULL.0 {
            return found(from_null(from.envelope), 0, claim.then_some(Claimed::FromNull));
        }
        if self.core.native.is_some() {
            if let Some((envelope, message)) = self.probe_natively(&from.envelope, claim) {
                return found(
                    envelope,
                    message.len,
                    claim.then_some(Claimed::Native(envelope, message.claim)),
                );
            }
        } else if let Some(slot) = self.core.unexpected.find(&from.envelope) {
            let (envelope, rank, arrival) = self.core.unexpected.get(slot);
            let len = arrival.message_len();
            return found(
                envelope,
                len,
                claim
                    .then(|| Claimed::Arrival(envelope, rank, self.core.unexpected.remove(slot).2)),
            );
        }
        self.timers.probing(from.peer);
        self.core.doom(&from).map_or(Ok(None), Err)
    }

    pub(crate) fn receive_claimed(&mut self, message: Claimed, buffer: Buffer<'_>) -> Result<u32> {
        self.check_open()?;
        buffer.check_len()?;
        self.release_burst();
        match message {
            Claimed::FromNull => self.core.requests.create(
                State::Complete,
                0,
                NO_PEER,
                from_null(Envelope::EMPTY),
                buffer,
            ),
            Claimed::Native(envelope, claim) => {
                self.receive_natively(Addressed { envelope, peer: NO_PEER }, buffer, claim)
            }
            Claimed::Arrival(envelope, rank, arrival) => {
                let slot =
                    self.core.requests.create(State::Receiving, 0, rank, envelope, buffer)?;
                self.core.accept_arrival(slot, rank, envelope, arrival);
                self.do_chores();
                Ok(slot)
            }
        }
    }
}

fn from_null(pattern: Envelope) -> Envelope {
    Envelope { source: Rank::NULL, tag: Tag::ANY, ..pattern }
}

impl Core {
    /// Keeps the message that has just arrived, for which no receive is posted.
    #[inline(always)]
    pub(super) fn shelve(
        &mut self,
        rank: u32,
        envelope: Envelope,
        kind: u8,
        payload: &[u8],
    ) -> Result<(), BadFrame> {
        let peer = self.peers.get_mut(rank).ok_or("a message before any contact")?;
        let sequence = peer.received - 1;
        if kind != kind::ANNOUNCE && !peer.account.fill(payload.len()) {
            return Err("more eager messages than it had credit for");
        }
        let arrival = Arrival::Frame { kind, module: self.calling_module, payload: Stored::EMPTY };
        if let Arrival::Frame { payload: place, .. } =
            self.unexpected.push(envelope, rank, sequence, arrival)
        {
            self.shelf.store_in(place, payload);
        }
        self.wake_listeners();
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn wake_listeners(&mut self) {
        if !self.listeners.is_empty() {
            self.wake_each_listener();
        }
    }

    #[cold]
    fn wake_each_listener(&mut self) {
        while let Some(waker) = self.listeners.pop() {
            self.defer(Job::Wake(waker));
        }
    }

    #[inline(always)]
    fn accept_arrival(&mut self, slot: u32, rank: u32, envelope: Envelope, arrival: Arrival) {
        match arrival {
            Arrival::Local { slot: send, .. } => self.copy_locally(send, slot),
            Arrival::Frame { kind, module, payload } => {
                if kind != kind::ANNOUNCE {
                    self.peer(rank).account.drain(payload.bytes().len());
                }
                let body =
                    Body::parse(kind, payload.bytes()).expect("it was parsed when it arrived");
                self.accept(slot, rank, module, envelope, body);
                self.shelf.recycle(payload);
            }
        }
    }

    /// The receive in `slot` has matched a message, which came through `module`.
    #[inline]
    pub(super) fn accept(
        &mut self,
        slot: u32,
        rank: u32,
        module: u8,
        envelope: Envelope,
        body: Body<'_>,
    ) {
        match body {
            Body::Eager(data) => {
                self.deliver_whole(slot, rank, envelope, data);
                self.payload_consumed(rank, data.len());
            }
            Body::Synchronous { send, data } => {
                self.queue_control(rank, Control::Matched { send }, Some(slot));
                self.deliver_whole(slot, rank, envelope, data);
                self.payload_consumed(rank, data.len() + 8);
            }
            Body::Announce { send, len, window } => {
                let request = &mut self.requests[slot];
                (request.envelope, request.peer, request.sent) = (envelope, rank, len);
                self.start_inflow(slot, send, window.map(|window| (module, window)));
            }
        }
    }

    #[inline(always)]
    pub(super) fn deliver_whole(&mut self, slot: u32, rank: u32, envelope: Envelope, data: &[u8]) {
        let request = &mut self.requests[slot];
        (request.envelope, request.peer, request.sent) = (envelope, rank, data.len());
        request.store(0, data);
        self.settle(slot);
    }

    #[inline]
    pub(super) fn payload_consumed(&mut self, rank: u32, len: usize) {
        if rank != self.rank && self.peer(rank).account.consume(len) {
            self.return_credit(rank);
        }
    }
}
