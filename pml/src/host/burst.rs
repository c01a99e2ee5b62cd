//! Bursts: non-blocking sends to one peer, with no other call between them.
//!
//! The tail of a long burst waits until the burst ends. Its small messages share a frame, and so
//! their cache lines or their packet. A transport that coalesces holds the frames themselves.

use super::token::Token;
use crate::{
    buffer::{self, Buffer},
    channel::{Channels, Frame, Outbound, Payload, charge},
    envelope::{Context, Rank},
    process::{Addressed, PeerId},
    request::{Call, RequestId, Requests, Slot},
    transport::{Answer, Follows, ModuleId, Modules},
    wire::{BATCH, BATCH_ENTRY, LARGEST_BATCHED, MessageNumber, Words, kind},
};
use slab::Slab;
use weft_abi::raw;

/// A burst's first sends leave one by one: only a long burst may hold its tail.
const SENT_AT_ONCE: u32 = 4;
/// Above this, a message gains little from sharing a system call.
const LARGEST_HELD: usize = 8 << 10;
/// So many sends or answers to one peer share the cost of a system call.
pub(super) const RUN: u32 = 256;

pub(super) struct Burst {
    peer: PeerId,
    length: u32,
    /// The batch is open, or a module may be holding frames.
    is_holding: bool,
    unflushed: Option<ModuleId>,
    batch: Batch,
    /// The batches that a transport has pending.
    pending: Slab<(PeerId, Members)>,
}

/// The sends in a batch.
#[derive(Clone, Copy, Default)]
pub(super) struct Members {
    count: usize,
    slots: [Slot; BATCH],
}

impl Members {
    fn as_slice(&self) -> &[Slot] {
        &self.slots[..self.count]
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Slot> {
        self.as_slice().iter().copied()
    }
}

struct Batch {
    /// Messages shorter than this may join it: 0 unless it is open.
    below: usize,
    context: Context,
    source: Rank,
    /// The number that its first message will have.
    number: MessageNumber,
    members: Members,
    len: usize,
    bytes: [u8; raw::MIN_FRAGMENT],
}

impl Burst {
    pub(super) fn new() -> Self {
        let (context, number, members) = Default::default();
        let batch =
            Batch { below: 0, context, source: Rank(0), number, members, len: 0, bytes: [0; _] };
        Self {
            peer: PeerId::ANY,
            length: 0,
            is_holding: false,
            unflushed: None,
            batch,
            pending: Slab::new(),
        }
    }

    /// Whether anything waits for the burst's end. While nothing does, a message may pass it by.
    #[inline(always)]
    pub(super) fn is_holding(&self) -> bool {
        self.is_holding
    }

    /// Ends a burst that holds nothing.
    #[inline(always)]
    pub(super) fn interrupt(&mut self) {
        self.length = 0;
    }

    /// Ends the burst, and sends what it holds.
    #[inline(always)]
    pub(super) fn end(
        &mut self,
        channels: &mut Channels,
        requests: &mut Requests,
        modules: &mut Modules,
    ) {
        self.interrupt();
        if self.is_holding {
            self.release(channels, requests, modules);
        }
    }

    #[cold]
    #[inline(never)]
    fn release(&mut self, channels: &mut Channels, requests: &mut Requests, modules: &mut Modules) {
        self.close_batch(channels, requests, modules, Follows::Nothing);
        self.unflushed.take().into_iter().for_each(|module| modules[module].flush());
        self.is_holding = false;
    }

    /// Counts a send that leaves at once, and says whether to [`hold`](Self::hold) the next.
    #[inline(always)]
    pub(super) fn count(&mut self, peer: PeerId, call: Call) -> bool {
        self.length = match call {
            Call::InBurst if self.peer == peer => self.length.wrapping_add(1),
            Call::InBurst => 1,
            Call::Blocking | Call::Alone => 0,
        };
        if call == Call::InBurst {
            self.peer = peer;
        }
        self.length >= SENT_AT_ONCE
    }

    /// Holds the sends that follow one of `len` bytes, where that saves anything.
    #[inline(never)]
    pub(super) fn hold(
        &mut self,
        channels: &mut Channels,
        modules: &Modules,
        (context, source): (Context, Rank),
        len: usize,
    ) {
        let channel = channels.open(self.peer);
        if len <= LARGEST_BATCHED
            && channel.charge_at_once(LARGEST_BATCHED).is_some()
            && channel.has_credit(BATCH * charge(0))
        {
            let batch = &mut self.batch;
            (batch.context, batch.source, batch.number) = (context, source, channel.next_number());
            (batch.below, self.is_holding) = (LARGEST_BATCHED + 1, true);
        } else if len <= LARGEST_HELD {
            self.let_module_hold(channels, modules);
        }
    }

    fn let_module_hold(&mut self, channels: &mut Channels, modules: &Modules) -> Follows {
        let control = channels.open(self.peer).lanes().map(|lanes| lanes.control);
        match control.filter(|&module| modules[module].offers(raw::FEATURE_COALESCE)) {
            None => Follows::Nothing,
            module => {
                (self.unflushed, self.is_holding) = (module, true);
                Follows::More
            }
        }
    }

    /// Counts a send that does not join the batch, and clears its way. Gives what follows it.
    pub(super) fn admit(
        &mut self,
        (channels, requests, modules): (&mut Channels, &mut Requests, &mut Modules),
        peer: PeerId,
        len: usize,
        call: Call,
    ) -> Follows {
        let call = if len <= LARGEST_HELD { call } else { Call::Alone };
        if call != Call::InBurst || peer != self.peer {
            self.end(channels, requests, modules);
        }
        let is_long = self.is_long();
        self.count(peer, call);
        let follows =
            if is_long { self.let_module_hold(channels, modules) } else { Follows::Nothing };
        self.close_batch(channels, requests, modules, follows);
        follows
    }

    pub(super) fn is_long(&self) -> bool {
        self.length >= SENT_AT_ONCE
    }

    /// Whether a send to `peer` would add to the burst.
    pub(super) fn goes_on_to(&self, peer: PeerId) -> bool {
        self.peer == peer && self.length != 0
    }

    /// Whether a send can join the open batch.
    #[inline(always)]
    pub(super) fn takes(&self, to: &Addressed, len: usize) -> bool {
        len < self.batch.below && self.peer == to.peer && self.batch.context == to.envelope.context
    }

    /// Starts a send of plain bytes that the burst [`takes`](Self::takes).
    #[inline(always)]
    pub(super) fn join(
        &mut self,
        requests: &mut Requests,
        to: Addressed,
        bytes: Buffer<'_>,
    ) -> Option<RequestId> {
        let (batch, mut vacancy) = (&mut self.batch, requests.vacancy()?);
        let count = batch.members.count;
        vacancy.describe_send(to, bytes, MessageNumber(batch.number.0 + count as u64));
        batch.members.slots[count % BATCH] = vacancy.slot();
        let request = vacancy.make_queued();
        let entry = batch.bytes.as_mut_ptr().wrapping_add(batch.len);
        let opening = u64::from(to.envelope.tag.0 as u32) << 32 | bytes.len as u64;
        (batch.members.count, batch.len) =
            (count + 1, batch.len + BATCH_ENTRY + ((bytes.len + 7) & !7));
        // SAFETY: an open batch has room for one more entry of this length, and the bytes are lent.
        unsafe {
            entry.cast::<u64>().write_unaligned(opening.to_le());
            buffer::copy(bytes.data, entry.add(BATCH_ENTRY), bytes.len);
        }
        Some(request)
    }

    #[inline(always)]
    pub(super) fn is_batch_full(&self) -> bool {
        self.batch.members.count == BATCH
    }

    /// Sends the batch, and opens the next.
    pub(super) fn renew_batch(
        &mut self,
        channels: &mut Channels,
        requests: &mut Requests,
        modules: &mut Modules,
    ) {
        let follows = self.let_module_hold(channels, modules);
        self.close_batch(channels, requests, modules, follows);
        self.hold(channels, modules, (self.batch.context, self.batch.source), 0);
    }

    /// Sends the batch or, if that cannot be done, queues its sends one by one.
    fn close_batch(
        &mut self,
        channels: &mut Channels,
        requests: &mut Requests,
        modules: &mut Modules,
        follows: Follows,
    ) {
        let Self { peer, ref mut batch, .. } = *self;
        (batch.below, self.is_holding) = (0, self.unflushed.is_some());
        if batch.members.count == 0 {
            return;
        }
        let (members, len, channel) =
            (&batch.members, std::mem::take(&mut batch.len), channels.open(peer));
        let mut answer = Answer::Busy;
        // The members' numbers hold only if no other frame has left since the batch was opened.
        if channel.is_clear() && channel.next_number() == batch.number {
            let frame = Frame {
                words: Words::new(kind::BATCH, batch.context.0, batch.source.0.into()),
                payload: Payload::Packed(len, &mut |room| {
                    room.copy_from_slice(&batch.bytes[..len])
                }),
                charge: members.count * charge(0),
                token: Token::Batch(self.pending.vacant_key() as u32).to_bits(),
            };
            // SAFETY: nothing is lent.
            answer = unsafe { channel.send(modules, frame, follows) };
        }
        match answer {
            Answer::Done => requests.settle_each(members.as_slice()),
            Answer::Busy => members.iter().for_each(|slot| {
                _ = channels.enqueue(peer, Outbound::Message(requests.wire_id(slot)))
            }),
            Answer::Pending => {
                members.iter().for_each(|slot| requests.settle_held(slot));
                self.pending.insert((peer, *members));
            }
        }
        batch.members.count = 0;
    }

    /// The sends of a pending batch that has ended.
    pub(super) fn batch_ended(&mut self, key: u32) -> Option<Members> {
        self.pending.try_remove(key as usize).map(|(_, members)| members)
    }

    /// Drops the pending batches to a peer whose transport will never complete them.
    pub(super) fn forget(&mut self, failed: PeerId) {
        self.pending.retain(|_, (peer, _)| *peer != failed);
    }
}
