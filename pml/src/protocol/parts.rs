//! A long eager message: a lead with its envelope and length, then its parts, with no other
//! sequenced frame between them. The receiver copies one part while the sender copies the next.
//! Only a rail that cannot fail carries these.

use super::{
    Arrival, Outbound, Token, credit::charge, outflow::piece_len, outgoing::Payload, shelf::Stored,
};
use crate::{
    engine::{Core, Engine},
    envelope::Envelope,
    request::{Request, State, flag},
    routing::Peer,
    wire::{BadFrame, WireId, Words, kind, put_words},
};
use weft_abi::raw::{self, STATUS_BUSY, STATUS_DONE};

/// The message whose parts are arriving from a peer.
pub(crate) struct Assembly {
    envelope: Envelope,
    sequence: u64,
    len: usize,
    arrived: usize,
    target: Target,
}

enum Target {
    Receive(u32),
    /// No receive has been posted for it yet.
    Shelf(Vec<u8>),
}

impl Peer {
    /// The bytes sent in parts since the peer was last heard from.
    fn unanswered_parts(&self) -> usize {
        let (bytes, received) = self.parts_sent;
        if received == self.received { bytes } else { 0 }
    }
}

/// The most of a message that one frame on a reliable rail should hold. A plain copy takes the
/// sender much less time than the receiver, but packing does not.
pub(super) fn part_len(rail: &raw::Capabilities, request: &Request) -> usize {
    match request.address_of(0..0) {
        Some(_) => rail.max_fragment,
        None => piece_len(rail, request.len),
    }
}

impl Engine {
    /// Whether a send that could go in parts should be announced instead.
    pub(super) fn is_better_fetched(&mut self, slot: u32, module: u8) -> bool {
        let request = &self.core.requests[slot];
        let (rank, len, unattended) = (request.peer, request.len, request.has(flag::UNATTENDED));
        let peer = self.core.peer(rank);
        let (limit, unanswered) = (peer.eager_limit, peer.unanswered_parts());
        // One copy of the module's own memory is so cheap that a rendezvous pays sooner.
        let is_cheap = len > limit / 2 && self.is_allocated_by(slot, module, len);
        // Parts that the transport has no room for would wait while the program computes.
        let may_stall = unattended && unanswered + len > limit;
        (is_cheap || may_stall) && self.gains_from_zero_copy(slot, module, len)
    }

    /// Sends a queued send's lead, and says whether the transport took it.
    pub(super) fn transmit_lead(&mut self, slot: u32) -> bool {
        let request = &self.core.requests[slot];
        let Some(peer) = self.core.peers.get_mut(request.peer) else { return false };
        let mut pack = |room: &mut [u8]| _ = put_words(room, &[request.len as u64]);
        let (words, sequence) = (Words::with_envelope(kind::LEAD, &request.envelope), peer.sent);
        let payload = Payload::Packed(8, &mut pack);
        if peer.transmit(&mut self.modules, words, payload, 0, Token::Nothing) == STATUS_BUSY {
            return false;
        }
        peer.account.credit -= charge(request.len);
        peer.parts_sent = (peer.unanswered_parts() + request.len, peer.received);
        let rank = request.peer;
        self.core.envelope_left(slot, sequence, STATUS_DONE);
        let id = self.core.requests.wire_id(slot);
        if let Some(offset) = self.transmit_parts(id, 0) {
            self.core.peer(rank).outbox.push_front(Outbound::Parts(id, offset));
            self.core.give_work(rank);
        }
        true
    }

    /// Sends a message's parts from `offset` on. If the transport is busy, gives where it stopped.
    pub(super) fn transmit_parts(&mut self, id: WireId, mut offset: usize) -> Option<usize> {
        let requests = &mut self.core.requests;
        let slot =
            requests.find_live(id).filter(|&slot| requests[slot].state == State::Announced)?;
        let request = &mut requests[slot];
        let peer = self.core.peers.get_mut(request.peer)?;
        let longest = part_len(&self.modules[usize::from(peer.control)].capabilities, request);
        while offset < request.len {
            let len = longest.min(request.len - offset);
            let mut pack = |room: &mut [u8]| request.load(offset, room);
            let payload = match request.address_of(offset..offset + len) {
                Some(data) => Payload::Lent(raw::Bytes { data, len }),
                None => Payload::Packed(len, &mut pack),
            };
            let words = Words::new(kind::PART, 0, 0);
            match peer.transmit(&mut self.modules, words, payload, 0, Token::Frame(slot)) {
                STATUS_BUSY => return Some(offset),
                status => request.holds += u32::from(status != STATUS_DONE),
            }
            offset += len;
        }
        self.core.settle(slot);
        None
    }
}

impl Core {
    pub(super) fn receive_lead(
        &mut self,
        rank: u32,
        envelope: Envelope,
        len: usize,
    ) -> Result<(), BadFrame> {
        if self.peer(rank).assembly.is_some() || len == 0 {
            return Err("a lead out of place");
        }
        let target = match self.match_parts(rank, envelope, len) {
            Some(slot) => Target::Receive(slot),
            None if self.peer(rank).account.fill(len) => Target::Shelf(self.shelf.block(len)),
            None => return Err("more eager messages than it had credit for"),
        };
        let peer = self.peer(rank);
        let sequence = peer.received - 1;
        peer.assembly = Some(Assembly { envelope, sequence, len, arrived: 0, target });
        Ok(())
    }

    pub(super) fn receive_part(&mut self, rank: u32, data: &[u8]) -> Result<(), BadFrame> {
        let fits = |assembly: &Assembly| data.len() <= assembly.len - assembly.arrived;
        let mut assembly = self
            .peer(rank)
            .assembly
            .take()
            .filter(fits)
            .ok_or("a part that belongs to no message")?;
        let Assembly { envelope, sequence, len, arrived, .. } = assembly;
        if let Target::Shelf(block) = &mut assembly.target
            && let Some(slot) = self.match_parts(rank, envelope, len)
        {
            self.requests[slot].store(0, block);
            self.shelf.recycle_block(std::mem::take(block));
            self.peer(rank).account.drain(len);
            assembly.target = Target::Receive(slot);
        }
        match &mut assembly.target {
            Target::Receive(slot) => self.requests[*slot].store(arrived, data),
            Target::Shelf(block) => block.extend_from_slice(data),
        }
        assembly.arrived += data.len();
        match assembly.target {
            _ if assembly.arrived < len => self.peer(rank).assembly = Some(assembly),
            Target::Receive(slot) => {
                self.settle(slot);
                self.payload_consumed(rank, len);
            }
            Target::Shelf(block) => {
                let (module, payload) = (self.calling_module, Stored::Block(block));
                let arrival = Arrival::Frame { kind: kind::EAGER, module, payload };
                self.unexpected.push(envelope, rank, sequence, arrival);
                self.wake_listeners();
            }
        }
        Ok(())
    }

    fn match_parts(&mut self, rank: u32, envelope: Envelope, len: usize) -> Option<u32> {
        let slot = self.posted.take(&envelope)?;
        let request = &mut self.requests[slot];
        (request.state, request.envelope, request.peer, request.sent) =
            (State::Assembling, envelope, rank, len);
        Some(slot)
    }
}
