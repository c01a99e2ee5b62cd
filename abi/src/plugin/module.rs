use super::{Host, Upcalls};
use crate::raw::{self, Capabilities, Header, Param, Region, TagMatch, Tagged};
use std::{
    ffi::CStr,
    os::fd::{OwnedFd, RawFd},
    ptr::NonNull,
    time::{Duration, Instant},
};

/// A transport: one library, which opens a module per device or interface.
pub trait Component {
    /// Its modules.
    type Module: Module;
    /// What it calls itself.
    const NAME: &'static CStr;
    /// Its own version.
    const VERSION: &'static CStr;
    /// Its parameters.
    const PARAMS: &'static [Param] = &[];
    /// A `PARAM_BOOL`, and the descriptor that takes this one's place while that is true. It must
    /// have the same parameters. A host of ABI 1.0 ignores it.
    const VARIANT: Option<(&'static CStr, &'static raw::Descriptor)> = None;

    /// Opens the modules, or tells the user why there are none.
    fn open(host: Host) -> Result<Vec<Self::Module>, String>;
}

/// A module's facts.
#[derive(Clone)]
pub struct Description {
    /// The device or interface, for people.
    pub name: String,
    /// All that a peer needs to connect.
    pub address: Vec<u8>,
    /// What it can do.
    pub capabilities: Capabilities,
    /// Readable when an armed module has work. The module keeps it open.
    pub wait_fd: Option<RawFd>,
}

/// The outcome of an operation. The `STATUS_` constants of [`raw`] state what each promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[non_exhaustive]
pub enum Status {
    /// Done: a frame arrives with no further call.
    Done = raw::STATUS_DONE,
    /// Accepted: one completion follows.
    Pending = raw::STATUS_PENDING,
    /// Not accepted: the host tries again.
    Busy = raw::STATUS_BUSY,
    /// Not possible, though the endpoint is healthy.
    Refused = raw::STATUS_REFUSED,
    /// The endpoint failed or was closed first.
    Aborted = raw::STATUS_ABORTED,
    /// A tagged operation was cancelled.
    Cancelled = raw::STATUS_CANCELLED,
    /// A tagged message was longer than its buffer.
    Truncated = raw::STATUS_TRUNCATED,
}

impl Status {
    /// The answer to a frame, or how it has ended.
    pub(super) fn of(status: u32) -> Self {
        match status {
            raw::STATUS_DONE => Self::Done,
            raw::STATUS_PENDING => Self::Pending,
            _ => Self::Aborted,
        }
    }
}

/// How to send a frame.
#[derive(Clone, Copy, Debug)]
pub struct SendFlags(pub(super) u32);

impl SendFlags {
    /// It goes on the bulk lane, not the control lane.
    #[inline]
    pub fn is_bulk(self) -> bool {
        self.0 & raw::SEND_BULK != 0
    }

    /// More follows, so it may be held until a flush.
    #[inline]
    pub fn more_follows(self) -> bool {
        self.0 & raw::SEND_MORE != 0
    }
}

/// How long the host may sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    /// Not at all: work is pending.
    No,
    /// Until the descriptor is readable, and at most this long.
    AtMost(Duration),
    /// Until the descriptor is readable.
    UntilReadable,
}

impl Sleep {
    /// The same, but ending at `deadline` if there is one.
    pub fn until(self, deadline: Option<Instant>) -> Self {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        match (self, left) {
            (Self::AtMost(limit), Some(left)) => Self::AtMost(limit.min(left)),
            (Self::UntilReadable, Some(left)) => Self::AtMost(left),
            _ => self,
        }
    }
}

/// A payload that a module goes on reading after it has answered pending.
pub struct Lent(raw::Bytes);

// SAFETY: the host lends the bytes to the module, whichever thread calls it.
unsafe impl Send for Lent {}

impl Default for Lent {
    #[inline]
    fn default() -> Self {
        Self(raw::Bytes::of(&[]))
    }
}

impl Lent {
    /// Keeps a payload beyond its borrow.
    ///
    /// # Safety
    /// It must outlast this value, as that of [`Module::send_lent`] does until its completion.
    #[inline]
    pub unsafe fn new(payload: &[u8]) -> Self {
        Self(raw::Bytes::of(payload))
    }

    /// The payload.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: whoever made this value vouches for it.
        unsafe { self.0.as_slice() }
    }
}

/// Memory that a module gives the host.
pub struct Allocation(pub(super) NonNull<[u8]>);

impl Allocation {
    /// # Safety
    /// The memory must be writable, and the host's alone until [`Module::release`].
    pub unsafe fn new(memory: NonNull<[u8]>) -> Self {
        Self(memory)
    }
}

/// One `get` or `put`: see [`raw::Transfer`].
pub struct Transfer<'a>(pub(super) &'a raw::Transfer);

impl Transfer<'_> {
    /// The key of the remote region.
    pub fn key(&self) -> &[u8] {
        // SAFETY: the host keeps the key during the call that this value is confined to.
        unsafe { self.0.key.as_slice() }
    }
}

impl std::ops::Deref for Transfer<'_> {
    type Target = raw::Transfer;

    fn deref(&self) -> &raw::Transfer {
        self.0
    }
}

/// One device or interface. Dropping it closes it.
///
/// [`raw::ModuleOps`], [`raw::ZeroCopyOps`] and [`raw::TaggedOps`] state the rules of each
/// function. The optional ones are called only if the capabilities claim them.
///
/// The safe functions keep none of the caller's memory. Those that may are `unsafe`, so that only
/// a caller who leaves it alone for long enough can call them.
#[allow(unused_variables)]
pub trait Module: Send + 'static {
    /// Its facts, asked for once.
    fn describe(&self) -> Description;

    /// Whether it can talk to `peer`, or why not.
    fn reach(&mut self, peer: u32) -> Result<(), String>;

    /// Starts an endpoint, unless there is one.
    fn connect(&mut self, peer: u32);

    /// Closes an endpoint, and ends each of its pending operations with an upcall.
    fn disconnect(&mut self, peer: u32, upcalls: &mut Upcalls<'_>);

    /// Room for a payload of `len` bytes, or `None` for busy. `commit` comes next.
    fn reserve(&mut self, peer: u32, flags: SendFlags, len: usize) -> Option<&mut [u8]>;

    /// Sends the reserved frame. Answers done or pending.
    fn commit(
        &mut self,
        peer: u32,
        flags: SendFlags,
        header: &Header,
        len: usize,
        token: u64,
    ) -> Status;

    /// Sends a frame, and is done with `payload` when it returns. Answers done, pending or busy.
    #[inline]
    fn send(
        &mut self,
        peer: u32,
        flags: SendFlags,
        header: &Header,
        payload: &[u8],
        token: u64,
    ) -> Status {
        let Some(room) = self.reserve(peer, flags, payload.len()) else {
            return Status::Busy;
        };
        room[..payload.len()].copy_from_slice(payload);
        self.commit(peer, flags, header, payload.len(), token)
    }

    /// As `send`, for a module that reads the payload while the frame is pending, as a [`Lent`].
    /// This is the one that the host calls.
    ///
    /// # Safety
    /// If the answer is pending, the payload must stay as it is until the completion.
    #[inline(always)]
    unsafe fn send_lent(
        &mut self,
        peer: u32,
        flags: SendFlags,
        header: &Header,
        payload: &[u8],
        token: u64,
    ) -> Status {
        self.send(peer, flags, header, payload, token)
    }

    /// Sends the frames that were held because more was to follow.
    fn flush(&mut self) {}

    /// Does a bounded amount of work, and returns whether there was any. With `thorough`, it
    /// looks at listeners, timers and liveness too.
    fn progress(&mut self, upcalls: &mut Upcalls<'_>, thorough: bool) -> bool;

    /// Prepares for the host to sleep, until the next `progress`.
    fn arm(&mut self) -> Sleep;

    /// Reports each counter.
    fn counters(&self, emit: &mut dyn FnMut(&str, u64)) {}

    /// Registers memory, with the `ACCESS_` flags, by filling `region`. On false the host sends
    /// frames instead.
    ///
    /// # Safety
    /// The memory must stay mapped until `deregister`, and be open to the accesses.
    unsafe fn register(
        &mut self,
        peer: u32,
        access: u32,
        memory: NonNull<[u8]>,
        region: &mut Region,
    ) -> bool {
        false
    }

    /// Ends a registration.
    fn deregister(&mut self, handle: u64) {}

    /// Reads the peer's memory.
    ///
    /// # Safety
    /// The local memory must be registered, and is lent until the transfer ends.
    unsafe fn get(&mut self, peer: u32, transfer: Transfer<'_>) -> Status {
        Status::Refused
    }

    /// Writes the peer's memory.
    ///
    /// # Safety
    /// As for `get`.
    unsafe fn put(&mut self, peer: u32, transfer: Transfer<'_>) -> Status {
        Status::Refused
    }

    /// Page-aligned memory that this module moves faster than any other.
    fn allocate(&mut self, len: usize) -> Option<Allocation> {
        None
    }

    /// Takes back what `allocate` gave.
    ///
    /// # Safety
    /// It must be one allocation of this module, which is not used again.
    unsafe fn release(&mut self, memory: NonNull<[u8]>) {}

    /// Sends a message that the transport matches.
    ///
    /// # Safety
    /// The message's buffer is lent until the operation ends.
    unsafe fn tagged_send(&mut self, peer: u32, synchronous: bool, message: &Tagged) -> Status {
        Status::Refused
    }

    /// Posts a receive, or with a `claim` other than 0 receives that message.
    ///
    /// # Safety
    /// The buffer is lent until the operation ends, and `claim` is 0 or an unused claim.
    unsafe fn tagged_receive(
        &mut self,
        message: &Tagged,
        claim: u64,
        found: &mut TagMatch,
    ) -> Status {
        Status::Refused
    }

    /// Looks for an unexpected message, and claims it if asked to.
    fn tagged_probe(&mut self, bits: u64, mask: u64, claim: bool) -> Option<TagMatch> {
        None
    }

    /// Tries to cancel a pending tagged operation.
    fn tagged_cancel(&mut self, token: u64) {}

    /// A stream socket to whoever presents the same token: see [`raw::ComponentV1_1`].
    fn meet(&mut self, token: &[u8; raw::TOKEN_LEN], is_caller: bool) -> Option<OwnedFd> {
        None
    }
}
