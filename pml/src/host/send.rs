//! Starting a send, and choosing its protocol.

use super::{Host, burst::RUN, eager, parts, rendezvous::Sends, token::Token, unexpected::Arrival};
use crate::{
    buffer::{self, Buffer},
    channel::{Activity, Channel, Frame, Outbound, Payload, Turn},
    process::{Addressed, PeerId},
    request::{Call, RequestId, Requests, Slot, Started, State},
    transport::{Answer, Follows, Modules},
    wire::{Control, LARGEST_IN_RTS, WireId, Words, kind, put_words},
};

impl Host {
    /// The fast path: a standard send of plain bytes, which are lent, in a batch or in one eager
    /// frame. If it gives nothing, nothing has been sent.
    #[inline(always)]
    pub(crate) fn try_send(
        &mut self,
        requests: &mut Requests,
        modules: &mut Modules,
        to: Addressed,
        bytes: Buffer<'_>,
        call: Call,
    ) -> Option<Started> {
        let Self { channels, burst, .. } = self;
        if call == Call::InBurst && burst.takes(&to, bytes.len) {
            let request = burst.join(requests, to, bytes)?;
            if burst.is_batch_full() {
                self.renew_batch(requests, modules);
            }
            return Some(Started::Request(request));
        }
        let channel = channels.get_mut(to.peer)?;
        let charge = channel.charge_at_once(bytes.len)?;
        let mut vacancy = requests.vacancy().filter(|_| !burst.is_holding())?;
        // All that can be is written before the call, so that little has to be kept across it.
        let holds_next = burst.count(to.peer, call);
        if call != Call::Blocking {
            vacancy.describe_send(to, bytes, channel.next_number());
        }
        let frame = eager::plain_frame(&to.envelope, bytes, charge, vacancy.slot());
        // SAFETY: the bytes are lent, and if the frame is pending, the request is held.
        let started = match unsafe { channel.send(modules, frame, Follows::Nothing) } {
            Answer::Done if call == Call::Blocking => Started::Done,
            Answer::Done => Started::Request(vacancy.make_complete()),
            Answer::Busy => return None,
            Answer::Pending => {
                if call == Call::Blocking {
                    vacancy.describe_irrevocable_send(to, bytes);
                }
                Started::Request(vacancy.make_held())
            }
        };
        if holds_next {
            burst.hold(channels, modules, (to.envelope.context, to.envelope.source), bytes.len);
        }
        Some(started)
    }

    /// The same for a synchronous send that does not block.
    #[inline(always)]
    pub(crate) fn try_send_synchronously(
        &mut self,
        requests: &mut Requests,
        modules: &mut Modules,
        to: Addressed,
        bytes: Buffer<'_>,
    ) -> Option<RequestId> {
        let Self { channels, burst, .. } = self;
        let (channel, len) =
            (channels.get_mut(to.peer)?, size_of::<WireId>().checked_add(bytes.len)?);
        let charge = channel.charge_at_once(len)?;
        // A long burst is for the full path, which has the transport hold its frames.
        let mut vacancy = requests.vacancy().filter(|_| !burst.is_holding() && !burst.is_long())?;
        burst.count(to.peer, Call::InBurst);
        vacancy.describe_synchronous_send(to, bytes, channel.next_number());
        let id = vacancy.wire_id();
        // SAFETY: the bytes are lent, and the room after the id is as long.
        let mut pack = |room: &mut [u8]| unsafe {
            buffer::copy(bytes.data, put_words(room, &[id.0]).as_mut_ptr(), bytes.len)
        };
        let frame = Frame {
            words: Words::with_envelope(kind::SYNCHRONOUS, &to.envelope),
            payload: Payload::Packed(len, &mut pack),
            charge,
            token: Token::Frame(vacancy.slot()).to_bits(),
        };
        // SAFETY: nothing is lent.
        let answer = unsafe { channel.send(modules, frame, Follows::Nothing) };
        (answer != Answer::Busy).then(|| vacancy.make_sent(answer))
    }

    #[cold]
    #[inline(never)]
    fn renew_batch(&mut self, requests: &mut Requests, modules: &mut Modules) {
        self.burst.renew_batch(&mut self.channels, requests, modules);
    }

    /// Whether a rank that only sends, and so never waits, should now look for credit and acks.
    /// A look ends its burst, so short messages that have found no credit look only now and then.
    pub(crate) fn wants_news_before(&self, peer: PeerId, len: usize) -> bool {
        let is_put_off = |channel: &Channel| {
            self.burst.goes_on_to(peer) && !channel.sent_without_credit().is_multiple_of(RUN)
        };
        self.channels.get(peer).is_some_and(|it| {
            it.wants_news_before(len) && !(len <= LARGEST_IN_RTS && is_put_off(it))
        })
    }

    /// Starts any queued send. What cannot leave now waits in its channel's queue.
    pub(crate) fn send(
        &mut self,
        requests: &mut Requests,
        modules: &mut Modules,
        slot: Slot,
        call: Call,
    ) {
        let (to, len) = (requests[slot].addressed(), requests[slot].len());
        if to.peer == self.channels.roster().me() {
            return self.send_to_self(requests, slot);
        }
        let follows = self.burst.admit((&mut self.channels, requests, modules), to.peer, len, call);
        let channel = self.channels.open(to.peer);
        let turn = match channel.is_clear() {
            true => send_message(&mut self.sends, channel, requests, modules, slot, follows),
            false => Turn::Busy,
        };
        let rest = match turn {
            Turn::Done => {
                channel.reopen(modules);
                if self.burst.is_long() {
                    self.burst.hold(
                        &mut self.channels,
                        modules,
                        (to.envelope.context, to.envelope.source),
                        len,
                    );
                }
                return;
            }
            Turn::Partly(rest) => rest,
            Turn::Busy => Outbound::Message(requests.wire_id(slot)),
        };
        self.channels.enqueue(to.peer, rest);
    }

    /// Ends the burst, if there is one, and sends what it holds.
    #[inline(always)]
    pub(crate) fn end_burst(&mut self, requests: &mut Requests, modules: &mut Modules) {
        self.burst.end(&mut self.channels, requests, modules);
    }

    pub(crate) fn is_holding_a_burst(&self) -> bool {
        self.burst.is_holding()
    }

    /// Sends what waits in a peer's queue.
    pub(super) fn flush(
        &mut self,
        requests: &mut Requests,
        modules: &mut Modules,
        peer: PeerId,
    ) -> Activity {
        self.channels.open(peer).flush(modules, |channel, modules, entry, follows| match entry {
            Outbound::Message(id) => {
                requests.find_in(State::Queued, id).map_or(Turn::Done, |slot| {
                    send_message(&mut self.sends, channel, requests, modules, slot, follows)
                })
            }
            Outbound::Parts(id, offset) => parts::send_rest(channel, requests, modules, id, offset),
            Outbound::Control(control, holder) => {
                send_control(channel, requests, modules, control, holder, follows)
            }
        })
    }

    fn send_to_self(&mut self, requests: &mut Requests, slot: Slot) {
        let (from, len) = (requests[slot].addressed(), requests[slot].len());
        if let Some(receive) = self.posted.take(&from.envelope) {
            return requests.copy_locally(slot, receive);
        }
        let channel = self.channels.open(from.peer);
        let number = channel.take_number();
        requests.mark_sent(slot, number, Answer::Done);
        if requests[slot].is_synchronous() || !channel.fill(len) {
            return self.unexpected.push(from, number, Arrival::Local { send: slot, len });
        }
        let mut block = self.unexpected.block(len);
        block.resize(len, 0);
        requests[slot].load(0, &mut block);
        self.unexpected.store_block(from, number, block);
        requests.settle(slot);
    }
}

/// Sends a queued send's envelope: with its data, or as an RTS.
fn send_message(
    sends: &mut Sends,
    channel: &mut Channel,
    requests: &mut Requests,
    modules: &mut Modules,
    slot: Slot,
    follows: Follows,
) -> Turn {
    let request = &requests[slot];
    let Some(lanes) = channel.lanes() else { return Turn::Busy };
    let (len, rail) = (eager::payload_len(request), &modules[lanes.control].capabilities);
    let fits_a_frame = lanes.may_fail || len <= parts::part_len(rail, request);
    let fits_an_rts = len <= LARGEST_IN_RTS.min(lanes.eager_limit) && !request.is_synchronous();
    if !channel.allows_eager(len) && fits_an_rts {
        eager::send_in_rts(channel, requests, modules, slot, follows)
    } else if !channel.allows_eager(len) || (request.is_synchronous() && !fits_a_frame) {
        sends.send_rts(channel, requests, modules, slot, follows)
    } else if fits_a_frame {
        eager::send(channel, requests, modules, slot, follows)
    } else {
        parts::send_lead(channel, requests, modules, slot)
    }
}

#[inline]
pub(super) fn send_control(
    channel: &mut Channel,
    requests: &mut Requests,
    modules: &mut Modules,
    control: Control,
    holder: Option<Slot>,
    follows: Follows,
) -> Turn {
    if matches!(control, Control::Cts { .. }) {
        modules.expect_bulk();
    }
    let (words, fields, count) = control.encode();
    let frame = Frame {
        words,
        payload: Payload::Packed(count * 8, &mut |room| _ = put_words(room, &fields[..count])),
        charge: 0,
        token: holder.map_or(Token::Nothing, Token::Frame).to_bits(),
    };
    // SAFETY: nothing is lent.
    match (unsafe { channel.send(modules, frame, follows) }, holder) {
        (Answer::Busy, _) => return Turn::Busy,
        (Answer::Done, Some(slot)) => requests.release(slot),
        _ => {}
    }
    if control.is_dispensable() {
        channel.note_dispensable();
    }
    Turn::Done
}
