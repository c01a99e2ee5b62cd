//! What the transports report: frames from a peer, and the ends of pending operations.

use super::{Host, token::Token};
use crate::{
    Error,
    channel::charge,
    envelope::{Envelope, Tag},
    logging::note,
    process::{Addressed, Label, PeerId},
    request::{Requests, Slot, State},
    transport::ModuleId,
    wire::{BadFrame, Batch, Control, Frame, WireId, Words, kind},
};
use weft_abi::{Fragment, raw};

impl Host {
    /// Takes in frames from `peer`, which came through `module`.
    #[inline(always)]
    pub(crate) fn deliver(
        &mut self,
        requests: &mut Requests,
        module: &ModuleId,
        peer: PeerId,
        frames: &[Fragment<'_>],
    ) {
        for frame in frames {
            let (words, data) = (Words::read(frame.header()), frame.payload());
            // The fast path: an eager message that is in turn, and that a plain receive waits for.
            if let Some(envelope) = words.envelope()
                && let Some(channel) = self.channels.get_mut(peer)
                && channel.admit_plain(&words)
            {
                let Some(slot) = self.posted.take(&envelope) else {
                    self.store_plain(peer, envelope.to_words(), data);
                    continue;
                };
                let is_credit_due = channel.consume(charge(data.len()));
                if is_credit_due
                    || !requests.deliver_plainly(slot, Addressed { envelope, peer }, data)
                {
                    self.deliver_in_full(requests, slot, peer, frame);
                }
            } else {
                self.deliver_any(requests, *module, peer, frame);
            }
        }
    }

    #[inline(never)]
    fn store_plain(&mut self, peer: PeerId, envelope: (u64, u64), data: &[u8]) {
        let from = Addressed { envelope: Envelope::from_words(envelope), peer };
        let channel = self.channels.get_mut(peer).expect("it admitted the frame");
        if let Err(fault) =
            self.unexpected.store(channel, (from, 0), (kind::EAGER, ModuleId::BEST), data)
        {
            self.reject(peer, fault);
        }
    }

    /// The rest of the fast path, for a message whose credit has been booked.
    #[inline(never)]
    fn deliver_in_full(
        &mut self,
        requests: &mut Requests,
        slot: Slot,
        peer: PeerId,
        frame: &Fragment<'_>,
    ) {
        let envelope = Words::read(frame.header()).envelope().expect("it was checked");
        requests.deliver(slot, Addressed { envelope, peer }, frame.payload());
        self.channels.consume(peer, 0);
    }

    #[inline(never)]
    fn deliver_any(
        &mut self,
        requests: &mut Requests,
        module: ModuleId,
        peer: PeerId,
        frame: &Fragment<'_>,
    ) {
        if self.channels.serves(peer)
            && self.channels.open(peer).failure().is_none()
            && let Err(fault) = self.receive_frame(
                requests,
                module,
                peer,
                &Words::read(frame.header()),
                frame.payload(),
            )
        {
            self.reject(peer, fault);
        }
    }

    fn receive_frame(
        &mut self,
        requests: &mut Requests,
        module: ModuleId,
        peer: PeerId,
        words: &Words,
        payload: &[u8],
    ) -> Result<(), BadFrame> {
        let (frame, channel) = (Frame::parse(words, payload)?, self.channels.open(peer));
        if words.is_sequenced() || frame == Frame::Ack {
            channel.note_ack(words, |slot| requests.release(slot))?;
        }
        if words.is_sequenced() {
            let in_turn = channel.admit(words, payload.len())?;
            if channel.owes_ack() {
                self.channels.schedule(peer);
            }
            if !in_turn {
                return Ok(());
            }
        }
        let Self { channels, receives, .. } = self;
        match frame {
            Frame::Message(envelope, body) => {
                let from = Addressed { envelope, peer };
                match self.posted.take(&envelope) {
                    Some(slot) => self.matched((requests, None), slot, from, module, body),
                    None => {
                        self.has_inquiry |= envelope.tag == Tag::INQUIRY;
                        let (channel, kind) = (channels.open(peer), words.kind());
                        self.unexpected.store(channel, (from, 0), (kind, module), payload)?
                    }
                }
            }
            Frame::Batch(batch) => self.receive_batch(requests, peer, batch)?,
            Frame::Lead(envelope, len) => {
                self.receive_lead(requests, Addressed { envelope, peer }, len)?
            }
            Frame::Part(data) => self.receive_part(requests, peer, data)?,
            Frame::Control(control) => self.receive_control(requests, peer, control)?,
            Frame::Ack => {}
            Frame::Farewell => {
                self.close(peer, peer.failed("it has lost contact with this rank and given it up"))
            }
            Frame::Data { receive, offset, data } => {
                channels.count_bulk_frame(peer);
                receives.receive_data(requests, channels, peer, receive, offset, data)?
            }
            Frame::Offer { receive, offset, len, serial, region } => {
                if let Some(slot) =
                    receives.find(requests, peer, receive, &(offset..offset + len))?
                {
                    receives.queue_get(
                        requests,
                        channels,
                        slot,
                        offset..offset + len,
                        serial,
                        (module, region),
                    );
                }
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn receive_batch(
        &mut self,
        requests: &mut Requests,
        peer: PeerId,
        mut batch: Batch<'_>,
    ) -> Result<(), BadFrame> {
        // What matches in order is only copied.
        let in_order = self.posted.take_while(|pattern, slot| {
            let mut rest = batch;
            let is_done = rest.next().is_some_and(|(envelope, data)| {
                pattern.takes(&envelope)
                    && requests.deliver_plainly(slot, Addressed { envelope, peer }, data)
            });
            if is_done {
                batch.rest = rest.rest;
            }
            is_done
        });
        let (channel, mut matched) = (self.channels.open(peer), in_order);
        for (index, (envelope, data)) in (in_order..).zip(&mut batch) {
            let from = Addressed { envelope, peer };
            let Some(slot) = self.posted.take(&envelope) else {
                self.unexpected.store(
                    channel,
                    (from, index),
                    (kind::EAGER, ModuleId::BEST),
                    data,
                )?;
                continue;
            };
            if !requests.deliver_plainly(slot, from, data) {
                requests.deliver(slot, from, data);
            }
            matched += 1;
        }
        self.channels.consume(peer, matched * charge(0));
        if batch.rest.is_empty() { Ok(()) } else { Err("a batch that is garbled") }
    }

    fn receive_control(
        &mut self,
        requests: &mut Requests,
        peer: PeerId,
        control: Control,
    ) -> Result<(), BadFrame> {
        use State::{Sending, Sent, Settled};
        match control {
            Control::Matched { send } => {
                let slot = answered_send(requests, peer, send, &[Sent])?;
                requests.mark_matched(slot);
                requests.settle(slot);
            }
            Control::Cts { send, receive, wanted, from, by_get } => {
                let slot = answered_send(requests, peer, send, &[Sent, Sending])?;
                self.sends.receive_cts(requests, slot, receive, from..wanted, by_get)?;
                self.channels.schedule(peer);
            }
            Control::Taken { send, serial } => {
                let slot = answered_send(requests, peer, send, &[Sending])?;
                self.sends.offer_taken(&mut self.channels, slot, serial)?;
            }
            Control::Fin { send } => {
                let slot = answered_send(requests, peer, send, &[Sent, Sending])?;
                requests.mark_matched(slot);
                self.sends.withdraw_offers(&mut self.channels, slot);
                requests.settle(slot);
            }
            Control::Cancel { send, envelope, number } => {
                self.answer_cancel(Addressed { envelope, peer }, send, number)
            }
            Control::Cancelled { send } | Control::Refused { send } => {
                let slot = answered_send(requests, peer, send, &[Sent, Sending, Settled])?;
                self.cancel_answered(requests, slot, matches!(control, Control::Cancelled { .. }))?;
            }
            Control::Credit { bytes } => self.channels.open(peer).add_credit(bytes),
            Control::RailLost => self.recover(requests, peer),
            Control::Leaving if self.channels.roster().is_later(peer) => {
                self.close(peer, Label::GONE.left())
            }
            Control::Leaving => return Err("its leave, though it is of this job"),
        }
        Ok(())
    }

    /// Where a data frame's payload belongs. The placement holds its receive.
    pub(crate) fn place(
        &mut self,
        requests: &mut Requests,
        peer: PeerId,
        header: &Words,
        len: usize,
    ) -> Option<*mut u8> {
        self.channels.get(peer).filter(|channel| channel.failure().is_none())?;
        self.receives.place(requests, peer, header, len)
    }

    pub(crate) fn placed(
        &mut self,
        requests: &mut Requests,
        peer: PeerId,
        header: &Words,
        len: usize,
        status: u32,
    ) {
        if status == raw::STATUS_DONE {
            self.channels.count_bulk_frame(peer);
        }
        self.receives.placed(requests, &mut self.channels, peer, header, len, status);
    }

    /// A pending operation of a transport has ended.
    #[inline]
    pub(crate) fn completed(&mut self, requests: &mut Requests, token: u64, status: u32) {
        let is_pending = match Token::from_bits(token) {
            Token::Nothing => true,
            Token::Frame(slot) => self.frame_ended(requests, slot, status),
            // What a lost piece leaves missing is asked for again.
            Token::Bulk(slot) => self.frame_ended(requests, slot, raw::STATUS_DONE),
            Token::Get(key) => self.receives.get_ended(requests, &mut self.channels, key, status),
            Token::Batch(key) => self.burst.batch_ended(key).is_some_and(|members| {
                members.iter().all(|slot| self.frame_ended(requests, slot, status))
            }),
        };
        if !is_pending {
            note!(Error, "a transport completed an operation that is not pending");
        }
    }

    /// Says whether the request was held.
    #[inline(always)]
    fn frame_ended(&mut self, requests: &mut Requests, slot: Slot, status: u32) -> bool {
        let Some(request) = requests.get(slot).filter(|request| request.is_held()) else {
            return false;
        };
        if status == raw::STATUS_DONE {
            requests.release(slot);
        } else if let Some(channel) = self.channels.get_mut(request.peer()) {
            // Its copy will be replayed, or else the peer will fail.
            channel.hold_until_acked(slot);
        }
        true
    }

    /// Stops listening to a peer that has broken the protocol.
    #[cold]
    pub(crate) fn reject(&mut self, peer: PeerId, fault: BadFrame) {
        self.close(peer, peer.failed(format_args!("it sent {fault}")));
    }

    /// The worker finds the closed channel when it serves the peer, and does the rest.
    fn close(&mut self, peer: PeerId, error: Error) {
        if self.channels.open(peer).failure().is_none() {
            self.channels.close(peer, error);
        }
        self.channels.schedule(peer);
    }
}

/// The send to `peer` that a control frame names.
fn answered_send(
    requests: &Requests,
    peer: PeerId,
    id: WireId,
    states: &[State],
) -> Result<Slot, BadFrame> {
    let slot = states.iter().find_map(|&state| requests.find_in(state, id));
    let fits = |&slot: &Slot| requests[slot].peer() == peer && requests[slot].is_send();
    slot.filter(fits).ok_or("an answer to a send that does not wait for one")
}
