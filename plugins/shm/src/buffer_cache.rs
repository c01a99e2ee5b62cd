//! The buffer cache: the blocks that pass between this rank and one peer.
//!
//! Writing to lines that another core has read costs as much as reading them did. So a receiver
//! remembers the blocks that it has read, and answers in those: they are in its cache. A sender
//! may equally use a block again once its frame has been read. Whoever first increments the
//! generation at the block's start may write it.

use crate::{
    cache,
    frame::{BlockDescriptor, MAX_FRAGMENT, Owner},
    heap::Block,
    memory::PeerHeap,
    pool::{CAPACITIES, PAYLOAD_AT, Pool, block_len, class_of},
    ring::Producer,
};
use rustix::io::{Errno, Result};
use std::{
    collections::VecDeque,
    sync::atomic::{AtomicU64, Ordering::AcqRel, Ordering::Relaxed},
};

/// The most payload of one class that a peer may have unread. Bulk frames may use half of it.
const QUOTA: usize = 512 << 10;
/// A stream goes round this many blocks. A block is then out of its reader's own cache, and so
/// quicker to write, by the time that it is used again.
const STREAM_BLOCKS: usize = 24;
/// Frames sent between two optional borrowings from the pool. An extra block costs memory and page
/// faults, which only steady traffic repays.
const USES_PER_EXTRA: u32 = 12;
/// The most blocks of one class that are remembered as read.
const MAX_RECEIVED: usize = 256;

#[derive(Clone, Copy)]
struct Entry {
    /// Its pointer is null if it is in the peer's heap, whose mapping may move.
    block: Block,
    generation: u64,
}

impl Entry {
    fn is_ours(&self) -> bool {
        !self.block.data.is_null()
    }
}

/// The blocks of one size.
#[derive(Default)]
struct Class {
    /// Read by us, latest last.
    received: VecDeque<Entry>,
    /// Written by us, each with the position of its frame, oldest first.
    sent: VecDeque<(Entry, u64)>,
    /// Ours, but the peer has acquired them. They come back with its frames.
    away: Vec<Entry>,
    /// The frames in the peer's latest burst.
    burst: u32,
    /// The frames that we have sent since that burst.
    replies: u32,
    /// The frames sent since a block was last borrowed.
    uses: u32,
}

impl Class {
    fn unread(&self, consumed: u64) -> usize {
        self.sent.len() - self.sent.partition_point(|&(_, position)| position < consumed)
    }

    fn pop_read(&mut self, consumed: u64) -> Option<Entry> {
        self.sent.front().filter(|&&(_, position)| position < consumed)?;
        self.sent.pop_front().map(|(entry, _)| entry)
    }

    fn remove(&mut self, offset: u64, ours: bool) -> Option<Entry> {
        let is_it = |entry: &Entry| entry.block.offset == offset && entry.is_ours() == ours;
        if let Some(index) = self.received.iter().position(is_it) {
            self.received.remove(index)
        } else if let Some(index) = self.sent.iter().rposition(|(entry, _)| is_it(entry)) {
            self.sent.remove(index).map(|(entry, _)| entry)
        } else {
            self.away.iter().position(is_it).map(|index| self.away.swap_remove(index))
        }
    }

    #[inline]
    fn acquire_received(&mut self, peer_heap: &Option<PeerHeap>) -> Option<Acquired> {
        loop {
            let entry = self.received.pop_back()?;
            if let Some((entry, start)) = self.acquire(entry, peer_heap) {
                return Some((entry, start, LastWriter::Peer));
            }
        }
    }

    /// The oldest block that the peer has read and has not taken.
    fn acquire_sent(
        &mut self,
        ring: &mut Producer,
        peer_heap: &Option<PeerHeap>,
    ) -> Option<Acquired> {
        loop {
            let entry = self.pop_read(ring.consumed()).or_else(|| self.pop_read(ring.refresh()))?;
            if let Some(next) = self.sent.front().and_then(|(next, _)| start_of(next, peer_heap)) {
                cache::prefetch_write(next);
            }
            if let Some((entry, start)) = self.acquire(entry, peer_heap) {
                return Some((entry, start, LastWriter::Us));
            }
        }
    }

    /// Takes a block, unless the peer has. Gives it with its start.
    #[inline]
    fn acquire(&mut self, entry: Entry, peer_heap: &Option<PeerHeap>) -> Option<(Entry, *mut u8)> {
        let start = start_of(&entry, peer_heap)?;
        let (old, generation) = (entry.generation, entry.generation.wrapping_add(1));
        // SAFETY: a block is mapped, and starts with this aligned word.
        let word = unsafe { AtomicU64::from_ptr(start.cast()) };
        if word.compare_exchange(old, generation, AcqRel, Relaxed).is_ok() {
            return Some((Entry { generation, ..entry }, start));
        }
        self.away.extend(Some(entry).filter(Entry::is_ours));
        None
    }
}

/// A block that is ours to write, its start, and who wrote it last.
type Acquired = (Entry, *mut u8, LastWriter);

fn borrow(pool: &mut Pool, class: usize) -> Result<Acquired> {
    let block = pool.lend(class)?;
    // SAFETY: a block is mapped, and starts with this aligned word.
    let old = unsafe { AtomicU64::from_ptr(block.data.cast()) }.fetch_add(1, AcqRel);
    Ok((Entry { block, generation: old.wrapping_add(1) }, block.data, LastWriter::Unknown))
}

/// A peer's block was mapped when it first came, so this maps nothing.
#[inline]
fn start_of(entry: &Entry, peer_heap: &Option<PeerHeap>) -> Option<*mut u8> {
    if entry.is_ours() {
        Some(entry.block.data)
    } else {
        peer_heap.as_ref()?.get(entry.block.offset, 8)
    }
}

/// Who wrote a block last. Its lines are then likely to be in the other side's cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LastWriter {
    Us,
    Peer,
    /// It is new to this pair, and may need its pages mapped.
    Unknown,
}

/// Room for one payload, and how its frame names it.
pub(crate) struct Room {
    pub(crate) data: *mut u8,
    pub(crate) descriptor: BlockDescriptor,
    pub(crate) last_writer: LastWriter,
}

#[derive(Default)]
pub(crate) struct BufferCache {
    /// The peer's heap, once its ring has come.
    peer_heap: Option<PeerHeap>,
    classes: [Class; 2],
    /// A block has come or gone since `release_if_idle` last looked.
    busy: bool,
}

impl BufferCache {
    /// From now on, the peer's frames may name blocks in its heap.
    pub(crate) fn attach(&mut self, peer_heap: PeerHeap) {
        self.peer_heap = Some(peer_heap);
    }

    /// Room for the payload of the next frame of `ring`, or `None` until its consumer moves. A
    /// peer with nothing unread always gets a block, so stalled receivers starve nobody.
    pub(crate) fn take(
        &mut self,
        pool: &mut Pool,
        ring: &mut Producer,
        len: usize,
        bulk: bool,
    ) -> Result<Option<Room>> {
        let (index, peer_heap) = (class_of(len), &self.peer_heap);
        let class = &mut self.classes[index];
        let quota = (QUOTA >> u32::from(bulk)) / CAPACITIES[index];
        if class.sent.len() >= quota
            && class.unread(ring.consumed()) >= quota
            && class.unread(ring.refresh()) >= quota
        {
            return Ok(None);
        }
        // A peer that sends as much as it gets will reply in the blocks that it has read.
        let is_answered = class.replies < class.burst;
        let streams = len == MAX_FRAGMENT && class.sent.len() < STREAM_BLOCKS;
        let prefers_new =
            (is_answered || streams) && class.uses >= USES_PER_EXTRA && pool.has_plenty();
        let found = class
            .acquire_received(peer_heap)
            .or_else(|| prefers_new.then(|| borrow(pool, index).ok()).flatten())
            .or_else(|| class.acquire_sent(ring, peer_heap));
        let (entry, start, last_writer) = match found {
            Some(found) => found,
            None if !class.sent.is_empty() && !pool.has_spare() => return Ok(None),
            None => match borrow(pool, index) {
                Err(_) if !class.sent.is_empty() || !class.away.is_empty() => return Ok(None),
                borrowed => borrowed?,
            },
        };
        class.uses =
            if last_writer == LastWriter::Unknown { 0 } else { class.uses.saturating_add(1) };
        class.sent.push_back((entry, ring.position()));
        (class.replies, self.busy) = (class.replies.saturating_add(1), true);
        let owner = if entry.is_ours() { Owner::Sender } else { Owner::Receiver };
        let descriptor = BlockDescriptor::new(owner, entry.block.offset, entry.generation);
        Ok(Some(Room { data: start.wrapping_add(PAYLOAD_AT), descriptor, last_writer }))
    }

    /// The payload of a frame that has come. Read it before the next `take`.
    pub(crate) fn receive(&mut self, descriptor: BlockDescriptor, len: usize) -> Result<*const u8> {
        let (BlockDescriptor { offset, generation, .. }, owner) = (descriptor, descriptor.owner());
        let class = &mut self.classes[class_of(len)];
        let known = class.remove(offset, owner == Some(Owner::Receiver));
        let (block, start) = match (owner, known, &mut self.peer_heap) {
            (Some(Owner::Receiver), Some(Entry { block, .. }), _) => (block, block.data),
            (Some(Owner::Sender), _, Some(peer_heap)) if offset.is_multiple_of(8) => {
                let start = peer_heap.get_or_map(offset, block_len(class_of(len)))?;
                (Block { data: std::ptr::null_mut(), offset }, start)
            }
            _ => return Err(Errno::RANGE),
        };
        if class.replies != 0 {
            (class.burst, class.replies) = (0, 0);
        }
        // After a long burst a reply is unlikely, so leave the generation in the sender's cache.
        if (class.burst as usize) < MAX_RECEIVED {
            cache::prefetch_write(start);
        }
        (class.burst, self.busy) = (class.burst.saturating_add(1), true);
        let entry = Entry { block, generation };
        if entry.is_ours() || class.received.len() < MAX_RECEIVED {
            class.received.push_back(entry);
        }
        Ok(start.wrapping_add(PAYLOAD_AT))
    }

    /// If no block has come or gone since the last call, returns ours to the pool.
    pub(crate) fn release_if_idle(&mut self, pool: &mut Pool, ring: &mut Producer) {
        let holds_any = |class: &Class| !class.received.is_empty() || !class.sent.is_empty();
        if !std::mem::take(&mut self.busy) && self.classes.iter().any(holds_any) {
            self.release(pool, ring.refresh());
        }
    }

    fn release(&mut self, pool: &mut Pool, consumed: u64) {
        for (index, class) in self.classes.iter_mut().enumerate() {
            while let Some(entry) = class.received.pop_back().or_else(|| class.pop_read(consumed)) {
                if entry.is_ours() && class.acquire(entry, &None).is_some() {
                    pool.take_back(index, entry.block);
                }
            }
        }
    }

    /// Returns our blocks to the pool. Those that the process `pid` may still use follow once it
    /// has closed `ring` too, or has ended.
    pub(crate) fn close(mut self, pool: &mut Pool, ring: &mut Producer, pid: u32) {
        self.release(pool, ring.refresh());
        let ours = |(index, class): (usize, Class)| {
            let left = class.sent.into_iter().map(|(entry, _)| entry).chain(class.away);
            left.filter(Entry::is_ours).map(move |entry| (index, entry.block))
        };
        let blocks = self.classes.into_iter().enumerate().flat_map(ours).collect();
        pool.write_off(blocks, ring.segment(), pid);
    }
}
