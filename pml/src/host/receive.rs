//! Posting receives, probing, and what happens at a match.

use super::{Host, Message, burst::RUN, send::send_control, unexpected::Arrival};
use crate::{
    Result,
    buffer::Buffer,
    channel::{Outbound, Turn, charge},
    envelope::Envelope,
    process::{Addressed, PeerId},
    request::{RequestId, Requests, Slot},
    transport::{Follows, ModuleId, Modules},
    wire::{Body, Control, WireId, kind},
};

impl Host {
    /// The fast path: a receive of plain bytes, with no unexpected message to look through.
    #[inline(always)]
    pub(crate) fn try_post(
        &mut self,
        requests: &mut Requests,
        from: Addressed,
        bytes: Buffer<'_>,
    ) -> Option<RequestId> {
        if self.burst.is_holding() || !self.unexpected.is_empty() || !self.posted.has_room() {
            return None;
        }
        let mut vacancy = requests.vacancy()?;
        self.posted.push(vacancy.slot(), from.envelope);
        self.burst.interrupt();
        vacancy.describe_receive(from, bytes);
        Some(vacancy.make_posted())
    }

    /// A blocking receive whose eager message has arrived needs no request. Gives its envelope and
    /// its length.
    #[inline(always)]
    pub(crate) fn take_arrived(
        &mut self,
        pattern: &Envelope,
        bytes: Buffer<'_>,
    ) -> Option<(Envelope, usize)> {
        let (from, len) = self.unexpected.copy_out(pattern, bytes)?;
        let channel = self.channels.get_mut(from.peer).expect("it brought the message");
        channel.drain(len);
        if channel.consume(charge(len)) {
            self.channels.return_credit(from.peer);
        }
        Some((from.envelope, len))
    }

    /// Starts a receive into `buffer`, which is lent until the request completes. Says too whether it
    /// works off a backlog of short messages, whose answers then wait for the next poll.
    #[inline]
    pub(crate) fn post(
        &mut self,
        (requests, modules): (&mut Requests, &mut Modules),
        from: Addressed,
        buffer: Buffer<'_>,
    ) -> Result<(Slot, bool)> {
        let slot = requests.create_receive(from, buffer)?;
        match self.unexpected.take(&from.envelope) {
            Some(message) if self.is_backlog(&message) => {
                self.receive_from_backlog(requests, slot, message);
                return Ok((slot, true));
            }
            Some(message) => self.receive_message((requests, modules), slot, message),
            None => self.posted.push(slot, from.envelope),
        }
        Ok((slot, false))
    }

    /// Only where a thread polls once the program stops, or the sender could wait for ever.
    #[inline]
    fn is_backlog(&mut self, message: &Message) -> bool {
        matches!(message.arrival, Arrival::Frame { kind: kind::RTS_WITH_DATA, .. })
            && self.is_attended
            && self.unexpected.backlog() > RUN as usize
            && self.channels.open(message.from.peer).queued() < RUN as usize
    }

    /// The receive ends before its answer has left.
    #[cold]
    fn receive_from_backlog(&mut self, requests: &mut Requests, slot: Slot, message: Message) {
        if let Arrival::Frame { kind, payload, .. } = &message.arrival
            && let Ok(Body::RtsWithData { send, data }) = Body::parse(*kind, payload.bytes())
        {
            self.channels.enqueue_control(message.from.peer, Control::Matched { send });
            requests.deliver(slot, message.from, data);
        }
        self.unexpected.recycle(&mut self.channels, message);
    }

    /// The envelope and the length of the message that a receive with `pattern` would take.
    #[inline]
    pub(crate) fn probe(&mut self, pattern: &Envelope) -> Option<(Envelope, usize)> {
        self.unexpected.peek(pattern)
    }

    /// Keeps that message from every other receive.
    pub(crate) fn claim(&mut self, pattern: &Envelope) -> Option<Message> {
        self.unexpected.take(pattern)
    }

    pub(crate) fn receive_claimed(
        &mut self,
        (requests, modules): (&mut Requests, &mut Modules),
        message: Message,
        buffer: Buffer<'_>,
    ) -> Result<Slot> {
        let slot = requests.create_receive(message.from, buffer)?;
        self.receive_message((requests, modules), slot, message);
        Ok(slot)
    }

    fn receive_message(
        &mut self,
        (requests, modules): (&mut Requests, &mut Modules),
        slot: Slot,
        message: Message,
    ) {
        match &message.arrival {
            Arrival::Local { send, .. } => requests.copy_locally(*send, slot),
            Arrival::Frame { kind, module, payload } => {
                let body =
                    Body::parse(*kind, payload.bytes()).expect("it was parsed when it arrived");
                self.matched((requests, Some(modules)), slot, message.from, *module, body);
            }
        }
        self.unexpected.recycle(&mut self.channels, message);
    }

    /// The receive in `slot` has matched a message, which came through `module`. An upcall has no
    /// `modules` to give.
    #[inline]
    pub(super) fn matched(
        &mut self,
        (requests, modules): (&mut Requests, Option<&mut Modules>),
        slot: Slot,
        from: Addressed,
        module: ModuleId,
        body: Body<'_>,
    ) {
        match body {
            Body::Eager(data) => {
                requests.deliver(slot, from, data);
                self.channels.consume(from.peer, charge(data.len()));
            }
            Body::Synchronous { send, data } => {
                self.answer((requests, modules), slot, from.peer, send);
                requests.deliver(slot, from, data);
                self.channels.consume(from.peer, charge(size_of::<WireId>() + data.len()));
            }
            Body::RtsWithData { send, data } => {
                self.answer((requests, modules), slot, from.peer, send);
                requests.deliver(slot, from, data);
            }
            Body::Rts { send, len, region } => {
                requests.mark_receiving(slot, from, len);
                let offer = region.map(|region| (module, region));
                self.receives.start(requests, &mut self.channels, slot, send, offer);
            }
        }
    }

    /// Tells `peer` that its send is matched, and holds the receive until that has left.
    #[inline]
    fn answer(
        &mut self,
        (requests, modules): (&mut Requests, Option<&mut Modules>),
        slot: Slot,
        peer: PeerId,
        send: WireId,
    ) {
        let (control, channel) = (Control::Matched { send }, self.channels.open(peer));
        let Some(modules) = modules.filter(|_| channel.is_clear()) else {
            return self.channels.enqueue_answer(requests, slot, peer, control);
        };
        requests.hold(slot);
        let turn = send_control(channel, requests, modules, control, Some(slot), Follows::Nothing);
        if matches!(turn, Turn::Busy) {
            self.channels.enqueue(peer, Outbound::Control(control, Some(slot)));
        }
    }
}
