//! From a known outcome to a reclaimed slot.

use super::{RequestId, State, Status, flag};
use crate::{Error, ErrorKind, Result, engine::Core, logging::note, progress::Runtime};
use std::{any::Any, task::Waker};

pub(crate) type Handler = Box<dyn FnOnce(&Status) -> Result<()> + Send>;

/// Work that runs the program's code, and so waits until the lock is released.
pub(crate) enum Job {
    Wake(Waker),
    Drop(#[allow(dead_code, reason = "it is only dropped")] Box<dyn Any + Send>),
    Handle(u32, Handler, Status),
    /// Start a chain's next round.
    Round(u32),
    /// Hand the queued log lines to the program's logger.
    Log,
}

impl Runtime {
    /// Frees a request that owns `buffer`. A receive is cancelled first.
    pub(crate) fn give_up(&self, id: RequestId, buffer: Box<dyn Any + Send>, receives: bool) {
        self.with(|engine| {
            // Without its request there is no telling whether the buffer is in use.
            let Ok(slot) = engine.core.requests.find(id) else { return std::mem::forget(buffer) };
            engine.core.keep(slot, buffer);
            engine.release_burst();
            if receives {
                engine.cancel(slot);
                engine.core.discard(slot);
            } else {
                engine.core.free(slot);
            }
        });
    }
}

impl Core {
    pub(crate) fn defer(&mut self, job: Job) {
        self.jobs.push_back(job);
        self.duties_after_unlock = true;
    }

    #[inline]
    pub(crate) fn forward_log(&mut self) {
        if crate::logging::is_pending() && !matches!(self.jobs.back(), Some(Job::Log)) {
            self.defer(Job::Log);
        }
    }

    /// The outcome is known. The request completes once nothing holds it.
    #[inline(always)]
    pub(crate) fn settle(&mut self, slot: u32) {
        let request = &mut self.requests[slot];
        if request.holds != 0 {
            request.state = State::Settled;
        } else if request.extras.is_none() && !request.has(flag::FREED) {
            request.state = State::Complete;
        } else {
            self.complete(slot);
        }
    }

    /// Settles with an error, unless the request has one already.
    #[cold]
    pub(crate) fn fail(&mut self, slot: u32, error: Error) {
        self.requests.extras(slot).error.get_or_insert(error);
        self.settle(slot);
    }

    #[inline]
    pub(crate) fn hold(&mut self, slot: u32) {
        self.requests[slot].holds += 1;
    }

    #[inline]
    pub(crate) fn release_hold(&mut self, slot: u32) {
        let request = &mut self.requests[slot];
        request.holds -= 1;
        if request.state == State::Settled {
            self.settle(slot);
        }
    }

    #[inline(never)]
    fn complete(&mut self, slot: u32) {
        let request = &mut self.requests[slot];
        request.state = State::Complete;
        let Some(extras) = request.extras.as_deref_mut() else {
            return self.reclaim_unseen(slot);
        };
        let (block, handler, parent) = (extras.block.take(), extras.handler.take(), extras.parent);
        let failed = extras.error.is_some();
        if let Some(block) = block {
            self.release_block(block);
        }
        if let Some(handler) = handler {
            let request = &mut self.requests[slot];
            if request.has(flag::CANCELLED) && !failed {
                self.defer(Job::Drop(Box::new(handler)));
            } else {
                request.state = State::Handling;
                let status = request.status();
                request.flags |= if status.error.is_none() { flag::DELIVERED } else { 0 };
                self.make_irrevocable(slot);
                return self.defer(Job::Handle(slot, handler, status));
            }
        }
        if let Some(waker) = self.requests.extras(slot).waker.take() {
            self.defer(Job::Wake(waker));
        }
        match parent {
            Some(chain) if self.requests[chain].state == State::Chained => {
                self.link_ended(chain, slot)
            }
            Some(proxy) if self.requests[proxy].state == State::Proxy => self.mirror(proxy, slot),
            // A buffered send completes before its copy has left, which may yet fail.
            Some(proxy) if failed && self.requests[proxy].state == State::Complete => {
                self.mirror(proxy, slot)
            }
            None if self.requests[slot].has(flag::FREED) => self.reclaim_unseen(slot),
            _ => {}
        }
    }

    /// Once a handler has been told of a send, it can no longer turn out cancelled.
    fn make_irrevocable(&mut self, slot: u32) {
        let request = &mut self.requests[slot];
        request.flags |= flag::SEALED;
        if let Some(inner) = request.extras.as_ref().and_then(|extras| extras.inner) {
            self.make_irrevocable(inner);
        }
    }

    /// Gives a proxy the outcome of its inner request.
    pub(crate) fn mirror(&mut self, proxy: u32, inner: u32) {
        let status = self.requests[inner].status();
        self.requests[proxy].adopt(&status);
        self.requests.extras(proxy).error = status.error;
        self.settle(proxy);
    }

    pub(crate) fn link(&mut self, proxy: u32, inner: u32) {
        self.requests.extras(proxy).inner = Some(inner);
        self.requests.extras(inner).parent = Some(proxy);
    }

    pub(crate) fn set_handler(&mut self, slot: u32, handler: Handler) -> Result<()> {
        if self.requests[slot].state == State::Handling
            || self.requests.extras(slot).handler.is_some()
        {
            self.defer(Job::Drop(Box::new(handler)));
            return Err(Error::new(
                ErrorKind::Request,
                "the request already has a completion handler",
            ));
        }
        self.requests.extras(slot).handler = Some(handler);
        if self.requests[slot].state == State::Complete {
            self.complete(slot);
        }
        Ok(())
    }

    pub(crate) fn set_waker(&mut self, slot: u32, waker: Waker) {
        let known = &mut self.requests.extras(slot).waker;
        // Dropping a waker can drop its task, unless another waker of that task remains.
        if let Some(old) =
            known.replace(waker).filter(|old| known.as_ref().is_none_or(|new| !old.will_wake(new)))
        {
            self.defer(Job::Drop(Box::new(old)));
        }
    }

    /// As [`collect`](Self::collect). If the request is still active, its end wakes `waker`.
    pub(crate) fn collect_or_wake(
        &mut self,
        id: RequestId,
        waker: Waker,
    ) -> Result<Option<Status>> {
        let slot = self.requests.find(id)?;
        let status = self.collect(slot);
        if status.is_none() {
            self.set_waker(slot, waker);
        }
        Ok(status)
    }

    /// The status of a request that is complete or inactive.
    pub(crate) fn peek(&self, slot: u32) -> Option<Status> {
        let request = &self.requests[slot];
        match request.state {
            State::Complete => Some(request.status()),
            State::Inactive => {
                let attachment = request.extras.as_ref().map_or(0, |extras| extras.attachment);
                Some(Status { attachment, persistent: true, ..Status::default() })
            }
            _ => None,
        }
    }

    /// As [`peek`](Self::peek), and the request is then reclaimed or made inactive.
    #[inline(always)]
    pub(crate) fn collect(&mut self, slot: u32) -> Option<Status> {
        let request = &self.requests[slot];
        if request.ended_plainly() {
            let status = Status::of(request.envelope, request.sent, request.sent);
            self.requests.vacate(slot);
            return Some(status);
        }
        if matches!(request.state, State::Complete | State::Inactive) {
            self.collect_in_full(slot)
        } else {
            None
        }
    }

    #[inline(never)]
    fn collect_in_full(&mut self, slot: u32) -> Option<Status> {
        let status = self.peek(slot)?;
        if status.persistent {
            self.drop_inner(slot);
            self.requests[slot].state = State::Inactive;
        } else {
            self.reclaim(slot);
        }
        Some(status)
    }

    /// The program gives the request up. If it is active, it finishes unseen.
    pub(crate) fn free(&mut self, slot: u32) {
        match self.requests[slot].state {
            State::Complete | State::Inactive => self.reclaim(slot),
            _ => self.requests[slot].flags |= flag::FREED,
        }
    }

    /// As [`free`](Self::free), for a receive whose message is not wanted.
    pub(crate) fn discard(&mut self, slot: u32) {
        self.requests[slot].flags |= flag::DISCARDED;
        self.free(slot);
    }

    pub(crate) fn keep(&mut self, slot: u32, value: Box<dyn Any + Send>) {
        let kept = &mut self.requests.extras(slot).kept;
        *kept = Some(match kept.take() {
            Some(earlier) => Box::new((earlier, value)),
            None => value,
        });
    }

    /// With no one left to return an error to, finalize does it.
    fn reclaim_unseen(&mut self, slot: u32) {
        if let Some(error) = self.requests[slot].status().error
            && error.kind() != ErrorKind::Finalized
            && !self.requests[slot].has(flag::DISCARDED)
        {
            note!(Warn, "a request that no one waits for failed: {error}");
            self.unseen_error.get_or_insert(error);
            self.forward_log();
        }
        self.reclaim(slot);
    }

    pub(crate) fn reclaim(&mut self, slot: u32) {
        if self.requests[slot].extras.is_some() {
            self.drop_inner(slot);
        }
        if let Some(mut extras) = self.requests[slot].extras.take() {
            if let Some(waker) = extras.waker.take() {
                self.defer(Job::Wake(waker));
            }
            let owned = (
                extras.kept.take(),
                extras.handler.take(),
                extras.starter.take(),
                extras.chain.take(),
            );
            if !matches!(owned, (None, None, None, None)) {
                self.defer(Job::Drop(Box::new(owned)));
            }
            self.requests.recycle(extras);
        }
        self.requests.vacate(slot);
    }

    fn drop_inner(&mut self, proxy: u32) {
        if let Some(inner) = self.requests.extras(proxy).inner.take() {
            self.requests.extras(inner).parent = None;
            self.free(inner);
        }
    }
}
