//! Zero copy and native tag matching.

use super::{Bytes, Opaque};
use abi_stable::StableAbi;

/// The longest remote key.
pub const MAX_KEY: usize = 512;

/// The region is the local end of a `get` or `put`.
pub const ACCESS_LOCAL: u32 = 1;
/// The peer may `get` from the region, which may be read-only memory.
pub const ACCESS_REMOTE_READ: u32 = 2;
/// The peer may `put` into the region.
pub const ACCESS_REMOTE_WRITE: u32 = 4;

/// Registered memory.
#[repr(C)]
#[derive(StableAbi, Clone)]
pub struct Region {
    /// The module's own name for it.
    pub handle: u64,
    /// The length of `key`.
    pub key_len: usize,
    /// What the peer needs, beside the address, to reach it.
    pub key: [u8; MAX_KEY],
}

impl Region {
    /// Fills it in. Panics if the key is longer than [`MAX_KEY`].
    #[inline]
    pub fn set(&mut self, handle: u64, key: &[u8]) {
        self.key[..key.len()].copy_from_slice(key);
        (self.handle, self.key_len) = (handle, key.len());
    }
}

/// One `get` or `put`.
#[repr(C)]
#[derive(StableAbi)]
pub struct Transfer {
    /// Local memory, inside the region `local_handle`, lent until the transfer ends.
    pub local: *mut u8,
    /// The handle of the local region.
    pub local_handle: u64,
    /// An address in the peer's process, inside the region that `key` names.
    pub remote: u64,
    /// That region's key, valid for this call only. It may come from any of the peer's modules
    /// of this component: refuse one that this endpoint cannot use.
    pub key: Bytes,
    /// The number of bytes.
    pub len: usize,
    /// Names the transfer in its completion.
    pub token: u64,
}

/// Moving memory without frames.
#[repr(C)]
#[derive(StableAbi)]
pub struct ZeroCopyOps {
    /// Registers memory for transfers with `peer`. On false the host sends frames instead.
    pub register_region: Option<
        unsafe extern "C" fn(
            module: *mut Opaque,
            peer: u32,
            access: u32,
            data: *mut u8,
            len: usize,
            region: *mut Region,
        ) -> bool,
    >,
    /// Ends a registration. The host does so before the memory can be unmapped.
    pub deregister_region: Option<unsafe extern "C" fn(module: *mut Opaque, handle: u64)>,
    /// Reads the peer's memory. Answers done, pending, busy or refused, and a pending transfer
    /// may yet complete as refused. After a refusal the host sends those bytes as frames.
    pub get: Option<
        unsafe extern "C" fn(module: *mut Opaque, peer: u32, transfer: *const Transfer) -> u32,
    >,
    /// Writes the peer's memory, answering as `get` does. Once done, the bytes are there.
    pub put: Option<
        unsafe extern "C" fn(module: *mut Opaque, peer: u32, transfer: *const Transfer) -> u32,
    >,
    /// Gives page-aligned memory that this module moves faster than any other, or null.
    /// As with `malloc`, a forked child gets a copy of it, and only touched pages take memory.
    /// It stays mapped after `close` unless it was released.
    pub allocate: Option<unsafe extern "C" fn(module: *mut Opaque, len: usize) -> *mut u8>,
    /// Takes back what `allocate` gave.
    pub release: Option<unsafe extern "C" fn(module: *mut Opaque, data: *mut u8, len: usize)>,
}

/// Tagged send flag: complete only once the message is matched.
pub const TAGGED_SYNCHRONOUS: u32 = 1;

/// A tagged message, and the memory that it comes from or goes to.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct Tagged {
    /// The match bits.
    pub bits: u64,
    /// For a receive, the bits that must be equal.
    pub mask: u64,
    /// The buffer, lent until the completion. A send only reads it.
    pub data: *mut u8,
    /// Its length.
    pub len: usize,
    /// Names the operation in its completion and in `cancel`. Unique among those pending.
    pub token: u64,
}

/// A tagged message that was found or received.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug, Default)]
pub struct TagMatch {
    /// The sender's match bits.
    pub bits: u64,
    /// The length that was sent.
    pub len: usize,
    /// From a probe that claims: the module's name for the message, never 0.
    pub claim: u64,
}

/// Matching by the transport, in MPI's order. Sends and receives are never busy, and complete
/// through the `tagged_completed` upcall.
#[repr(C)]
#[derive(StableAbi)]
pub struct TaggedOps {
    /// Sends to a connected or connecting peer, or to this rank itself, for which the host does
    /// not connect. Answers done, pending, or aborted if the endpoint has failed.
    pub send: Option<
        unsafe extern "C" fn(
            module: *mut Opaque,
            peer: u32,
            flags: u32,
            message: *const Tagged,
        ) -> u32,
    >,
    /// Posts a receive, or with a `claim` other than 0 receives that message. Answers pending,
    /// or fills `found` and answers done, truncated or aborted.
    pub receive: Option<
        unsafe extern "C" fn(
            module: *mut Opaque,
            message: *const Tagged,
            claim: u64,
            found: *mut TagMatch,
        ) -> u32,
    >,
    /// Looks for an unexpected message. With `claim`, no other receive can take it afterwards.
    pub probe: Option<
        unsafe extern "C" fn(
            module: *mut Opaque,
            bits: u64,
            mask: u64,
            claim: bool,
            found: *mut TagMatch,
        ) -> bool,
    >,
    /// Tries to cancel a pending operation. Its completion says whether that worked.
    pub cancel: Option<unsafe extern "C" fn(module: *mut Opaque, token: u64)>,
}
