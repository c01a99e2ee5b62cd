//! The control lane to one peer: numbering, queueing and coalescing.

use super::Token;
use crate::{
    engine::{Core, Engine},
    request::State,
    routing::{NO_MODULE, Peer},
    transport::Module,
    wire::{Control, WireId, Words, kind, put_words},
};
use weft_abi::raw::{self, SEND_MORE, STATUS_BUSY, STATUS_DONE};

/// A frame that waits for its turn.
#[derive(Clone, Copy)]
pub(crate) enum Outbound {
    /// A queued send. If it has been cancelled meanwhile, it is passed over.
    Envelope(WireId),
    /// The rest of a long eager message, from this offset on.
    Parts(WireId, usize),
    /// It holds the request in the slot, which must not complete while an answer is owed.
    Control(Control, Option<u32>),
}

pub(super) enum Payload<'a> {
    /// Bytes that stay as they are until the token completes.
    Lent(raw::Bytes),
    /// So many bytes, written straight into the transport's buffer.
    Packed(usize, &'a mut dyn FnMut(&mut [u8])),
}

impl Peer {
    #[inline]
    pub(super) fn is_clear_to_send(&self) -> bool {
        self.control != NO_MODULE && self.outbox.is_empty() && !self.replay.has_unsent()
    }

    /// Sends a sequenced frame on the control rail, which there must be. Its number is taken
    /// only if the transport accepts it.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        modules: &mut [Module],
        words: Words,
        payload: Payload<'_>,
        flags: u32,
        token: Token,
    ) -> u32 {
        if self.replay.is_full() {
            return STATUS_BUSY;
        }
        let module = &mut modules[usize::from(self.control)];
        let (header, token) =
            (words.stamp(self.sent, self.received, self.retains), token.to_bits());
        let status = match payload {
            Payload::Lent(payload) => {
                // SAFETY: the payload is lent until the token completes.
                let status = unsafe {
                    module.send(self.rank, flags, &raw::Outgoing { header, payload, token })
                };
                if self.retains && status != STATUS_BUSY {
                    // SAFETY: as above.
                    self.replay.keep(words, unsafe { payload.as_slice() });
                }
                status
            }
            Payload::Packed(len, pack) => {
                module.send_with(self.rank, flags, &header, len, token, |room| {
                    pack(room);
                    if self.retains {
                        self.replay.keep(words, room);
                    }
                })
            }
        };
        if status != STATUS_BUSY {
            self.sent += 1;
            (self.unacked, self.owes_ack) = (0, false);
        }
        status
    }

    /// Sends again what a lost rail may have dropped. Gives the number of frames sent.
    fn resend(&mut self, module: &mut Module) -> usize {
        let mut sent = 0;
        while let Some((sequence, words, payload)) = self.replay.unsent() {
            let header = words.stamp(sequence, self.received, true);
            if module.send_with(self.rank, SEND_MORE, &header, payload.len(), 0, |room| {
                room.copy_from_slice(payload)
            }) == STATUS_BUSY
            {
                break;
            }
            self.replay.advance();
            sent += 1;
        }
        module.flush();
        sent
    }
}

impl Core {
    /// Makes a queued send wait for its turn.
    pub(super) fn queue_envelope(&mut self, rank: u32, slot: u32) {
        let id = self.requests.wire_id(slot);
        self.peer(rank).outbox.push_back(Outbound::Envelope(id));
        self.give_work(rank);
    }

    pub(crate) fn queue_control(&mut self, rank: u32, control: Control, holds: Option<u32>) {
        let peer = self.peer(rank);
        if peer.failure.is_some() {
            return;
        }
        peer.outbox.push_back(Outbound::Control(control, holds));
        self.give_work(rank);
        if let Some(slot) = holds {
            self.hold(slot);
        }
    }
}

impl Engine {
    /// Sends what waits for `rank` on the control lane. Gives whether anything left, and
    /// whether anything still waits.
    pub(crate) fn drain_outbox(&mut self, rank: u32) -> (bool, bool) {
        let peer = self.core.peer(rank);
        let module = usize::from(peer.control);
        let mut moved = peer.replay.has_unsent() && peer.resend(&mut self.modules[module]) != 0;
        let mut held = false;
        while let peer = self.core.peer(rank)
            && let Some(&next) = peer.outbox.front().filter(|_| !peer.replay.has_unsent())
        {
            let flags = if peer.outbox.len() > 1 { SEND_MORE } else { 0 };
            held |= flags != 0;
            // A message that leaves only in part puts its rest at the front.
            peer.outbox.pop_front();
            let mut left = next;
            let taken = match next {
                Outbound::Envelope(id) => match self.core.requests.find_live(id) {
                    Some(slot) if self.core.requests[slot].state == State::Queued => {
                        self.transmit_envelope(slot, flags)
                    }
                    _ => true,
                },
                Outbound::Parts(id, from) => {
                    let stopped = self.transmit_parts(id, from);
                    (left, moved) =
                        (Outbound::Parts(id, stopped.unwrap_or(0)), moved || stopped != Some(from));
                    stopped.is_none()
                }
                Outbound::Control(control, holds) => {
                    self.transmit_control(rank, control, holds, flags)
                }
            };
            if !taken {
                self.core.peer(rank).outbox.push_front(left);
                break;
            }
            moved = true;
        }
        if held {
            self.modules[module].flush();
        }
        let peer = self.core.peer(rank);
        if peer.owes_ack {
            let header = Words::new(kind::ACK, 0, 0).stamp(0, peer.received, false);
            if self.modules[module].send_with(rank, 0, &header, 0, 0, |_| {}) != STATUS_BUSY {
                (peer.unacked, peer.owes_ack) = (0, false);
            }
        }
        (moved, peer.owes_ack || !peer.is_clear_to_send())
    }

    fn transmit_control(
        &mut self,
        rank: u32,
        control: Control,
        holds: Option<u32>,
        flags: u32,
    ) -> bool {
        let (words, fields, count) = control.encode();
        let mut pack = |room: &mut [u8]| _ = put_words(room, &fields[..count]);
        let token = holds.map_or(Token::Nothing, Token::Frame);
        let status = self.core.peer(rank).transmit(
            &mut self.modules,
            words,
            Payload::Packed(count * 8, &mut pack),
            flags,
            token,
        );
        if let (STATUS_DONE, Some(slot)) = (status, holds) {
            self.core.release_hold(slot);
        }
        status != STATUS_BUSY
    }
}
