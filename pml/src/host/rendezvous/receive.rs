//! The receiver's side of a rendezvous.

use super::{Registration, coverage::Coverage, register};
use crate::{
    channel::{Activity, Channels},
    host::{
        buffer_pool::{BufferPool, Stored},
        token::Token,
    },
    logging::note,
    process::{PeerId, PeerMap},
    request::{BySlot, Requests, Slot, State},
    transport::{ModuleId, Modules},
    wire::{BadFrame, Control, RemoteRegion, WireId, Words, kind},
};
use slab::Slab;
use std::{collections::VecDeque, ops::Range};
use weft_abi::raw::{
    self, STATUS_ABORTED, STATUS_BUSY, STATUS_DONE, STATUS_PENDING, STATUS_REFUSED,
};

/// The serial number of the offer in an RTS, which the FIN answers.
const IN_RTS: u64 = 0;

#[derive(Default)]
struct Receive {
    send: WireId,
    /// Offers are welcome.
    by_get: bool,
    coverage: Coverage,
}

/// An offered piece to read. It holds its receive.
struct Get {
    slot: Slot,
    module: ModuleId,
    range: Range<usize>,
    serial: u64,
    address: u64,
    key: Stored,
    local_handle: Option<u64>,
}

pub(in crate::host) enum GetStart {
    Ended,
    Pending,
    Busy,
}

#[derive(Default)]
pub(in crate::host) struct Receives {
    by_slot: BySlot<Receive>,
    /// The gets that no transport has accepted yet, and those that one has pending.
    waiting: PeerMap<VecDeque<Get>>,
    pending: Slab<Get>,
    keys: BufferPool,
    spent: Vec<Registration>,
}

impl Receives {
    /// A receive has matched an RTS, which may have offered the whole message through a module.
    pub(in crate::host) fn start(
        &mut self,
        requests: &mut Requests,
        channels: &mut Channels,
        slot: Slot,
        send: WireId,
        offer: Option<(ModuleId, RemoteRegion<'_>)>,
    ) {
        let (wanted, by_get) = (requests[slot].wanted(), requests[slot].is_contiguous());
        if let Some(error) = channels.open(requests[slot].peer()).failure() {
            return requests.fail(slot, error.clone());
        }
        let receive = self.by_slot.entry(slot);
        (receive.send, receive.by_get) = (send, by_get);
        receive.coverage.clear();
        match offer {
            _ if wanted == 0 => self.finish_if_whole(requests, channels, slot),
            Some(offer) if by_get => {
                self.queue_get(requests, channels, slot, 0..wanted, IN_RTS, offer)
            }
            _ => self.ask_for_the_rest(requests, channels, slot),
        }
    }

    /// Sends a CTS for all from the first missing byte on.
    pub(in crate::host) fn ask_for_the_rest(
        &mut self,
        requests: &Requests,
        channels: &mut Channels,
        slot: Slot,
    ) {
        let Receive { send, by_get, ref coverage } = *self.by_slot.entry(slot);
        let (receive, wanted, from) =
            (requests.wire_id(slot), requests[slot].wanted(), coverage.first_missing());
        channels.enqueue_control(
            requests[slot].peer(),
            Control::Cts { send, receive, wanted, from, by_get },
        );
    }

    /// The receive that a piece is for, or `None` for a repeat that came after its end.
    pub(in crate::host) fn find(
        &self,
        requests: &Requests,
        peer: PeerId,
        id: WireId,
        range: &Range<usize>,
    ) -> Result<Option<Slot>, BadFrame> {
        match requests.find_in(State::Receiving, id) {
            Some(slot) if requests[slot].peer() != peer || range.end > requests[slot].wanted() => {
                Err("a piece that lies outside its message")
            }
            slot => Ok(slot),
        }
    }

    pub(in crate::host) fn receive_data(
        &mut self,
        requests: &mut Requests,
        channels: &mut Channels,
        peer: PeerId,
        id: WireId,
        offset: usize,
        data: &[u8],
    ) -> Result<(), BadFrame> {
        let range = offset..offset + data.len();
        if let Some(slot) = self.find(requests, peer, id, &range)? {
            requests.store(slot, offset, data);
            self.by_slot.entry(slot).coverage.cover(range);
            self.finish_if_whole(requests, channels, slot);
        }
        Ok(())
    }

    pub(in crate::host) fn place(
        &self,
        requests: &mut Requests,
        peer: PeerId,
        header: &Words,
        len: usize,
    ) -> Option<*mut u8> {
        let (slot, range) = self.placement(requests, peer, header, len).filter(|_| len != 0)?;
        requests[slot].address_of(range).inspect(|_| requests.hold(slot))
    }

    pub(in crate::host) fn placed(
        &mut self,
        requests: &mut Requests,
        channels: &mut Channels,
        peer: PeerId,
        header: &Words,
        len: usize,
        status: u32,
    ) {
        let placement = self.placement(requests, peer, header, len);
        let Some((slot, range)) = placement.filter(|&(slot, _)| requests[slot].is_held()) else {
            return note!(Error, "a transport ended a placement that is not pending");
        };
        if status == STATUS_DONE {
            self.by_slot.entry(slot).coverage.cover(range);
        }
        self.release(requests, channels, slot);
    }

    fn placement(
        &self,
        requests: &Requests,
        peer: PeerId,
        header: &Words,
        len: usize,
    ) -> Option<(Slot, Range<usize>)> {
        let offset = usize::try_from(header.0[2]).ok().filter(|_| header.kind() == kind::DATA)?;
        let range = offset..offset.checked_add(len)?;
        Some((self.find(requests, peer, WireId(header.0[1]), &range).ok()??, range))
    }

    /// Takes up an offer, if offers are still welcome.
    pub(in crate::host) fn queue_get(
        &mut self,
        requests: &mut Requests,
        channels: &mut Channels,
        slot: Slot,
        range: Range<usize>,
        serial: u64,
        (module, RemoteRegion { address, key }): (ModuleId, RemoteRegion<'_>),
    ) {
        if self.by_slot.entry(slot).by_get {
            let (peer, key) = (requests[slot].peer(), self.keys.store(key));
            let get = Get { slot, module, range, serial, address, key, local_handle: None };
            self.waiting.entry(peer).push_back(get);
            requests.hold(slot);
            channels.schedule(peer);
        }
    }

    /// Starts the next get from `peer`, if one waits.
    pub(in crate::host) fn start_get(
        &mut self,
        requests: &mut Requests,
        channels: &mut Channels,
        modules: &mut Modules,
        peer: PeerId,
    ) -> Option<GetStart> {
        let mut get = self.waiting.get_mut(peer)?.pop_front()?;
        Some(match self.ask_module(requests, modules, peer, &mut get) {
            STATUS_PENDING => {
                self.pending.insert(get);
                GetStart::Pending
            }
            STATUS_BUSY => {
                self.waiting.entry(peer).push_front(get);
                GetStart::Busy
            }
            status => {
                self.end_get(requests, channels, get, status);
                GetStart::Ended
            }
        })
    }

    fn ask_module(
        &mut self,
        requests: &Requests,
        modules: &mut Modules,
        peer: PeerId,
        get: &mut Get,
    ) -> u32 {
        let (module, len) = (&mut modules[get.module], get.range.len());
        let is_possible = self.by_slot.entry(get.slot).by_get && module.offers(raw::FEATURE_GET);
        let Some(local) = requests[get.slot].address_of(get.range.clone()).filter(|_| is_possible)
        else {
            return STATUS_REFUSED;
        };
        if get.local_handle.is_none() {
            module.connect(peer.index());
            // SAFETY: the buffer is lent, and the get holds the request until it is deregistered.
            let region = unsafe { register(module, peer, raw::ACCESS_LOCAL, local, len) };
            get.local_handle = region.map(|region| region.handle);
        }
        let Some(local_handle) = get.local_handle else { return STATUS_REFUSED };
        let (key, token) = (
            raw::Bytes::of(get.key.bytes()),
            Token::Get(self.pending.vacant_key() as u32).to_bits(),
        );
        let transfer = raw::Transfer { local, local_handle, remote: get.address, key, len, token };
        // SAFETY: as above.
        unsafe { module.get(peer.index(), &transfer) }
    }

    /// Says whether the get was pending.
    pub(in crate::host) fn get_ended(
        &mut self,
        requests: &mut Requests,
        channels: &mut Channels,
        key: u32,
        status: u32,
    ) -> bool {
        let get = self.pending.try_remove(key as usize);
        get.map(|get| self.end_get(requests, channels, get, status)).is_some()
    }

    fn end_get(&mut self, requests: &mut Requests, channels: &mut Channels, get: Get, status: u32) {
        let Get { slot, module, range, serial, key, local_handle, .. } = get;
        self.keys.recycle(key);
        let (peer, receive) = (requests[slot].peer(), self.by_slot.entry(slot));
        match status {
            STATUS_DONE => {
                receive.coverage.cover(range);
                if serial != IN_RTS {
                    channels.enqueue_control(peer, Control::Taken { send: receive.send, serial });
                }
            }
            // Losing a rail asks for the rest already.
            STATUS_ABORTED => {}
            _ if std::mem::take(&mut receive.by_get) => {
                self.ask_for_the_rest(requests, channels, slot)
            }
            _ => {}
        }
        match local_handle {
            Some(handle) => {
                self.spent.push(Registration { module, handle, slot });
                channels.schedule(peer);
            }
            None => self.release(requests, channels, slot),
        }
    }

    /// Drops the gets that wait for a module whose endpoint is gone, or for any.
    pub(in crate::host) fn abort_waiting_gets(
        &mut self,
        requests: &mut Requests,
        channels: &mut Channels,
        peer: PeerId,
        module: Option<ModuleId>,
    ) {
        for get in self.waiting.get_mut(peer).map(std::mem::take).unwrap_or_default() {
            if module.is_none_or(|module| module == get.module) {
                self.end_get(requests, channels, get, STATUS_ABORTED);
            } else {
                self.waiting.entry(peer).push_back(get);
            }
        }
    }

    /// As that for any module, and those too that a plugin which crashed has left pending.
    pub(in crate::host) fn abort_all_gets(
        &mut self,
        requests: &mut Requests,
        channels: &mut Channels,
        peer: PeerId,
    ) {
        self.abort_waiting_gets(requests, channels, peer, None);
        self.waiting.remove(peer);
        let pending = self.pending.iter().filter(|(_, get)| requests[get.slot].peer() == peer);
        for key in pending.map(|(key, _)| key as u32).collect::<Vec<_>>() {
            self.get_ended(requests, channels, key, STATUS_ABORTED);
        }
    }

    pub(in crate::host) fn deregister_spent(
        &mut self,
        requests: &mut Requests,
        channels: &mut Channels,
        modules: &mut Modules,
    ) -> Activity {
        let mut activity = Activity::empty();
        while let Some(Registration { module, handle, slot }) = self.spent.pop() {
            modules[module].deregister(handle);
            self.release(requests, channels, slot);
            activity = Activity::MOVED;
        }
        activity
    }

    fn release(&mut self, requests: &mut Requests, channels: &mut Channels, slot: Slot) {
        requests.release(slot);
        self.finish_if_whole(requests, channels, slot);
    }

    /// The FIN lets the sender reuse its buffer, so it waits for the last reader.
    fn finish_if_whole(&mut self, requests: &mut Requests, channels: &mut Channels, slot: Slot) {
        let (request, receive) = (&requests[slot], self.by_slot.entry(slot));
        if request.state() == State::Receiving
            && !request.is_held()
            && receive.coverage.first_missing() >= request.wanted()
        {
            let peer = request.peer();
            channels.enqueue_answer(requests, slot, peer, Control::Fin { send: receive.send });
            requests.settle(slot);
        }
    }
}
