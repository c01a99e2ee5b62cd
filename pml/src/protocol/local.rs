//! Sends to this rank itself.

use super::{Arrival, shelf::Stored};
use crate::{engine::Core, request::flag, wire::kind};
use weft_abi::raw::STATUS_DONE;

impl Core {
    pub(super) fn send_to_self(&mut self, slot: u32) {
        let request = &self.requests[slot];
        let (rank, envelope, len, synchronous) =
            (self.rank, request.envelope, request.len, request.has(flag::SYNCHRONOUS));
        if let Some(receive) = self.posted.take(&envelope) {
            return self.copy_locally(slot, receive);
        }
        let myself = self.peer(rank);
        let (sequence, eager) = (myself.sent, !synchronous && myself.account.fill(len));
        myself.sent += 1;
        self.envelope_left(slot, sequence, STATUS_DONE);
        let arrival = if eager {
            let mut block = self.shelf.block(len);
            block.resize(len, 0);
            self.requests[slot].load(0, &mut block);
            self.settle(slot);
            Arrival::Frame { kind: kind::EAGER, module: 0, payload: Stored::Block(block) }
        } else {
            Arrival::Local { slot, len }
        };
        self.unexpected.push(envelope, rank, sequence, arrival);
        self.wake_listeners();
    }

    pub(super) fn copy_locally(&mut self, send: u32, receive: u32) {
        let (source, target) = (&self.requests[send], &self.requests[receive]);
        let (envelope, len) = (source.envelope, source.len);
        // SAFETY: both buffers are lent to requests that are not complete, and hold that much.
        unsafe { target.buffer().copy_from(&source.buffer(), len.min(target.len)) };
        let target = &mut self.requests[receive];
        (target.envelope, target.peer, target.sent) = (envelope, self.rank, len);
        self.requests[send].flags &= !flag::REVOCABLE;
        self.settle(receive);
        self.settle(send);
    }
}
