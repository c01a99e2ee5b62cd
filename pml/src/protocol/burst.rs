//! Bursts: non-blocking sends to one peer, with no other call between them.
//!
//! The tail of a long burst may wait for the next call. A transport that coalesces holds it
//! itself. For one that takes the fast path, small messages are held here, and then share a
//! frame, and so its cache lines.

use super::{Outbound, Token, credit::charge};
use crate::{
    buffer,
    engine::{Core, Engine, detour},
    envelope::Envelope,
    request::{Requests, flag},
    routing::NO_MODULE,
    wire::{BATCH_ENTRY, Words, kind},
};
use weft_abi::raw::{self, SEND_MORE, STATUS_BUSY, STATUS_DONE};

/// A burst's first sends leave one by one: only a long burst may hold its tail.
const SENT_AT_ONCE: u32 = 4;
/// Above this, a message gains little from sharing a system call.
const LARGEST_HELD: usize = 8 << 10;
const BATCH: usize = 16;
/// So that a batch fits any transport's frame.
const LARGEST_BATCHED: usize = raw::MIN_FRAGMENT / BATCH - BATCH_ENTRY;

#[derive(Default)]
pub(crate) struct Burst {
    peer: u32,
    pub(super) length: u32,
    module: u8,
    /// The first `held` are queued sends, whose credit has been taken.
    batch: [u32; BATCH],
    held: usize,
}

impl Burst {
    /// Whether a fast send of `len` bytes to `peer` joins the batch.
    #[inline(always)]
    pub(super) fn batches(&self, peer: u32, len: usize) -> bool {
        self.length >= SENT_AT_ONCE && self.peer == peer && len <= LARGEST_BATCHED
    }

    /// Counts a fast send that has left.
    #[inline(always)]
    pub(super) fn count(&mut self, peer: u32) {
        self.length = if self.peer == peer { self.length.wrapping_add(1) } else { 1 };
        self.peer = peer;
    }

    /// Adds a send to the batch, and says whether that is full.
    #[inline(always)]
    pub(super) fn hold(&mut self, slot: u32) -> bool {
        self.batch[self.held % BATCH] = slot;
        self.held += 1;
        self.held == BATCH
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
    pub(super) fn flush_burst(&mut self) {
        self.core.detours &= !detour::HELD;
        let (batch, held) = (self.core.burst.batch, std::mem::take(&mut self.core.burst.held));
        if held != 0 {
            self.send_batches(&batch[..held]);
        } else if let Some(module) = self.modules.get_mut(usize::from(self.core.burst.module)) {
            module.flush();
        }
    }

    fn send_batches(&mut self, mut slots: &[u32]) {
        let rank = self.core.burst.peer;
        while let Some(sent) = self.send_batch(rank, slots) {
            slots = &slots[sent..];
        }
        for &slot in slots {
            let (id, len) = (self.core.requests.wire_id(slot), self.core.requests[slot].len);
            let peer = self.core.peer(rank);
            peer.account.credit += charge(len);
            peer.outbox.push_back(Outbound::Envelope(id));
            self.core.give_work(rank);
        }
    }

    /// Sends the first of `slots` with those after it on the same communicator. Gives their
    /// number, or `None` if none has left.
    fn send_batch(&mut self, rank: u32, slots: &[u32]) -> Option<usize> {
        let requests = &self.core.requests;
        let Envelope { context, source, .. } = requests[*slots.first()?].envelope;
        let (mut count, mut len) = (0, 0);
        for request in slots.iter().map(|&slot| &requests[slot]) {
            if request.envelope.context != context {
                break;
            }
            (count, len) = (count + 1, len + BATCH_ENTRY + request.len.next_multiple_of(8));
        }
        let slots = &slots[..count];
        let peer = self.core.peers.get_mut(rank).filter(|peer| peer.is_clear_to_send())?;
        let words = Words::new(kind::BATCH, context.0, source.0.into());
        let (header, first) = (words.stamp(peer.sent, peer.received, false), peer.sent);
        let (module, token) = (usize::from(peer.control), Token::Batch(slots[0]).to_bits());
        let fill = |room: &mut [u8]| pack(requests, slots, room);
        let status = self.modules[module].send_with(rank, 0, &header, len, token, fill);
        if status == STATUS_BUSY {
            return None;
        }
        peer.sent += count as u64;
        for (index, &slot) in slots.iter().enumerate() {
            let request = &mut self.core.requests[slot];
            request.sequence = first + index as u64;
            request.flags |= flag::REVOCABLE;
            if status != STATUS_DONE {
                (request.holds, request.link) = (1, *slots.get(index + 1).unwrap_or(&slot));
            }
            self.core.settle(slot);
        }
        Some(count)
    }
}

#[inline(always)]
fn pack(requests: &Requests, slots: &[u32], room: &mut [u8]) {
    let mut words = room.as_chunks_mut::<8>().0;
    for request in slots.iter().map(|&slot| &requests[slot]) {
        let entry = words.split_off_mut(..1 + request.len.div_ceil(8)).expect("it was counted");
        entry[entry.len() - 1] = [0; 8];
        entry[0] =
            (u64::from(request.envelope.tag.0 as u32) << 32 | request.len as u64).to_le_bytes();
        // SAFETY: a send's buffer is lent until it completes, and the entry has room for it.
        unsafe {
            buffer::copy(request.buffer().slice(0, request.len), entry[1..].as_mut_ptr().cast())
        };
    }
}

impl Core {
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
