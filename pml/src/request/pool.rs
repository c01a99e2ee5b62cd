//! The pool of requests, and the ids that name them.

use super::{
    Callbacks, Extras, Flags, Request, Slot, State, chain::Progress, send_buffer::SendBuffers,
};
use crate::{
    Error, ErrorKind, Result, Status,
    buffer::Buffer,
    envelope::Envelope,
    process::{Addressed, PeerId},
    wire::{MessageNumber, WireId},
};
use std::{
    ops::Index,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

const SLOT_BITS: u32 = 24;
const SLOTS: usize = 1 << SLOT_BITS;

/// Names a request of one [`Weft`](crate::Weft). A stale id is refused, and so is another
/// `Weft`'s. One that has been through [`to_bits`](Self::to_bits) no longer names its `Weft`, and
/// is taken for live once its slot has been reused a multiple of 128 times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId {
    /// The pool's number above the id's 32 bits, to keep the id in two registers.
    pool_and_bits: u64,
    /// The slot's whole generation, or 0 if only the bits are known.
    generation: u64,
}

impl RequestId {
    /// The id as a number, whose top bit is always set.
    #[inline(always)]
    pub const fn to_bits(self) -> u32 {
        self.pool_and_bits as u32
    }

    /// The id with these bits, which are checked when it is used.
    ///
    /// # Safety
    /// They must not name a request of the safe interface, which alone may end its own.
    #[inline(always)]
    pub const unsafe fn from_bits(bits: u32) -> Self {
        Self { pool_and_bits: bits as u64, generation: 0 }
    }

    #[inline(always)]
    fn new(pool: u32, slot: Slot, generation: u64) -> Self {
        let bits = 1 << 31 | (generation as u32) << SLOT_BITS | slot;
        Self { pool_and_bits: u64::from(pool) << 32 | u64::from(bits), generation }
    }

    #[inline(always)]
    fn names(self, pool: u32, request: &Request) -> bool {
        let whole = ((self.pool_and_bits >> 32) as u32, self.generation);
        request.name == self.to_bits()
            && (self.generation == 0 || whole == (pool, request.generation))
    }

    #[inline(always)]
    pub(crate) fn slot(self) -> Slot {
        self.to_bits() & (SLOTS as u32 - 1)
    }
}

/// Every request, by slot. Slots and extras are reused, so a steady job allocates nothing.
pub(crate) struct Requests {
    slots: Vec<Request>,
    /// The head of the list of vacant slots, which ends at `slots.len()`.
    vacant: Slot,
    /// No other pool of the process has it.
    number: u32,
    #[allow(clippy::vec_box, reason = "the boxes move in and out of requests")]
    spare_extras: Vec<Box<Extras>>,
    pub(super) callbacks: Callbacks,
    pub(super) chains: BySlot<Progress>,
    pub(super) send_buffers: SendBuffers,
    /// The first failure of a request that no one waited for.
    pub(super) unseen_error: Option<Error>,
}

impl Request {
    #[inline(always)]
    fn vacate(&mut self, next_vacant: Slot) {
        debug_assert!(self.extras.is_none() && self.holds == 0);
        (self.state, self.next_vacant) = (State::Vacant, next_vacant);
        (self.name, self.generation) = (self.name ^ 1, self.generation + 1);
    }
}

/// The next vacant slot, for a fast path. It stays vacant until it is occupied.
pub(crate) struct Vacancy<'a> {
    pub(super) request: &'a mut Request,
    head: &'a mut Slot,
    pool: u32,
}

impl Vacancy<'_> {
    #[inline(always)]
    pub(crate) fn slot(&self) -> Slot {
        *self.head
    }

    #[inline(always)]
    pub(crate) fn wire_id(&self) -> WireId {
        wire_id(*self.head, self.request)
    }

    /// Fills in all but the buffer's datatype.
    #[inline(always)]
    pub(super) fn describe(&mut self, flags: Flags, with: Addressed, buffer: Buffer<'_>) {
        let request = &mut *self.request;
        (request.flags, request.peer, request.envelope) = (flags, with.peer, with.envelope);
        (request.data, request.len) = (buffer.data, buffer.len);
        request.message_len = if flags.contains(Flags::SEND) { buffer.len } else { 0 };
    }

    #[inline(always)]
    pub(super) fn occupy(self, state: State) -> RequestId {
        self.request.state = state;
        let slot = std::mem::replace(self.head, self.request.next_vacant);
        let id = RequestId::new(self.pool, slot, self.request.generation);
        self.request.name = id.to_bits();
        id
    }
}

impl Requests {
    pub(crate) fn new() -> Self {
        static POOLS: AtomicU32 = AtomicU32::new(0);
        Self {
            slots: Vec::new(),
            vacant: 0,
            number: POOLS.fetch_add(1, Relaxed),
            spare_extras: Vec::new(),
            callbacks: Callbacks::default(),
            chains: BySlot::default(),
            send_buffers: SendBuffers::default(),
            unseen_error: None,
        }
    }

    #[inline(always)]
    pub(crate) fn callbacks(&mut self) -> &mut Callbacks {
        &mut self.callbacks
    }

    /// The slot that the next request gets, if that needs no growth.
    #[inline(always)]
    pub(crate) fn vacancy(&mut self) -> Option<Vacancy<'_>> {
        let request = self.slots.get_mut(self.vacant as usize)?;
        Some(Vacancy { request, head: &mut self.vacant, pool: self.number })
    }

    /// A request for `buffer`, which is lent to it until it completes.
    #[inline(always)]
    pub(super) fn create(
        &mut self,
        state: State,
        flags: Flags,
        with: Addressed,
        buffer: Buffer<'_>,
    ) -> Result<Slot> {
        if self.vacancy().is_none() {
            self.grow()?;
        }
        let mut vacancy = self.vacancy().expect("there is one now");
        vacancy.describe(flags, with, buffer);
        let slot = vacancy.occupy(state).slot();
        if let Some(datatype) = buffer.datatype {
            self.extras(slot).datatype = Some(datatype.clone());
        }
        Ok(slot)
    }

    /// A request that moves no bytes itself.
    pub(super) fn create_bare(
        &mut self,
        state: State,
        flags: Flags,
        envelope: Envelope,
    ) -> Result<Slot> {
        self.create(state, flags, Addressed { envelope, peer: PeerId::ANY }, Buffer::EMPTY)
    }

    /// Frees a slot that has no extras and no holds.
    #[inline(always)]
    pub(super) fn vacate(&mut self, slot: Slot) {
        self.slots[slot as usize].vacate(std::mem::replace(&mut self.vacant, slot));
    }

    #[inline(always)]
    pub(super) fn request(&mut self, slot: Slot) -> &mut Request {
        &mut self.slots[slot as usize]
    }

    #[inline(always)]
    pub(super) fn requests(&mut self) -> &mut [Request] {
        &mut self.slots
    }

    #[inline(never)]
    pub(super) fn extras(&mut self, slot: Slot) -> &mut Extras {
        let extras = &mut self.slots[slot as usize].extras;
        extras.get_or_insert_with(|| self.spare_extras.pop().unwrap_or_default())
    }

    /// Takes back extras that hold nothing of the program's any more.
    pub(super) fn recycle(&mut self, mut extras: Box<Extras>) {
        *extras = Extras::default();
        self.spare_extras.push(extras);
    }

    #[inline(always)]
    pub(crate) fn id(&self, slot: Slot) -> RequestId {
        RequestId::new(self.number, slot, self[slot].generation)
    }

    /// The slot of a request that the program still owns.
    #[inline(always)]
    pub(crate) fn find(&self, id: RequestId) -> Result<Slot> {
        if self.is_owned(id) { Ok(id.slot()) } else { Err(stale(id)) }
    }

    /// Reclaims a request that has ended plainly, and gives its envelope and its length.
    #[inline(always)]
    pub(crate) fn take_plain(&mut self, id: RequestId) -> Option<(Envelope, usize)> {
        let mut taken = None;
        self.take_each_plain([id].into_iter(), |_, status| {
            taken = Some((status.envelope(), status.sent))
        });
        taken
    }

    /// As `take_plain` for the requests from the first on, until one has not. Gives their number.
    #[inline(always)]
    pub(crate) fn take_each_plain(
        &mut self,
        ids: impl Iterator<Item = RequestId>,
        mut each: impl FnMut(usize, &Status),
    ) -> usize {
        let (slots, mut vacant, mut taken) = (&mut self.slots[..], self.vacant, 0);
        for id in ids {
            // One that was freed is reclaimed when it completes, so this is the program's.
            let is_plain =
                |request: &&mut Request| id.names(self.number, request) && request.ended_plainly();
            let Some(request) = slots.get_mut(id.slot() as usize).filter(is_plain) else { break };
            each(taken, &Status::of(request.envelope, request.message_len, request.message_len));
            request.vacate(std::mem::replace(&mut vacant, id.slot()));
            taken += 1;
        }
        self.vacant = vacant;
        taken
    }

    /// Whether the program still owns a request of this id.
    #[inline(always)]
    pub(crate) fn is_owned(&self, id: RequestId) -> bool {
        self.get(id.slot()).is_some_and(|request| {
            id.names(self.number, request) && !request.has(Flags::FREED | Flags::ADOPTED)
        })
    }

    pub(super) fn find_freed_too(&self, id: RequestId) -> Option<Slot> {
        self.get(id.slot()).filter(|request| id.names(self.number, request)).map(|_| id.slot())
    }

    #[inline]
    pub(crate) fn wire_id(&self, slot: Slot) -> WireId {
        wire_id(slot, &self[slot])
    }

    /// The slot of the request that a peer or a transport names, if it is in `state`.
    #[inline(always)]
    pub(crate) fn find_in(&self, state: State, id: WireId) -> Option<Slot> {
        let slot = id.0 as Slot;
        let request = self.get(slot)?;
        (request.state == state && wire_id(slot, request) == id).then_some(slot)
    }

    #[inline(always)]
    pub(crate) fn get(&self, slot: Slot) -> Option<&Request> {
        self.slots.get(slot as usize)
    }

    /// Every slot, vacant or not.
    pub(crate) fn slots(&self) -> std::ops::Range<Slot> {
        0..self.slots.len() as Slot
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Request> {
        self.slots.iter()
    }

    #[cold]
    fn grow(&mut self) -> Result<()> {
        let len = self.slots.len();
        if len == SLOTS {
            let message = format_args!(
                "{SLOTS} requests are live, which is the limit; wait for some or free them"
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        self.slots.extend((len as Slot..len as Slot + 64).map(|slot| Request {
            state: State::Vacant,
            flags: Flags::empty(),
            generation: 1,
            name: slot ^ 1,
            holds: 0,
            next_vacant: slot + 1,
            chain: 0,
            peer: PeerId::ANY,
            envelope: Envelope::EMPTY,
            data: std::ptr::null_mut(),
            len: 0,
            message_len: 0,
            number: MessageNumber::default(),
            extras: None,
        }));
        Ok(())
    }
}

#[inline(always)]
fn wire_id(slot: Slot, request: &Request) -> WireId {
    WireId(request.generation << 32 | u64::from(slot))
}

#[cold]
fn stale(id: RequestId) -> Error {
    Error::new(
        ErrorKind::Request,
        format_args!(
            "request {:#x} is stale: it has been completed or freed, or never existed here",
            id.to_bits()
        ),
    )
}

impl Index<Slot> for Requests {
    type Output = Request;

    #[inline(always)]
    fn index(&self, slot: Slot) -> &Request {
        &self.slots[slot as usize]
    }
}

/// What a protocol keeps beside each request that uses it. An entry outlasts its request, so that
/// the next one in the slot can use its allocations.
#[derive(Default)]
pub(crate) struct BySlot<T>(Vec<T>);

impl<T: Default> BySlot<T> {
    #[inline]
    pub(crate) fn entry(&mut self, slot: Slot) -> &mut T {
        if slot as usize >= self.0.len() {
            self.grow_to(slot);
        }
        &mut self.0[slot as usize]
    }

    #[cold]
    fn grow_to(&mut self, slot: Slot) {
        self.0.resize_with(slot as usize + 1, T::default);
    }

    pub(crate) fn get_mut(&mut self, slot: Slot) -> Option<&mut T> {
        self.0.get_mut(slot as usize)
    }
}
