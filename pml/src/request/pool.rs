use super::{Extras, NO_PEER, Request, State, Status};
use crate::{
    Error, ErrorKind, Result, buffer::Buffer, envelope::Envelope, protocol::Addressed, wire::WireId,
};
use std::{
    ops::{Index, IndexMut},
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
    fn new(pool: u32, slot: u32, generation: u64) -> Self {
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
    pub(crate) fn slot(self) -> u32 {
        self.to_bits() & (SLOTS as u32 - 1)
    }
}

/// Every request, by slot. Slots and extras are reused, so a steady job allocates nothing.
pub(crate) struct Requests {
    /// No other pool of the process has it.
    number: u32,
    slots: Vec<Request>,
    /// The head of the list of vacant slots, which ends at `slots.len()`.
    vacant: u32,
    #[allow(clippy::vec_box, reason = "the boxes move in and out of requests")]
    spare_extras: Vec<Box<Extras>>,
}

impl Request {
    #[inline(always)]
    fn vacate(&mut self, next_vacant: u32) {
        debug_assert!(self.extras.is_none() && self.holds == 0);
        (self.state, self.link) = (State::Vacant, next_vacant);
        (self.name, self.generation) = (self.name ^ 1, self.generation.wrapping_add(1));
    }
}

/// The next vacant slot. It stays vacant until it is occupied.
pub(crate) struct Vacancy<'a> {
    request: &'a mut Request,
    head: &'a mut u32,
    pool: u32,
}

impl Vacancy<'_> {
    #[inline(always)]
    pub(crate) fn slot(&self) -> u32 {
        *self.head
    }

    #[inline(always)]
    pub(crate) fn wire_id(&self) -> WireId {
        wire_id(*self.head, self.request)
    }

    /// Fills in all but the buffer's datatype.
    #[inline(always)]
    pub(crate) fn describe(
        &mut self,
        flags: u16,
        with: Addressed,
        buffer: Buffer<'_>,
    ) -> &mut Request {
        let request = &mut *self.request;
        (request.flags, request.peer, request.envelope) = (flags, with.peer, with.envelope);
        (request.data, request.len) = (buffer.data, buffer.len);
        request.sent = if flags & super::flag::SEND != 0 { buffer.len } else { 0 };
        request
    }

    #[inline(always)]
    pub(crate) fn hold(&mut self) {
        self.request.holds = 1;
    }

    #[inline(always)]
    pub(crate) fn occupy(self, state: State) -> RequestId {
        self.request.state = state;
        let slot = std::mem::replace(self.head, self.request.link);
        let id = RequestId::new(self.pool, slot, self.request.generation);
        self.request.name = id.to_bits();
        id
    }
}

impl Requests {
    pub(crate) fn new() -> Self {
        static POOLS: AtomicU32 = AtomicU32::new(0);
        Self {
            number: POOLS.fetch_add(1, Relaxed),
            slots: Vec::new(),
            vacant: 0,
            spare_extras: Vec::new(),
        }
    }

    /// The slot that the next request gets, if that needs no growth.
    #[inline(always)]
    pub(crate) fn vacancy(&mut self) -> Option<Vacancy<'_>> {
        Some(Vacancy {
            request: self.slots.get_mut(self.vacant as usize)?,
            head: &mut self.vacant,
            pool: self.number,
        })
    }

    /// A request for `buffer`, which is lent to it until it completes.
    #[inline(always)]
    pub(crate) fn create(
        &mut self,
        state: State,
        flags: u16,
        peer: u32,
        envelope: Envelope,
        buffer: Buffer<'_>,
    ) -> Result<u32> {
        if self.vacancy().is_none() {
            self.grow()?;
        }
        let mut vacancy = self.vacancy().expect("there is one now");
        vacancy.describe(flags, Addressed { envelope, peer }, buffer);
        let slot = vacancy.occupy(state).slot();
        if let Some(datatype) = buffer.datatype {
            self.extras(slot).datatype = Some(datatype.clone());
        }
        Ok(slot)
    }

    /// A request that moves no bytes itself.
    pub(crate) fn create_bare(&mut self, state: State, flags: u16) -> Result<u32> {
        self.create(state, flags, NO_PEER, Envelope::EMPTY, Buffer::bytes(std::ptr::null_mut(), 0))
    }

    /// Frees a slot that has no extras and no holds.
    #[inline(always)]
    pub(crate) fn vacate(&mut self, slot: u32) {
        self.slots[slot as usize].vacate(std::mem::replace(&mut self.vacant, slot));
    }

    #[inline(never)]
    pub(crate) fn extras(&mut self, slot: u32) -> &mut Extras {
        self.slots[slot as usize]
            .extras
            .get_or_insert_with(|| self.spare_extras.pop().unwrap_or_default())
    }

    /// Takes back extras that hold nothing of the program's any more.
    pub(super) fn recycle(&mut self, mut extras: Box<Extras>) {
        let (outflow, inflow) = (extras.outflow.recycled(), extras.inflow.recycled());
        *extras = Extras { outflow, inflow, ..Extras::default() };
        self.spare_extras.push(extras);
    }

    #[inline(always)]
    pub(crate) fn id(&self, slot: u32) -> RequestId {
        RequestId::new(self.number, slot, self[slot].generation)
    }

    /// The slot of a request that the program still owns.
    #[inline(always)]
    pub(crate) fn find(&self, id: RequestId) -> Result<u32> {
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
            each(taken, &Status::of(request.envelope, request.sent, request.sent));
            request.vacate(std::mem::replace(&mut vacant, id.slot()));
            taken += 1;
        }
        self.vacant = vacant;
        taken
    }

    /// Whether the program still owns a request of this id.
    #[inline(always)]
    pub(crate) fn is_owned(&self, id: RequestId) -> bool {
        self.slots.get(id.slot() as usize).is_some_and(|request| {
            id.names(self.number, request)
                && !request.has(super::flag::FREED | super::flag::ADOPTED)
        })
    }

    pub(crate) fn find_freed_too(&self, id: RequestId) -> Option<u32> {
        self.get(id.slot()).filter(|request| id.names(self.number, request)).map(|_| id.slot())
    }

    pub(crate) fn wire_id(&self, slot: u32) -> WireId {
        wire_id(slot, &self[slot])
    }

    /// The slot of a live request, whether or not the program still owns it.
    pub(crate) fn find_live(&self, id: WireId) -> Option<u32> {
        let slot = id.0 as u32;
        let request = self.slots.get(slot as usize)?;
        (request.state != State::Vacant && self.wire_id(slot) == id).then_some(slot)
    }

    pub(crate) fn get(&self, slot: u32) -> Option<&Request> {
        self.slots.get(slot as usize)
    }

    pub(crate) fn slots(&self) -> std::ops::Range<u32> {
        0..self.slots.len() as u32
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
        self.slots.extend((len..len + 64).map(|slot| Request {
            state: State::Vacant,
            flags: 0,
            generation: 1,
            name: slot as u32 ^ 1,
            holds: 0,
            link: slot as u32 + 1,
            peer: NO_PEER,
            envelope: Envelope::EMPTY,
            data: std::ptr::null_mut(),
            len: 0,
            sent: 0,
            sequence: 0,
            extras: None,
        }));
        Ok(())
    }
}

#[inline(always)]
fn wire_id(slot: u32, request: &Request) -> WireId {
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

impl Index<u32> for Requests {
    type Output = Request;

    #[inline(always)]
    fn index(&self, slot: u32) -> &Request {
        &self.slots[slot as usize]
    }
}

impl IndexMut<u32> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, slot: u32) -> &mut Request {
        &mut self.slots[slot as usize]
    }
}
