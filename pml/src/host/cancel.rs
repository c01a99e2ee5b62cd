//! Cancel. Either a request is reported cancelled and no byte is delivered, or it completes as
//! usual: the receiver's unexpected queue alone decides which.

use super::Host;
use crate::{
    channel::charge,
    process::Addressed,
    request::{Requests, Slot, State},
    wire::{BadFrame, Control, MessageNumber, WireId},
};

impl Host {
    /// Cancels a send or a receive, unless it has been matched.
    pub(crate) fn cancel(&mut self, requests: &mut Requests, slot: Slot) {
        match requests[slot].state() {
            State::Posted => {
                self.posted.remove(slot);
                requests.settle_as_cancelled(slot);
            }
            State::Queued => requests.settle_as_cancelled(slot),
            _ if requests[slot].is_revocable() => self.revoke(requests, slot),
            _ => {}
        }
    }

    /// Asks for a message back.
    fn revoke(&mut self, requests: &mut Requests, slot: Slot) {
        let (to, number, send) =
            (requests[slot].addressed(), requests[slot].number(), requests.wire_id(slot));
        if to.peer == self.channels.roster().me() {
            match self.drop_unmatched(to, number) {
                true => requests.settle_as_cancelled(slot),
                false => requests.mark_matched(slot),
            }
        } else if let Some(error) = self.channels.open(to.peer).failure() {
            requests.mark_matched(slot);
            requests.fail(slot, error.clone());
        } else {
            requests.begin_revoking(slot);
            self.channels
                .enqueue_control(to.peer, Control::Cancel { send, envelope: to.envelope, number });
        }
    }

    pub(super) fn answer_cancel(&mut self, from: Addressed, send: WireId, number: MessageNumber) {
        let answer = match self.drop_unmatched(from, number) {
            true => Control::Cancelled { send },
            false => Control::Refused { send },
        };
        self.channels.enqueue_control(from.peer, answer);
    }

    pub(super) fn cancel_answered(
        &mut self,
        requests: &mut Requests,
        slot: Slot,
        is_cancelled: bool,
    ) -> Result<(), BadFrame> {
        requests.end_revoking(slot, is_cancelled)?;
        if is_cancelled {
            self.sends.withdraw_offers(&mut self.channels, slot);
        }
        Ok(())
    }

    /// Says whether the message was still unexpected.
    fn drop_unmatched(&mut self, from: Addressed, number: MessageNumber) -> bool {
        let Some(message) = self.unexpected.take_numbered(from, number) else { return false };
        if let Some(len) = message.arrival.charged_len() {
            self.channels.consume(from.peer, charge(len));
        }
        self.unexpected.recycle(&mut self.channels, message);
        true
    }
}
