//! Starting tagged sends, in order. The contract allows no busy answer, so they may wait here.

use super::{
    message::{LONGEST_WHOLE, Message},
    rendezvous::message_header,
};
use crate::{connection::Endpoint, module::Port, slots::Job};
use weft_sdk::{
    Greeter, Label, Lane, Lanes, Level, Status, TagMatch,
    raw::{Bytes, Tagged},
};

impl Port {
    /// # Safety
    /// The message's buffer is lent until its answer or its completion.
    #[inline(always)]
    pub(crate) unsafe fn send_tagged(
        &mut self,
        peer: u32,
        synchronous: bool,
        message: &Tagged,
    ) -> Status {
        self.counts.tagged_sends += 1;
        if self.endpoints.get(peer).is_some_and(|it| it.sends.is_empty() && it.credit.is_left())
            && let Some(number) = self.slot_for(peer, Lane::Control)
        {
            // SAFETY: the caller's.
            return unsafe { self.start_tagged(peer, number, synchronous, message) };
        }
        self.queue_tagged(peer, synchronous, message)
    }

    #[inline(never)]
    fn queue_tagged(&mut self, peer: u32, synchronous: bool, message: &Tagged) -> Status {
        // The host does not connect to its own rank. The provider must see these messages too,
        // since it holds the receives.
        if peer == self.host.job().rank && self.endpoints.is_vacant(peer) {
            match self.create(peer) {
                Ok(mut endpoint) => {
                    endpoint.lanes = Lanes::own(peer, self.handshakes.next_epoch());
                    self.endpoints.open_own(peer, endpoint);
                }
                Err(cause) => self
                    .host
                    .log(Level::Error, format_args!("cannot send to this rank itself: {cause}")),
            }
        }
        let Some(endpoint) = self.endpoints.live(peer) else { return Status::Aborted };
        endpoint.sends.push_back((*message, synchronous));
        self.stall(peer);
        Status::Pending
    }

    /// Says whether any has started.
    pub(crate) fn send_waiting_tagged(&mut self, peer: u32) -> bool {
        let mut any = false;
        while self.endpoints.get(peer).is_some_and(Endpoint::has_tagged_to_send)
            && let Some(number) = self.slot_for(peer, Lane::Control)
            && let Some((message, synchronous)) =
                self.endpoints.get_mut(peer).and_then(|it| it.sends.pop_front())
        {
            // SAFETY: the send is pending, so its buffer is still lent.
            match unsafe { self.start_tagged(peer, number, synchronous, &message) } {
                Status::Pending => {}
                status => self.end_later(message.token, status, TagMatch::default()),
            }
            any = true;
        }
        any
    }

    /// # Safety
    /// As for `send_tagged`.
    #[inline(always)]
    unsafe fn start_tagged(
        &mut self,
        peer: u32,
        number: usize,
        synchronous: bool,
        message: &Tagged,
    ) -> Status {
        let Tagged { bits, data, len, token, .. } = *message;
        self.endpoints.get_mut(peer).into_iter().for_each(|it| it.credit.spend());
        if synchronous || len > LONGEST_WHOLE {
            // SAFETY: the caller's.
            return unsafe { self.offer(peer, number, message) };
        }
        // SAFETY: the caller's.
        let whole = Message::Whole(unsafe { Bytes { data, len }.as_slice() });
        self.send_message((peer, number), bits, &whole, Some(token))
    }

    /// Writes a message in the next slot, and sends it: tagged, or in a frame.
    #[inline(always)]
    pub(super) fn send_message(
        &mut self,
        (peer, number): (u32, usize),
        bits: u64,
        message: &Message<'_>,
        token: Option<u64>,
    ) -> Status {
        let (way, me, buffer) =
            ((peer, Lane::Control), self.host.job().rank, &mut self.slots[number].buffer);
        if self.offload.uses_frames() {
            let len = message.write(me, bits, &mut buffer[Label::LEN..]);
            return self.submit_frame(way, number, &message_header(), len, token);
        }
        let len = message.write(me, bits, buffer);
        self.submit(way, number, Job::Send { len, tag: Some(bits), token })
    }
}
