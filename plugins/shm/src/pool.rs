//! The sender's room for payloads that are too long for a ring.
//!
//! The pool lends chunks to peers, and payloads are packed into a chunk one after another. Every
//! peer may hold one chunk whatever the others hold, so stalled receivers starve nobody.

use crate::{
    heap::{Block, Heap},
    ring::{LINE, Producer},
};
use rustix::{io::Result, param::page_size};
use std::collections::VecDeque;

pub(crate) const CHUNK: usize = 64 << 10;
/// The most chunks that one peer may hold. Bulk frames leave some for control frames.
const QUOTA: usize = 8;
const BULK_QUOTA: usize = 4;

struct Chunk {
    block: Block,
    /// How much of it has memory behind it.
    backed: usize,
    /// It is in use until the consumer has passed this position.
    last_frame: u64,
}

/// The chunks that one peer holds, oldest first.
#[derive(Default)]
pub(crate) struct Holding {
    chunks: VecDeque<Chunk>,
    /// How much of the newest is used.
    filled: usize,
}

impl Holding {
    pub(crate) fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }
}

pub(crate) struct Pool {
    pub(crate) heap: Heap,
    free: Vec<Chunk>,
    /// How many more chunks may be lent to peers that hold one already.
    spare: usize,
}

impl Pool {
    pub(crate) fn new(heap: Heap, size: usize) -> Self {
        // Under a limit on a file's size, each peer's first chunk comes before anyone's second.
        let size = size.min((heap.file().len() / 8) as usize);
        Self { heap, free: Vec::new(), spare: size / CHUNK }
    }

    /// Room for the payload of the next frame of `ring`, or `None` until its consumer moves.
    pub(crate) fn take(
        &mut self,
        holding: &mut Holding,
        ring: &mut Producer,
        len: usize,
        bulk: bool,
    ) -> Result<Option<Block>> {
        if holding.is_empty() || holding.filled + len > CHUNK {
            self.reclaim(holding, ring.refresh());
            let quota = if bulk { BULK_QUOTA } else { QUOTA };
            let is_extra = !holding.is_empty();
            if is_extra && (holding.chunks.len() >= quota || self.spare == 0) {
                return Ok(None);
            }
            let chunk = match self.free.pop() {
                Some(chunk) => chunk,
                None => match self.heap.reserve(CHUNK) {
                    Ok(block) => Chunk { block, backed: 0, last_frame: 0 },
                    Err(_) if is_extra => return Ok(None),
                    Err(error) => return Err(error),
                },
            };
            self.spare -= usize::from(is_extra);
            holding.chunks.push_back(chunk);
            holding.filled = 0;
        }
        let Some(chunk) = holding.chunks.back_mut() else { return Ok(None) };
        let (start, end) = (holding.filled, holding.filled + len);
        if end > chunk.backed {
            let backed = end.next_multiple_of(page_size());
            self.heap
                .file()
                .back(chunk.block.offset + chunk.backed as u64, backed - chunk.backed)?;
            chunk.backed = backed;
        }
        chunk.last_frame = ring.position();
        holding.filled = end.next_multiple_of(2 * LINE);
        let Block { data, offset } = chunk.block;
        Ok(Some(Block { data: data.wrapping_add(start), offset: offset + start as u64 }))
    }

    /// Takes back the chunks that a consumer at position `consumed` is done with.
    pub(crate) fn reclaim(&mut self, holding: &mut Holding, consumed: u64) {
        while holding.chunks.front().is_some_and(|chunk| chunk.last_frame < consumed) {
            self.free.extend(holding.chunks.pop_front());
            self.spare += usize::from(!holding.is_empty());
        }
    }

    /// Ends a holding. A peer that `may_read` its chunks yet keeps them for good.
    pub(crate) fn close(&mut self, holding: &mut Holding, may_read: bool) {
        self.spare += holding.chunks.len().saturating_sub(1);
        self.free.extend(holding.chunks.drain(..).filter(|_| !may_read));
    }
}
