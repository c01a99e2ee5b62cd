//! The messages that wait for a receive, and the memory that their senders are charged for.

use super::buffer_pool::{BufferPool, Stored};
use crate::{
    buffer::Buffer,
    channel::{Channel, Channels, OVERHEAD, SMALLEST_BLOCK},
    envelope::Envelope,
    matching::Unexpected,
    process::{Addressed, PeerId},
    request::Slot,
    transport::ModuleId,
    wire::{BadFrame, Body, LARGEST_BATCHED, MessageNumber, kind},
};

const _: () = assert!(Unexpected::<Arrival>::NODE_SIZE <= OVERHEAD);
const _: () = assert!(LARGEST_BATCHED <= SMALLEST_BLOCK, "a batch's messages must cost the same");

pub(super) const OVERDRAWN: BadFrame = "more eager messages than it had credit for";

pub(super) enum Arrival {
    /// The frame that brought it, less its header.
    Frame { kind: u8, module: ModuleId, payload: Stored },
    /// A send to this process itself, whose bytes are still in its buffer.
    Local { send: Slot, len: usize },
}

impl Arrival {
    fn message_len(&self) -> usize {
        match self {
            Self::Frame { kind, payload, .. } => {
                Body::parse(*kind, payload.bytes()).map_or(0, |body| body.message_len())
            }
            Self::Local { len, .. } => *len,
        }
    }

    /// The bytes that count against its sender's allowance.
    pub(super) fn charged_len(&self) -> Option<usize> {
        match self {
            Self::Frame { kind: kind::RTS | kind::RTS_WITH_DATA, .. } | Self::Local { .. } => None,
            Self::Frame { payload, .. } => Some(payload.bytes().len()),
        }
    }
}

/// A message that has been taken out of the queue, and must be received.
pub(crate) struct Message {
    pub(super) from: Addressed,
    pub(super) arrival: Arrival,
}

#[derive(Default)]
pub(super) struct UnexpectedMessages {
    queue: Unexpected<Arrival>,
    pool: BufferPool,
    /// How many came inside their RTS.
    backlog: usize,
}

impl UnexpectedMessages {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// How many short messages wait whose senders had no credit.
    pub(super) fn backlog(&self) -> usize {
        self.backlog
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Envelope, PeerId, usize)> {
        let entries = self.queue.iter();
        entries.map(|(envelope, sender, arrival)| {
            (envelope, PeerId::from_index(sender), arrival.message_len())
        })
    }

    /// Keeps message `index` of the frame that `channel` has just admitted.
    #[inline(always)]
    pub(super) fn store(
        &mut self,
        channel: &mut Channel,
        (from, index): (Addressed, usize),
        (kind, module): (u8, ModuleId),
        payload: &[u8],
    ) -> Result<(), BadFrame> {
        if !matches!(kind, kind::RTS | kind::RTS_WITH_DATA) && !channel.fill(payload.len()) {
            return Err(OVERDRAWN);
        }
        self.backlog += usize::from(kind == kind::RTS_WITH_DATA);
        let arrival = Arrival::Frame { kind, module, payload: Stored::EMPTY };
        let number = channel.last_number(index);
        if let Arrival::Frame { payload: place, .. } =
            self.queue.push(from.envelope, from.peer.index(), number.0, arrival)
        {
            self.pool.store_in(place, payload);
        }
        Ok(())
    }

    /// Memory for an eager payload that is put together bit by bit.
    pub(super) fn block(&mut self, len: usize) -> Vec<u8> {
        self.pool.block(len)
    }

    /// Keeps such a payload, which its sender has been charged for.
    pub(super) fn store_block(&mut self, from: Addressed, number: MessageNumber, block: Vec<u8>) {
        let (module, payload) = (ModuleId::BEST, Stored::Block(block));
        self.push(from, number, Arrival::Frame { kind: kind::EAGER, module, payload });
    }

    pub(super) fn push(&mut self, from: Addressed, number: MessageNumber, arrival: Arrival) {
        self.queue.push(from.envelope, from.peer.index(), number.0, arrival);
    }

    /// The envelope and the length of the earliest message that `pattern` takes.
    #[inline]
    pub(super) fn peek(&mut self, pattern: &Envelope) -> Option<(Envelope, usize)> {
        let entry = self.queue.find(pattern)?;
        let (envelope, _, arrival) = self.queue.get(entry);
        Some((envelope, arrival.message_len()))
    }

    /// Takes that message out of the queue.
    #[inline]
    pub(super) fn take(&mut self, pattern: &Envelope) -> Option<Message> {
        self.queue.find(pattern).map(|entry| self.remove(entry))
    }

    /// Takes out the message that a cancel names.
    pub(super) fn take_numbered(
        &mut self,
        from: Addressed,
        number: MessageNumber,
    ) -> Option<Message> {
        let entry = self.queue.find_sent(from.peer.index(), number.0)?;
        (self.queue.get(entry).0 == from.envelope).then(|| self.remove(entry))
    }

    pub(super) fn drop_all_from(&mut self, channels: &mut Channels, peer: PeerId) {
        let entries = self.queue.slots().filter(|&entry| self.queue.get(entry).1 == peer.index());
        for entry in entries.collect::<Vec<_>>() {
            let message = self.remove(entry);
            self.recycle(channels, message);
        }
    }

    #[inline]
    fn remove(&mut self, entry: u32) -> Message {
        let (envelope, sender, arrival) = self.queue.remove(entry);
        Message { from: Addressed { envelope, peer: PeerId::from_index(sender) }, arrival }
    }

    /// Receives the earliest message that `pattern` takes, if it is eager and fits the buffer, which
    /// the caller lends. Gives its envelope, its sender and its length.
    #[inline(always)]
    pub(super) fn copy_out(
        &mut self,
        pattern: &Envelope,
        buffer: Buffer<'_>,
    ) -> Option<(Addressed, usize)> {
        let entry = self.queue.find(pattern)?;
        let (envelope, sender, Arrival::Frame { kind: kind::EAGER, payload, .. }) =
            self.queue.get_mut(entry)
        else {
            return None;
        };
        let data = Some(payload.bytes()).filter(|data| data.len() <= buffer.len)?;
        let len = data.len();
        // SAFETY: the caller lends the buffer, which has room.
        unsafe { buffer.write(0, data) };
        if let Stored::Block(block) = payload {
            self.pool.recycle_block(std::mem::take(block));
        }
        self.queue.discard(entry);
        Some((Addressed { envelope, peer: PeerId::from_index(sender) }, len))
    }

    /// Frees the memory of a message that has been received or cancelled.
    #[inline]
    pub(super) fn recycle(&mut self, channels: &mut Channels, Message { from, arrival }: Message) {
        if let Some(len) = arrival.charged_len() {
            channels.open(from.peer).drain(len);
        }
        if let Arrival::Frame { kind, payload, .. } = arrival {
            self.backlog -= usize::from(kind == kind::RTS_WITH_DATA);
            self.pool.recycle(payload);
        }
    }

    pub(super) fn recycle_block(&mut self, block: Vec<u8>) {
        self.pool.recycle_block(block);
    }
}
