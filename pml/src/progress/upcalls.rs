//! The handlers that transports call.

use crate::{
    engine::{Core, Engine},
    protocol::Token,
    routing::Event,
    transport::Module,
    wire::Words,
};
use std::{
    ffi::{CStr, c_char},
    panic::{AssertUnwindSafe, catch_unwind},
};
use weft_abi::{
    Fragment, Header, TagMatch,
    raw::{self, Opaque},
};

pub(super) const TABLE: raw::Upcalls = raw::Upcalls {
    size: size_of::<raw::Upcalls>(),
    v1_0: raw::UpcallsV1_0 {
        context: std::ptr::null_mut(),
        connected,
        deliver,
        place,
        placed,
        completed,
        tagged_completed,
        failed,
    },
};

/// The table, kept so that a poll need not build it.
pub(super) struct Table(pub(super) raw::Upcalls);

// SAFETY: its context is set anew before each use.
unsafe impl Send for Table {}

impl Engine {
    /// Calls into a module with a table whose handlers work on the core.
    #[inline(always)]
    pub(crate) fn with_upcalls<R>(
        &mut self,
        module: u8,
        call: impl FnOnce(&mut Module, &raw::Upcalls) -> R,
    ) -> R {
        self.core.calling_module = module;
        self.pace.upcalls.0.v1_0.context = (&raw mut self.core).cast();
        call(&mut self.modules[usize::from(module)], &self.pace.upcalls.0)
    }
}

/// Runs a handler. A panic must not unwind through the plugin, so it fails the module instead.
///
/// # Safety
/// `context` must be that of the table which `with_upcalls` is lending.
#[inline(always)]
unsafe fn handle<R>(context: *mut Opaque, handler: impl FnOnce(&mut Core) -> R) -> Option<R> {
    // SAFETY: during `with_upcalls` nothing else borrows the core.
    let core = unsafe { &mut *context.cast::<Core>() };
    catch_unwind(AssertUnwindSafe(|| handler(core))).map_err(|_| panicked(core)).ok()
}

#[cold]
fn panicked(core: &mut Core) {
    let cause = "Weft panicked while it handled an upcall".to_owned();
    core.report(Event::Failed {
        module: core.calling_module,
        rank: raw::EVERY_PEER,
        failure: raw::FAILURE_BROKEN,
        cause,
    });
}

unsafe extern "C" fn connected(context: *mut Opaque, rank: u32) {
    let handler = |core: &mut Core| {
        if core.is_other_rank(rank) {
            core.report(Event::Connected { module: core.calling_module, rank });
        }
    };
    // SAFETY: the plugin passes the table's context.
    unsafe { handle(context, handler) };
}

unsafe extern "C" fn deliver(
    context: *mut Opaque,
    rank: u32,
    frames: *const Fragment<'_>,
    count: usize,
) {
    if count != 0 {
        // SAFETY: the plugin passes the table's context, and that many frames.
        unsafe {
            handle(context, |core| {
                core.receive_frames(rank, std::slice::from_raw_parts(frames, count))
            })
        };
    }
}

unsafe extern "C" fn place(
    context: *mut Opaque,
    rank: u32,
    header: *const Header,
    len: usize,
) -> *mut u8 {
    // SAFETY: the plugin passes the table's context, and a header.
    unsafe { handle(context, |core| core.place(rank, &Words::read(&*header), len)) }
        .flatten()
        .unwrap_or_default()
}

unsafe extern "C" fn placed(
    context: *mut Opaque,
    rank: u32,
    header: *const Header,
    len: usize,
    status: u32,
) {
    // SAFETY: the plugin passes the table's context, and a header.
    unsafe { handle(context, |core| core.placed(rank, &Words::read(&*header), len, status)) };
}

unsafe extern "C" fn completed(context: *mut Opaque, token: u64, status: u32) {
    // SAFETY: the plugin passes the table's context.
    unsafe { handle(context, |core| core.operation_ended(Token::from_bits(token), status)) };
}

unsafe extern "C" fn tagged_completed(
    context: *mut Opaque,
    token: u64,
    status: u32,
    found: *const TagMatch,
) {
    // SAFETY: the plugin passes the table's context, and a match.
    unsafe { handle(context, |core| core.tagged_ended(token, status, &*found)) };
}

unsafe extern "C" fn failed(context: *mut Opaque, rank: u32, failure: u32, cause: *const c_char) {
    let cause = if cause.is_null() { c"no cause was given".as_ptr() } else { cause };
    // SAFETY: the plugin passes a string, or none.
    let cause = unsafe { CStr::from_ptr(cause) };
    let handler = |core: &mut Core| {
        if core.is_other_rank(rank) || rank == raw::EVERY_PEER {
            core.report(Event::Failed {
                module: core.calling_module,
                rank,
                failure,
                cause: cause.to_string_lossy().into_owned(),
            });
        }
    };
    // SAFETY: the plugin passes the table's context.
    unsafe { handle(context, handler) };
}
