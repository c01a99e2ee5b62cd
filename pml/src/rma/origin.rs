//! The accesses of this process: every window's links, and the buffers that are on their way.

use super::{
    Action, Carrier, Lock, Record, direct,
    link::{Link, Stage, Turn},
    lock::Claim,
    mail::{self, Mail},
    message::Answer,
};
use crate::{
    Context, Error, ErrorKind, Result,
    buffer::Buffer,
    datatype::Runs,
    process::PeerId,
    request::{RequestId, Requests, Slot},
    transport::ModuleId,
};
use hashbrown::HashMap;
use slab::Slab;
use weft_abi::raw;

#[derive(Default)]
struct Links {
    /// Their keys in the one slab.
    by_peer: HashMap<PeerId, usize>,
    /// A link that is made now needs a shared lock.
    locks_all: bool,
}

/// One step of one link.
type Name = (Context, PeerId, u64);

/// A long put or get, whose bytes are one run at the target.
#[derive(Clone, Copy)]
pub(crate) struct Payload<'a> {
    pub(crate) is_get: bool,
    pub(crate) buffer: Buffer<'a>,
    pub(crate) offset: isize,
}

/// A payload that a transport has pending.
struct Transfer {
    step: Name,
    payload: Payload<'static>,
    registration: (ModuleId, u64),
}

// SAFETY: the buffer is lent to the link, and is only touched under the engine's lock.
unsafe impl Send for Transfer {}

#[derive(Default)]
pub(super) struct Origins {
    windows: HashMap<Context, Links>,
    links: Slab<Link>,
    /// The link that was last looked up: an access, its flush and its answer all want the same.
    latest: Option<(Context, PeerId, usize)>,
    /// The links that may have a batch, which leaves at the next poll.
    batching: Vec<(Context, PeerId)>,
    payloads: Vec<(Slot, Name)>,
    transfers: Slab<Transfer>,
}

impl Origins {
    pub(super) fn open(&mut self, window: Context) {
        self.windows.insert(window, Links::default());
    }

    pub(super) fn awaited_by(&self, request: RequestId) -> Option<(Context, PeerId)> {
        self.links.iter().find_map(|(_, link)| link.awaited_by(request))
    }

    /// Forgets a window, unless a buffer of the program's is still in use.
    pub(super) fn close(&mut self, window: Context) -> bool {
        let Some(Links { by_peer, .. }) = self.windows.get(&window) else { return true };
        let is_idle = by_peer.values().all(|&key| self.links[key].is_idle());
        if is_idle {
            by_peer.values().for_each(|&key| _ = self.links.remove(key));
            self.windows.remove(&window);
            self.latest = None;
        }
        is_idle
    }

    pub(super) fn is_empty(&self) -> bool {
        self.windows.is_empty()
    }

    #[inline]
    pub(super) fn access<'a, C>(
        &'a mut self,
        carrier: &'a mut C,
        mail: &'a mut Mail,
        window: Context,
    ) -> Access<'a, C> {
        Access { origins: self, carrier, mail, window }
    }

    #[inline(always)]
    fn key(&mut self, window: Context, peer: PeerId) -> Option<usize> {
        match self.latest {
            Some(latest) if (latest.0, latest.1) == (window, peer) => Some(latest.2),
            _ => self.look_up(window, peer),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, window: Context, peer: PeerId) -> Option<usize> {
        let key = *self.windows.get(&window)?.by_peer.get(&peer)?;
        self.latest = Some((window, peer, key));
        Some(key)
    }

    #[inline(always)]
    fn find(&mut self, window: Context, peer: PeerId) -> Option<&mut Link> {
        self.key(window, peer).map(|key| &mut self.links[key])
    }

    /// The link, which is made if need be.
    #[inline(always)]
    fn link(&mut self, carrier: &impl Carrier, window: Context, peer: PeerId) -> Result<&mut Link> {
        let key = self.key(window, peer).map_or_else(|| self.add(carrier, window, peer), Ok)?;
        Ok(&mut self.links[key])
    }

    #[cold]
    fn add(&mut self, carrier: &impl Carrier, window: Context, peer: PeerId) -> Result<usize> {
        let Links { by_peer, locks_all } = self.windows.get_mut(&window).ok_or_else(freed)?;
        let (claim, failure) =
            (locks_all.then_some(Claim::All), carrier.failures().of(peer).cloned());
        let key = self.links.insert(Link::new(window, peer, claim, failure));
        by_peer.insert(peer, key);
        Ok(key)
    }

    #[inline]
    pub(super) fn has_work(&self, requests: &Requests) -> bool {
        !self.batching.is_empty()
            || self.payloads.iter().any(|&(slot, _)| mail::has_ended(requests, slot))
    }

    pub(super) fn send_batches(&mut self, carrier: &mut impl Carrier, mail: &mut Mail) {
        while let Some((window, peer)) = self.batching.pop() {
            self.find(window, peer).into_iter().for_each(|link| link.send_batch(carrier, mail));
        }
    }

    #[inline]
    pub(super) fn hear(
        &mut self,
        carrier: &mut impl Carrier,
        peer: PeerId,
        answer: &Answer<'_>,
    ) -> Option<()> {
        self.find(answer.head.window, peer).map_or(Some(()), |link| link.hear(carrier, answer))
    }

    /// Takes in the payloads and the transfers that have ended.
    pub(super) fn collect(&mut self, carrier: &mut impl Carrier, mail: &mut Mail) {
        while let Some(at) =
            self.payloads.iter().position(|&(slot, _)| mail::has_ended(carrier.requests(), slot))
        {
            let (slot, (window, peer, number)) = self.payloads.swap_remove(at);
            let error = mail::outcome(carrier.requests(), slot).err();
            self.find(window, peer)
                .into_iter()
                .for_each(|link| link.moved(carrier.requests(), number, error.clone()));
        }
        while let Some((token, status)) = carrier.ended_transfers().pop() {
            if let Some(transfer) = self.transfers.try_remove(direct::key_of(token)) {
                self.end_transfer(carrier, mail, &transfer, status);
            }
        }
    }

    /// What the transport has not moved goes as a payload. A put that is repeated does no harm.
    fn end_transfer(
        &mut self,
        carrier: &mut impl Carrier,
        mail: &mut Mail,
        transfer: &Transfer,
        status: u32,
    ) {
        let Transfer {
            step: step @ (window, peer, number),
            payload,
            registration: (module, handle),
        } = *transfer;
        carrier.module(module).deregister(handle);
        let Some(link) = self.find(window, peer) else { return };
        match status {
            raw::STATUS_DONE => return link.moved(carrier.requests(), number, None),
            raw::STATUS_REFUSED => link.drop_key(),
            _ => {}
        }
        // SAFETY: the buffer is lent until the step has moved.
        unsafe { self.send_payload(carrier, mail, step, payload, false) };
    }

    /// # Safety
    /// The buffer is lent until the step has moved.
    unsafe fn send_payload(
        &mut self,
        carrier: &mut impl Carrier,
        mail: &mut Mail,
        step: Name,
        payload: Payload<'_>,
        could_use_key: bool,
    ) {
        let ((window, peer, number), Payload { is_get, buffer, offset }) = (step, payload);
        let Some(link) = self.find(window, peer) else { return };
        let record = Record {
            action: Action::KEEP,
            fetches: is_get,
            len: 0,
            runs: &[Runs::one(offset, buffer.len)],
        };
        // SAFETY: the caller's.
        let request =
            unsafe { link.send_payload((carrier, mail), (number, could_use_key), &record, buffer) };
        self.payloads.extend(request.map(|slot| (slot, step)));
    }

    pub(super) fn lose(&mut self, carrier: &mut impl Carrier, peer: PeerId, error: &Error) {
        let keys = self.windows.values().filter_map(|links| links.by_peer.get(&peer));
        keys.for_each(|&key| self.links[key].fail(carrier, error));
    }
}

#[cold]
fn freed() -> Error {
    Error::new(ErrorKind::Epoch, "the window has been freed")
}

/// One window's accesses, for one call.
pub(crate) struct Access<'a, C> {
    origins: &'a mut Origins,
    carrier: &'a mut C,
    mail: &'a mut Mail,
    window: Context,
}

impl<C: Carrier> Access<'_, C> {
    /// The lock is asked for with the first access.
    pub(crate) fn lock(&mut self, peer: PeerId, kind: Lock) -> Result<()> {
        let link = self.origins.link(self.carrier, self.window, peer)?;
        link.check().map(|()| link.lock(Claim::One(kind)))
    }

    /// As [`Link::await_lock`], for any window that is still there.
    pub(crate) fn await_lock(&mut self, window: Context, peer: PeerId) -> Result<Turn> {
        let link = self.origins.find(window, peer);
        link.map_or(Ok(Turn::Done), |link| link.await_lock(self.carrier, self.mail))
    }

    pub(crate) fn has_buffers(&mut self, peer: PeerId) -> bool {
        self.origins.find(self.window, peer).is_some_and(|link| link.has_buffers())
    }

    pub(crate) fn lock_all(&mut self) -> Result<()> {
        let links = self.origins.windows.get_mut(&self.window).ok_or_else(freed)?;
        links.locks_all = true;
        links.by_peer.values().for_each(|&key| self.origins.links[key].lock(Claim::All));
        Ok(())
    }

    /// # Safety
    /// As for [`Link::add`].
    #[inline]
    pub(crate) unsafe fn add(
        &mut self,
        peer: PeerId,
        record: &Record<'_>,
        fill: impl FnOnce(&mut [u8]),
        result: (Buffer<'_>, usize),
    ) -> Result<Turn> {
        let link = self.origins.link(self.carrier, self.window, peer)?;
        let is_listed = link.has_batch();
        // SAFETY: the caller's.
        let turn = unsafe { link.add((self.carrier, self.mail), record, fill, result) };
        if !is_listed {
            self.origins.batching.push((self.window, peer));
        }
        turn
    }

    /// Starts to move `payload`, or a first part, and leaves the rest in it.
    ///
    /// # Safety
    /// The buffer is lent until [`Stage::Copied`].
    pub(crate) unsafe fn start(&mut self, peer: PeerId, payload: &mut Payload<'_>) -> Result<Turn> {
        let (Self { origins, carrier, mail, window }, Payload { is_get, buffer, offset }) =
            (self, *payload);
        let (carrier, token) = (&mut **carrier, direct::token(origins.transfers.vacant_key()));
        let link = origins.link(carrier, *window, peer)?;
        if let Some(turn) = link.make_room(carrier, mail)? {
            return Ok(turn);
        }
        let step = (*window, peer, link.begin_moving());
        let rail = direct::rail_for(carrier, peer, is_get, buffer.len)
            .filter(|_| buffer.datatype.is_none());
        if let Some((module, key)) = rail.zip(link.key()) {
            let len = buffer.len.min(carrier.module(module).capabilities.max_transfer.max(1));
            let local = std::ptr::slice_from_raw_parts_mut(buffer.data, len);
            if let Some((status, handle)) =
                // SAFETY: the caller's.
                unsafe { key.start(carrier, (module, peer), (is_get, local, offset), token) }
            {
                let part = Payload { is_get, buffer: Buffer::bytes(buffer.data, len), offset };
                let transfer = Transfer { step, payload: part, registration: (module, handle) };
                match status {
                    raw::STATUS_PENDING => _ = origins.transfers.insert(transfer),
                    _ => origins.end_transfer(carrier, mail, &transfer, status),
                }
                payload.buffer = Buffer::bytes(buffer.data.wrapping_add(len), buffer.len - len);
                payload.offset += len as isize;
                return Ok(Turn::Done);
            }
        }
        // SAFETY: the caller's.
        unsafe { origins.send_payload(carrier, mail, step, *payload, rail.is_some()) };
        payload.buffer = Buffer::EMPTY;
        Ok(Turn::Done)
    }

    #[inline]
    pub(crate) fn complete(&mut self, peer: PeerId, stage: Stage) -> Result<Turn> {
        let turn = self.origins.link(self.carrier, self.window, peer)?.complete(
            self.carrier,
            self.mail,
            stage,
        );
        if stage != Stage::Copied && matches!(turn, Ok(Turn::After(_))) {
            self.origins.batching.pop_if(|link| *link == (self.window, peer));
        }
        turn
    }

    /// As `complete` for each link. Gives what is not simply done.
    pub(crate) fn complete_all(&mut self, stage: Stage) -> Vec<Result<Turn>> {
        let Some(links) = self.origins.windows.get_mut(&self.window) else { return Vec::new() };
        links.locks_all &= stage != Stage::Unlocked;
        let turns = links
            .by_peer
            .values()
            .map(|&key| self.origins.links[key].complete(self.carrier, self.mail, stage));
        turns.filter(|turn| !matches!(turn, Ok(Turn::Done))).collect()
    }
}
