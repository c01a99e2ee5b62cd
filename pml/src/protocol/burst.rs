//! Bursts: non-blocking sends to one peer, with no other call between them.
//!
//! The tail of a long burst may wait for the next call. A transport that coalesces holds it
//! itself. For one that takes the fast path, small messages are held here, and then share a
//! frame, and so its cache lines.

use super::{Addressed, Token, credit::charge};
use crate::{
    buffer::{self, Buffer},
    engine::{Core, Engine, detour},
    envelope::{Context, Rank},
    request::{RequestId, State, flag},
    routing::NO_MODULE,
    wire::{BATCH_ENTRY, LARGEST_BATCHED, Words, kind},
};
use weft_abi::raw::{self, SEND_MORE, STATUS_BUSY, STATUS_DONE};

/// A burst's first sends leave one by one: only a long burst may hold its tail.
const SENT_AT_ONCE: u32 = 4;
/// Above this, a message gains little from sharing a system call.
const LARGEST_HELD: usize = 8 << 10;
/// The messages in a batch, which then fits any transport's frame.
const BATCH: usize = raw::MIN_FRAGMENT / (BATCH_ENTRY + LARGEST_BATCHED);

#[derive(Default)]
pub(crate) struct Burst {
    peer: u32,
    pub(super) length: u32,
    module: u8,
    /// Its sends are queued, and credit for a full one has been taken.
    batch: Batch,
}

struct Batch {
    /// Messages shorter than this may join it: 0 unless it is open.
    below: usize,
    context: Context,
    source: Rank,
    /// The number that its first message will have.
    sequence: u64,
    count: usize,
    slots: [u32; BATCH],
    len: usize,
    bytes: [u8; raw::MIN_FRAGMENT],
}

impl Default for Batch {
    fn default() -> Self {
        let (context, source, slots, bytes) = (Context(0), Rank(0), [0; _], [0; _]);
        Self { below: 0, context, source, sequence: 0, count: 0, slots, len: 0, bytes }
    }
}

impl Burst {
    /// Whether a send can join the open batch.
    #[inline(always)]
    pub(super) fn takes(&self, to: &Addressed, len: usize) -> bool {
        len < self.batch.below && self.peer == to.peer && self.batch.context == to.envelope.context
    }

    /// Counts a fast send, and says whether a batch should follow it.
    #[inline(always)]
    pub(super) fn count(&mut self, peer: u32, len: usize) -> bool {
        self.length = if self.peer == peer { self.length.wrapping_add(1) } else { 1 };
        self.peer = peer;
        self.length >= SENT_AT_ONCE && len <= LARGEST_BATCHED
    }
}

impl Engine {
    /// Counts a send into the burst, and gives the flags to send it with.
    #[inline]
    pub(super) fn continue_burst(&mut self, rank: u32, len: usize, may_hold: bool) -> u32 {
        let module = self.core.peer(rank).control;
        let coalesces = may_hold
            && len <= LARGEST_HELD
            && module != NO_MODULE
            && self.offers(module, raw::FEATURE_COALESCE);
        if !coalesces || self.core.burst.peer != rank {
            self.release_burst();
        }
        let burst = &mut self.core.burst;
        (burst.peer, burst.module) = (rank, module);
        burst.length = burst.length.saturating_add(coalesces.into());
        if burst.length <= SENT_AT_ONCE {
            return 0;
        }
        self.core.detours |= detour::HELD;
        SEND_MORE
    }

    /// Ends a burst. Every call but one more send of the burst does this first.
    #[inline(always)]
    pub(crate) fn release_burst(&mut self) {
        self.core.burst.length = 0;
        if self.core.detours & detour::HELD != 0 {
            self.flush_burst();
        }
    }

    #[inline(never)]
    fn flush_burst(&mut self) {
        self.core.detours &= !detour::HELD;
        if self.core.burst.batch.below != 0 {
            self.close_batch();
        } else if let Some(module) = self.modules.get_mut(usize::from(self.core.burst.module)) {
            module.flush();
        }
    }

    /// Lets the burst's next sends on this communicator join a batch, if there is credit for one.
    #[inline(never)]
    pub(super) fn open_batch(&mut self, context: Context, source: Rank) {
        let Core { peers, burst, detours, .. } = &mut self.core;
        if let Some(peer) = peers.get_mut(burst.peer).filter(|peer| peer.outbox.is_empty())
            && let Some(credit) = peer.account.credit.checked_sub(BATCH * charge(0))
        {
            (peer.account.credit, *detours) = (credit, *detours | detour::HELD);
            let batch = &mut burst.batch;
            batch.below = peer.direct.below.min(LARGEST_BATCHED + 1);
            (batch.context, batch.source, batch.sequence) = (context, source, peer.sent);
        }
    }

    /// Starts a send that the burst [`takes`](Burst::takes).
    #[inline(always)]
    pub(super) fn join_batch(&mut self, to: Addressed, buffer: Buffer<'_>) -> Option<RequestId> {
        let (batch, mut vacancy) = (&mut self.core.burst.batch, self.core.requests.vacancy()?);
        let request = vacancy.describe(flag::SEND | flag::REVOCABLE, to, buffer);
        request.sequence = batch.sequence + batch.count as u64;
        batch.slots[batch.count % BATCH] = vacancy.slot();
        let request = vacancy.occupy(State::Queued);
        let entry = batch.bytes.as_mut_ptr().wrapping_add(batch.len);
        let opening = u64::from(to.envelope.tag.0 as u32) << 32 | buffer.len as u64;
        (batch.count, batch.len) =
            (batch.count + 1, batch.len + BATCH_ENTRY + ((buffer.len + 7) & !7));
        // SAFETY: an open batch has room for one more entry of this length, and the buffer is lent.
        unsafe {
            entry.cast::<u64>().write_unaligned(opening.to_le());
            buffer::copy(buffer.slice(0, buffer.len), entry.add(BATCH_ENTRY));
        }
        if batch.count == BATCH {
            self.renew_batch();
        }
        Some(request)
    }

    #[inline(never)]
    fn renew_batch(&mut self) {
        self.flush_burst();
        self.open_batch(self.core.burst.batch.context, self.core.burst.batch.source);
    }

    /// Sends the batch or, if that cannot be done, queues its sends one by one.
    fn close_batch(&mut self) {
        let Burst { peer: rank, ref mut batch, .. } = self.core.burst;
        let Batch { context, source, sequence, count, slots, len, .. } = *batch;
        (batch.below, batch.count, batch.len) = (0, 0, 0);
        let Some(peer) = self.core.peers.get_mut(rank) else { return };
        let mut status = STATUS_BUSY;
        if count != 0 && peer.is_clear_to_send() && peer.sent == sequence {
            let header = Words::new(kind::BATCH, context.0, source.0.into());
            let header = header.stamp(sequence, peer.received, false);
            let (module, token) = (usize::from(peer.control), Token::Batch(slots[0]).to_bits());
            let fill = |room: &mut [u8]| room.copy_from_slice(&batch.bytes[..len]);
            status = self.modules[module].send_with(rank, 0, &header, len, token, fill);
        }
        let (slots, sent) = (&slots[..count], if status == STATUS_BUSY { 0 } else { count });
        peer.sent += sent as u64;
        peer.account.credit += (BATCH - sent) * charge(0);
        match status {
            STATUS_DONE => slots.iter().for_each(|&slot| self.core.settle(slot)),
            STATUS_BUSY => slots.iter().for_each(|&slot| self.core.requeue(rank, slot)),
            _ => self.core.hold_batch(slots),
        }
    }
}

impl Core {
    fn requeue(&mut self, rank: u32, slot: u32) {
        self.requests[slot].flags &= !flag::REVOCABLE;
        self.queue_envelope(rank, slot);
    }

    fn hold_batch(&mut self, slots: &[u32]) {
        for (index, &slot) in slots.iter().enumerate() {
            let request = &mut self.requests[slot];
            (request.holds, request.link) = (1, *slots.get(index + 1).unwrap_or(&slot));
            self.settle(slot);
        }
    }

    /// A batch that a transport had pending has ended. Its last send links to itself.
    pub(super) fn batch_ended(&mut self, mut slot: u32, status: u32) {
        loop {
            let next =
                self.requests.get(slot).filter(|it| it.holds != 0).map_or(slot, |it| it.link);
            self.operation_ended(Token::Frame(slot), status);
            if std::mem::replace(&mut slot, next) == next {
                return;
            }
        }
    }
}
