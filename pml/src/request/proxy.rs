//! A proxy ends as its inner request does. A persistent request is one, with a fresh inner request
//! at each start. So is a buffered send, though it is complete while its copy is still on its way.

use super::{Flags, RequestId, Requests, Slot, State};
use crate::{Error, ErrorKind, Result, envelope::Envelope};

/// Starts the inner request of a persistent one.
pub(crate) type Starter = Box<dyn FnMut() -> Result<RequestId> + Send>;

impl Requests {
    pub(crate) fn inner(&self, proxy: Slot) -> Option<Slot> {
        self[proxy].extras.as_ref()?.inner
    }

    pub(super) fn link(&mut self, proxy: Slot, inner: Slot) {
        self.extras(proxy).inner = Some(inner);
        self.extras(inner).parent = Some(proxy);
        self.mirror_if_complete(proxy, inner);
    }

    /// Gives a proxy the outcome of its inner request.
    pub(super) fn mirror(&mut self, proxy: Slot, inner: Slot) {
        self.settle_with(proxy, self[inner].status());
    }

    fn mirror_if_complete(&mut self, proxy: Slot, inner: Slot) {
        if self[inner].state == State::Complete {
            self.mirror(proxy, inner);
        }
    }

    pub(super) fn drop_inner(&mut self, proxy: Slot) {
        if let Some(inner) = self.extras(proxy).inner.take() {
            self.extras(inner).parent = None;
            self.free(inner);
        }
    }

    /// An inactive persistent request. It takes the starter only if it can be made.
    pub(crate) fn create_persistent(&mut self, starter: &mut Option<Starter>) -> Result<Slot> {
        let slot = self.create_bare(State::Inactive, Flags::PERSISTENT, Envelope::EMPTY)?;
        self.extras(slot).starter = starter.take();
        Ok(slot)
    }

    /// Makes a persistent request active. Call the starter outside the lock, and then `end_start`.
    pub(crate) fn begin_start(&mut self, slot: Slot) -> Result<Starter> {
        let is_inactive = self[slot].state == State::Inactive;
        let Some(starter) = is_inactive.then(|| self.extras(slot).starter.take()).flatten() else {
            let why =
                if self[slot].has(Flags::PERSISTENT) { "still active" } else { "not persistent" };
            let message = format_args!("cannot start a request that is {why}");
            return Err(Error::new(ErrorKind::Request, message));
        };
        let request = self.request(slot);
        request.state = State::Proxy;
        request.flags -= Flags::SEALED | Flags::DELIVERED;
        Ok(starter)
    }

    pub(crate) fn end_start(
        &mut self,
        slot: Slot,
        starter: Starter,
        started: Result<RequestId>,
    ) -> Result<()> {
        self.extras(slot).starter = Some(starter);
        let inner = started.and_then(|inner| self.find(inner)).inspect_err(|_| {
            self.request(slot).state = State::Inactive;
            if self[slot].has(Flags::FREED) { self.reclaim(slot) } else { self.wake(slot) }
        })?;
        self.request(inner).flags |= Flags::ADOPTED;
        self.link(slot, inner);
        Ok(())
    }

    /// Whether a cancel of this request is one of its inner request.
    pub(crate) fn is_proxy(&self, slot: Slot) -> bool {
        matches!(self[slot].state, State::Proxy | State::Complete) && self.inner(slot).is_some()
    }

    /// Gives a proxy's inner request, if a cancel could change that. A proxy that had completed
    /// then waits again, for the answer. Cancel the inner request, and then call `end_cancel`.
    pub(crate) fn begin_cancel(&mut self, proxy: Slot) -> Option<Slot> {
        let inner = self.inner(proxy)?;
        let may_change = self[inner].has(Flags::REVOCABLE)
            || self[inner].state == State::Queued
            || self.inner(inner).is_some();
        (self[proxy].state == State::Proxy || may_change).then(|| {
            self.request(proxy).state = State::Proxy;
            inner
        })
    }

    pub(crate) fn end_cancel(&mut self, proxy: Slot, inner: Slot) {
        if self[proxy].state == State::Proxy {
            self.mirror_if_complete(proxy, inner);
        }
        self.resume_buffered(inner);
    }

    /// A buffered send that could not be cancelled is complete again, while its copy goes on.
    pub(super) fn resume_buffered(&mut self, inner: Slot) {
        let extras = self[inner].extras.as_ref().filter(|extras| extras.copy.is_some());
        if let Some(proxy) = extras.and_then(|extras| extras.parent)
            && !self[inner].has(Flags::REVOKING | Flags::CANCELLED)
            && self[proxy].state == State::Proxy
        {
            self.settle(proxy);
        }
    }
}
