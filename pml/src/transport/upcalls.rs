//! Turns a module's upcalls into calls of a [`Recipient`].

use super::ModuleId;
use crate::{process::PeerId, wire::Words};
use std::{
    ffi::{CStr, c_char},
    ops::{Deref, DerefMut},
    panic::{AssertUnwindSafe, catch_unwind},
};
use weft_abi::{
    Fragment, Header, TagMatch,
    raw::{self, Opaque},
};

/// Hears what modules report; [`raw::UpcallsV1_0`] has the rules. It owns no module, so an upcall
/// cannot re-enter a plugin. A peer's id is as the plugin gave it, unchecked.
pub(crate) trait Recipient {
    /// The upcalls from now on are this module's.
    fn listen_to(&mut self, module: ModuleId);
    fn connected(&mut self, peer: PeerId);
    fn deliver(&mut self, peer: PeerId, frames: &[Fragment<'_>]);
    fn place(&mut self, peer: PeerId, header: &Words, len: usize) -> Option<*mut u8>;
    fn placed(&mut self, peer: PeerId, header: &Words, len: usize, status: u32);
    fn completed(&mut self, token: u64, status: u32);
    fn tagged_completed(&mut self, token: u64, status: u32, found: &TagMatch);
    /// With no peer, the whole module has failed.
    fn failed(&mut self, peer: Option<PeerId>, failure: u32, cause: String);
}

/// A recipient, and its table, which is kept so that a poll need not build it.
pub(crate) struct Upcalls<R> {
    recipient: R,
    table: raw::Upcalls,
}

// SAFETY: the table's context is set anew before each use.
unsafe impl<R: Send> Send for Upcalls<R> {}

impl<R: Recipient> Upcalls<R> {
    pub(crate) fn new(recipient: R) -> Self {
        let v1_0 = raw::UpcallsV1_0 {
            context: std::ptr::null_mut(),
            connected: connected::<R>,
            deliver: deliver::<R>,
            place: place::<R>,
            placed: placed::<R>,
            completed: completed::<R>,
            tagged_completed: tagged_completed::<R>,
            failed: failed::<R>,
        };
        Self { recipient, table: raw::Upcalls { size: size_of::<raw::Upcalls>(), v1_0 } }
    }

    /// The table for one call into `module`. Nothing else reaches the recipient while it is lent.
    #[inline(always)]
    pub(super) fn lend(&mut self, module: ModuleId) -> &raw::Upcalls {
        self.recipient.listen_to(module);
        self.table.v1_0.context = (&raw mut self.recipient).cast();
        &self.table
    }
}

impl<R> Deref for Upcalls<R> {
    type Target = R;

    #[inline(always)]
    fn deref(&self) -> &R {
        &self.recipient
    }
}

impl<R> DerefMut for Upcalls<R> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut R {
        &mut self.recipient
    }
}

/// Runs a handler. A panic must not unwind through the plugin, so it fails the module instead.
///
/// # Safety
/// `context` must be that of a table which is lent.
#[inline(always)]
unsafe fn handle<R: Recipient, T>(
    context: *mut Opaque,
    handler: impl FnOnce(&mut R) -> T,
) -> Option<T> {
    #[cold]
    fn panicked(recipient: &mut impl Recipient) {
        let cause = "Weft panicked while it handled an upcall".to_owned();
        recipient.failed(None, raw::FAILURE_BROKEN, cause);
    }
    // SAFETY: while the table is lent, nothing else borrows the recipient.
    let recipient = unsafe { &mut *context.cast::<R>() };
    catch_unwind(AssertUnwindSafe(|| handler(recipient))).map_err(|_| panicked(recipient)).ok()
}

unsafe extern "C" fn connected<R: Recipient>(context: *mut Opaque, peer: u32) {
    // SAFETY: the plugin passes the table's context.
    unsafe { handle(context, |to: &mut R| to.connected(PeerId::from_index(peer))) };
}

unsafe extern "C" fn deliver<R: Recipient>(
    context: *mut Opaque,
    peer: u32,
    frames: *const Fragment<'_>,
    count: usize,
) {
    if count != 0 {
        // SAFETY: the plugin passes the table's context, and that many frames.
        unsafe {
            let frames = std::slice::from_raw_parts(frames, count);
            handle(context, |to: &mut R| to.deliver(PeerId::from_index(peer), frames))
        };
    }
}

unsafe extern "C" fn place<R: Recipient>(
    context: *mut Opaque,
    peer: u32,
    header: *const Header,
    len: usize,
) -> *mut u8 {
    let peer = PeerId::from_index(peer);
    // SAFETY: the plugin passes the table's context, and a header.
    let place =
        unsafe { handle(context, |to: &mut R| to.place(peer, &Words::read(&*header), len)) };
    place.flatten().unwrap_or_default()
}

unsafe extern "C" fn placed<R: Recipient>(
    context: *mut Opaque,
    peer: u32,
    header: *const Header,
    len: usize,
    status: u32,
) {
    let peer = PeerId::from_index(peer);
    // SAFETY: the plugin passes the table's context, and a header.
    unsafe { handle(context, |to: &mut R| to.placed(peer, &Words::read(&*header), len, status)) };
}

unsafe extern "C" fn completed<R: Recipient>(context: *mut Opaque, token: u64, status: u32) {
    // SAFETY: the plugin passes the table's context.
    unsafe { handle(context, |to: &mut R| to.completed(token, status)) };
}

unsafe extern "C" fn tagged_completed<R: Recipient>(
    context: *mut Opaque,
    token: u64,
    status: u32,
    found: *const TagMatch,
) {
    // SAFETY: the plugin passes the table's context, and a match.
    unsafe { handle(context, |to: &mut R| to.tagged_completed(token, status, &*found)) };
}

unsafe extern "C" fn failed<R: Recipient>(
    context: *mut Opaque,
    peer: u32,
    failure: u32,
    cause: *const c_char,
) {
    let peer = (peer != raw::EVERY_PEER).then_some(PeerId::from_index(peer));
    let cause = if cause.is_null() { c"no cause was given".as_ptr() } else { cause };
    // SAFETY: the plugin passes the table's context, and a string or none.
    unsafe {
        let cause = CStr::from_ptr(cause);
        handle(context, |to: &mut R| to.failed(peer, failure, cause.to_string_lossy().into_owned()))
    };
}
