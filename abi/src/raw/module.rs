//! What every module does.

use super::{Bytes, Opaque, Reason, Upcalls};
use abi_stable::StableAbi;
use std::ffi::c_char;

/// The longest address that a module may publish.
pub const MAX_ADDRESS: usize = 4096;
/// The least `max_fragment` that a module may state.
pub const MIN_FRAGMENT: usize = 1024;

/// The host's part of a frame. A module carries it unread.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// The bytes, in no particular byte order and with no alignment.
    pub bytes: [u8; 24],
}

/// Send flag: the bulk lane; without it, the control lane. Each lane is in order within an
/// endpoint. Bulk frames hold a control frame up by one frame at most, beyond what the kernel
/// or the card has already taken.
pub const SEND_BULK: u32 = 1;
/// Send flag: more follows. The module may hold this frame, answering pending, until a frame
/// without the flag, `flush` or `progress`.
pub const SEND_MORE: u32 = 2;

/// [`FEATURE_CANNOT_FAIL`], [`FEATURE_CONNECTS_AT_ONCE`] and [`FEATURE_MEMORY_COPY`] together.
pub const FEATURE_RELIABLE: u64 = 1;
/// `register_region` and `get` work.
pub const FEATURE_GET: u64 = 1 << 1;
/// `register_region` and `put` work.
pub const FEATURE_PUT: u64 = 1 << 2;
/// Registering pins nothing and costs next to nothing, so the host may do it before a match.
pub const FEATURE_FREE_REGISTRATION: u64 = 1 << 3;
/// `allocate` and `release` work.
pub const FEATURE_ALLOCATE: u64 = 1 << 4;
/// The tagged operations work.
pub const FEATURE_TAGGED: u64 = 1 << 5;
/// A tagged send can be cancelled.
pub const FEATURE_TAGGED_CANCEL_SEND: u64 = 1 << 6;
/// A truncated tagged message fills its buffer.
pub const FEATURE_TAGGED_PARTIAL: u64 = 1 << 7;
/// Memory for unexpected tagged messages is bounded.
pub const FEATURE_TAGGED_BOUNDED: u64 = 1 << 8;
/// The module acts on [`SEND_MORE`].
pub const FEATURE_COALESCE: u64 = 1 << 9;
/// The module's calls do no floating-point arithmetic. Without this, the host masks the
/// program's floating-point traps around each call.
pub const FEATURE_INTEGER_ONLY: u64 = 1 << 10;
/// Since 1.1: an endpoint fails only when a process ends, so the host keeps nothing to replay.
/// Without this, a module that may have lost a frame reports its endpoint failed.
pub const FEATURE_CANNOT_FAIL: u64 = 1 << 11;
/// Since 1.1: `connect` needs no answer from the peer, so the host sends from then on.
pub const FEATURE_CONNECTS_AT_ONCE: u64 = 1 << 12;
/// Since 1.1: sender and receiver each copy a frame, so the host cuts a long message into pieces
/// whose copies overlap.
pub const FEATURE_MEMORY_COPY: u64 = 1 << 13;
/// Since 1.1: `register_region` takes `EVERY_PEER`, and such a region outlasts any endpoint.
pub const FEATURE_LASTING_REGISTRATION: u64 = 1 << 14;
/// Since 1.1: it serves peers that come later, by asking the host to `introduce` each peer.
/// A `disconnect` of one that is no longer introduced drops all that the module has for its number.
pub const FEATURE_LATER_PEERS: u64 = 1 << 15;
/// Since 1.1: the module repeats lost packets itself, so a frame that is done may need further
/// calls to arrive. The host goes on serving it while the program is away.
pub const FEATURE_RETRANSMITS: u64 = 1 << 16;
/// Since 1.1: the host may give long messages to the next transport that reaches the peer, from
/// the length at which the two's latency and bandwidth say that it is sooner done.
pub const FEATURE_YIELDS_BULK: u64 = 1 << 17;

/// What a module can do. It never changes while the module is open.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug, Default)]
pub struct Capabilities {
    /// The `FEATURE_` flags. A host ignores those that it does not know.
    pub features: u64,
    /// Of the transports that reach a peer, the highest wins.
    pub priority: i32,
    /// A rough one-way time for a small frame, to order rails.
    pub latency_ns: u32,
    /// A rough speed, in megabytes a second.
    pub bandwidth_mbps: u64,
    /// The largest payload of a frame, in either direction: at least [`MIN_FRAGMENT`].
    pub max_fragment: usize,
    /// The largest payload that travels with its header at no further cost.
    pub inline_size: usize,
    /// The largest message best sent before it is matched: at most `max_fragment`, or with
    /// `FEATURE_CANNOT_FAIL` 1 MiB, which the host then cuts into frames.
    pub eager_limit: usize,
    /// The smallest message for which `get` beats frames.
    pub zero_copy_min: usize,
    /// The most to register and move at once. The host overlaps a few such pieces.
    pub max_transfer: usize,
}

impl Capabilities {
    /// The same, with [`FEATURE_RELIABLE`] replaced by the three facts that it stands for.
    pub fn spelt_out(mut self) -> Self {
        if self.features & FEATURE_RELIABLE != 0 {
            self.features &= !FEATURE_RELIABLE;
            self.features |= FEATURE_CANNOT_FAIL | FEATURE_CONNECTS_AT_ONCE | FEATURE_MEMORY_COPY;
        }
        self
    }
}

/// A module's facts. The pointers stay valid until it is closed.
#[repr(C)]
#[derive(StableAbi)]
pub struct ModuleInfo {
    /// The device or interface, for people.
    pub name: *const c_char,
    /// All that a peer needs to connect: at most [`MAX_ADDRESS`] bytes.
    pub address: Bytes,
    /// What it can do.
    pub capabilities: Capabilities,
    /// Readable when an armed module has work, or -1 to rely on `arm`'s deadline.
    pub wait_fd: i32,
}

impl Default for ModuleInfo {
    fn default() -> Self {
        let (name, address) = (std::ptr::null(), Bytes::of(&[]));
        Self { name, address, capabilities: Capabilities::default(), wait_fd: -1 }
    }
}

/// Progress flag: look at the slow sources too, such as listeners, timers and liveness. The
/// host sets it after every sleep and several times a millisecond while it polls. It may leave
/// out the other calls to a module that has no endpoint.
pub const PROGRESS_THOROUGH: u32 = 1;

/// From `arm`: only the descriptor ends the sleep.
pub const NO_DEADLINE: u64 = 0xffff_ffff_ffff_ffff;

/// A module's functions. Those not called optional must be there.
#[repr(C)]
#[derive(StableAbi)]
pub struct ModuleOps {
    /// Fills `info`.
    pub describe: Option<unsafe extern "C" fn(module: *mut Opaque, info: *mut ModuleInfo)>,
    /// Whether it can talk to `peer`, judged from the published addresses. If not, fills `why`.
    pub reach:
        Option<unsafe extern "C" fn(module: *mut Opaque, peer: u32, why: *mut Reason) -> bool>,
    /// Starts an endpoint to a peer that it reaches, unless there is one. The peer may do the
    /// same at the same time. A `connected` or a `failed` upcall follows.
    pub connect: Option<unsafe extern "C" fn(module: *mut Opaque, peer: u32)>,
    /// Closes the endpoint, if there is one. Before it returns, every pending operation and
    /// placement has had its upcall, and nothing touches their buffers again. Either side may
    /// then connect anew.
    pub disconnect:
        Option<unsafe extern "C" fn(module: *mut Opaque, peer: u32, upcalls: *const Upcalls)>,
    /// Gives room for a payload of `len` bytes, or null for busy; a `len` of 0 still needs a
    /// pointer that is not null. The host's next call to the module is `commit`.
    pub reserve: Option<
        unsafe extern "C" fn(module: *mut Opaque, peer: u32, flags: u32, len: usize) -> *mut u8,
    >,
    /// Sends the reserved frame, with the same `peer`, `flags` and `len`. Answers done or pending.
    pub commit: Option<
        unsafe extern "C" fn(
            module: *mut Opaque,
            peer: u32,
            flags: u32,
            header: *const Header,
            len: usize,
            token: u64,
        ) -> u32,
    >,
    /// Optional: sends a frame from the host's memory. Answers done, pending or busy. While it
    /// is pending the module may go on reading the payload, but not `frame` itself.
    pub send: Option<
        unsafe extern "C" fn(
            module: *mut Opaque,
            peer: u32,
            flags: u32,
            frame: *const Outgoing,
        ) -> u32,
    >,
    /// Optional: sends what [`SEND_MORE`] held back.
    pub flush: Option<unsafe extern "C" fn(module: *mut Opaque)>,
    /// Does a bounded amount of work, fairly among peers, and returns whether there was any.
    pub progress: Option<
        unsafe extern "C" fn(module: *mut Opaque, upcalls: *const Upcalls, flags: u32) -> bool,
    >,
    /// Prepares for the host to sleep, until the next `progress`. Returns 0 if work is pending,
    /// or else the longest sleep in nanoseconds, or [`NO_DEADLINE`]. Work includes room on an
    /// endpoint that answered busy.
    pub arm: Option<unsafe extern "C" fn(module: *mut Opaque) -> u64>,
    /// Optional: calls `emit` once per counter.
    pub counters: Option<unsafe extern "C" fn(module: *mut Opaque, sink: *const CounterSink)>,
    /// Closes every endpoint, with no upcall, and frees the module.
    pub close: Option<unsafe extern "C" fn(module: *mut Opaque)>,
}

impl ModuleOps {
    /// A module's counters, by name.
    ///
    /// # Safety
    /// `module` must be open, of these functions, and in no other call.
    pub unsafe fn read_counters(&self, module: *mut Opaque) -> Vec<(String, u64)> {
        unsafe extern "C" fn emit(context: *mut Opaque, name: *const c_char, value: u64) {
            // SAFETY: the context is the vector below, and the plugin passes a string.
            unsafe { (*context.cast::<Vec<(String, u64)>>()).push((super::text(name), value)) }
        }
        let mut all: Vec<(String, u64)> = Vec::new();
        if let Some(counters) = self.counters {
            let sink = CounterSink { context: (&raw mut all).cast(), emit };
            // SAFETY: the caller vouches for the module, and the sink outlives the call.
            unsafe { counters(module, &sink) }
        }
        all
    }
}

/// A frame to send.
#[repr(C)]
#[derive(StableAbi)]
pub struct Outgoing {
    /// Its header.
    pub header: Header,
    /// Its payload: at most `max_fragment` bytes.
    pub payload: Bytes,
    /// Names it in the completion, if the answer is pending. Tokens need not be unique.
    pub token: u64,
}

/// Where counters go.
#[repr(C)]
#[derive(StableAbi)]
pub struct CounterSink {
    /// The first argument of `emit`.
    pub context: *mut Opaque,
    /// Reports one counter.
    pub emit: unsafe extern "C" fn(context: *mut Opaque, name: *const c_char, value: u64),
}
