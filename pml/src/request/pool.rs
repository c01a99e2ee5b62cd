use super::{Extras, NO_PEER, Request, State, Status};
use crate::{
    Error, ErrorKind, Result, buffer::Buffer, envelope::Envelope, protocol::Addressed, wire::WireId,
};
use std::ops::{Index, IndexMut};

const SLOT_BITS: u32 = 24;
const SLOTS: usize = 1 << SLOT_BITS;

/// Names a request. A stale id is refused. One that has been through [`to_bits`](Self::to_bits)
/// is too, unless its slot has since been reused a multiple of 128 times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId {
    bits: u32,
    /// The slot's whole generation, or 0 if only the part in `bits` is known.
    generation: u32,
}

impl RequestId {
    /// The id as a number, whose top bit is always set.
    #[inline(always)]
    pub const fn to_bits(self) -> u32 {
        self.bits
    }

    /// The id with these bits, which are checked when it is used.
    ///
    /// # Safety
    /// They must not name a request of the safe interface, which alone may end its own.
    #[inline(always)]
    pub const unsafe fn from_bits(bits: u32) -> Self {
        Self { bits, generation: 0 }
    }

    #[inline(always)]
    fn new(slot: u32, generation: u32) -> Self {
        Self { bits: 1 << 31 | generation << SLOT_BITS | slot, generation }
    }

    #[inline(always)]
    fn names(self, request: &Request) -> bool {
        Self::new(self.slot(), request.generation).bits == self.bits
            && (self.generation == 0 || self.generation == request.generation)
    }

    #[inline(always)]
    fn slot(self) -> u32 {
        self.bits & (SLOTS as u32 - 1)
    }
}

/// Every request, by slot. Slots and extras are reused, so a steady job allocates nothing.
pub(crate) struct Requests {
    slots: Vec<Request>,
    /// The head of the list of vacant slots, which ends at `slots.len()`.
    vacant: u32,
    #[allow(clippy::vec_box, reason = "the boxes move in and out of requests")]
    spare_extras: Vec<Box<Extras>>,
}

impl Requests {
    pub(crate) fn new() -> Self {
        Self { slots: Vec::new(), vacant: 0, spare_extras: Vec::new() }
    }

    /// The slot that the next request gets, if that needs no growth.
    #[inline(always)]
    pub(crate) fn next_slot(&self) -> Option<u32> {
        ((self.vacant as usize) < self.slots.len()).then_some(self.vacant)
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
        if self.next_slot().is_none() {
            self.grow()?;
        }
        let slot = self.vacant;
        self.occupy(slot, state, flags, Addressed { envelope, peer }, buffer);
        if let Some(datatype) = buffer.datatype {
            self.extras(slot).datatype = Some(datatype.clone());
        }
        Ok(slot)
    }

    /// As `create`, in the slot that `next_slot` gave, for a buffer with no datatype.
    #[inline(always)]
    pub(crate) fn occupy(
        &mut self,
        slot: u32,
        state: State,
        flags: u16,
        with: Addressed,
        buffer: Buffer<'_>,
    ) -> &mut Request {
        let request = &mut self.slots[slot as usize];
        self.vacant = request.peer;
        (request.state, request.flags, request.peer, request.envelope) =
            (state, flags, with.peer, with.envelope);
        (request.data, request.len) = (buffer.data, buffer.len);
        request.sent = if flags & super::flag::SEND != 0 { buffer.len } else { 0 };
        request
    }

    /// A request that moves no bytes itself.
    pub(crate) fn create_bare(&mut self, state: State, flags: u16) -> Result<u32> {
        self.create(state, flags, NO_PEER, Envelope::EMPTY, Buffer::bytes(std::ptr::null_mut(), 0))
    }

    /// Frees a slot that has no extras and no holds.
    #[inline(always)]
    pub(crate) fn vacate(&mut self, slot: u32) {
        let request = &mut self.slots[slot as usize];
        debug_assert!(request.extras.is_none() && request.holds == 0);
        request.state = State::Vacant;
        request.generation = request.generation.wrapping_add(1);
        request.peer = std::mem::replace(&mut self.vacant, slot);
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
        RequestId::new(slot, self[slot].generation)
    }

    /// The slot of a request that the program still owns.
    #[inline(always)]
    pub(crate) fn find(&self, id: RequestId) -> Result<u32> {
        let slot = id.slot();
        match self.slots.get(slot as usize) {
            Some(request)
                if id.names(request)
                    && request.state != State::Vacant
                    && !request.has(super::flag::FREED) =>
            {
                Ok(slot)
            }
            _ => Err(stale(id)),
        }
    }

    /// Reclaims a request that has ended plainly, and gives its status.
    #[inline(always)]
    pub(crate) fn take_plain(&mut self, id: RequestId) -> Option<Status> {
        let slot = id.slot();
        let request = self.slots.get(slot as usize)?;
        // One that was freed is reclaimed when it completes, so this is the program's.
        if !id.names(request) || !request.ended_plainly() {
            return None;
        }
        let status = Status::of(request.envelope, request.sent, request.sent);
        self.vacate(slot);
        Some(status)
    }

    pub(crate) fn find_freed_too(&self, id: RequestId) -> Option<u32> {
        self.get(id.slot())
            .filter(|request| request.state != State::Vacant && id.names(request))
            .map(|_| id.slot())
    }

    pub(crate) fn wire_id(&self, slot: u32) -> WireId {
        WireId(u64::from(self[slot].generation) << 32 | u64::from(slot))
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
            holds: 0,
            peer: slot as u32 + 1,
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

#[cold]
fn stale(id: RequestId) -> Error {
    Error::new(
        ErrorKind::Request,
        format_args!(
            "request {:#x} is stale: it has been completed or freed, or never existed",
            id.bits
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
