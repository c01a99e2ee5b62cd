use super::{Event, Status, c_string};
use crate::raw::{self, Fragment, Header, TagMatch};
use std::ptr::NonNull;

/// How an endpoint failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[non_exhaustive]
pub enum Failure {
    /// The link broke or fell silent. Connecting again may work.
    Broken = raw::FAILURE_BROKEN,
    /// An attempt to connect was refused, timed out, or ran out of something.
    Unreachable = raw::FAILURE_UNREACHABLE,
    /// The kernel says that the peer's process has ended.
    Exited = raw::FAILURE_EXITED,
}

/// A module's reports to the host. [`raw::UpcallsV1_0`] states the rules of each.
pub struct Upcalls<'a> {
    table: &'a raw::UpcallsV1_0,
}

impl Upcalls<'_> {
    /// # Safety
    /// `table` must be the one that the host passed to the call now running.
    #[inline]
    pub(super) unsafe fn new(table: *const raw::Upcalls) -> Self {
        // SAFETY: the table is valid during that call.
        Self { table: unsafe { &(*table).v1_0 } }
    }

    /// An endpoint is ready, whichever side began it.
    pub fn connected(&mut self, peer: u32) {
        // SAFETY: the context is the table's own.
        unsafe { (self.table.connected)(self.table.context, peer) }
    }

    /// Frames from `peer`, in order.
    #[inline]
    pub fn deliver(&mut self, peer: u32, frames: &[Fragment<'_>]) {
        // SAFETY: the context is the table's own, and the frames outlive the call.
        unsafe { (self.table.deliver)(self.table.context, peer, frames.as_ptr(), frames.len()) }
    }

    /// Where the `len` payload bytes of the next bulk frame belong. They may be written until
    /// [`placed`](Self::placed). On `None`, deliver the frame as usual.
    pub fn place(&mut self, peer: u32, header: &Header, len: usize) -> Option<NonNull<u8>> {
        // SAFETY: the context is the table's own, and the header outlives the call.
        NonNull::new(unsafe { (self.table.place)(self.table.context, peer, header, len) })
    }

    /// Ends a placement, as done or aborted.
    pub fn placed(&mut self, peer: u32, header: &Header, len: usize, status: Status) {
        // SAFETY: the context is the table's own, and the header outlives the call.
        unsafe { (self.table.placed)(self.table.context, peer, header, len, status as u32) }
    }

    /// Ends a pending frame or transfer.
    #[inline]
    pub fn completed(&mut self, token: u64, status: Status) {
        // SAFETY: the context is the table's own.
        unsafe { (self.table.completed)(self.table.context, token, status as u32) }
    }

    /// Ends a tagged operation.
    #[inline]
    pub fn tagged_completed(&mut self, token: u64, status: Status, found: &TagMatch) {
        // SAFETY: the context is the table's own, and `found` outlives the call.
        unsafe { (self.table.tagged_completed)(self.table.context, token, status as u32, found) }
    }

    /// Makes the upcall that a wrapped module has made.
    pub fn pass_on(&mut self, event: &Event) {
        match event {
            Event::Connected(peer) => self.connected(*peer),
            Event::Frame(peer, header, payload) => {
                self.deliver(*peer, &[Fragment::new(header, payload)])
            }
            Event::Completed(token, status) => self.completed(*token, *status),
            Event::Failed(peer, failure, cause) => self.failed(*peer, *failure, cause),
        }
    }

    /// An endpoint has failed. `cause` reaches the user.
    pub fn failed(&mut self, peer: u32, failure: Failure, cause: &str) {
        let cause = c_string(cause);
        // SAFETY: the context is the table's own, and the string outlives the call.
        unsafe { (self.table.failed)(self.table.context, peer, failure as u32, cause.as_ptr()) }
    }
}
