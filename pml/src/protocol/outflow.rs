//! The sender's side of a rendezvous.
//!
//! The sender announces a message. The receiver accepts it once it is matched, and the sender
//! then offers pieces for the receiver to read, or pushes them as data frames, on whichever rail
//! has room. The receiver's finish ends it. Where registering is free, the announcement itself
//! offers the whole message and no accept is needed.

use super::{Registration, Token, credit::charge, outgoing::Payload};
use crate::{
    engine::{Core, Engine},
    request::{State, flag},
    routing::{Link, Peer},
    wire::{BadFrame, WireId, Words, kind, put_words},
};
use std::ops::Range;
use weft_abi::{
    Region,
    raw::{self, SEND_BULK, STATUS_BUSY, STATUS_DONE},
};

/// Offers under way on one rail: enough to register one while others move.
const OFFERS_PER_RAIL: u32 = 4;
/// A piece that is packed, or that shares its message with other rails, is at most this long,
/// so that the stages or the rails overlap.
const PACKED_PIECE: usize = 32 << 10;
const STRIPE: usize = 256 << 10;
/// Pieces sent before the rank looks at anything else.
const PIECES_PER_TURN: usize = 32;

#[derive(Default)]
pub(crate) struct Outflow {
    receive: WireId,
    /// The bytes that are still to be offered or pushed.
    rest: Range<usize>,
    pull: bool,
    /// It is in its peer's queue.
    queued: bool,
    offers: Vec<Offer>,
    serials: u64,
}

struct Offer {
    serial: u64,
    region: Registration,
    /// It counts against its rail. One that a later accept made stale does not, though it stays
    /// registered, since the receiver may be reading it.
    counted: bool,
}

impl Outflow {
    /// A fresh one, with this one's allocation.
    pub(crate) fn recycled(&mut self) -> Self {
        self.offers.clear();
        Self { offers: std::mem::take(&mut self.offers), ..Self::default() }
    }
}

/// A network overlaps the two sides by itself. Through memory their copies overlap only from one
/// piece to the next, so there a message is cut in eight, into pieces that still take several
/// times a frame's fixed cost.
pub(super) fn piece_len(rail: &raw::Capabilities, wanted: usize) -> usize {
    if rail.features & raw::FEATURE_RELIABLE == 0 {
        return rail.max_fragment;
    }
    let in_flight = u64::from(rail.latency_ns).saturating_mul(rail.bandwidth_mbps) / 1000;
    let worthwhile = (in_flight as usize).saturating_mul(4);
    (wanted / 8)
        .max(worthwhile)
        .clamp(1, rail.max_fragment)
        .next_multiple_of(4096)
        .min(rail.max_fragment)
}

pub(super) fn blank_region() -> Region {
    Region { handle: 0, key_len: 0, key: [0; raw::MAX_KEY] }
}

impl Peer {
    fn uncount(&mut self, offer: &mut Offer) {
        if std::mem::take(&mut offer.counted) {
            self.rail(offer.region.module).offers -= 1;
        }
    }
}

impl Core {
    pub(super) fn start_outflow(
        &mut self,
        slot: u32,
        receive: WireId,
        rest: Range<usize>,
        pull: bool,
    ) -> Result<(), BadFrame> {
        let id = self.requests.wire_id(slot);
        let request = &mut self.requests[slot];
        if rest.start > rest.end || rest.end > request.len {
            return Err("an accept for bytes outside the message");
        }
        request.state = State::Sending;
        request.flags &= !flag::REVOCABLE;
        let rank = request.peer;
        let outflow = &mut self.requests.extras(slot).outflow;
        let peer = self.peers.get_mut(rank).ok_or("an accept from a stranger")?;
        outflow.offers.iter_mut().for_each(|offer| peer.uncount(offer));
        (outflow.receive, outflow.rest, outflow.pull) = (receive, rest, pull);
        if !std::mem::replace(&mut outflow.queued, true) {
            peer.outflows.push_back(id);
        }
        self.give_work(rank);
        Ok(())
    }

    pub(super) fn offer_taken(&mut self, slot: u32, serial: u64) -> Result<(), BadFrame> {
        let offers = &mut self.requests.extras(slot).outflow.offers;
        let position = offers
            .iter()
            .position(|offer| offer.serial == serial)
            .ok_or("an answer to no offer")?;
        let offer = offers.swap_remove(position);
        self.retire(slot, offer);
        Ok(())
    }

    pub(crate) fn withdraw_offers(&mut self, slot: u32) {
        while let Some(offer) =
            self.requests[slot].extras.as_mut().and_then(|extras| extras.outflow.offers.pop())
        {
            self.retire(slot, offer);
        }
    }

    fn retire(&mut self, slot: u32, mut offer: Offer) {
        let rank = self.requests[slot].peer;
        if offer.counted {
            self.peer(rank).uncount(&mut offer);
            self.give_work(rank);
        }
        self.spent_regions.push(offer.region);
        self.has_chores = true;
    }

    fn keep_offer(&mut self, slot: u32, module: u8, handle: u64, serial: u64, counted: bool) {
        self.hold(slot);
        self.requests.extras(slot).outflow.offers.push(Offer {
            serial,
            region: Registration { module, handle, slot },
            counted,
        });
    }
}

impl Engine {
    /// Sends an envelope without its data, and says whether the transport took it.
    #[inline(never)]
    pub(super) fn announce(&mut self, slot: u32, flags: u32) -> bool {
        let (id, request) = (self.core.requests.wire_id(slot), &self.core.requests[slot]);
        let (rank, len) = (request.peer, request.len);
        let gains = |peer: &Peer| self.gains_from_zero_copy(slot, peer.control, len);
        let gains = self.core.peers.get(rank).is_some_and(gains);
        let Some(peer) = self.core.peers.get_mut(rank) else { return false };
        let (index, sequence) = (peer.control, peer.sent);
        let module = &mut self.modules[usize::from(index)];
        let limits = module.capabilities;
        // A key would mean nothing on the rail that replays it. And past its credit a sender
        // keeps its envelopes bare.
        let worth_offering = gains
            && limits.features & raw::FEATURE_FREE_REGISTRATION != 0
            && len <= limits.max_transfer
            && !peer.retains
            && peer.account.credit >= charge(0);
        let mut region = blank_region();
        // SAFETY: the buffer is lent, and the registration holds the request.
        let register = |data: &*mut u8| unsafe {
            module.register(rank, raw::ACCESS_REMOTE_READ, *data, len, &mut region)
        };
        let offered = request.address_of(0..len).filter(|_| worth_offering).filter(register);
        let key = &region.key[..region.key_len.min(raw::MAX_KEY)];
        let mut pack = |room: &mut [u8]| match offered {
            Some(data) => put_words(room, &[id.0, len as u64, data as u64]).copy_from_slice(key),
            None => _ = put_words(room, &[id.0, len as u64]),
        };
        let payload =
            Payload::Packed(if offered.is_some() { 24 + key.len() } else { 16 }, &mut pack);
        let words = Words::with_envelope(kind::ANNOUNCE, &request.envelope);
        if peer.transmit(&mut self.modules, words, payload, flags, Token::Nothing) == STATUS_BUSY {
            if offered.is_some() {
                self.modules[usize::from(index)].deregister(region.handle);
            }
            return false;
        }
        self.core.envelope_left(slot, sequence, STATUS_DONE);
        if offered.is_some() {
            self.core.keep_offer(slot, index, region.handle, 0, false);
        }
        true
    }

    /// Moves matched payload towards `rank`. Gives whether any moved, and whether any is left.
    pub(crate) fn drain_outflows(&mut self, rank: u32) -> (bool, bool) {
        let mut pieces = 0;
        while let Some(&id) = self.core.peer(rank).outflows.front() {
            let live = self
                .core
                .requests
                .find_live(id)
                .filter(|&slot| self.core.requests[slot].state == State::Sending);
            let unfinished = live.filter(|&slot| {
                let outflow = &mut self.core.requests.extras(slot).outflow;
                outflow.queued = !outflow.rest.is_empty();
                outflow.queued
            });
            match unfinished {
                None => _ = self.core.peer(rank).outflows.pop_front(),
                Some(slot) if pieces < PIECES_PER_TURN && self.send_piece(slot, rank) => {
                    pieces += 1
                }
                Some(_) => return (pieces != 0, true),
            }
        }
        (pieces != 0, false)
    }

    /// Gives the next piece to the first rail with room. A faster rail has room more often, so
    /// each carries a share by its real speed.
    fn send_piece(&mut self, slot: u32, rank: u32) -> bool {
        let peer = self.core.peer(rank);
        let (count, first, stripes) = (peer.rails.len(), peer.next_rail, peer.stripes);
        for position in (0..count).map(|step| (first + step) % count) {
            let rail = &self.core.peer(rank).rails[position];
            let module = rail.module;
            if !rail.carries_bulk || rail.link != Link::Up {
                continue;
            }
            let has_offers_to_spare = rail.offers < OFFERS_PER_RAIL;
            let moved = if self.may_offer(slot, module) {
                has_offers_to_spare && self.offer_piece(slot, rank, module, stripes)
            } else {
                self.push_piece(slot, rank, module, stripes)
            };
            if moved {
                self.core.peer(rank).next_rail = position + 1;
                return true;
            }
        }
        false
    }

    fn may_offer(&mut self, slot: u32, module: u8) -> bool {
        let Outflow { pull, rest: Range { end: wanted, .. }, .. } =
            self.core.requests.extras(slot).outflow;
        pull && self.gains_from_zero_copy(slot, module, wanted)
    }

    /// Memory that the module allocated is ready for it, so that gains at any length.
    pub(super) fn gains_from_zero_copy(&self, slot: u32, module: u8, len: usize) -> bool {
        let least = self.modules[usize::from(module)].capabilities.zero_copy_min;
        self.offers(module, raw::FEATURE_GET)
            && self.core.requests[slot].address_of(0..len).is_some()
            && (len >= least || self.is_allocated_by(slot, module, len))
    }

    /// Whether a request's first `len` bytes lie in memory that `module` allocated.
    pub(super) fn is_allocated_by(&self, slot: u32, module: u8, len: usize) -> bool {
        let Some(data) = self.core.requests[slot].address_of(0..len) else { return false };
        let nearest = self.allocations.range(..=data.addr()).next_back();
        nearest.is_some_and(|(start, &(size, owner))| {
            owner == Some(module) && data.addr() + len <= start + size
        })
    }

    fn offer_piece(&mut self, slot: u32, rank: u32, index: u8, stripes: bool) -> bool {
        let module = &mut self.modules[usize::from(index)];
        let outflow = &self.core.requests.extras(slot).outflow;
        let (receive, offset, serial) = (outflow.receive, outflow.rest.start, outflow.serials + 1);
        let len = outflow.rest.len().min(module.capabilities.max_transfer.max(1)).min(if stripes {
            4 * STRIPE
        } else {
            usize::MAX
        });
        let mut region = blank_region();
        // SAFETY: the buffer is lent, and the registration holds the request.
        let register = |data: &*mut u8| unsafe {
            module.register(rank, raw::ACCESS_REMOTE_READ, *data, len, &mut region)
        };
        let Some(data) = self.core.requests[slot].address_of(offset..offset + len).filter(register)
        else {
            return self.push_piece(slot, rank, index, stripes);
        };
        let key = &region.key[..region.key_len.min(raw::MAX_KEY)];
        let header = Words::new(kind::OFFER, receive.0, offset as u64).stamp(0, 0, false);
        let pack = |room: &mut [u8]| {
            put_words(room, &[len as u64, serial, data as u64]).copy_from_slice(key)
        };
        if module.send_with(rank, SEND_BULK, &header, 24 + key.len(), 0, pack) == STATUS_BUSY {
            module.deregister(region.handle);
            return false;
        }
        let outflow = &mut self.core.requests.extras(slot).outflow;
        (outflow.rest.start, outflow.serials) = (offset + len, serial);
        self.core.peer(rank).rail(index).offers += 1;
        self.core.keep_offer(slot, index, region.handle, serial, true);
        true
    }

    fn push_piece(&mut self, slot: u32, rank: u32, index: u8, stripes: bool) -> bool {
        let module = &mut self.modules[usize::from(index)];
        let outflow = &self.core.requests.extras(slot).outflow;
        let (receive, offset) = (outflow.receive, outflow.rest.start);
        let mut len = outflow
            .rest
            .len()
            .min(piece_len(&module.capabilities, outflow.rest.end))
            .min(if stripes { STRIPE } else { usize::MAX });
        let header = Words::new(kind::DATA, receive.0, offset as u64).stamp(0, 0, false);
        let request = &self.core.requests[slot];
        let status = match request.address_of(offset..offset + len) {
            Some(data) => {
                let frame = raw::Outgoing {
                    header,
                    payload: raw::Bytes { data, len },
                    token: Token::Bulk(slot).to_bits(),
                };
                // SAFETY: the buffer is lent, and a pending frame holds the request.
                let status = unsafe { module.send(rank, SEND_BULK, &frame) };
                self.core.requests[slot].holds +=
                    u32::from(status != STATUS_DONE && status != STATUS_BUSY);
                status
            }
            None => {
                len = len.min(PACKED_PIECE);
                module
                    .send_with(rank, SEND_BULK, &header, len, 0, |room| request.load(offset, room))
            }
        };
        if status != STATUS_BUSY {
            self.core.requests.extras(slot).outflow.rest.start += len;
        }
        status != STATUS_BUSY
    }
}
