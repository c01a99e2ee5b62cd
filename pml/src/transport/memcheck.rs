//! A stand-in for a module under Valgrind's memcheck, which marks the memory that the module is lent
//! as initialised. Without memcheck there is none, so it costs nothing.
//!
//! Memcheck does not see what a peer or a card writes. It also reports padding that reaches a system
//! call, and remembers padding in shared memory after a peer has written over it.

use super::masking::StandIn;
use std::cell::Cell;
use weft_abi::raw::{
    ComponentV1_0, Header, ModuleOps, Opaque, Outgoing, Region, TagMatch, Tagged, TaggedOps,
    ZeroCopyOps,
};
use weft_valgrind::{check_addressable, mark_defined};

const WRAPPED: &str = "only functions that the plugin has are wrapped";

/// What the stand-in's handle points at.
#[repr(C)]
pub(super) struct Annotator {
    /// First, so that its functions take this one's handle too.
    inner: StandIn,
    table: ComponentV1_0,
    /// What `reserve` gave last.
    room: Cell<*mut u8>,
}

impl Annotator {
    pub(super) fn new(inner: StandIn) -> Self {
        let calls = inner.calls().1;
        let ops = ModuleOps {
            reserve: Some(reserve),
            commit: Some(commit),
            send: calls.ops.send.and(Some(send)),
            ..calls.ops
        };
        let zero_copy = ZeroCopyOps {
            register_region: calls.zero_copy.register_region.and(Some(register)),
            ..calls.zero_copy
        };
        let tagged = TaggedOps {
            send: calls.tagged.send.and(Some(send_tagged)),
            receive: calls.tagged.receive.and(Some(receive_tagged)),
            ..calls.tagged
        };
        let table = ComponentV1_0 { ops, zero_copy, tagged, ..*calls };
        Self { inner, table, room: Cell::new(std::ptr::null_mut()) }
    }

    /// The handle and the functions by which to call the module, while this stays where it is.
    pub(super) fn calls(&self) -> (*mut Opaque, &ComponentV1_0) {
        (std::ptr::from_ref(self).cast_mut().cast(), &self.table)
    }

    /// The annotator, and the functions that it wraps.
    ///
    /// # Safety
    /// `handle` must be that of an annotator which lives for `'a`.
    unsafe fn of<'a>(handle: *mut Opaque) -> (&'a Self, &'a ComponentV1_0) {
        // SAFETY: the caller's.
        let this = unsafe { &*handle.cast::<Self>() };
        (this, this.inner.calls().1)
    }
}

/// For a buffer that may be copied where memcheck cannot see an overrun.
fn lend(data: *const u8, len: usize) {
    check_addressable(data, len);
    mark_defined(data, len);
}

unsafe extern "C" fn reserve(handle: *mut Opaque, peer: u32, flags: u32, len: usize) -> *mut u8 {
    // SAFETY: the host calls this as it would the plugin, with the annotator's handle.
    unsafe {
        let (this, inner) = Annotator::of(handle);
        this.room.set(inner.ops.reserve.expect(WRAPPED)(handle, peer, flags, len));
        this.room.get()
    }
}

unsafe extern "C" fn commit(
    handle: *mut Opaque,
    peer: u32,
    flags: u32,
    header: *const Header,
    len: usize,
    token: u64,
) -> u32 {
    // SAFETY: as for `reserve`.
    unsafe {
        let (this, inner) = Annotator::of(handle);
        mark_defined(this.room.get(), len);
        inner.ops.commit.expect(WRAPPED)(handle, peer, flags, header, len, token)
    }
}

unsafe extern "C" fn send(
    handle: *mut Opaque,
    peer: u32,
    flags: u32,
    frame: *const Outgoing,
) -> u32 {
    // SAFETY: as for `reserve`.
    unsafe {
        let payload = (*frame).payload.as_slice();
        mark_defined(payload.as_ptr(), payload.len());
        Annotator::of(handle).1.ops.send.expect(WRAPPED)(handle, peer, flags, frame)
    }
}

unsafe extern "C" fn register(
    handle: *mut Opaque,
    peer: u32,
    access: u32,
    data: *mut u8,
    len: usize,
    region: *mut Region,
) -> bool {
    lend(data, len);
    // SAFETY: as for `reserve`.
    unsafe {
        let register = Annotator::of(handle).1.zero_copy.register_region.expect(WRAPPED);
        register(handle, peer, access, data, len, region)
    }
}

unsafe extern "C" fn send_tagged(
    handle: *mut Opaque,
    peer: u32,
    flags: u32,
    message: *const Tagged,
) -> u32 {
    // SAFETY: as for `reserve`.
    unsafe {
        lend((*message).data, (*message).len);
        Annotator::of(handle).1.tagged.send.expect(WRAPPED)(handle, peer, flags, message)
    }
}

unsafe extern "C" fn receive_tagged(
    handle: *mut Opaque,
    message: *const Tagged,
    claim: u64,
    found: *mut TagMatch,
) -> u32 {
    // SAFETY: as for `reserve`.
    unsafe {
        mark_defined((*message).data, (*message).len);
        Annotator::of(handle).1.tagged.receive.expect(WRAPPED)(handle, message, claim, found)
    }
}
