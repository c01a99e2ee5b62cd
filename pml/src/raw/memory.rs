//! Buffers for buffered sends, and memory for messages.

use super::{BufferPlace, RequestId};
use crate::{Error, ErrorKind, Result, Weft, exhaustion::no_memory, request::SendMemory};
use rustix::param::page_size;
use std::{
    alloc::{self, Layout},
    collections::BTreeMap,
    ptr::NonNull,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// Messages shorter than this are copied through the transport's own buffers wherever they lie.
const WORTH_A_MODULE: usize = 4096;
/// From this length on, starting at a page wastes little memory.
const WORTH_A_PAGE: usize = 64 << 10;
const CACHE_LINE: usize = 64;

/// Lends `len` bytes at `data` for buffered sends.
///
/// # Safety
/// They must stay valid, and the program must leave them alone, until [`detach_buffer`].
pub unsafe fn attach_buffer(weft: &Weft, data: *mut u8, len: usize) -> Result<()> {
    // SAFETY: the caller's.
    unsafe { attach_buffer_at(weft, BufferPlace::PROCESS, data, len) }
}

/// As [`attach_buffer`], for the sends of [`isend_buffered`](super::isend_buffered) that name `place`.
///
/// # Safety
/// As for [`attach_buffer`], until [`detach_buffer_at`].
pub unsafe fn attach_buffer_at(
    weft: &Weft,
    place: BufferPlace,
    data: *mut u8,
    len: usize,
) -> Result<()> {
    attach(weft, place, SendMemory::Lent(data, len))
}

/// Attaches a buffer that never runs out: each message gets memory of its own.
pub fn attach_automatic_buffer_at(weft: &Weft, place: BufferPlace) -> Result<()> {
    attach(weft, place, SendMemory::Automatic)
}

pub(crate) fn attach(weft: &Weft, place: BufferPlace, memory: SendMemory) -> Result<()> {
    weft.runtime().with(|worker| worker.requests().attach_buffer(place, memory))
}

/// Waits until every buffered send has left, and gives the buffer back.
pub fn detach_buffer(weft: &Weft) -> Result<(*mut u8, usize)> {
    detach_buffer_at(weft, BufferPlace::PROCESS)
}

/// As [`detach_buffer`]. The address is null unless the memory was lent.
pub fn detach_buffer_at(weft: &Weft, place: BufferPlace) -> Result<(*mut u8, usize)> {
    loop {
        match weft.runtime().with(|worker| worker.requests().detach_buffer(place))? {
            Some(SendMemory::Lent(data, len)) => return Ok((data, len)),
            Some(SendMemory::Owned(memory)) => {
                return Ok((std::ptr::null_mut(), memory.capacity()));
            }
            Some(SendMemory::Automatic) => return Ok((std::ptr::null_mut(), 0)),
            None => _ = super::wait(weft, flush_buffer_at(weft, place)?)?,
        }
    }
}

/// A request that completes once the messages that are in the attached buffer now have left.
pub fn flush_buffer(weft: &Weft) -> Result<RequestId> {
    flush_buffer_at(weft, BufferPlace::PROCESS)
}

/// As [`flush_buffer`].
pub fn flush_buffer_at(weft: &Weft, place: BufferPlace) -> Result<RequestId> {
    weft.runtime().with(|worker| {
        let requests = worker.requests();
        requests.create_flush(place).map(|slot| requests.id(slot))
    })
}

/// The plain memory that [`allocate`] has given out, by address.
#[derive(Default)]
pub(crate) struct Heap(Mutex<BTreeMap<usize, Layout>>);

impl Heap {
    fn layouts(&self) -> MutexGuard<'_, BTreeMap<usize, Layout>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Memory as from `malloc`. A transport provides it, if there is one that moves its own faster.
pub fn allocate(weft: &Weft, len: usize) -> Result<NonNull<u8>> {
    allocate_aligned(weft, len, 1)
}

/// As [`allocate`], at a multiple of `alignment`, which is a power of two.
pub fn allocate_aligned(weft: &Weft, len: usize, alignment: usize) -> Result<NonNull<u8>> {
    if !alignment.is_power_of_two() {
        let message = format_args!("the alignment {alignment} is not a power of two");
        return Err(Error::new(ErrorKind::Argument, message));
    }
    if len >= WORTH_A_MODULE
        && alignment <= page_size()
        && let Some(data) = weft.runtime().with(|worker| worker.allocate(len))
    {
        return Ok(data);
    }
    let alignment = alignment.max(if len >= WORTH_A_PAGE { page_size() } else { CACHE_LINE });
    let layout = Layout::from_size_align(len.max(1), alignment).map_err(|_| no_memory(len))?;
    // SAFETY: the layout's size is not 0.
    let data = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(|| no_memory(len))?;
    weft.heap().layouts().insert(data.addr().get(), layout);
    Ok(data)
}

/// Frees what [`allocate`] gave.
///
/// # Safety
/// Nothing may use the memory any more.
pub unsafe fn release(weft: &Weft, data: NonNull<u8>) -> Result<()> {
    if let Some(layout) = weft.heap().layouts().remove(&data.addr().get()) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(data.as_ptr(), layout) };
        return Ok(());
    }
    // SAFETY: the caller's.
    if weft.runtime().with(|worker| unsafe { worker.release(data) }) {
        return Ok(());
    }
    let message = format_args!("{data:p} was not allocated by Weft, or is free already");
    Err(Error::new(ErrorKind::Argument, message))
}
