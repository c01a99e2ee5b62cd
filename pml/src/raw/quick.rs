//! The usual cases of the transfer calls, for a binding to try first.
//!
//! Each takes plain bytes, and either does its work or changes nothing and gives
//! `None`, as it does for a bad argument. With no error to build and no other path to keep its
//! arguments for, a caller that inlines one needs few registers and no stack.

use super::{Buffer, RequestId};
use crate::{
    Comm, Rank, Status, Tag, Weft,
    process::{Addressed, PeerId},
    request::{Call, Started},
};

/// A message and its other end.
#[derive(Clone, Copy)]
pub struct Plain<'c> {
    comm: &'c Comm,
    buffer: Buffer<'static>,
    peer: Rank,
    tag: Tag,
}

impl<'c> Plain<'c> {
    /// `len` bytes at `data`, to or from `peer`. It gives `None` for a tag that no user may send.
    #[inline(always)]
    pub fn new(comm: &'c Comm, data: *mut u8, len: usize, peer: Rank, tag: Tag) -> Option<Self> {
        comm.is_users_tag(tag).then_some(Self { comm, buffer: Buffer::bytes(data, len), peer, tag })
    }

    /// As `new`, with any tag.
    #[inline(always)]
    pub(crate) fn of(comm: &'c Comm, buffer: Buffer<'_>, peer: Rank, tag: Tag) -> Option<Self> {
        let plain = Self { comm, buffer: Buffer::bytes(buffer.data, buffer.len), peer, tag };
        buffer.datatype.is_none().then_some(plain)
    }

    #[inline(always)]
    fn addressed(&self, source: Rank) -> Option<Addressed> {
        let peer = self.comm.remote_group().peer(self.peer)?;
        Some(Addressed { envelope: self.comm.envelope(source, self.tag), peer })
    }

    #[inline(always)]
    fn origin(&self) -> Option<Addressed> {
        let any =
            Addressed { envelope: self.comm.envelope(Rank::ANY, self.tag), peer: PeerId::ANY };
        self.addressed(self.peer).or((self.peer == Rank::ANY).then_some(any))
    }

    /// Starts a standard send, and gives its request unless it is done already.
    ///
    /// # Safety
    /// See the [module](super).
    #[inline(always)]
    pub unsafe fn send(self) -> Option<Option<RequestId>> {
        // SAFETY: the caller's.
        unsafe { self.start_send() }.map(Started::request)
    }

    #[inline(always)]
    pub(crate) unsafe fn start_send(self) -> Option<Started> {
        let to = self.addressed(self.comm.rank())?;
        self.comm.weft().runtime().try_fast(
            #[inline(always)]
            |worker| worker.try_send(to, self.buffer, Call::Blocking),
        )
    }

    /// Starts a standard send.
    ///
    /// # Safety
    /// See the [module](super).
    #[inline(always)]
    pub unsafe fn isend(self) -> Option<RequestId> {
        let to = self.addressed(self.comm.rank())?;
        self.comm.weft().runtime().try_fast(
            #[inline(always)]
            |worker| worker.try_send(to, self.buffer, Call::InBurst)?.request(),
        )
    }

    /// Starts a synchronous send.
    ///
    /// # Safety
    /// See the [module](super).
    #[inline(always)]
    pub(super) unsafe fn issend(self) -> Option<RequestId> {
        let to = self.addressed(self.comm.rank())?;
        self.comm.weft().runtime().try_fast(
            #[inline(always)]
            |worker| worker.try_send_synchronously(to, self.buffer),
        )
    }

    /// Starts a receive.
    ///
    /// # Safety
    /// See the [module](super).
    #[inline(always)]
    pub unsafe fn irecv(self) -> Option<RequestId> {
        let from = self.origin()?;
        self.comm.weft().runtime().try_fast(
            #[inline(always)]
            |worker| worker.try_post(from, self.buffer),
        )
    }

    /// Starts a receive that neither [`irecv`](Self::irecv) nor
    /// [`recv_arrived`](Self::recv_arrived) has taken.
    ///
    /// # Safety
    /// See the [module](super).
    #[inline(always)]
    pub unsafe fn post(self) -> Option<RequestId> {
        post(self.comm.weft(), self.origin()?, self.buffer.data, self.buffer.len)
    }

    /// Receives a message that has arrived.
    ///
    /// # Safety
    /// See the [module](super).
    #[inline(always)]
    pub unsafe fn recv_arrived(self) -> Option<Status> {
        let pattern = self.origin()?.envelope;
        let (envelope, len) = self.comm.weft().runtime().with(
            #[inline(always)]
            |worker| worker.try_take_arrived(&pattern, self.buffer),
        )?;
        Some(Status::of(envelope, len, len))
    }
}

#[inline(never)]
fn post(weft: &Weft, from: Addressed, data: *mut u8, len: usize) -> Option<RequestId> {
    weft.runtime().with(|worker| {
        worker.post(from, Buffer::bytes(data, len)).ok().map(|slot| worker.requests().id(slot))
    })
}
