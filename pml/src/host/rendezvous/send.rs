//! The sender's side of a rendezvous.

use super::{Registration, piece_len, register};
use crate::{
    channel::{Activity, Channel, Channels, Frame, Payload, Turn, charge},
    host::token::Token,
    process::{PeerId, PeerMap},
    request::{BySlot, Request, Requests, Slot, State},
    transport::{Answer, Follows, ModuleId, Modules},
    wire::{BadFrame, WireId, Words, kind, put_words},
};
use hashbrown::HashMap;
use std::{collections::VecDeque, ops::Range};
use weft_abi::{
    Region,
    raw::{self, SEND_BULK},
};

/// Offers under way on one rail: enough to register one while others move.
const OFFERS_PER_RAIL: u32 = 4;
/// A piece that is packed, or that shares its message with other rails, is at most this long,
/// so that the stages or the rails overlap.
const PACKED_PIECE: usize = 32 << 10;
const PUSHED_STRIPE: usize = 256 << 10;
const OFFERED_STRIPE: usize = 1 << 20;
/// Pieces sent before the rank looks at anything else.
const PIECES_PER_TURN: usize = 32;

#[derive(Default)]
struct Send {
    receive: WireId,
    /// The bytes that are still to be offered or pushed.
    rest: Range<usize>,
    by_get: bool,
    /// It is in its peer's queue.
    is_queued: bool,
    offers: Vec<Offer>,
    last_serial: u64,
}

struct Offer {
    serial: u64,
    peer: PeerId,
    registration: Registration,
    /// It counts against its rail. One that a later CTS made stale does not, though it stays
    /// registered, since the receiver may be reading it.
    is_counted: bool,
}

/// The matched sends to one peer.
#[derive(Default)]
struct Stream {
    queue: VecDeque<WireId>,
    /// On each rail, the offers that the peer has not taken yet.
    open_offers: HashMap<ModuleId, u32>,
    next_rail: usize,
}

impl Stream {
    fn uncount(&mut self, offer: &mut Offer) {
        if std::mem::take(&mut offer.is_counted) {
            *self.open_offers.entry(offer.registration.module).or_default() -= 1;
        }
    }
}

#[derive(Default)]
pub(in crate::host) struct Sends {
    by_slot: BySlot<Send>,
    streams: PeerMap<Stream>,
    spent: Vec<Registration>,
}

/// Registers part of a send for its receiver to get, if `module` gains from that on a message of
/// `message_len` bytes. Gives its address too.
fn register_for_get(
    modules: &mut Modules,
    module: ModuleId,
    request: &Request,
    part: Range<usize>,
    message_len: usize,
) -> Option<(u64, Region)> {
    let data = request
        .address_of(part.clone())
        .filter(|_| gains_from_get(modules, module, request, message_len))?;
    // SAFETY: the buffer is lent, and the registration holds the request.
    let region = unsafe {
        register(&mut modules[module], request.peer(), raw::ACCESS_REMOTE_READ, data, part.len())
    };
    region.map(|region| (data as u64, region))
}

fn gains_from_get(modules: &Modules, module: ModuleId, request: &Request, len: usize) -> bool {
    request.address_of(0..len).is_some_and(|data| modules.gains_from_get(module, data, len))
}

fn key_of(region: &Region) -> &[u8] {
    &region.key[..region.key_len.min(raw::MAX_KEY)]
}

impl Sends {
    /// Sends a queued send's envelope without its data.
    #[inline(never)]
    pub(in crate::host) fn send_rts(
        &mut self,
        channel: &mut Channel,
        requests: &mut Requests,
        modules: &mut Modules,
        slot: Slot,
        follows: Follows,
    ) -> Turn {
        let (request, id, number) =
            (&requests[slot], requests.wire_id(slot), channel.next_number());
        let Some(lanes) = channel.lanes() else { return Turn::Busy };
        let (module, len) = (lanes.control, request.len());
        // A key would mean nothing on the rail that replays it. And past its credit a sender
        // keeps its envelopes bare.
        let may_offer = modules[module].offers(raw::FEATURE_FREE_REGISTRATION)
            && len <= modules[module].capabilities.max_transfer
            && !lanes.may_fail
            && channel.has_credit(charge(0));
        let offer =
            may_offer.then(|| register_for_get(modules, module, request, 0..len, len)).flatten();
        let mut pack = |room: &mut [u8]| match &offer {
            Some((address, region)) => {
                put_words(room, &[id.0, len as u64, *address]).copy_from_slice(key_of(region))
            }
            None => _ = put_words(room, &[id.0, len as u64]),
        };
        let payload_len = offer.as_ref().map_or(16, |(_, region)| 24 + key_of(region).len());
        let frame = Frame {
            words: Words::with_envelope(kind::RTS, &request.envelope()),
            payload: Payload::Packed(payload_len, &mut pack),
            charge: 0,
            token: Token::Nothing.to_bits(),
        };
        let handle = offer.as_ref().map(|(_, region)| region.handle);
        // SAFETY: nothing is lent.
        if unsafe { channel.send(modules, frame, follows) } == Answer::Busy {
            handle.into_iter().for_each(|handle| modules[module].deregister(handle));
            return Turn::Busy;
        }
        requests.mark_sent(slot, number, Answer::Done);
        if let Some(handle) = handle {
            self.keep_offer(requests, Registration { module, handle, slot }, None);
        }
        Turn::Done
    }

    /// The offer in an RTS has no serial number.
    fn keep_offer(
        &mut self,
        requests: &mut Requests,
        registration: Registration,
        serial: Option<u64>,
    ) {
        let (slot, peer) = (registration.slot, requests[registration.slot].peer());
        let offer =
            Offer { serial: serial.unwrap_or(0), peer, registration, is_counted: serial.is_some() };
        if offer.is_counted {
            *self.streams.entry(peer).open_offers.entry(registration.module).or_default() += 1;
        }
        self.by_slot.entry(slot).offers.push(offer);
        requests.hold(slot);
    }

    /// A later CTS replaces an earlier one.
    pub(in crate::host) fn receive_cts(
        &mut self,
        requests: &mut Requests,
        slot: Slot,
        receive: WireId,
        rest: Range<usize>,
        by_get: bool,
    ) -> Result<(), BadFrame> {
        if rest.start > rest.end || rest.end > requests[slot].len() {
            return Err("a CTS for bytes outside the message");
        }
        let (send, stream) = (self.by_slot.entry(slot), self.streams.entry(requests[slot].peer()));
        send.offers.iter_mut().for_each(|offer| stream.uncount(offer));
        (send.receive, send.rest, send.by_get) = (receive, rest, by_get);
        // At the first CTS, the flag is that of an earlier request in the slot.
        if !std::mem::replace(&mut send.is_queued, true) || requests[slot].state() == State::Sent {
            stream.queue.push_back(requests.wire_id(slot));
        }
        requests.mark_sending(slot);
        Ok(())
    }

    pub(in crate::host) fn offer_taken(
        &mut self,
        channels: &mut Channels,
        slot: Slot,
        serial: u64,
    ) -> Result<(), BadFrame> {
        let offers = &mut self.by_slot.entry(slot).offers;
        let position = offers
            .iter()
            .position(|offer| offer.serial == serial)
            .ok_or("an answer to no offer")?;
        let offer = offers.swap_remove(position);
        self.retire(channels, offer);
        Ok(())
    }

    pub(in crate::host) fn withdraw_offers(&mut self, channels: &mut Channels, slot: Slot) {
        while let Some(offer) = self.by_slot.get_mut(slot).and_then(|send| send.offers.pop()) {
            self.retire(channels, offer);
        }
    }

    fn retire(&mut self, channels: &mut Channels, mut offer: Offer) {
        self.streams.entry(offer.peer).uncount(&mut offer);
        self.spent.push(offer.registration);
        channels.schedule(offer.peer);
    }

    /// Withdraws every offer to a peer that has failed, and sends it no more.
    pub(in crate::host) fn forget(
        &mut self,
        requests: &Requests,
        channels: &mut Channels,
        peer: PeerId,
    ) {
        for slot in requests.slots().filter(|&slot| requests[slot].peer() == peer) {
            self.withdraw_offers(channels, slot);
        }
        self.streams.remove(peer);
    }

    pub(in crate::host) fn deregister_spent(
        &mut self,
        requests: &mut Requests,
        modules: &mut Modules,
    ) -> Activity {
        let mut activity = Activity::empty();
        for Registration { module, handle, slot } in self.spent.drain(..) {
            modules[module].deregister(handle);
            requests.release(slot);
            activity = Activity::MOVED;
        }
        activity
    }

    /// Moves matched payload towards `peer`, over the rails of its bulk lane.
    pub(in crate::host) fn send_pieces(
        &mut self,
        requests: &mut Requests,
        modules: &mut Modules,
        peer: PeerId,
        rails: &[ModuleId],
    ) -> Activity {
        let (mut activity, mut pieces) = (Activity::empty(), 0);
        while let Some(&id) = self.streams.get(peer).and_then(|stream| stream.queue.front()) {
            let unfinished = requests.find_in(State::Sending, id).filter(|&slot| {
                let send = self.by_slot.entry(slot);
                send.is_queued = !send.rest.is_empty();
                send.is_queued
            });
            match unfinished {
                None => _ = self.streams.entry(peer).queue.pop_front(),
                Some(slot)
                    if pieces < PIECES_PER_TURN
                        && self.send_piece(requests, modules, slot, rails) =>
                {
                    (activity, pieces) = (Activity::MOVED, pieces + 1)
                }
                Some(_) => return activity | Activity::WAITING,
            }
        }
        activity
    }

    /// Gives the next piece to the first rail with room. A faster rail has room more often, so
    /// each carries a share by its real speed.
    fn send_piece(
        &mut self,
        requests: &mut Requests,
        modules: &mut Modules,
        slot: Slot,
        rails: &[ModuleId],
    ) -> bool {
        modules.expect_bulk();
        let peer = requests[slot].peer();
        let (first, is_striped) = (self.streams.entry(peer).next_rail, rails.len() > 1);
        for position in (0..rails.len()).map(|step| (first + step) % rails.len()) {
            let (module, send) = (rails[position], self.by_slot.entry(slot));
            let moved = if send.by_get
                && gains_from_get(modules, module, &requests[slot], send.rest.end)
            {
                let open = self.streams.entry(peer).open_offers.get(&module).copied().unwrap_or(0);
                open < OFFERS_PER_RAIL
                    && self.offer_piece(requests, modules, slot, module, is_striped)
            } else {
                self.push_piece(requests, modules, slot, module, is_striped)
            };
            if moved {
                self.streams.entry(peer).next_rail = position + 1;
                return true;
            }
        }
        false
    }

    fn offer_piece(
        &mut self,
        requests: &mut Requests,
        modules: &mut Modules,
        slot: Slot,
        module: ModuleId,
        is_striped: bool,
    ) -> bool {
        let (request, send) = (&requests[slot], self.by_slot.entry(slot));
        let longest = if is_striped { OFFERED_STRIPE } else { usize::MAX };
        let len =
            send.rest.len().min(modules[module].capabilities.max_transfer.max(1)).min(longest);
        let (offset, serial) = (send.rest.start, send.last_serial + 1);
        let Some((address, region)) =
            register_for_get(modules, module, request, offset..offset + len, send.rest.end)
        else {
            return self.push_piece(requests, modules, slot, module, is_striped);
        };
        let (header, key) =
            (Words::new(kind::OFFER, send.receive.0, offset as u64).header(), key_of(&region));
        let pack =
            |room: &mut [u8]| put_words(room, &[len as u64, serial, address]).copy_from_slice(key);
        let status = modules[module].send_with(
            request.peer().index(),
            SEND_BULK,
            &header,
            24 + key.len(),
            0,
            pack,
        );
        if Answer::of(status) == Answer::Busy {
            modules[module].deregister(region.handle);
            return false;
        }
        (send.rest.start, send.last_serial) = (offset + len, serial);
        self.keep_offer(
            requests,
            Registration { module, handle: region.handle, slot },
            Some(serial),
        );
        true
    }

    fn push_piece(
        &mut self,
        requests: &mut Requests,
        modules: &mut Modules,
        slot: Slot,
        module: ModuleId,
        is_striped: bool,
    ) -> bool {
        let (request, send, module) =
            (&requests[slot], self.by_slot.entry(slot), &mut modules[module]);
        let longest = match (request.is_contiguous(), is_striped) {
            (false, _) => PACKED_PIECE,
            (true, true) => PUSHED_STRIPE,
            (true, false) => usize::MAX,
        };
        let (offset, peer) = (send.rest.start, request.peer().index());
        let len = send.rest.len().min(piece_len(&module.capabilities, send.rest.end)).min(longest);
        let header = Words::new(kind::DATA, send.receive.0, offset as u64).header();
        let lent = request.address_of(offset..offset + len);
        let answer = Answer::of(match lent {
            Some(data) => {
                let (payload, token) = (raw::Bytes { data, len }, Token::Bulk(slot).to_bits());
                // SAFETY: the buffer is lent, and a pending frame holds the request.
                unsafe { module.send(peer, SEND_BULK, &raw::Outgoing { header, payload, token }) }
            }
            None => module
                .send_with(peer, SEND_BULK, &header, len, 0, |room| request.load(offset, room)),
        });
        if answer == Answer::Busy {
            return false;
        }
        if answer == Answer::Pending && lent.is_some() {
            requests.hold(slot);
        }
        send.rest.start += len;
        true
    }
}
