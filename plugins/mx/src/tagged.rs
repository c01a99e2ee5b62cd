//! Offload mode: the host's tagged operations as UCX's.

use crate::{
    endpoint::Endpoint,
    module::Port,
    operations::Task,
    ucx::{Code, Started},
};
use weft_sdk::{Greeter, Level, Status, TagMatch, Upcalls, raw::Tagged};

/// A shorter message fits one of UCX's buffers, and so arrives whole or not at all.
pub(crate) const RENDEZVOUS_FROM: usize = 8000;

/// None of UCX's paths takes much more than this without a request.
const LONGEST_AT_ONCE: usize = 256;

impl Port {
    #[inline(always)]
    pub(crate) fn send_tagged(&mut self, peer: u32, synchronous: bool, message: &Tagged) -> Status {
        if !synchronous
            && message.len <= LONGEST_AT_ONCE
            && let Some(Endpoint { link: Some(link), .. }) = self.endpoints.live(peer)
            // SAFETY: the host lends the message.
            && unsafe { self.worker.try_send_tagged(link, message) }
        {
            self.counts.tagged_sends += 1;
            return Status::Done;
        }
        self.send_with_request(peer, synchronous, message)
    }

    #[inline(never)]
    fn send_with_request(&mut self, peer: u32, synchronous: bool, message: &Tagged) -> Status {
        let Some(link) = self.endpoints.live(peer).and_then(|endpoint| endpoint.link.as_ref())
        else {
            return self.send_unlinked(peer, synchronous, message);
        };
        let (_, slot) = self.operations.next(&self.worker);
        self.counts.tagged_sends += 1;
        // SAFETY: the slot is occupied, and the host lends the message, until the request ends.
        match unsafe { self.worker.send_tagged(link, message, synchronous, &slot.ticket) } {
            Started::Pending(request) => {
                self.operations.occupy(Task::TaggedSend { peer, token: message.token }, request);
                Status::Pending
            }
            Started::Over(code) => {
                self.fail_unless_ok(peer, code);
                code.of_send()
            }
        }
    }

    /// The host does not connect to its own rank, so the first send to it does.
    #[cold]
    fn send_unlinked(&mut self, peer: u32, synchronous: bool, message: &Tagged) -> Status {
        if peer != self.host.job().rank || !self.endpoints.is_vacant(peer) {
            return Status::Aborted;
        }
        match self.create(peer) {
            Ok(endpoint) => {
                self.endpoints.open_own(peer, endpoint);
                self.send_with_request(peer, synchronous, message)
            }
            Err(cause) => {
                self.host
                    .log(Level::Error, format_args!("cannot send to this rank itself: {cause}"));
                Status::Aborted
            }
        }
    }

    #[inline]
    pub(crate) fn receive_tagged(
        &mut self,
        message: &Tagged,
        claim: u64,
        found: &mut TagMatch,
    ) -> Status {
        let (number, slot) = self.operations.next(&self.worker);
        self.counts.tagged_receives += 1;
        // SAFETY: the slot is occupied, and the host lends the buffer, until the request ends.
        // The host uses a claim once.
        let Started::Pending(request) =
            (unsafe { self.worker.receive_tagged(message, claim, &slot.ticket) })
        else {
            return Status::Aborted;
        };
        if let Some(ended) = self.worker.just_ended(number) {
            *found = ended.found;
            return self.end_of_receive(ended.code, found, false);
        }
        self.operations
            .occupy(Task::TaggedReceive { token: message.token, cancel_asked: false }, request);
        Status::Pending
    }

    /// Lets UCX work, and completes short receives from inside it. The rest become events.
    #[inline(always)]
    pub(crate) fn pump_tagged(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        let operations = &mut self.operations;
        self.worker.progress_tagged(&mut |number, found| {
            if found.len >= RENDEZVOUS_FROM {
                return false;
            }
            if let Some(Task::TaggedReceive { token, .. }) = operations.finish(number) {
                upcalls.tagged_completed(token, Status::Done, found);
            }
            true
        })
    }

    /// What the host is told of a receive that UCX has ended.
    #[inline]
    pub(crate) fn end_of_receive(
        &mut self,
        code: Code,
        found: &TagMatch,
        cancel_asked: bool,
    ) -> Status {
        if found.len >= RENDEZVOUS_FROM && self.may_have_read_a_returned_buffer() {
            return Status::Aborted;
        }
        code.of_receive(cancel_asked)
    }

    /// Closing a link ends its matched receives as cancelled, though bytes may have arrived.
    pub(crate) fn forget_failed_cancels(&mut self) {
        for (_, task, _) in self.operations.iter_mut() {
            if let Task::TaggedReceive { cancel_asked, .. } = task {
                *cancel_asked = false;
            }
        }
    }

    /// UCX cancels only a receive that it has not matched. Anything else ends as it would have.
    pub(crate) fn cancel_tagged(&mut self, wanted: u64) {
        for (_, task, request) in self.operations.iter_mut() {
            if let Task::TaggedReceive { token, cancel_asked } = task
                && *token == wanted
            {
                *cancel_asked = true;
                return self.worker.cancel(request);
            }
        }
    }
}
