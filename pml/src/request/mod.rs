//! Requests: their pool, and every change of their state. Other layers can only read a [`Request`].
//!
//! `transfer` has the steps of a send and of a receive, and `completion` all from a known outcome to
//! a reclaimed slot. A `proxy` ends as another request does, and a `chain` runs rounds of others.

mod callbacks;
mod chain;
mod completion;
mod pool;
mod proxy;
mod send_buffer;
mod transfer;

pub(crate) use callbacks::{Callback, Callbacks, Handler, guarded};
pub(crate) use chain::{
    Author, HasRounds, Health, Kernel, Link, LocalStep, Round, Rounds, SharedRounds, Way,
};
pub use pool::RequestId;
pub(crate) use pool::{BySlot, Requests};
pub(crate) use proxy::Starter;
pub use send_buffer::BufferPlace;
pub(crate) use send_buffer::SendMemory;
pub(crate) use transfer::{Call, Started};

use crate::{
    Error, Status,
    buffer::Buffer,
    datatype::Datatype,
    envelope::Envelope,
    process::{Addressed, PeerId},
    wire::MessageNumber,
};
use std::{any::Any, ops::Range, task::Waker};

/// A request's place in the pool.
pub(crate) type Slot = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Vacant,
    /// A send that no transport has accepted yet.
    Queued,
    /// A send whose envelope has left, and that waits to be matched.
    Sent,
    /// A matched send that waits for the receiver's FIN.
    Sending,
    /// A receive that waits for a message.
    Posted,
    /// The receive of a rendezvous, which lacks bytes.
    Receiving,
    /// The receive of an eager message whose parts are arriving.
    Assembling,
    /// The transport matches it.
    Offloaded,
    /// It ends when its inner request does.
    Proxy,
    /// It runs rounds of other requests.
    Chained,
    /// The program will complete it.
    Manual,
    /// A persistent request between two starts.
    Inactive,
    /// Its outcome is known, but something still holds it.
    Settled,
    /// Its completion handler is about to run, or running.
    Handling,
    Complete,
}

impl State {
    /// Whether it is a send or a receive that needs progress to end.
    pub(crate) fn is_in_transit(self) -> bool {
        use State::*;
        matches!(
            self,
            Queued | Sent | Sending | Posted | Receiving | Assembling | Offloaded | Settled
        )
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    struct Flags: u16 {
        const SEND = 1;
        const SYNCHRONOUS = 1 << 1;
        /// A send that a cancel request may yet take back.
        const REVOCABLE = 1 << 2;
        /// A cancel request is under way.
        const REVOKING = 1 << 3;
        const CANCELLED = 1 << 4;
        /// No one will wait for it, so it is reclaimed when it completes.
        const FREED = 1 << 5;
        const PERSISTENT = 1 << 6;
        /// Its status becomes its chain's.
        const REPORTS = 1 << 7;
        /// The search for long waits has seen it.
        const WATCHED = 1 << 8;
        /// It was given up on purpose, so its failure is of no interest.
        const DISCARDED = 1 << 9;
        /// A handler has been told of its success, so a cancel comes too late.
        const SEALED = 1 << 10;
        /// It succeeded, so any error is its handler's.
        const DELIVERED = 1 << 11;
        /// A persistent request has taken it over from the program.
        const ADOPTED = 1 << 12;
        /// It is a part of its `chain`, which reclaims it.
        const LINK = 1 << 13;
    }
}

/// One operation. What the plain small message does not need is in [`Extras`].
pub(crate) struct Request {
    state: State,
    flags: Flags,
    /// The bits of its id. In a vacant slot they name another slot, so that no id has them.
    name: u32,
    /// Frames, registrations, answers and children that must end before it completes.
    holds: u32,
    next_vacant: Slot,
    /// Only for a link.
    chain: Slot,
    peer: PeerId,
    generation: u64,
    /// A receive's pattern, until a message replaces it.
    envelope: Envelope,
    data: *mut u8,
    /// The buffer's length in packed bytes.
    len: usize,
    message_len: usize,
    /// Only for a send that has left.
    number: MessageNumber,
    extras: Option<Box<Extras>>,
}

// SAFETY: the buffer is lent to the request, and is only touched under the engine's lock.
unsafe impl Send for Request {}

#[derive(Default)]
struct Extras {
    datatype: Option<Datatype>,
    error: Option<Error>,
    waker: Option<Waker>,
    handler: Option<Handler>,
    kept: Option<Box<dyn Any + Send>>,
    attachment: usize,
    /// The proxy that it belongs to.
    parent: Option<Slot>,
    /// The request that does a proxy's work.
    inner: Option<Slot>,
    starter: Option<Starter>,
    /// The copy that a buffered send made.
    copy: Option<send_buffer::Block>,
}

impl Request {
    #[inline(always)]
    fn has(&self, flags: Flags) -> bool {
        self.flags.intersects(flags)
    }

    #[inline(always)]
    pub(crate) fn state(&self) -> State {
        self.state
    }

    #[inline(always)]
    pub(crate) fn peer(&self) -> PeerId {
        self.peer
    }

    #[inline(always)]
    pub(crate) fn envelope(&self) -> Envelope {
        self.envelope
    }

    pub(crate) fn addressed(&self) -> Addressed {
        Addressed { envelope: self.envelope, peer: self.peer }
    }

    /// The buffer's length in packed bytes.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The bytes of the message that the buffer has room for.
    pub(crate) fn wanted(&self) -> usize {
        self.message_len.min(self.len)
    }

    pub(crate) fn number(&self) -> MessageNumber {
        self.number
    }

    #[inline(always)]
    pub(crate) fn is_send(&self) -> bool {
        self.has(Flags::SEND)
    }

    pub(crate) fn is_synchronous(&self) -> bool {
        self.has(Flags::SYNCHRONOUS)
    }

    /// Whether it is a send that has left, and that its receiver may be asked to give back.
    pub(crate) fn is_revocable(&self) -> bool {
        self.has(Flags::REVOCABLE)
            && matches!(self.state, State::Sent | State::Settled | State::Complete)
    }

    pub(crate) fn is_held(&self) -> bool {
        self.holds != 0
    }

    #[inline(always)]
    fn buffer(&self) -> Buffer<'_> {
        let datatype = self.extras.as_ref().and_then(|extras| extras.datatype.as_ref());
        Buffer { data: self.data, len: self.len, datatype }
    }

    /// Fills `out` with a send's bytes from `offset` on.
    #[inline]
    pub(crate) fn load(&self, offset: usize, out: &mut [u8]) {
        assert!(offset + out.len() <= self.len);
        // SAFETY: a send's buffer is lent until it completes, and the range is inside it.
        unsafe { self.buffer().read(offset, out) }
    }

    /// The address of `range`, if the buffer is one run of bytes.
    #[inline]
    pub(crate) fn address_of(&self, range: Range<usize>) -> Option<*mut u8> {
        assert!(range.end <= self.len);
        self.is_contiguous().then(|| self.data.wrapping_add(range.start))
    }

    #[inline]
    pub(crate) fn is_contiguous(&self) -> bool {
        self.buffer().datatype.is_none()
    }

    /// Whether the status is no more than the envelope and the length.
    #[inline(always)]
    fn ended_plainly(&self) -> bool {
        self.state == State::Complete
            && self.extras.is_none()
            && self.message_len <= self.len
            && !self.has(Flags::CANCELLED)
    }

    fn status(&self) -> Status {
        let mut status = Status::of(self.envelope, self.message_len, self.wanted());
        status.persistent = self.has(Flags::PERSISTENT);
        if let Some(extras) = &self.extras {
            (status.error, status.attachment) = (extras.error.clone(), extras.attachment);
        }
        let is_truncated = self.message_len > self.len;
        if status.error.is_none() && is_truncated {
            status.error = Some(Error::truncated(&self.envelope, self.message_len, self.len));
        } else if status.error.is_some() && !is_truncated && !self.has(Flags::DELIVERED) {
            status.delivered = 0;
        } else if self.has(Flags::CANCELLED) {
            (status.cancelled, status.sent, status.delivered) = (true, 0, 0);
        }
        status
    }

    /// Makes `status` this request's own. It must have no buffer.
    fn adopt(&mut self, status: &Status) {
        self.envelope = status.envelope();
        (self.message_len, self.len) = (status.sent, status.delivered);
        if status.error.as_ref().is_some_and(|error| error.truncation().is_none()) {
            self.len = self.message_len;
        }
        self.flags.set(Flags::CANCELLED, status.cancelled);
    }
}
