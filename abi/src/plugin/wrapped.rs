//! Another transport, under a plugin that wraps it.
//!
//! Only frames pass, and always as copies. So whatever a wrapper does, the transport below never
//! holds memory that the wrapper or the host could take back.

use super::{Description, Failure, Host, PeerTable, SendFlags, Sleep, Status};
use crate::raw::{self, Fragment, Header, Opaque, TagMatch};
use std::{
    any::Any,
    ffi::c_char,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{Arc, Mutex},
    time::Duration,
};

const REQUIRED: &str = "the host checks required functions";
/// The features that are about frames.
const PASSED_ON: u64 = raw::FEATURE_CANNOT_FAIL
    | raw::FEATURE_CONNECTS_AT_ONCE
    | raw::FEATURE_MEMORY_COPY
    | raw::FEATURE_COALESCE
    | raw::FEATURE_LATER_PEERS
    | raw::FEATURE_RETRANSMITS
    | raw::FEATURE_YIELDS_BULK;

/// An upcall of a wrapped module. [`Upcalls::pass_on`](super::Upcalls::pass_on) tells the host.
#[derive(Clone)]
#[non_exhaustive]
pub enum Event {
    /// The endpoint to this peer is ready.
    Connected(u32),
    /// A frame from this peer.
    Frame(u32, Header, Vec<u8>),
    /// The pending frame with this token has ended.
    Completed(u64, Status),
    /// The endpoint to this peer has failed, with a cause for the user.
    Failed(u32, Failure, String),
}

impl Event {
    /// The peer that it is about.
    pub fn peer(&self) -> Option<u32> {
        match *self {
            Self::Connected(peer) | Self::Frame(peer, ..) | Self::Failed(peer, ..) => Some(peer),
            Self::Completed(..) => None,
        }
    }
}

/// What the modules of one transport share. Its lock keeps their calls from overlapping.
struct Transport(raw::Wrapped);

// SAFETY: any thread may call a transport.
unsafe impl Send for Transport {}

impl Drop for Transport {
    fn drop(&mut self) {
        // SAFETY: each module holds this, and has been closed.
        unsafe { (self.0.release)(self.0.context) }
    }
}

/// A module of another transport, from [`Host::open_wrapped`]. Its functions are those of
/// [`Module`](super::Module). A call that would break the contract panics.
pub struct Wrapped {
    host: Host,
    transport: Arc<Mutex<Transport>>,
    index: usize,
    description: Description,
    /// The peers for which `connect` has been called.
    connected: PeerTable<()>,
    /// What `commit` must come next with.
    reserved: Option<(u32, u32, usize)>,
}

impl Wrapped {
    /// # Safety
    /// `opened` must be as the host's `open_wrapped` has just filled it.
    pub(super) unsafe fn adopt(host: &Host, opened: raw::Wrapped) -> Vec<Self> {
        let describe = |&module: &*mut Opaque| {
            let mut info = raw::ModuleInfo::default();
            // SAFETY: the module is open, and what `describe` points at lives as long.
            let (name, address) = unsafe {
                (*opened.component).ops.describe.expect(REQUIRED)(module, &mut info);
                (raw::text(info.name), info.address.as_slice().to_vec())
            };
            let mut capabilities = info.capabilities.spelt_out();
            capabilities.features &= PASSED_ON;
            let wait_fd = (info.wait_fd >= 0).then_some(info.wait_fd);
            Description { name, address, capabilities, wait_fd }
        };
        let described: Vec<_> =
            opened.modules[..opened.module_count].iter().map(describe).collect();
        let transport = Arc::new(Mutex::new(Transport(opened)));
        let adopt = |(index, description)| {
            let (host, transport, connected) =
                (host.clone(), transport.clone(), PeerTable::default());
            Self { host, transport, index, description, connected, reserved: None }
        };
        described.into_iter().enumerate().map(adopt).collect()
    }

    /// Gives `call` the functions and the open module, while no other call is running.
    fn call<T>(&self, call: impl FnOnce(&raw::ModuleOps, *mut Opaque) -> T) -> T {
        assert!(self.reserved.is_none(), "`commit` must follow `reserve`");
        let transport = self.transport.try_lock().expect("calls to one transport do not overlap");
        // SAFETY: a descriptor lives as long as the process.
        call(unsafe { &(*transport.0.component).ops }, transport.0.modules[self.index])
    }

    /// As `call`, with a table of upcalls that become events.
    fn listen<T>(
        &self,
        hear: &mut dyn FnMut(Event),
        call: impl FnOnce(&raw::ModuleOps, *mut Opaque, &raw::Upcalls) -> T,
    ) -> T {
        let mut listener = Listener { hear, panic: None };
        let context = (&raw mut listener).cast();
        let v1_0 = raw::UpcallsV1_0 {
            context,
            connected,
            deliver,
            place,
            placed,
            completed,
            tagged_completed,
            failed,
        };
        let upcalls = raw::Upcalls { size: size_of::<raw::Upcalls>(), v1_0 };
        let result = self.call(|ops, module| call(ops, module, &upcalls));
        listener.panic.map_or(result, |panic| resume_unwind(panic))
    }

    fn check_peer(&self, peer: u32) {
        assert!(self.host.introduce(peer).is_some(), "{peer} is no peer");
    }

    /// Its facts, without the features that need the host's memory.
    pub fn describe(&self) -> Description {
        self.description.clone()
    }

    /// Whether it can talk to `peer`, or why not.
    pub fn reach(&mut self, peer: u32) -> Result<(), String> {
        self.check_peer(peer);
        let mut why = raw::Reason::default();
        // SAFETY: as `call` says, and `why` is writable.
        let reaches =
            self.call(|ops, it| unsafe { ops.reach.expect(REQUIRED)(it, peer, &mut why) });
        if reaches { Ok(()) } else { Err(why.get()) }
    }

    /// Starts an endpoint, unless there is one.
    pub fn connect(&mut self, peer: u32) {
        self.check_peer(peer);
        self.connected.get_or_insert_with(peer, || ());
        // SAFETY: as `call` says.
        self.call(|ops, it| unsafe { ops.connect.expect(REQUIRED)(it, peer) });
    }

    /// Closes an endpoint, and ends each of its pending frames with an event.
    pub fn disconnect(&mut self, peer: u32, mut hear: impl FnMut(Event)) {
        let serves_later = self.description.capabilities.features & raw::FEATURE_LATER_PEERS != 0;
        if !(serves_later && peer != raw::EVERY_PEER && self.host.is_withdrawn(peer)) {
            self.check_peer(peer);
        }
        self.connected.remove(peer);
        // SAFETY: as `call` says.
        self.listen(&mut hear, |ops, it, up| unsafe {
            ops.disconnect.expect(REQUIRED)(it, peer, up)
        });
    }

    /// Room for a payload of `len` bytes, or `None` for busy. `commit` comes next.
    pub fn reserve(&mut self, peer: u32, flags: SendFlags, len: usize) -> Option<&mut [u8]> {
        assert!(len <= self.description.capabilities.max_fragment, "the frame is too long");
        self.connected.get(peer)?;
        // SAFETY: as `call` says, and the frame fits.
        let room =
            self.call(|ops, it| unsafe { ops.reserve.expect(REQUIRED)(it, peer, flags.0, len) });
        self.reserved = (!room.is_null()).then_some((peer, flags.0, len));
        // SAFETY: the room is lent until `commit`, which cannot come while it is borrowed.
        self.reserved.map(|_| unsafe { std::slice::from_raw_parts_mut(room, len) })
    }

    /// Sends the reserved frame. Answers done or pending.
    pub fn commit(&mut self, header: &Header, token: u64) -> Status {
        let (peer, flags, len) = self.reserved.take().expect("`commit` follows `reserve`");
        // SAFETY: as `call` says, and this is the frame that was reserved.
        Status::of(self.call(|ops, it| unsafe {
            ops.commit.expect(REQUIRED)(it, peer, flags, header, len, token)
        }))
    }

    /// Sends the frames that were held because more was to follow.
    pub fn flush(&mut self) {
        // SAFETY: as `call` says.
        self.call(|ops, it| ops.flush.map(|flush| unsafe { flush(it) }));
    }

    /// Does a bounded amount of work, and returns whether there was any.
    ///
    /// `hear` must neither call nor drop another module of the same transport: their calls may not overlap.
    pub fn progress(&mut self, thorough: bool, mut hear: impl FnMut(Event)) -> bool {
        let flags = if thorough { raw::PROGRESS_THOROUGH } else { 0 };
        // SAFETY: as `call` says.
        self.listen(&mut hear, |ops, it, up| unsafe {
            ops.progress.expect(REQUIRED)(it, up, flags)
        })
    }

    /// Prepares for the host to sleep, until the next `progress`.
    pub fn arm(&mut self) -> Sleep {
        // SAFETY: as `call` says.
        match self.call(|ops, it| unsafe { ops.arm.expect(REQUIRED)(it) }) {
            0 => Sleep::No,
            raw::NO_DEADLINE => Sleep::UntilReadable,
            nanoseconds => Sleep::AtMost(Duration::from_nanos(nanoseconds)),
        }
    }

    /// Reports each counter.
    pub fn counters(&self, emit: &mut dyn FnMut(&str, u64)) {
        // SAFETY: as `call` says.
        let counters = self.call(|ops, it| unsafe { ops.read_counters(it) });
        counters.iter().for_each(|(name, value)| emit(name, *value));
    }
}

impl Drop for Wrapped {
    fn drop(&mut self) {
        // After a panic inside a call, or between `reserve` and `commit`, it can still be closed.
        let transport = self.transport.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let raw::Wrapped { component, modules, .. } = &transport.0;
        // SAFETY: the module is open, in no other call, and not used again.
        unsafe { (**component).ops.close.expect(REQUIRED)(modules[self.index]) }
    }
}

/// The context of a wrapped module's upcalls. A panic waits here until the module has returned.
struct Listener<'a> {
    hear: &'a mut dyn FnMut(Event),
    panic: Option<Box<dyn Any + Send>>,
}

/// # Safety
/// `context` must be that of the table that `listen` is lending.
unsafe fn tell(context: *mut Opaque, event: Event) {
    // SAFETY: the caller vouches for the context.
    let Listener { hear, panic } = unsafe { &mut *context.cast::<Listener<'_>>() };
    if panic.is_none() {
        *panic = catch_unwind(AssertUnwindSafe(|| hear(event))).err();
    }
}

unsafe extern "C" fn connected(context: *mut Opaque, peer: u32) {
    // SAFETY: the module passes the table's context.
    unsafe { tell(context, Event::Connected(peer)) }
}

unsafe extern "C" fn deliver(
    context: *mut Opaque,
    peer: u32,
    frames: *const Fragment<'_>,
    count: usize,
) {
    for index in 0..count {
        // SAFETY: the module passes the table's context, and that many frames.
        unsafe {
            let frame = *frames.add(index);
            tell(context, Event::Frame(peer, *frame.header(), frame.payload().to_vec()));
        }
    }
}

unsafe extern "C" fn completed(context: *mut Opaque, token: u64, status: u32) {
    // SAFETY: the module passes the table's context.
    unsafe { tell(context, Event::Completed(token, Status::of(status))) }
}

unsafe extern "C" fn failed(context: *mut Opaque, peer: u32, failure: u32, cause: *const c_char) {
    let failure = match failure {
        raw::FAILURE_UNREACHABLE => Failure::Unreachable,
        raw::FAILURE_EXITED => Failure::Exited,
        _ => Failure::Broken,
    };
    // SAFETY: the module passes the table's context, and a string or none.
    unsafe { tell(context, Event::Failed(peer, failure, raw::text(cause))) }
}

// No buffer is lent and no tagged operation is started, so the last two are never called.
extern "C" fn place(_: *mut Opaque, _: u32, _: *const Header, _: usize) -> *mut u8 {
    std::ptr::null_mut()
}
extern "C" fn placed(_: *mut Opaque, _: u32, _: *const Header, _: usize, _: u32) {}
extern "C" fn tagged_completed(_: *mut Opaque, _: u64, _: u32, _: *const TagMatch) {}
