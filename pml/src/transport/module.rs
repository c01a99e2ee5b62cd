//! One open module. [`raw::ModuleOps`] states what each call promises.

use super::{
    capabilities,
    host::HostTable,
    masking::StandIn,
    memcheck::Annotator,
    port::{InPlace, Port, TagPort},
};
use crate::{process::PeerId, traps::Masked};
use std::{
    os::fd::{FromRawFd, OwnedFd, RawFd},
    ptr::NonNull,
    sync::Arc,
};
use weft_abi::raw::{self, Capabilities, Header, Opaque, Region, TagMatch, text};

pub(super) type Progress = unsafe extern "C" fn(*mut Opaque, *const raw::Upcalls, u32) -> bool;

const CHECKED: &str = "the loader checks required functions";

/// A device or interface of a transport. Statuses are the `raw::STATUS_` constants. Dropping it
/// closes it. Calls to the modules of one transport must not overlap.
pub struct Module {
    handle: *mut Opaque,
    // The hot functions are copied here, to save a load and a check on every call.
    port: Port,
    in_place: Arc<InPlace>,
    progress: Progress,
    /// The plugin's, or a stand-in's.
    table: NonNull<raw::ComponentV1_0>,
    /// The table that no stand-in covers, and the plugin's own handle to call it with.
    v1_1: (&'static raw::ComponentV1_1, *mut Opaque),
    _stand_ins: (Option<Arc<StandIn>>, Option<Arc<Annotator>>),
    /// What it can do, with the user's overrides.
    pub capabilities: Capabilities,
    /// The name of its transport.
    pub transport: String,
    /// Its device or interface.
    pub name: String,
    /// Readable when it is armed and has work.
    pub wait_fd: Option<RawFd>,
    /// What it publishes.
    pub address: Vec<u8>,
    /// Its place among the modules that its transport opened.
    pub(super) index: usize,
    host: Arc<HostTable>,
}

// SAFETY: the contract lets any thread call a module, and `&mut self` serialises the calls.
unsafe impl Send for Module {}

impl Module {
    /// Its `send`, for a channel to keep at hand.
    pub(crate) fn port(&self) -> Port {
        self.port
    }

    /// Only for a module that claims `FEATURE_TAGGED`.
    pub(crate) fn tag_port(&self) -> TagPort {
        let raw::TaggedOps { send, receive, .. } = self.table().tagged;
        TagPort {
            handle: self.handle,
            send: send.expect(CHECKED),
            receive: receive.expect(CHECKED),
        }
    }

    /// Its `progress`, and the handle to call that with.
    pub(super) fn poller(&self) -> (*mut Opaque, Progress) {
        (self.handle, self.progress)
    }

    /// Whether it claims one of the `raw::FEATURE_` flags.
    #[inline]
    pub(crate) fn offers(&self, feature: u64) -> bool {
        self.capabilities.features & feature != 0
    }

    /// Whether it may be told of `peer` at all.
    pub(crate) fn can_name(&self, peer: PeerId) -> bool {
        peer.index() < self.host.job_size() || self.offers(raw::FEATURE_LATER_PEERS)
    }

    /// Whether its endpoints fail only when a process ends.
    pub(crate) fn cannot_fail(&self) -> bool {
        self.offers(raw::FEATURE_CANNOT_FAIL)
    }

    /// Whether an endpoint takes frames from `connect` on.
    pub(crate) fn connects_at_once(&self) -> bool {
        self.offers(raw::FEATURE_CONNECTS_AT_ONCE)
    }

    /// Its transport and its device, for people.
    pub(crate) fn label(&self) -> String {
        let Self { transport, name, .. } = self;
        if name == transport { name.clone() } else { format!("{transport} ({name})") }
    }

    /// Takes a module over, or closes it and says how it breaks the contract.
    ///
    /// # Safety
    /// `handle` must come from the `open` of the checked `descriptor`, called with `host`.
    pub(super) unsafe fn adopt(
        transport: &str,
        index: usize,
        handle: *mut Opaque,
        descriptor: &'static raw::Descriptor,
        host: &Arc<HostTable>,
    ) -> Result<Self, String> {
        let (table, v1_1) = (&descriptor.v1_0, (&descriptor.v1_1, handle));
        let mut info = raw::ModuleInfo::default();
        // SAFETY: the module is open, and what `describe` points at lives as long.
        let name = unsafe {
            table.ops.describe.expect(CHECKED)(handle, &mut info);
            text(info.name)
        };
        let may_trap = info.capabilities.features & raw::FEATURE_INTEGER_ONLY == 0;
        #[allow(clippy::arc_with_non_send_sync, reason = "unlike a box, it may be pointed into")]
        let stand_in = may_trap.then(|| Arc::new(StandIn::new(handle, table)));
        #[allow(clippy::arc_with_non_send_sync, reason = "as above")]
        let annotator = weft_valgrind::is_memcheck()
            .then(|| Arc::new(Annotator::new(StandIn::new(handle, table))));
        let masked = stand_in.as_deref().map_or((handle, table), StandIn::calls);
        let (handle, calls) = annotator.as_deref().map_or(masked, Annotator::calls);
        let (reserve, commit) =
            (calls.ops.reserve.expect(CHECKED), calls.ops.commit.expect(CHECKED));
        #[allow(clippy::arc_with_non_send_sync, reason = "as above")]
        let in_place = Arc::new(InPlace::new(handle, reserve, commit));
        let mut module = Self {
            handle,
            port: calls.ops.send.map_or_else(|| in_place.port(), |send| Port::new(handle, send)),
            in_place,
            progress: calls.ops.progress.expect(CHECKED),
            table: calls.into(),
            v1_1,
            _stand_ins: (stand_in, annotator),
            capabilities: info.capabilities.spelt_out(),
            transport: transport.to_owned(),
            name,
            wait_fd: (info.wait_fd >= 0).then_some(info.wait_fd),
            address: Vec::new(),
            index,
            host: Arc::clone(host),
        };
        capabilities::check(&info, table)
            .map_err(|why| format!("module {:?}: {why}", module.name))?;
        // SAFETY: the address has passed its checks, and lives as long as the module.
        module.address = unsafe { info.address.as_slice() }.to_vec();
        Ok(module)
    }

    #[inline(always)]
    fn table(&self) -> &raw::ComponentV1_0 {
        // SAFETY: it is static, or part of the stand-in that this module keeps.
        unsafe { self.table.as_ref() }
    }

    /// Whether it can talk to `peer`, or why not.
    pub fn reach(&mut self, peer: u32) -> Result<(), String> {
        let mut why = raw::Reason::default();
        // SAFETY: the module is open, and `why` is writable.
        let reached =
            unsafe { self.table().ops.reach.expect(CHECKED)(self.handle, peer, &mut why) };
        if reached { Ok(()) } else { Err(why.get()) }
    }

    /// Starts an endpoint to a peer that it reaches.
    pub fn connect(&mut self, peer: u32) {
        // SAFETY: the module is open.
        unsafe { self.table().ops.connect.expect(CHECKED)(self.handle, peer) }
    }

    /// Closes an endpoint, and ends its pending operations through `up`.
    ///
    /// # Safety
    /// As for [`progress`](Self::progress).
    pub unsafe fn disconnect(&mut self, peer: u32, up: &raw::Upcalls) {
        // SAFETY: the module is open, and the caller vouches for the upcalls.
        unsafe { self.table().ops.disconnect.expect(CHECKED)(self.handle, peer, up) }
    }

    /// Sends a frame from the caller's memory.
    ///
    /// # Safety
    /// The payload must stay readable until the answer or, if that is pending, the completion.
    #[inline(always)]
    pub unsafe fn send(&mut self, peer: u32, flags: u32, frame: &raw::Outgoing) -> u32 {
        // SAFETY: the module is open, and the caller vouches for the payload.
        unsafe { self.port.call(peer, flags, frame) }
    }

    /// Sends a frame whose `len` bytes `fill` writes straight into the transport's buffer.
    #[inline]
    pub fn send_with(
        &mut self,
        peer: u32,
        flags: u32,
        header: &Header,
        len: usize,
        token: u64,
        fill: impl FnOnce(&mut [u8]),
    ) -> u32 {
        // SAFETY: the module is open.
        unsafe { self.in_place.send_with(peer, flags, header, len, token, fill) }
    }

    /// Sends what `SEND_MORE` held back.
    #[inline]
    pub fn flush(&mut self) {
        if let Some(flush) = self.table().ops.flush {
            // SAFETY: the module is open.
            unsafe { flush(self.handle) }
        }
    }

    /// Does a bounded amount of work, and returns whether there was any.
    ///
    /// # Safety
    /// The handlers of `up` must be valid with its context, and must not call this transport.
    #[inline]
    pub unsafe fn progress(&mut self, up: &raw::Upcalls, flags: u32) -> bool {
        // SAFETY: the module is open, and the caller vouches for the upcalls.
        unsafe { (self.progress)(self.handle, up, flags) }
    }

    /// Prepares for sleep. Gives the longest sleep in nanoseconds: 0 if work is pending.
    pub fn arm(&mut self) -> u64 {
        // SAFETY: the module is open.
        unsafe { self.table().ops.arm.expect(CHECKED)(self.handle) }
    }

    /// Its counters, by name.
    pub fn counters(&mut self) -> Vec<(String, u64)> {
        // SAFETY: the module is open.
        unsafe { self.table().ops.read_counters(self.handle) }
    }

    /// A stream socket to whoever presents the same token, if it arranges meetings.
    pub fn meet(&mut self, token: &[u8; raw::TOKEN_LEN], is_caller: bool) -> Option<OwnedFd> {
        let ((table, handle), _masked) = (self.v1_1, Masked::new());
        // SAFETY: the module is open, and the token has the agreed length.
        let socket = unsafe { table.meet?(handle, token.as_ptr(), is_caller) };
        // SAFETY: the plugin hands the socket over.
        (socket >= 0).then(|| unsafe { OwnedFd::from_raw_fd(socket) })
    }

    /// Registers memory for transfers with `peer`, if it can.
    ///
    /// # Safety
    /// The memory must stay mapped until [`deregister`](Self::deregister).
    #[inline]
    pub unsafe fn register(
        &mut self,
        peer: u32,
        access: u32,
        data: *mut u8,
        len: usize,
        region: &mut Region,
    ) -> bool {
        let Some(register) = self.table().zero_copy.register_region else { return false };
        // SAFETY: the module is open, and the caller vouches for the memory.
        unsafe { register(self.handle, peer, access, data, len, region) }
    }

    /// Ends a registration.
    #[inline]
    pub fn deregister(&mut self, handle: u64) {
        if let Some(deregister) = self.table().zero_copy.deregister_region {
            // SAFETY: the module is open.
            unsafe { deregister(self.handle, handle) }
        }
    }

    /// Reads the peer's memory.
    ///
    /// # Safety
    /// The local memory must be registered, and is lent until the transfer ends.
    #[inline]
    pub unsafe fn get(&mut self, peer: u32, transfer: &raw::Transfer) -> u32 {
        let Some(get) = self.table().zero_copy.get else { return raw::STATUS_REFUSED };
        // SAFETY: the module is open, and the caller vouches for the transfer.
        unsafe { get(self.handle, peer, transfer) }
    }

    /// Writes the peer's memory.
    ///
    /// # Safety
    /// As for [`get`](Self::get).
    #[inline]
    pub unsafe fn put(&mut self, peer: u32, transfer: &raw::Transfer) -> u32 {
        let Some(put) = self.table().zero_copy.put else { return raw::STATUS_REFUSED };
        // SAFETY: the module is open, and the caller vouches for the transfer.
        unsafe { put(self.handle, peer, transfer) }
    }

    /// Memory that this module moves faster than any other, if it has such.
    pub fn allocate(&mut self, len: usize) -> Option<NonNull<u8>> {
        // SAFETY: the module is open.
        NonNull::new(unsafe { self.table().zero_copy.allocate?(self.handle, len) })
    }

    /// Gives back what [`allocate`](Self::allocate) gave.
    ///
    /// # Safety
    /// `data` and `len` must be one allocation of this module, which is not used again.
    pub unsafe fn release(&mut self, data: NonNull<u8>, len: usize) {
        if let Some(release) = self.table().zero_copy.release {
            // SAFETY: the module is open, and the caller vouches for the allocation.
            unsafe { release(self.handle, data.as_ptr(), len) }
        }
    }

    /// Sends a message for the transport to match.
    ///
    /// # Safety
    /// The message's buffer is lent until the operation ends.
    #[inline]
    pub unsafe fn tagged_send(&mut self, peer: u32, flags: u32, message: &raw::Tagged) -> u32 {
        let Some(send) = self.table().tagged.send else { return raw::STATUS_ABORTED };
        // SAFETY: the module is open, and the caller vouches for the buffer.
        unsafe { send(self.handle, peer, flags, message) }
    }

    /// Posts a receive, or receives the message that a probe claimed.
    ///
    /// # Safety
    /// The buffer is lent until the operation ends, and `claim` is 0 or an unused claim.
    #[inline]
    pub unsafe fn tagged_receive(
        &mut self,
        message: &raw::Tagged,
        claim: u64,
        found: &mut TagMatch,
    ) -> u32 {
        let Some(receive) = self.table().tagged.receive else { return raw::STATUS_ABORTED };
        // SAFETY: the module is open, and the caller vouches for the buffer and the claim.
        unsafe { receive(self.handle, message, claim, found) }
    }

    /// Looks for an unexpected message, and with `claim` keeps it from other receives.
    #[inline]
    pub fn tagged_probe(&mut self, bits: u64, mask: u64, claim: bool) -> Option<TagMatch> {
        let mut found = TagMatch::default();
        // SAFETY: the module is open, and `found` is writable.
        unsafe { self.table().tagged.probe?(self.handle, bits, mask, claim, &mut found) }
            .then_some(found)
    }

    /// Tries to cancel a tagged operation. Its completion says whether that worked.
    pub fn tagged_cancel(&mut self, token: u64) {
        if let Some(cancel) = self.table().tagged.cancel {
            // SAFETY: the module is open.
            unsafe { cancel(self.handle, token) }
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is open and is not used again. The host's table outlives this call.
        unsafe { self.table().ops.close.expect(CHECKED)(self.handle) }
    }
}
