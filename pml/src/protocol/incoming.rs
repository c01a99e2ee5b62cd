//! The stream of frames from one peer: order, acks and dispatch.

use super::Token;
use crate::{
    engine::Core,
    envelope::Envelope,
    logging::note,
    request::{State, flag},
    routing::{Event, Peer},
    wire::{BadFrame, Batch, Control, Frame, SEQUENCE_MASK, WireId, Words, kind},
};
use weft_abi::{Fragment, raw};

/// A peer keeps about this much for replay before it is sent an ack of its own. Every frame
/// towards it carries one for nothing.
const ACK_AFTER: usize = 512 << 10;
const FRAME_WEIGHT: usize = 256;

impl Peer {
    /// Whether a sequenced frame is the next one. Each rail carries a run of numbers that starts
    /// no later than the last ack, so whatever is out of turn is a repeat, or will be repeated.
    fn admit(&mut self, words: &Words, len: usize) -> Result<bool, BadFrame> {
        let in_turn = words.sequence() == self.received & SEQUENCE_MASK;
        if words.is_retained() {
            self.unacked += len + FRAME_WEIGHT;
            self.owes_ack |= !in_turn || self.unacked >= ACK_AFTER;
        } else if !in_turn {
            return Err("a frame out of order");
        }
        self.received += u64::from(in_turn);
        Ok(in_turn)
    }
}

impl Core {
    #[inline(always)]
    pub(crate) fn receive_frames(&mut self, rank: u32, frames: &[Fragment<'_>]) {
        let mut frames = frames;
        loop {
            self.receive_eager(rank, |peer| {
                let (frame, rest) = frames.split_first().filter(|_| !peer.retains)?;
                let words = Words::read(frame.header());
                let envelope = words.envelope().filter(|_| words.is_plain_eager(peer.received))?;
                frames = rest;
                Some((envelope, frame.payload()))
            });
            let Some(frame) = frames.split_off_first() else { return };
            let words = Words::read(frame.header());
            if let Err(fault) = self.receive_frame(rank, &words, frame.payload()) {
                self.reject(rank, fault);
            }
        }
    }

    /// The fast path: takes in eager messages for as long as `next` has one that is in turn.
    #[inline(always)]
    fn receive_eager<'a>(
        &mut self,
        rank: u32,
        mut next: impl FnMut(&Peer) -> Option<(Envelope, &'a [u8])>,
    ) {
        while let Some(peer) = self.peers.get_mut(rank).filter(|peer| peer.failure.is_none()) {
            loop {
                let Some((envelope, data)) = next(peer) else { return };
                peer.received += 1;
                let Some(slot) = self.posted.take(&envelope) else {
                    break self.shelve_eager(rank, envelope.to_words(), data);
                };
                if peer.account.is_due_after(data.len())
                    || !self.requests[slot].end_plainly(rank, envelope, data)
                {
                    break self.accept_eager(slot, rank, envelope.to_words(), data);
                }
                peer.account.consume(data.len());
            }
        }
    }

    #[inline(never)]
    fn receive_batch(&mut self, rank: u32, batch: &Batch<'_>) -> Result<(), BadFrame> {
        let mut batch = *batch;
        // What matches in order is only copied, and booked afterwards.
        let matched = self.posted.take_while(|pattern, slot| {
            let mut rest = batch;
            let is_done = rest.next().is_some_and(|(envelope, data)| {
                pattern.takes(&envelope) && self.requests[slot].end_plainly(rank, envelope, data)
            });
            if is_done {
                batch.rest = rest.rest;
            }
            is_done
        });
        let peer = self.peer(rank);
        // The frame's number is its first message's.
        peer.received = peer.received - 1 + matched as u64;
        if peer.account.consume_batched(matched) {
            self.return_credit(rank);
        }
        self.receive_eager(rank, |_| batch.next());
        if batch.rest.is_empty() { Ok(()) } else { Err("a batch that is garbled") }
    }

    #[inline(never)]
    fn accept_eager(&mut self, slot: u32, rank: u32, envelope: (u64, u64), data: &[u8]) {
        self.deliver_whole(slot, rank, Envelope::from_words(envelope), data);
        self.payload_consumed(rank, data.len());
    }

    #[inline(never)]
    fn shelve_eager(&mut self, rank: u32, envelope: (u64, u64), data: &[u8]) {
        let envelope = Envelope::from_words(envelope);
        if let Err(fault) = self.shelve(rank, envelope, kind::EAGER, data) {
            self.reject(rank, fault);
        }
    }

    #[inline(never)]
    fn receive_frame(&mut self, rank: u32, words: &Words, payload: &[u8]) -> Result<(), BadFrame> {
        if !self.is_other_rank(rank) || self.peer(rank).failure.is_some() {
            return Ok(());
        }
        let frame = Frame::parse(words, payload)?;
        if !matches!(frame, Frame::Data { .. } | Frame::Offer { .. } | Frame::Farewell) {
            self.note_ack(rank, words.ack())?;
        }
        if words.is_sequenced() {
            let peer = self.peer(rank);
            let in_turn = peer.admit(words, payload.len())?;
            if peer.owes_ack {
                self.give_work(rank);
            }
            if !in_turn {
                return Ok(());
            }
        }
        match frame {
            Frame::Message(envelope, body) => match self.posted.take(&envelope) {
                Some(slot) => self.accept(slot, rank, self.calling_module, envelope, body),
                None => self.shelve(rank, envelope, words.kind(), payload)?,
            },
            Frame::Batch(batch) => self.receive_batch(rank, &batch)?,
            Frame::Lead(envelope, len) => self.receive_lead(rank, envelope, len)?,
            Frame::Part(data) => self.receive_part(rank, data)?,
            Frame::Control(control) => self.receive_control(rank, control)?,
            Frame::Ack => {}
            Frame::Farewell => {
                self.condemn(rank, "it has lost contact with this rank and given it up")
            }
            Frame::Data { receive, offset, data } => {
                self.receive_data(rank, receive, offset, data)?
            }
            Frame::Offer { receive, offset, len, serial, window } => {
                self.receive_offer(rank, receive, offset..offset + len, serial, window)?
            }
        }
        Ok(())
    }

    fn receive_control(&mut self, rank: u32, control: Control) -> Result<(), BadFrame> {
        match control {
            Control::Matched { send } => {
                let slot = self.send_in(rank, send, &[State::Announced])?;
                self.requests[slot].flags &= !flag::REVOCABLE;
                self.settle(slot);
            }
            Control::Accept { send, receive, wanted, from, pull } => {
                let slot = self.send_in(rank, send, &[State::Announced, State::Sending])?;
                self.start_outflow(slot, receive, from..wanted, pull)?;
            }
            Control::Taken { send, serial } => {
                let slot = self.send_in(rank, send, &[State::Sending])?;
                self.offer_taken(slot, serial)?;
            }
            Control::Finish { send } => {
                let slot = self.send_in(rank, send, &[State::Announced, State::Sending])?;
                self.requests[slot].flags &= !flag::REVOCABLE;
                self.withdraw_offers(slot);
                self.settle(slot);
            }
            Control::Cancel { send, envelope, sequence } => {
                self.answer_cancel(rank, send, envelope, sequence)
            }
            Control::Cancelled { send } | Control::Refused { send } => {
                let slot =
                    self.send_in(rank, send, &[State::Announced, State::Sending, State::Settled])?;
                self.cancel_answered(slot, matches!(control, Control::Cancelled { .. }))?;
            }
            Control::Credit { bytes } => {
                let account = &mut self.peer(rank).account;
                account.credit = account.credit.saturating_add(bytes);
            }
            Control::RailLost => {
                self.peer(rank).owes_ack = true;
                self.recover_stream(rank);
            }
        }
        Ok(())
    }

    /// The send to `rank` that a control frame names.
    fn send_in(&self, rank: u32, id: WireId, states: &[State]) -> Result<u32, BadFrame> {
        let fits = |&slot: &u32| {
            let request = &self.requests[slot];
            request.peer == rank && request.has(flag::SEND) && states.contains(&request.state)
        };
        self.requests
            .find_live(id)
            .filter(fits)
            .ok_or("an answer to a send that does not wait for one")
    }

    fn note_ack(&mut self, rank: u32, ack: u64) -> Result<(), BadFrame> {
        let peer = self.peer(rank);
        if !peer.replay.is_empty() {
            peer.replay.acknowledge(ack)?;
        }
        while let peer = self.peer(rank)
            && let Some(&(needed, slot)) = peer.awaiting_replay.front()
            && needed <= peer.replay.acked()
        {
            peer.awaiting_replay.pop_front();
            self.release_hold(slot);
        }
        Ok(())
    }

    /// Repeats whatever a lost rail may have dropped, in either direction.
    pub(crate) fn recover_stream(&mut self, rank: u32) {
        self.peer(rank).replay.rewind();
        self.give_work(rank);
        for slot in self.requests.slots() {
            if self.requests[slot].state == State::Receiving && self.requests[slot].peer == rank {
                self.ask_for_the_rest(slot);
            }
        }
    }

    /// A pending operation of a transport has ended.
    #[inline]
    pub(crate) fn operation_ended(&mut self, token: Token, status: u32) {
        let slot = match token {
            Token::Nothing => return,
            Token::Pull(entry) => return self.pull_ended(entry, status),
            Token::Batch(slot) => return self.batch_ended(slot, status),
            Token::Frame(slot) | Token::Bulk(slot) => slot,
        };
        let Some(request) = self.requests.get(slot).filter(|request| request.holds != 0) else {
            return note!(Error, "a transport completed an operation that is not pending");
        };
        if status == raw::STATUS_DONE || token == Token::Bulk(slot) {
            return self.release_hold(slot);
        }
        // Its copy will be replayed, or else the peer will fail. Until then it has not left.
        let peer = self.peer(request.peer);
        peer.awaiting_replay.push_back((peer.sent, slot));
    }

    #[cold]
    pub(crate) fn reject(&mut self, rank: u32, fault: BadFrame) {
        self.condemn(rank, &format!("it sent {fault}"));
    }

    /// Stops listening to a peer at once. The engine does the rest.
    #[cold]
    pub(crate) fn condemn(&mut self, rank: u32, cause: &str) {
        self.peer(rank).failure.get_or_insert_with(|| crate::routing::peer_failed(rank, cause));
        self.report(Event::Condemned { rank });
    }
}
