//! The blocks that pass between this rank and one peer.
//!
//! Writing to lines that another core has read costs as much as reading them did. So a receiver
//! remembers the blocks that it has read, and answers in those: they are in its cache. A sender
//! may equally use a block again once its frame has been read. Whoever first raises the block's
//! generation has it.

use crate::{
    cache,
    frame::{MAX_FRAGMENT, Ticket},
    heap::Block,
    memory::Window,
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
/// A block that is not needed costs memory and page faults, which only steady traffic repays.
const USES_PER_EXTRA: u32 = 12;
/// The most blocks of one class that are remembered as read.
const MOST_WARM: usize = 256;

#[derive(Clone, Copy)]
struct Held {
    /// Ours, or else only an offset in the peer's heap.
    block: Block,
    generation: u64,
}

impl Held {
    fn is_ours(&self) -> bool {
        !self.block.data.is_null()
    }
}

#[derive(Default)]
struct Class {
    /// Read by us, latest last.
    warm: VecDeque<Held>,
    /// Written by us, each with the position of its frame, oldest first.
    sent: VecDeque<(Held, u64)>,
    /// Ours, and on their way back with a frame of the peer's.
    away: Vec<Held>,
    /// The frames in the latest run from the peer, and those that we have sent since.
    run: (u32, u32),
    /// The frames sent since a block was last borrowed.
    uses: u32,
}

impl Class {
    fn unread(&self, consumed: u64) -> usize {
        self.sent.len() - self.sent.partition_point(|&(_, position)| position < consumed)
    }

    fn pop_read(&mut self, consumed: u64) -> Option<Held> {
        self.sent.front().filter(|&&(_, position)| position < consumed)?;
        self.sent.pop_front().map(|(held, _)| held)
    }

    fn remove(&mut self, offset: u64, ours: bool) -> Option<Held> {
        let is_it = |held: &Held| held.block.offset == offset && held.is_ours() == ours;
        if let Some(index) = self.warm.iter().position(is_it) {
            self.warm.remove(index)
        } else if let Some(index) = self.sent.iter().rposition(|(held, _)| is_it(held)) {
            self.sent.remove(index).map(|(held, _)| held)
        } else {
            self.away.iter().position(is_it).map(|index| self.away.swap_remove(index))
        }
    }

    #[inline]
    fn seize_warm(&mut self, window: &Option<Window>) -> Option<Seized> {
        loop {
            let held = self.warm.pop_back()?;
            if let Some((held, start)) = self.seize(held, window) {
                return Some((held, start, Warmth::Ours));
            }
        }
    }

    /// The oldest block that the peer has read and has not taken.
    fn seize_read(&mut self, ring: &mut Producer, window: &Option<Window>) -> Option<Seized> {
        loop {
            let held = self.pop_read(ring.consumed()).or_else(|| self.pop_read(ring.refresh()))?;
            if let Some(next) = self.sent.front().and_then(|(next, _)| start_of(next, window)) {
                cache::claim(next);
            }
            if let Some((held, start)) = self.seize(held, window) {
                return Some((held, start, Warmth::Peers));
            }
        }
    }

    /// Takes a block, unless the peer has. Gives it with its start.
    #[inline]
    fn seize(&mut self, held: Held, window: &Option<Window>) -> Option<(Held, *mut u8)> {
        let start = start_of(&held, window)?;
        let (old, generation) = (held.generation, held.generation.wrapping_add(1));
        // SAFETY: a block is mapped, and starts with this aligned word.
        let word = unsafe { AtomicU64::from_ptr(start.cast()) };
        if word.compare_exchange(old, generation, AcqRel, Relaxed).is_ok() {
            return Some((Held { generation, ..held }, start));
        }
        self.away.extend(Some(held).filter(Held::is_ours));
        None
    }
}

/// A block that is ours to write, its start, and where its lines are.
type Seized = (Held, *mut u8, Warmth);

fn borrow(pool: &mut Pool, class: usize) -> Result<Seized> {
    let block = pool.lend(class)?;
    // SAFETY: a block is mapped, and starts with this aligned word.
    let old = unsafe { AtomicU64::from_ptr(block.data.cast()) }.fetch_add(1, AcqRel);
    Ok((Held { block, generation: old.wrapping_add(1) }, block.data, Warmth::Unknown))
}

/// The window was widened to hold a peer's block when that first came.
#[inline]
fn start_of(held: &Held, window: &Option<Window>) -> Option<*mut u8> {
    if held.is_ours() { Some(held.block.data) } else { window.as_ref()?.get(held.block.offset, 8) }
}

/// Which cache a block's lines are likely to be in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Warmth {
    Ours,
    Peers,
    /// It is new to this pair, and may need its pages mapped.
    Unknown,
}

/// Room for one payload, and how its frame names it.
pub(crate) struct Room {
    pub(crate) data: *mut u8,
    pub(crate) ticket: Ticket,
    pub(crate) warmth: Warmth,
}

#[derive(Default)]
pub(crate) struct Holding {
    /// The peer's heap, once its ring has come.
    pub(crate) window: Option<Window>,
    classes: [Class; 2],
    /// A block has come or gone since `give_back_if_idle` last looked.
    busy: bool,
}

impl Holding {
    /// Room for the payload of the next frame of `ring`, or `None` until its consumer moves. A
    /// peer with nothing unread always gets a block, so stalled receivers starve nobody.
    pub(crate) fn take(
        &mut self,
        pool: &mut Pool,
        ring: &mut Producer,
        len: usize,
        bulk: bool,
    ) -> Result<Option<Room>> {
        let (index, window) = (class_of(len), &self.window);
        let class = &mut self.classes[index];
        let quota = (QUOTA >> u32::from(bulk)) / CAPACITIES[index];
        if class.sent.len() >= quota
            && class.unread(ring.consumed()) >= quota
            && class.unread(ring.refresh()) >= quota
        {
            return Ok(None);
        }
        // While the peer answers as much as it gets, what it has read is better left to it.
        let is_answered = class.run.1 < class.run.0;
        let streams = len == MAX_FRAGMENT && class.sent.len() < STREAM_BLOCKS;
        let prefers_new =
            (is_answered || streams) && class.uses >= USES_PER_EXTRA && pool.has_plenty();
        let found = class
            .seize_warm(window)
            .or_else(|| prefers_new.then(|| borrow(pool, index).ok()).flatten())
            .or_else(|| class.seize_read(ring, window));
        let (held, start, warmth) = match found {
            Some(found) => found,
            None if !class.sent.is_empty() && !pool.has_spare() => return Ok(None),
            None => match borrow(pool, index) {
                Err(_) if !class.sent.is_empty() || !class.away.is_empty() => return Ok(None),
                borrowed => borrowed?,
            },
        };
        class.uses = if warmth == Warmth::Unknown { 0 } else { class.uses.saturating_add(1) };
        class.sent.push_back((held, ring.position()));
        (class.run.1, self.busy) = (class.run.1.saturating_add(1), true);
        let ticket = Ticket {
            offset: held.block.offset,
            generation: held.generation,
            in_senders_heap: held.is_ours().into(),
        };
        Ok(Some(Room { data: start.wrapping_add(PAYLOAD_AT), ticket, warmth }))
    }

    /// The payload of a frame that has come. Read it before the next `take`.
    pub(crate) fn receive(&mut self, ticket: Ticket, len: usize) -> Result<*const u8> {
        let Ticket { offset, generation, in_senders_heap } = ticket;
        let class = &mut self.classes[class_of(len)];
        let known = class.remove(offset, in_senders_heap == 0);
        let (block, start) = match (in_senders_heap, known, &mut self.window) {
            (0, Some(Held { block, .. }), _) => (block, block.data),
            (1, _, Some(window)) if offset.is_multiple_of(8) => {
                let start = window.reach(offset, block_len(class_of(len)))?;
                (Block { data: std::ptr::null_mut(), offset }, start)
            }
            _ => return Err(Errno::RANGE),
        };
        if class.run.1 != 0 {
            class.run = (0, 0);
        }
        // After a long run an answer is unlikely, and the sender will want the word back.
        if (class.run.0 as usize) < MOST_WARM {
            cache::claim(start);
        }
        (class.run.0, self.busy) = (class.run.0.saturating_add(1), true);
        let held = Held { block, generation };
        if held.is_ours() || class.warm.len() < MOST_WARM {
            class.warm.push_back(held);
        }
        Ok(start.wrapping_add(PAYLOAD_AT))
    }

    /// Where a frame's payload probably is, for a prefetch.
    pub(crate) fn guess(&self, ticket: Ticket) -> Option<*const u8> {
        let start = if ticket.in_senders_heap != 0 {
            self.window.as_ref()?.get(ticket.offset, 8)?
        } else {
            let mut sent = self.classes[1].sent.iter().rev().map(|(held, _)| held);
            sent.find(|held| held.is_ours() && held.block.offset == ticket.offset)?.block.data
        };
        Some(start.wrapping_add(PAYLOAD_AT))
    }

    /// If no block has come or gone since the last call, lets other peers have ours.
    pub(crate) fn give_back_if_idle(&mut self, pool: &mut Pool, ring: &mut Producer) {
        let holds_any = |class: &Class| !class.warm.is_empty() || !class.sent.is_empty();
        if !std::mem::take(&mut self.busy) && self.classes.iter().any(holds_any) {
            self.give_back(pool, ring.refresh());
        }
    }

    fn give_back(&mut self, pool: &mut Pool, consumed: u64) {
        for (index, class) in self.classes.iter_mut().enumerate() {
            while let Some(held) = class.warm.pop_back().or_else(|| class.pop_read(consumed)) {
                if held.is_ours() && class.seize(held, &None).is_some() {
                    pool.take_back(index, Some(held.block));
                }
            }
        }
    }

    /// Ends the holding. A peer that `may_use` blocks yet keeps those that it has not read.
    pub(crate) fn close(mut self, pool: &mut Pool, consumed: u64, may_use: bool) {
        self.give_back(pool, consumed);
        for (index, class) in self.classes.into_iter().enumerate() {
            let left = class.sent.into_iter().map(|(held, _)| held).chain(class.away);
            for held in left.filter(Held::is_ours) {
                pool.take_back(index, Some(held.block).filter(|_| !may_use));
            }
        }
    }
}
