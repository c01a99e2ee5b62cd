//! From a known outcome to a reclaimed slot.

use super::{Callback, Flags, Handler, RequestId, Requests, Slot, State};
use crate::{Error, ErrorKind, Result, Status, envelope::Envelope, logging::note};
use std::{any::Any, task::Waker};

impl Requests {
    /// The outcome is known. The request completes once nothing holds it.
    #[inline(always)]
    pub(crate) fn settle(&mut self, slot: Slot) {
        let request = self.request(slot);
        if request.holds != 0 {
            request.state = State::Settled;
        } else if request.is_plain() {
            request.state = State::Complete;
        } else {
            self.complete(slot);
        }
    }

    /// As `settle` for each. Those that only change state go first, in a loop that calls nothing.
    pub(crate) fn settle_each(&mut self, slots: &[Slot]) {
        let requests = self.requests();
        for (done, &slot) in slots.iter().enumerate() {
            match requests.get_mut(slot as usize) {
                Some(request) if request.holds == 0 && request.is_plain() => {
                    request.state = State::Complete
                }
                _ => return self.settle_in_full(&slots[done..]),
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn settle_in_full(&mut self, slots: &[Slot]) {
        slots.iter().for_each(|&slot| self.settle(slot));
    }

    /// As `hold` and then `settle`.
    #[inline(always)]
    pub(crate) fn settle_held(&mut self, slot: Slot) {
        let request = self.request(slot);
        (request.holds, request.state) = (request.holds + 1, State::Settled);
    }

    /// Settles with an error, unless the request has one already.
    #[cold]
    pub(crate) fn fail(&mut self, slot: Slot, error: Error) {
        self.extras(slot).error.get_or_insert(error);
        self.settle(slot);
    }

    pub(crate) fn settle_as_cancelled(&mut self, slot: Slot) {
        let request = self.request(slot);
        request.flags = (request.flags - Flags::REVOCABLE) | Flags::CANCELLED;
        self.settle(slot);
    }

    /// Keeps it from completing until a matching [`release`](Self::release).
    #[inline]
    pub(crate) fn hold(&mut self, slot: Slot) {
        self.request(slot).holds += 1;
    }

    #[inline]
    pub(crate) fn release(&mut self, slot: Slot) {
        let request = self.request(slot);
        request.holds -= 1;
        if request.state == State::Settled {
            self.settle(slot);
        }
    }

    #[inline(never)]
    fn complete(&mut self, slot: Slot) {
        let request = self.request(slot);
        request.state = State::Complete;
        if request.has(Flags::LINK) {
            return self.link_ended(slot);
        }
        let Some(extras) = request.extras.as_deref_mut() else {
            return self.reclaim_unseen(slot);
        };
        let (copy, handler, parent) = (extras.copy.take(), extras.handler.take(), extras.parent);
        let failed = extras.error.is_some();
        if let Some(copy) = copy {
            self.return_copy(copy);
        }
        match handler {
            Some(handler) if self[slot].has(Flags::CANCELLED) && !failed => {
                self.drop_later(handler)
            }
            Some(handler) => return self.start_handler(slot, handler),
            None => {}
        }
        self.wake(slot);
        match parent.map(|parent| (parent, self[parent].state)) {
            Some((proxy, State::Proxy)) => self.mirror(proxy, slot),
            // A buffered send completes before its copy has left, which may yet fail.
            Some((proxy, State::Complete)) if failed => self.mirror(proxy, slot),
            None if self[slot].has(Flags::FREED) => self.reclaim_unseen(slot),
            _ => {}
        }
    }

    pub(super) fn wake(&mut self, slot: Slot) {
        if let Some(waker) = self.extras(slot).waker.take() {
            self.callbacks.defer(Callback::Wake(waker));
        }
    }

    pub(super) fn drop_later(&mut self, value: impl Any + Send) {
        self.callbacks.defer(Callback::Drop(Box::new(value)));
    }

    fn start_handler(&mut self, slot: Slot, handler: Handler) {
        let request = self.request(slot);
        request.state = State::Handling;
        let status = request.status();
        if status.error.is_none() {
            request.flags |= Flags::DELIVERED;
        }
        // Once a handler has been told of a send, it can no longer turn out cancelled.
        let mut next = Some(slot);
        while let Some(slot) = next {
            self.request(slot).flags |= Flags::SEALED;
            next = self.inner(slot);
        }
        self.callbacks.defer(Callback::Handle(slot, handler, status));
    }

    pub(crate) fn end_handler(&mut self, slot: Slot, outcome: Result<()>) {
        match outcome {
            Ok(()) => self.settle(slot),
            Err(error) => self.fail(slot, error),
        }
    }

    /// Whether a cancel comes too late, since a handler has been told of the outcome.
    pub(crate) fn is_sealed(&self, slot: Slot) -> bool {
        self[slot].has(Flags::SEALED)
    }

    pub(crate) fn set_handler(&mut self, slot: Slot, handler: Handler) -> Result<()> {
        if self[slot].state == State::Handling || self.extras(slot).handler.is_some() {
            self.drop_later(handler);
            let message = "the request already has a completion handler";
            return Err(Error::new(ErrorKind::Request, message));
        }
        self.extras(slot).handler = Some(handler);
        if self[slot].state == State::Complete {
            self.complete(slot);
        }
        Ok(())
    }

    /// Has the request's end wake `waker`, in place of any other.
    pub(crate) fn set_waker(&mut self, slot: Slot, waker: &Waker) {
        let known = &mut self.extras(slot).waker;
        if !known.as_ref().is_some_and(|known| known.will_wake(waker))
            && let Some(old) = known.replace(waker.clone())
        {
            // Dropping a waker can drop its task.
            self.drop_later(old);
        }
    }

    /// Has the request's end wake `waker`, unless it wakes another. Says whether it will.
    pub(crate) fn offer_waker(&mut self, slot: Slot, waker: &Waker) -> bool {
        self.extras(slot).waker.get_or_insert_with(|| waker.clone()).will_wake(waker)
    }

    pub(crate) fn attach(&mut self, slot: Slot, word: usize) {
        self.extras(slot).attachment = word;
    }

    pub(crate) fn attachment(&self, slot: Slot) -> usize {
        self[slot].extras.as_ref().map_or(0, |extras| extras.attachment)
    }

    /// Keeps `value` until the request is reclaimed.
    pub(crate) fn keep(&mut self, slot: Slot, value: Box<dyn Any + Send>) {
        let kept = &mut self.extras(slot).kept;
        *kept = Some(match kept.take() {
            Some(earlier) => Box::new((earlier, value)),
            None => value,
        });
    }

    /// A generalized request, which the program completes.
    pub(crate) fn create_manual(&mut self) -> Result<Slot> {
        self.create_bare(State::Manual, Flags::empty(), Envelope::EMPTY)
    }

    /// Ends a generalized request, even one that has been freed.
    pub(crate) fn complete_manual(&mut self, id: RequestId, status: Status) -> Result<()> {
        let slot = self.find_freed_too(id).filter(|&slot| self[slot].state == State::Manual);
        let slot = slot.ok_or_else(|| {
            Error::new(ErrorKind::Request, "this is not an active generalized request")
        })?;
        self.settle_with(slot, status);
        Ok(())
    }

    /// Gives a request that has no buffer its outcome.
    pub(super) fn settle_with(&mut self, slot: Slot, status: Status) {
        self.request(slot).adopt(&status);
        if status.error.is_some() || self[slot].extras.is_some() {
            self.extras(slot).error = status.error;
        }
        self.settle(slot);
    }

    /// The status of a request that is complete or inactive.
    pub(crate) fn peek(&self, slot: Slot) -> Option<Status> {
        match self[slot].state {
            State::Complete => Some(self[slot].status()),
            State::Inactive => Some(Status {
                attachment: self.attachment(slot),
                persistent: true,
                ..Status::default()
            }),
            _ => None,
        }
    }

    /// As [`peek`](Self::peek), and the request is then reclaimed or made inactive.
    #[inline(always)]
    pub(crate) fn collect(&mut self, slot: Slot) -> Option<Status> {
        let request = &self[slot];
        if request.ended_plainly() {
            let status = Status::of(request.envelope, request.message_len, request.message_len);
            self.vacate(slot);
            return Some(status);
        }
        match request.state {
            State::Complete | State::Inactive => self.collect_in_full(slot),
            _ => None,
        }
    }

    #[inline(never)]
    fn collect_in_full(&mut self, slot: Slot) -> Option<Status> {
        let status = self.peek(slot)?;
        if status.persistent {
            self.drop_inner(slot);
            self.request(slot).state = State::Inactive;
        } else {
            self.reclaim(slot);
        }
        Some(status)
    }

    /// The program gives the request up. If it is active, it finishes unseen.
    pub(crate) fn free(&mut self, slot: Slot) {
        match self[slot].state {
            State::Complete | State::Inactive => self.reclaim(slot),
            _ => self.request(slot).flags |= Flags::FREED,
        }
    }

    /// As [`free`](Self::free), for a request whose failure is of no interest.
    pub(crate) fn discard(&mut self, slot: Slot) {
        self.request(slot).flags |= Flags::DISCARDED;
        self.free(slot);
    }

    /// The first failure that there was no one to tell of.
    pub(crate) fn take_unseen_error(&mut self) -> Option<Error> {
        self.unseen_error.take()
    }

    fn reclaim_unseen(&mut self, slot: Slot) {
        if let Some(error) = self[slot].status().error
            && error.kind() != ErrorKind::Finalized
            && !self[slot].has(Flags::DISCARDED)
        {
            note!(Warn, "a request that no one waits for failed: {error}");
            self.unseen_error.get_or_insert(error);
            self.callbacks.forward_log();
        }
        self.reclaim(slot);
    }

    pub(super) fn reclaim(&mut self, slot: Slot) {
        if self[slot].extras.is_some() {
            self.drop_inner(slot);
            self.wake(slot);
        }
        if let Some(mut extras) = self.request(slot).extras.take() {
            let programs = (extras.kept.take(), extras.handler.take(), extras.starter.take());
            if !matches!(programs, (None, None, None)) {
                self.drop_later(programs);
            }
            self.recycle(extras);
        }
        self.vacate(slot);
    }
}
