//! How a module reports to the host.

use super::{Bytes, Header, Opaque, TagMatch};
use abi_stable::StableAbi;
use std::{ffi::c_char, marker::PhantomData};

/// The link broke or fell silent. Connecting again may work.
pub const FAILURE_BROKEN: u32 = 0;
/// An attempt to connect was refused, timed out, or ran out of something that the cause names.
pub const FAILURE_UNREACHABLE: u32 = 1;
/// The kernel says that the peer's process has ended.
pub const FAILURE_EXITED: u32 = 2;
/// As the peer of a failure: the whole module has failed for good. As that of a registration:
/// see `FEATURE_LASTING_REGISTRATION`.
pub const EVERY_PEER: u32 = 0xffff_ffff;

/// A frame that has arrived, borrowed for one upcall.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct Fragment<'a> {
    /// Its header.
    header: &'a Header,
    /// Its payload.
    payload: Bytes,
    _payload: PhantomData<&'a u8>,
}

impl<'a> Fragment<'a> {
    /// A frame in the module's memory.
    #[inline]
    pub const fn new(header: &'a Header, payload: &'a [u8]) -> Self {
        Self { header, payload: Bytes::of(payload), _payload: PhantomData }
    }

    /// Its header.
    #[inline]
    pub fn header(&self) -> &'a Header {
        self.header
    }

    /// Its payload.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        // SAFETY: the payload was borrowed for `'a` when the fragment was made.
        unsafe { self.payload.as_slice() }
    }
}

/// The host's handlers, valid during the call that they were passed to.
#[repr(C)]
#[derive(StableAbi)]
pub struct Upcalls {
    /// The size of this struct and of the tables that follow it.
    pub size: usize,
    /// The table of ABI 1.0. Those of later versions follow it in memory.
    pub v1_0: UpcallsV1_0,
}

/// The handlers, as of ABI 1.0.
#[repr(C)]
#[derive(StableAbi)]
pub struct UpcallsV1_0 {
    /// The first argument of every function here.
    pub context: *mut Opaque,
    /// An endpoint is ready, whichever side began it. This comes once per endpoint, before its
    /// first frame. The host still calls `connect` before it sends.
    pub connected: unsafe extern "C" fn(context: *mut Opaque, peer: u32),
    /// Frames from `peer`, in order.
    pub deliver: for<'a> unsafe extern "C" fn(
        context: *mut Opaque,
        peer: u32,
        frames: *const Fragment<'a>,
        count: usize,
    ),
    /// Asks where the `len` payload bytes of the next bulk frame belong. On null, `deliver` the
    /// frame as usual. Otherwise write them there, over any number of calls, then call `placed`.
    pub place: unsafe extern "C" fn(
        context: *mut Opaque,
        peer: u32,
        header: *const Header,
        len: usize,
    ) -> *mut u8,
    /// Ends a placement, as done or aborted, with the same `header` and `len`.
    pub placed: unsafe extern "C" fn(
        context: *mut Opaque,
        peer: u32,
        header: *const Header,
        len: usize,
        status: u32,
    ),
    /// Ends a pending frame or transfer, as done, refused or aborted. A frame that is done
    /// arrives with no further call to this module.
    pub completed: unsafe extern "C" fn(context: *mut Opaque, token: u64, status: u32),
    /// Ends a tagged operation, as done, truncated, cancelled or aborted. `found` describes
    /// what a receive matched, and is never null.
    pub tagged_completed:
        unsafe extern "C" fn(context: *mut Opaque, token: u64, status: u32, found: *const TagMatch),
    /// An endpoint has failed, in one of the `FAILURE_` ways. This comes once, after every frame
    /// that can still be read. The module delivers nothing more from that peer, and adopts no
    /// new connection from it, until the host has called `disconnect`.
    pub failed:
        unsafe extern "C" fn(context: *mut Opaque, peer: u32, failure: u32, cause: *const c_char),
}
