//! The steps of a send and of a receive, up to a known outcome.

use super::{Flags, Request, RequestId, Requests, Slot, State, pool::Vacancy};
use crate::{
    Error, Mode, Result,
    buffer::{self, Buffer},
    envelope::Envelope,
    process::{Addressed, PeerId},
    transport::Answer,
    wire::{BadFrame, MessageNumber},
};

/// How a send was asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Call {
    /// If it is done at once, it needs no request.
    Blocking,
    Alone,
    /// It may be part of a burst, whose tail waits for the burst's end.
    InBurst,
}

/// A send that a fast path has started.
#[derive(Clone, Copy)]
pub(crate) enum Started {
    /// It was blocking, and is over.
    Done,
    Request(RequestId),
}

impl Started {
    #[inline(always)]
    pub(crate) fn request(self) -> Option<RequestId> {
        match self {
            Self::Done => None,
            Self::Request(request) => Some(request),
        }
    }
}

/// The fast paths describe a request of plain bytes before they call a transport, and make it
/// only once they know that it is needed.
impl Vacancy<'_> {
    /// A standard send, which will have `number` when it leaves.
    #[inline(always)]
    pub(crate) fn describe_send(
        &mut self,
        to: Addressed,
        bytes: Buffer<'_>,
        number: MessageNumber,
    ) {
        self.describe(Flags::SEND | Flags::REVOCABLE, to, bytes);
        self.request.number = number;
    }

    /// A synchronous send, which will have `number` when it leaves.
    #[inline(always)]
    pub(crate) fn describe_synchronous_send(
        &mut self,
        to: Addressed,
        bytes: Buffer<'_>,
        number: MessageNumber,
    ) {
        self.describe(Flags::SEND | Flags::SYNCHRONOUS | Flags::REVOCABLE, to, bytes);
        self.request.number = number;
    }

    /// A send that no one can ask back: one that is blocking, or offloaded.
    #[inline(always)]
    pub(crate) fn describe_irrevocable_send(&mut self, to: Addressed, bytes: Buffer<'_>) {
        self.describe(Flags::SEND, to, bytes);
    }

    #[inline(always)]
    pub(crate) fn describe_receive(&mut self, from: Addressed, bytes: Buffer<'_>) {
        self.describe(Flags::empty(), from, bytes);
    }

    #[inline(always)]
    pub(crate) fn make_complete(self) -> RequestId {
        self.occupy(State::Complete)
    }

    /// A send whose one frame the transport has pending.
    #[inline(always)]
    pub(crate) fn make_held(self) -> RequestId {
        self.request.holds = 1;
        self.occupy(State::Settled)
    }

    /// A send that a transport has accepted, and that waits to be matched.
    #[inline(always)]
    pub(crate) fn make_sent(self, answer: Answer) -> RequestId {
        self.request.holds = u32::from(answer == Answer::Pending);
        self.occupy(State::Sent)
    }

    #[inline(always)]
    pub(crate) fn make_queued(self) -> RequestId {
        self.occupy(State::Queued)
    }

    #[inline(always)]
    pub(crate) fn make_posted(self) -> RequestId {
        self.occupy(State::Posted)
    }

    #[inline(always)]
    pub(crate) fn make_offloaded(self) -> RequestId {
        self.occupy(State::Offloaded)
    }
}

impl Request {
    #[inline(always)]
    fn note_match(&mut self, from: Addressed, message_len: usize) {
        (self.envelope, self.peer, self.message_len) = (from.envelope, from.peer, message_len);
    }

    /// Whether only its state must change for it to complete.
    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        self.extras.is_none() && !self.has(Flags::FREED | Flags::LINK)
    }
}

/// Sends.
impl Requests {
    /// A queued send. `buffer` is lent until it completes.
    #[inline]
    pub(crate) fn create_send(
        &mut self,
        to: Addressed,
        buffer: Buffer<'_>,
        mode: Mode,
    ) -> Result<Slot> {
        let mut flags = Flags::SEND;
        flags.set(Flags::SYNCHRONOUS, mode == Mode::Synchronous);
        self.create(State::Queued, flags, to, buffer)
    }

    /// A send to no one or a receive from no one, which is complete.
    pub(crate) fn create_null(&mut self, envelope: Envelope) -> Result<Slot> {
        self.create_bare(State::Complete, Flags::empty(), envelope)
    }

    /// A transport has accepted a queued send's envelope.
    #[inline]
    pub(crate) fn mark_sent(&mut self, slot: Slot, number: MessageNumber, answer: Answer) {
        let request = self.request(slot);
        (request.state, request.number) = (State::Sent, number);
        request.flags |= Flags::REVOCABLE;
        request.holds += u32::from(answer == Answer::Pending);
    }

    /// A send has been matched, so it can no longer be taken back.
    pub(crate) fn mark_matched(&mut self, slot: Slot) {
        self.request(slot).flags -= Flags::REVOCABLE;
    }

    /// A send has had its CTS.
    pub(crate) fn mark_sending(&mut self, slot: Slot) {
        self.mark_matched(slot);
        self.request(slot).state = State::Sending;
    }

    /// A revocable send's receiver is being asked to give it back. The question holds it.
    pub(crate) fn begin_revoking(&mut self, slot: Slot) {
        let request = self.request(slot);
        request.flags = (request.flags - Flags::REVOCABLE) | Flags::REVOKING;
        request.holds += 1;
        if request.state == State::Complete {
            request.state = State::Settled;
        }
    }

    /// The receiver has answered that question.
    pub(crate) fn end_revoking(&mut self, slot: Slot, is_cancelled: bool) -> Result<(), BadFrame> {
        let request = self.request(slot);
        if !request.has(Flags::REVOKING) || (is_cancelled && request.state == State::Sending) {
            return Err("an answer to a cancel that cannot have it");
        }
        request.flags -= Flags::REVOKING;
        if is_cancelled {
            self.settle_as_cancelled(slot);
        }
        self.resume_buffered(slot);
        self.release(slot);
        Ok(())
    }

    /// Ends a send to this process itself, and the receive that it has matched.
    pub(crate) fn copy_locally(&mut self, send: Slot, receive: Slot) {
        let (source, target) = (&self[send], &self[receive]);
        let (from, len) = (source.addressed(), source.len);
        // SAFETY: both buffers are lent to requests that are not complete, and hold that much.
        unsafe { target.buffer().copy_from(&source.buffer(), len.min(target.len)) };
        self.request(receive).note_match(from, len);
        self.mark_matched(send);
        self.settle(receive);
        self.settle(send);
    }
}

/// Receives.
impl Requests {
    /// A posted receive. `buffer` is lent until it completes.
    #[inline]
    pub(crate) fn create_receive(&mut self, from: Addressed, buffer: Buffer<'_>) -> Result<Slot> {
        self.create(State::Posted, Flags::empty(), from, buffer)
    }

    /// Stores message bytes from `offset` on, dropping those that the buffer has no room for.
    #[inline(always)]
    pub(crate) fn store(&mut self, slot: Slot, offset: usize, data: &[u8]) {
        let request = &self[slot];
        debug_assert!(!request.is_send());
        let room = request.len.saturating_sub(offset).min(data.len());
        // SAFETY: a receive's buffer is lent until it completes, and the range is inside it.
        unsafe { request.buffer().write(offset.min(request.len), &data[..room]) }
    }

    /// Ends a posted receive with a whole message, if that takes no more than a copy.
    #[inline(always)]
    pub(crate) fn deliver_plainly(&mut self, slot: Slot, from: Addressed, data: &[u8]) -> bool {
        let request = self.request(slot);
        debug_assert!(request.state == State::Posted && request.holds == 0);
        let is_plain = request.is_plain() && data.len() <= request.len;
        if is_plain {
            request.state = State::Complete;
            request.note_match(from, data.len());
            // SAFETY: a receive's buffer is lent until it completes, and has room.
            unsafe { buffer::copy(data.as_ptr(), request.data, data.len()) };
        }
        is_plain
    }

    /// Ends a posted receive with a whole message.
    #[inline]
    pub(crate) fn deliver(&mut self, slot: Slot, from: Addressed, data: &[u8]) {
        self.request(slot).note_match(from, data.len());
        self.store(slot, 0, data);
        self.settle(slot);
    }

    /// A posted receive has matched an RTS.
    pub(crate) fn mark_receiving(&mut self, slot: Slot, from: Addressed, message_len: usize) {
        self.request(slot).note_match(from, message_len);
        self.request(slot).state = State::Receiving;
    }

    /// A posted receive has matched an eager message that comes in parts.
    pub(crate) fn mark_assembling(&mut self, slot: Slot, from: Addressed, message_len: usize) {
        self.request(slot).note_match(from, message_len);
        self.request(slot).state = State::Assembling;
    }

    /// The unmatched requests that were unmatched at the last call too.
    pub(crate) fn long_awaited(&mut self) -> Vec<Addressed> {
        let mut awaited = Vec::new();
        for slot in self.slots() {
            let request = self.request(slot);
            if matches!(request.state, State::Posted | State::Sent | State::Offloaded) {
                awaited.extend(request.has(Flags::WATCHED).then(|| request.addressed()));
                request.flags |= Flags::WATCHED;
            }
        }
        awaited
    }
}

/// Either, where the transport matches.
impl Requests {
    pub(crate) fn mark_offloaded(&mut self, slot: Slot) {
        self.request(slot).state = State::Offloaded;
    }

    /// Ends a receive that the transport has filled, if it only needs its status.
    #[inline(always)]
    pub(crate) fn end_offloaded_plainly(
        &mut self,
        slot: Slot,
        envelope: Envelope,
        message_len: usize,
    ) -> bool {
        let request = self.request(slot);
        let is_plain =
            request.extras.is_none() && !request.has(Flags::SEND | Flags::FREED | Flags::LINK);
        if is_plain {
            (request.state, request.envelope, request.message_len) =
                (State::Complete, envelope, message_len);
        }
        is_plain
    }

    /// Ends a receive for which the transport has stored `stored` bytes of a message.
    pub(crate) fn end_offloaded(
        &mut self,
        slot: Slot,
        envelope: Envelope,
        message_len: usize,
        stored: usize,
    ) {
        let request = self.request(slot);
        (request.envelope, request.message_len) = (envelope, message_len);
        request.len = request.len.min(stored);
        if let Some(extras) = &mut request.extras {
            // The message won the race against the cancel that a peer's failure began.
            extras.error = None;
        }
        self.settle(slot);
    }
}

/// Either, when something has gone wrong.
impl Requests {
    /// Gives an unmatched request the error that it will end with once it is cancelled.
    pub(crate) fn mark_hopeless(&mut self, slot: Slot, error: Error) {
        self.extras(slot).error = Some(error);
    }

    /// Ends a transfer whose peer has been cut off, whatever held it.
    pub(crate) fn abandon(&mut self, slot: Slot, error: &Error) {
        let request = self.request(slot);
        match request.state {
            // A flush of a send buffer ends when the sends do.
            State::Settled if request.peer == PeerId::ANY => {}
            // It has every byte, and only owed an answer; or its peer has all that it wanted.
            State::Settled if !request.is_send() || error.is_departure() => {
                request.holds = 0;
                self.settle(slot);
            }
            State::Posted | State::Offloaded => {}
            state if state.is_in_transit() => {
                request.holds = 0;
                request.flags -= Flags::REVOCABLE | Flags::REVOKING;
                self.fail(slot, error.clone());
            }
            _ => {}
        }
    }

    /// Ends every request that is under way, once the transports are closed.
    pub(crate) fn abandon_all(&mut self, error: &Error) {
        for slot in self.slots() {
            let request = self.request(slot);
            request.flags -= Flags::REVOCABLE;
            match request.state {
                State::Posted | State::Offloaded | State::Manual => self.fail(slot, error.clone()),
                _ => self.abandon(slot, error),
            }
        }
    }
}
