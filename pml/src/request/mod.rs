//! Requests: their pool, their states and how they complete.

pub(crate) mod chain;
mod life;
mod persistent;
mod pool;
mod status;

pub(crate) use life::{Handler, Job};
pub(crate) use persistent::Starter;
pub use pool::RequestId;
pub(crate) use pool::Requests;
pub use status::Status;

use crate::{
    Error,
    buffer::Buffer,
    datatype::Datatype,
    envelope::Envelope,
    protocol::{Inflow, Outflow},
};
use std::{any::Any, ops::Range, sync::Arc, task::Waker};

/// As a request's peer: no one rank.
pub(crate) const NO_PEER: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Vacant,
    /// A send that no transport has accepted yet.
    Queued,
    /// A send whose envelope has left, and that waits to be matched.
    Announced,
    /// A matched send that waits for the receiver's finish.
    Sending,
    /// A receive that waits for a message.
    Posted,
    /// A matched receive that lacks bytes.
    Receiving,
    /// A matched receive whose parts are arriving unasked.
    Assembling,
    /// The transport matches it.
    Native,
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

pub(crate) mod flag {
    pub(crate) const SEND: u16 = 1;
    pub(crate) const SYNCHRONOUS: u16 = 1 << 1;
    /// A send that a cancel request may yet take back.
    pub(crate) const REVOCABLE: u16 = 1 << 2;
    /// A cancel request is under way.
    pub(crate) const REVOKING: u16 = 1 << 3;
    pub(crate) const CANCELLED: u16 = 1 << 4;
    /// No one will wait for it, so it is reclaimed when it completes.
    pub(crate) const FREED: u16 = 1 << 5;
    pub(crate) const PERSISTENT: u16 = 1 << 6;
    /// Its status becomes its chain's.
    pub(crate) const REPORTS: u16 = 1 << 7;
    /// The watch for long waits has seen it.
    pub(crate) const WATCHED: u16 = 1 << 8;
    /// It was given up on purpose, so its failure is of no interest.
    pub(crate) const DISCARDED: u16 = 1 << 9;
    /// A handler has been told of its success, so a cancel comes too late.
    pub(crate) const SEALED: u16 = 1 << 10;
    /// It succeeded, so any error is its handler's.
    pub(crate) const DELIVERED: u16 = 1 << 11;
    /// A send whose program may be away computing until it waits.
    pub(crate) const UNATTENDED: u16 = 1 << 12;
    /// A persistent request has taken it over from the program.
    pub(crate) const ADOPTED: u16 = 1 << 13;
}

/// One operation. What the plain small message does not need is in [`Extras`].
pub(crate) struct Request {
    pub(crate) state: State,
    pub(crate) flags: u16,
    generation: u64,
    /// The bits of its id. In a vacant slot they name another slot, so that no id has them.
    name: u32,
    /// Frames, registrations, answers and children that must end before it completes.
    pub(crate) holds: u32,
    /// The next vacant slot, or the next send of a pending batch.
    pub(crate) link: u32,
    /// The other side's rank in the job.
    pub(crate) peer: u32,
    /// A receive's pattern, until a message replaces it.
    pub(crate) envelope: Envelope,
    data: *mut u8,
    /// The buffer's length in packed bytes.
    pub(crate) len: usize,
    /// The message's length.
    pub(crate) sent: usize,
    /// A send's number in the stream to its peer.
    pub(crate) sequence: u64,
    pub(crate) extras: Option<Box<Extras>>,
}

// SAFETY: the buffer is lent to the request, and is only touched under the engine's lock.
unsafe impl Send for Request {}

#[derive(Default)]
pub(crate) struct Extras {
    datatype: Option<Datatype>,
    pub(crate) error: Option<Error>,
    pub(crate) waker: Option<Waker>,
    pub(crate) handler: Option<Handler>,
    pub(crate) kept: Option<Box<dyn Any + Send>>,
    pub(crate) attachment: usize,
    /// The proxy or chain that it belongs to.
    pub(crate) parent: Option<u32>,
    /// The request that does a proxy's work.
    pub(crate) inner: Option<u32>,
    pub(crate) starter: Option<Starter>,
    /// A chain and its next round.
    pub(crate) chain: Option<(Arc<chain::Chain>, usize)>,
    /// Its part of the attached buffer.
    pub(crate) block: Option<Range<usize>>,
    /// Packed bytes, for a transport that matches natively.
    pub(crate) staging: Vec<u8>,
    pub(crate) outflow: Outflow,
    pub(crate) inflow: Inflow,
}

impl Request {
    #[inline(always)]
    pub(crate) fn has(&self, flags: u16) -> bool {
        self.flags & flags != 0
    }

    #[inline(always)]
    pub(crate) fn buffer(&self) -> Buffer<'_> {
        Buffer {
            data: self.data,
            len: self.len,
            datatype: self.extras.as_ref().and_then(|extras| extras.datatype.as_ref()),
        }
    }

    /// Stores message bytes from `offset` on, dropping those that the buffer has no room for.
    #[inline(always)]
    pub(crate) fn store(&mut self, offset: usize, data: &[u8]) {
        debug_assert!(!self.has(flag::SEND));
        let room = self.len.saturating_sub(offset).min(data.len());
        // SAFETY: a receive's buffer is lent until it completes, and the range is inside it.
        unsafe { self.buffer().write(offset.min(self.len), &data[..room]) }
    }

    /// Ends a posted receive with a whole message, if that takes no more than a copy.
    #[inline(always)]
    pub(crate) fn end_plainly(&mut self, rank: u32, envelope: Envelope, data: &[u8]) -> bool {
        debug_assert!(self.state == State::Posted && self.holds == 0);
        let is_plain = self.extras.is_none() && !self.has(flag::FREED) && data.len() <= self.len;
        if is_plain {
            (self.state, self.envelope, self.peer, self.sent) =
                (State::Complete, envelope, rank, data.len());
            // SAFETY: a receive's buffer is lent until it completes, and has room.
            unsafe { crate::buffer::copy(data, self.data) };
        }
        is_plain
    }

    /// Fills `out` with message bytes from `offset` on.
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
        self.buffer().datatype.is_none().then(|| self.data.wrapping_add(range.start))
    }

    /// Whether the status is no more than the envelope and the length.
    #[inline(always)]
    pub(crate) fn ended_plainly(&self) -> bool {
        self.state == State::Complete
            && self.extras.is_none()
            && self.sent <= self.len
            && !self.has(flag::CANCELLED)
    }

    pub(crate) fn status(&self) -> Status {
        let mut status = Status::of(self.envelope, self.sent, self.sent.min(self.len));
        status.persistent = self.has(flag::PERSISTENT);
        if let Some(extras) = &self.extras {
            (status.error, status.attachment) = (extras.error.clone(), extras.attachment);
        }
        if status.error.is_none() && self.sent > self.len {
            status.error = Some(Error::truncated(&self.envelope, self.sent, self.len));
        } else if status.error.is_some() && self.sent <= self.len && !self.has(flag::DELIVERED) {
            status.delivered = 0;
        } else if self.has(flag::CANCELLED) {
            (status.cancelled, status.sent, status.delivered) = (true, 0, 0);
        }
        status
    }

    /// Makes `status` this request's own. It must have no buffer.
    pub(crate) fn adopt(&mut self, status: &Status) {
        self.envelope = status.envelope();
        (self.sent, self.len) = (status.sent, status.delivered);
        if status.error.as_ref().is_some_and(|error| error.truncation().is_none()) {
            self.len = self.sent;
        }
        self.flags =
            (self.flags & !flag::CANCELLED) | if status.cancelled { flag::CANCELLED } else { 0 };
    }
}
