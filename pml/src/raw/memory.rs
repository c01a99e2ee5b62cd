use super::RequestId;
use crate::{
    Error, ErrorKind, Result, Weft, exhaustion::no_memory, progress::Interest, protocol::Attached,
    request::State,
};
use std::{
    alloc::{self, Layout},
    ptr::NonNull,
};
use weft_abi::raw::FEATURE_ALLOCATE;

/// Messages shorter than this are copied through the transport's own buffers wherever they lie.
const WORTH_A_MODULE: usize = 4096;
/// From this length on, starting at a page wastes little memory.
const WORTH_A_PAGE: usize = 64 << 10;

/// Lends `len` bytes at `data` for buffered sends.
///
/// # Safety
/// They must stay valid, and the program must leave them alone, until [`detach_buffer`].
pub unsafe fn attach_buffer(weft: &Weft, data: *mut u8, len: usize) -> Result<()> {
    attach(weft, Attached::lent(data, len))
}

pub(crate) fn attach(weft: &Weft, buffer: Attached) -> Result<()> {
    weft.runtime.with(|engine| match &mut engine.core.attached {
        Some(_) => {
            Err(Error::new(ErrorKind::Buffer, "a buffer is attached already; detach it first"))
        }
        vacant => {
            *vacant = Some(buffer);
            Ok(())
        }
    })
}

/// Waits until every buffered send has left, and gives the buffer back.
pub fn detach_buffer(weft: &Weft) -> Result<(*mut u8, usize)> {
    weft.runtime.wait_until(Interest::Events, |engine| match &mut engine.core.attached {
        None => Some(Err(Error::new(ErrorKind::Buffer, "no buffer is attached"))),
        attached => {
            attached.take_if(|buffer| buffer.is_drained()).map(|buffer| Ok(buffer.into_lent()))
        }
    })
}

/// A request that completes once the attached buffer, if any, holds no message.
pub fn flush_buffer(weft: &Weft) -> Result<RequestId> {
    weft.runtime.with(|engine| {
        let core = &mut engine.core;
        let slot = core.requests.create_bare(State::Settled, 0)?;
        match core.attached.as_mut().filter(|buffer| !buffer.is_drained()) {
            Some(buffer) => {
                buffer.flushes.push(slot);
                core.hold(slot);
            }
            None => core.settle(slot),
        }
        Ok(core.requests.id(slot))
    })
}

/// Memory as from `malloc`. A transport provides it, if there is one that moves its own faster.
pub fn allocate(weft: &Weft, len: usize) -> Result<NonNull<u8>> {
    weft.runtime.with(|engine| {
        let allocates =
            |&module: &u8| len >= WORTH_A_MODULE && engine.offers(module, FEATURE_ALLOCATE);
        let module = (0..engine.modules.len() as u8).find(allocates);
        let from_module = module
            .and_then(|index| Some((engine.modules[usize::from(index)].allocate(len)?, module)));
        // SAFETY: the layout's size is not 0.
        let plain = || Some((NonNull::new(unsafe { alloc::alloc(layout(len)?) })?, None));
        let (data, module) = from_module.or_else(plain).ok_or_else(|| no_memory(len))?;
        engine.allocations.insert(data.addr().get(), (len, module));
        Ok(data)
    })
}

/// Frees what [`allocate`] gave.
///
/// # Safety
/// Nothing may use the memory any more.
pub unsafe fn release(weft: &Weft, data: NonNull<u8>) -> Result<()> {
    weft.runtime.with(|engine| {
        let Some((len, module)) = engine.allocations.remove(&data.addr().get()) else {
            let message = format_args!("{data:p} was not allocated by Weft, or is free already");
            return Err(Error::new(ErrorKind::Argument, message));
        };
        match (module.map(|module| engine.modules.get_mut(usize::from(module))), layout(len)) {
            // SAFETY: this module allocated it, with this length.
            (Some(Some(module)), _) => unsafe { module.release(data, len) },
            // SAFETY: it was allocated with this layout.
            (None, Some(layout)) => unsafe { alloc::dealloc(data.as_ptr(), layout) },
            // After finalize the module is gone, and its memory stays until the process ends.
            _ => {}
        }
        Ok(())
    })
}

fn layout(len: usize) -> Option<Layout> {
    Layout::from_size_align(len.max(1), if len >= WORTH_A_PAGE { 4096 } else { 64 }).ok()
}
