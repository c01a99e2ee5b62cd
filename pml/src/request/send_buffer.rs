//! The buffers of buffered sends. A copy in one is sent in the standard way, behind a proxy.

use super::{Flags, Requests, Slot, State};
use crate::{
    Error, ErrorKind, Result, Status, buffer::Buffer, exhaustion::no_memory, process::Addressed,
};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque, btree_map::Entry},
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// A place where a buffer for buffered sends may be attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BufferPlace(u64);

impl BufferPlace {
    /// The one that [`Mode::Buffered`](crate::Mode::Buffered) uses.
    pub const PROCESS: Self = Self(0);

    /// A place of the caller's own. It costs nothing until a buffer is attached.
    pub fn unique() -> Self {
        static PLACES: AtomicU64 = AtomicU64::new(1);
        Self(PLACES.fetch_add(1, Relaxed))
    }
}

/// Where the copies go.
pub(crate) enum SendMemory {
    /// The program's, which stays valid until it is detached.
    Lent(*mut u8, usize),
    Owned(Vec<u8>),
    /// Each copy is allocated by itself, without limit.
    Automatic,
}

// SAFETY: lent memory is only touched under the engine's lock.
unsafe impl Send for SendMemory {}

impl SendMemory {
    pub(crate) fn owned(len: usize) -> Result<Self> {
        allocate(len).map(Self::Owned)
    }

    fn span(&mut self) -> Option<(*mut u8, usize)> {
        match self {
            Self::Lent(data, len) => Some((*data, *len)),
            Self::Owned(memory) => Some((memory.as_mut_ptr(), memory.capacity())),
            Self::Automatic => None,
        }
    }
}

/// Room for `len` bytes, which are never read before they are written.
fn allocate(len: usize) -> Result<Vec<u8>> {
    let mut memory = Vec::new();
    memory.try_reserve_exact(len).map_err(|_| no_memory(len))?;
    Ok(memory)
}

/// The room that one copy takes.
pub(crate) struct Block {
    place: BufferPlace,
    serial: u64,
    /// Its part of the buffer, or else its own memory.
    range: Range<usize>,
    _automatic: Vec<u8>,
}

/// A buffer's books are kept outside it, so a message takes only its own length.
struct Attached {
    memory: SendMemory,
    /// The free runs, none of which touch: start to end.
    free: BTreeMap<usize, usize>,
    /// The serial numbers of the blocks in use.
    blocks: BTreeSet<u64>,
    next_serial: u64,
    /// Requests that are held until the blocks before a serial number are gone.
    flushes: VecDeque<(u64, Slot)>,
}

impl Attached {
    fn take(&mut self, place: BufferPlace, len: usize) -> Result<(Block, *mut u8)> {
        let (range, mut automatic) = match self.memory.span() {
            None => (0..0, allocate(len)?),
            Some((_, size)) => {
                (self.take_range(len).ok_or_else(|| self.no_room(len, size))?, Vec::new())
            }
        };
        let base = self.memory.span().map_or(automatic.as_mut_ptr(), |(data, _)| data);
        let (data, serial) = (base.wrapping_add(range.start), self.next_serial);
        self.blocks.insert(serial);
        self.next_serial += 1;
        Ok((Block { place, serial, range, _automatic: automatic }, data))
    }

    fn take_range(&mut self, len: usize) -> Option<Range<usize>> {
        if len == 0 {
            return Some(0..0);
        }
        let (&start, &end) = self.free.iter().find(|&(start, end)| end - start >= len)?;
        self.free.remove(&start);
        if start + len < end {
            self.free.insert(start + len, end);
        }
        Some(start..start + len)
    }

    fn no_room(&self, len: usize, size: usize) -> Error {
        let message = format_args!(
            "the attached buffer of {size} bytes holds {} messages, and has no room for {len} bytes more",
            self.blocks.len()
        );
        Error::new(ErrorKind::Buffer, message)
    }

    /// Gives the flushes that waited only for this block.
    fn give_back(&mut self, Block { serial, range, .. }: Block) -> Vec<Slot> {
        self.blocks.remove(&serial);
        if !range.is_empty() {
            let end = self.free.remove(&range.end).unwrap_or(range.end);
            match self.free.range_mut(..range.start).next_back() {
                Some((_, before)) if *before == range.start => *before = end,
                _ => _ = self.free.insert(range.start, end),
            }
        }
        let oldest = self.blocks.first().copied().unwrap_or(self.next_serial);
        let done = self.flushes.partition_point(|&(limit, _)| limit <= oldest);
        self.flushes.drain(..done).map(|(_, slot)| slot).collect()
    }
}

#[derive(Default)]
pub(super) struct SendBuffers(BTreeMap<BufferPlace, Attached>);

impl Requests {
    pub(crate) fn attach_buffer(
        &mut self,
        place: BufferPlace,
        mut memory: SendMemory,
    ) -> Result<()> {
        let Entry::Vacant(entry) = self.send_buffers.0.entry(place) else {
            let message = "a buffer is attached already; detach it first";
            return Err(Error::new(ErrorKind::Buffer, message));
        };
        let free = memory.span().map(|(_, len)| (0, len)).into_iter().collect();
        let (blocks, flushes) = Default::default();
        entry.insert(Attached { memory, free, blocks, next_serial: 0, flushes });
        Ok(())
    }

    /// Takes a buffer off, unless it still holds a message.
    pub(crate) fn detach_buffer(&mut self, place: BufferPlace) -> Result<Option<SendMemory>> {
        let Entry::Occupied(entry) = self.send_buffers.0.entry(place) else {
            return Err(Error::new(ErrorKind::Buffer, "no buffer is attached"));
        };
        Ok(entry.get().blocks.is_empty().then(|| entry.remove().memory))
    }

    /// A request that completes once the messages that are in a buffer now have left.
    pub(crate) fn create_flush(&mut self, place: BufferPlace) -> Result<Slot> {
        let slot =
            self.create_bare(State::Settled, Flags::empty(), Status::default().envelope())?;
        match self.send_buffers.0.get_mut(&place).filter(|buffer| !buffer.blocks.is_empty()) {
            Some(buffer) => {
                buffer.flushes.push_back((buffer.next_serial, slot));
                self.hold(slot);
            }
            None => self.settle(slot),
        }
        Ok(slot)
    }

    /// Copies a message, which the caller lends, into a buffer. The copy lasts as long as the block.
    pub(crate) fn copy_to_buffer(
        &mut self,
        place: BufferPlace,
        message: Buffer<'_>,
    ) -> Result<(Block, Buffer<'static>)> {
        let Some(buffer) = self.send_buffers.0.get_mut(&place) else {
            return Err(Error::new(ErrorKind::Buffer, "a buffered send needs an attached buffer"));
        };
        let (block, data) = buffer.take(place, message.len)?;
        let copy = Buffer::bytes(data, message.len);
        // SAFETY: the caller lends the message, and the block is ours alone and that long.
        unsafe { copy.copy_from(&message, message.len) };
        Ok((block, copy))
    }

    /// The request that the program gets for a buffered send, given that of the copy in `block`.
    pub(crate) fn create_buffered(
        &mut self,
        to: Addressed,
        block: Block,
        copy: Result<Slot>,
    ) -> Result<Slot> {
        let inner = match copy {
            Ok(inner) if self[inner].state != State::Complete => {
                self.extras(inner).copy = Some(block);
                inner
            }
            outcome => {
                self.return_copy(block);
                outcome?
            }
        };
        let proxy = self
            .create_bare(State::Complete, Flags::SEND, to.envelope)
            .inspect_err(|_| self.free(inner))?;
        let len = self[inner].len;
        self.request(proxy).adopt(&Status::of(to.envelope, len, len));
        self.link(proxy, inner);
        Ok(proxy)
    }

    pub(super) fn return_copy(&mut self, block: Block) {
        let buffer = self.send_buffers.0.get_mut(&block.place).expect("it holds this message");
        buffer.give_back(block).into_iter().for_each(|flush| self.release(flush));
    }
}
