//! Starting transfers.
//!
//! Each call tries its fast path inline, and otherwise passes on its arguments one by one. A
//! struct passed whole would be built on the stack in the fast path too, and a wide read of
//! narrow stores there waits until the last message has left this core's cache.

use super::{Buffer, BufferPlace, Plain, RequestId};
use crate::{
    Comm, Datatype, Message, Mode, Rank, Result, Status, Tag, Weft, request::Call, worker::Worker,
};

/// Sends, and waits until the buffer may be reused. Either kind of failure is returned.
///
/// # Safety
/// See the [module](super).
#[inline(always)]
pub unsafe fn send(comm: &Comm, buffer: Buffer<'_>, to: Rank, tag: Tag, mode: Mode) -> Result<()> {
    comm.check_tag(tag)?;
    // SAFETY: the caller lends the buffer.
    unsafe { send_internal(comm, buffer, to, tag, mode) }
}

/// Receives.
///
/// # Safety
/// See the [module](super).
#[inline(always)]
pub unsafe fn recv(comm: &Comm, buffer: Buffer<'_>, from: Rank, tag: Tag) -> Result<Status> {
    comm.check_pattern_tag(tag)?;
    // SAFETY: the caller lends the buffer.
    unsafe { recv_internal(comm, buffer, from, tag) }
}

/// Starts a send.
///
/// # Safety
/// See the [module](super).
#[inline(always)]
pub unsafe fn isend(
    comm: &Comm,
    buffer: Buffer<'_>,
    to: Rank,
    tag: Tag,
    mode: Mode,
) -> Result<RequestId> {
    comm.check_tag(tag)?;
    // SAFETY: the caller lends the buffer.
    let started = Plain::of(comm, buffer, to, tag).and_then(|plain| unsafe {
        match mode {
            Mode::Standard | Mode::Ready => plain.isend(),
            Mode::Synchronous => plain.issend(),
            Mode::Buffered => None,
        }
    });
    match started {
        Some(request) => Ok(request),
        None => send_in_full(
            comm,
            (buffer.data, buffer.len),
            buffer.datatype,
            to,
            tag,
            mode,
            Call::InBurst,
        ),
    }
}

/// Starts a buffered send that uses the buffer at `place`.
///
/// # Safety
/// `buffer` must be readable during the call.
pub unsafe fn isend_buffered(
    comm: &Comm,
    buffer: Buffer<'_>,
    to: Rank,
    tag: Tag,
    place: BufferPlace,
) -> Result<RequestId> {
    let to = comm.check_tag(tag).and_then(|()| comm.destination(to, tag))?;
    comm.weft().runtime().with(|worker| {
        worker.send_buffered(to, buffer, place).map(|slot| worker.requests().id(slot))
    })
}

/// Starts a receive.
///
/// # Safety
/// See the [module](super).
#[inline(always)]
pub unsafe fn irecv(comm: &Comm, buffer: Buffer<'_>, from: Rank, tag: Tag) -> Result<RequestId> {
    comm.check_pattern_tag(tag)?;
    // SAFETY: the caller lends the buffer.
    unsafe { irecv_internal(comm, buffer, from, tag) }
}

/// Starts to receive what a matched probe took.
///
/// # Safety
/// See the [module](super).
pub unsafe fn irecv_message(mut message: Message, buffer: Buffer<'_>) -> Result<RequestId> {
    message.start(buffer)
}

/// The same ranks as `comm` in a context of their own, for a binding's private messages. Each
/// communicator has the channels 1, 2 and 3.
pub fn side_channel(comm: &Comm, channel: u8) -> Comm {
    assert!((1..=3).contains(&channel), "there is no side channel {channel}");
    comm.side_channel(channel)
}

#[inline(always)]
pub(crate) unsafe fn send_internal(
    comm: &Comm,
    buffer: Buffer<'_>,
    to: Rank,
    tag: Tag,
    mode: Mode,
) -> Result<()> {
    // SAFETY: the caller lends the buffer.
    let pending = unsafe { begin_send_internal(comm, buffer, to, tag, mode) };
    pending?.map_or(Ok(()), |id| finish_send(comm.weft(), id))
}

/// Starts a send, which needs no request if it is done at once.
#[inline(always)]
pub(crate) unsafe fn begin_send_internal(
    comm: &Comm,
    buffer: Buffer<'_>,
    to: Rank,
    tag: Tag,
    mode: Mode,
) -> Result<Option<RequestId>> {
    // SAFETY: the caller lends the buffer.
    match plain_send(comm, buffer, to, tag, mode).and_then(|plain| unsafe { plain.start_send() }) {
        Some(started) => Ok(started.request()),
        None => send_in_full(
            comm,
            (buffer.data, buffer.len),
            buffer.datatype,
            to,
            tag,
            mode,
            Call::Alone,
        )
        .map(Some),
    }
}

#[inline(never)]
fn finish_send(weft: &Weft, id: RequestId) -> Result<()> {
    super::wait(weft, id)?.error.map_or(Ok(()), Err)
}

#[inline(always)]
pub(crate) unsafe fn recv_internal(
    comm: &Comm,
    buffer: Buffer<'_>,
    from: Rank,
    tag: Tag,
) -> Result<Status> {
    // SAFETY: the caller lends the buffer.
    match Plain::of(comm, buffer, from, tag).and_then(|plain| unsafe { plain.irecv() }) {
        Some(request) => super::wait(comm.weft(), request),
        None => receive_and_wait(comm, (buffer.data, buffer.len), buffer.datatype, from, tag),
    }
}

#[inline(never)]
fn receive_and_wait(
    comm: &Comm,
    (data, len): (*mut u8, usize),
    datatype: Option<&Datatype>,
    from: Rank,
    tag: Tag,
) -> Result<Status> {
    let plain = Plain::of(comm, Buffer { data, len, datatype }, from, tag);
    // SAFETY: the caller of `recv_internal` lends the buffer.
    match plain.and_then(|plain| unsafe { plain.recv_arrived() }) {
        Some(status) => Ok(status),
        None => super::wait(comm.weft(), receive_in_full(comm, (data, len), datatype, from, tag)?),
    }
}

#[inline(always)]
fn plain_send<'c>(
    comm: &'c Comm,
    buffer: Buffer<'_>,
    to: Rank,
    tag: Tag,
    mode: Mode,
) -> Option<Plain<'c>> {
    Plain::of(comm, buffer, to, tag).filter(|_| matches!(mode, Mode::Standard | Mode::Ready))
}

#[cold]
#[inline(never)]
fn send_in_full(
    comm: &Comm,
    (data, len): (*mut u8, usize),
    datatype: Option<&Datatype>,
    to: Rank,
    tag: Tag,
    mode: Mode,
    call: Call,
) -> Result<RequestId> {
    let (to, buffer) = (comm.destination(to, tag)?, Buffer { data, len, datatype });
    let send = |worker: &mut Worker| {
        worker.send(to, buffer, mode, call).map(|slot| worker.requests().id(slot))
    };
    match call {
        Call::InBurst if mode != Mode::Buffered => comm.weft().runtime().within_burst(send),
        _ => comm.weft().runtime().with(send),
    }
}

#[inline(always)]
pub(crate) unsafe fn irecv_internal(
    comm: &Comm,
    buffer: Buffer<'_>,
    from: Rank,
    tag: Tag,
) -> Result<RequestId> {
    // SAFETY: the caller lends the buffer.
    match Plain::of(comm, buffer, from, tag).and_then(|plain| unsafe { plain.irecv() }) {
        Some(request) => Ok(request),
        None => receive_in_full(comm, (buffer.data, buffer.len), buffer.datatype, from, tag),
    }
}

#[cold]
#[inline(never)]
fn receive_in_full(
    comm: &Comm,
    (data, len): (*mut u8, usize),
    datatype: Option<&Datatype>,
    from: Rank,
    tag: Tag,
) -> Result<RequestId> {
    let (from, buffer) = (comm.origin(from, tag)?, Buffer { data, len, datatype });
    comm.weft()
        .runtime()
        .with(|worker| worker.post(from, buffer).map(|slot| worker.requests().id(slot)))
}
