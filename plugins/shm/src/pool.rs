//! The blocks that carry payloads too long for a ring, and the budget that all peers share.

use crate::{
    frame::MAX_FRAGMENT,
    heap::{Block, Heap},
    memory::File,
    ring::LINE,
    segment::Segment,
};
use rustix::{io::Result, param::page_size};
use weft_sdk::has_exited;

/// The payload that a block of each class holds.
pub(crate) const CAPACITIES: [usize; 2] = [4 << 10, MAX_FRAGMENT];
/// A block starts with its generation, on lines of its own. It stays a block for good, so a peer
/// that remembers it can always look at that word.
pub(crate) const PAYLOAD_AT: usize = 2 * LINE;

#[inline]
pub(crate) fn class_of(len: usize) -> usize {
    usize::from(len > CAPACITIES[0])
}

pub(crate) const fn block_len(class: usize) -> usize {
    PAYLOAD_AT + CAPACITIES[class]
}

/// The blocks of a closed endpoint, each with its class, which its peer may still read or write.
struct WrittenOff {
    blocks: Vec<(usize, Block)>,
    ring: Segment,
    pid: u32,
}

pub(crate) struct Pool {
    written_off: Vec<WrittenOff>,
    heap: Heap,
    free: [Vec<Block>; 2],
    size: usize,
    /// The payload that the blocks on loan can hold.
    lent: usize,
}

impl Pool {
    pub(crate) fn new(heap: Heap, size: usize) -> Self {
        // Under `ulimit -f` the heap is short. Most of it is kept for each peer's first block.
        let size = size.min((heap.file().len() / 8) as usize);
        Self { written_off: Vec::new(), heap, free: Default::default(), size, lent: 0 }
    }

    /// The heap's file, which peers map to read the blocks.
    pub(crate) fn file(&self) -> &File {
        self.heap.file()
    }

    #[cfg(test)]
    pub(crate) fn lent(&self) -> usize {
        self.lent
    }

    /// Whether a peer that has to wait otherwise may have one more block.
    pub(crate) fn has_spare(&self) -> bool {
        self.lent < self.size
    }

    /// Whether a peer that could do without may have one more.
    pub(crate) fn has_plenty(&self) -> bool {
        self.lent < self.size / 2
    }

    pub(crate) fn lend(&mut self, class: usize) -> Result<Block> {
        let block = self.free[class].pop().map_or_else(|| self.make(class), Ok)?;
        self.lent += CAPACITIES[class];
        Ok(block)
    }

    pub(crate) fn take_back(&mut self, class: usize, block: Block) {
        self.lent -= CAPACITIES[class];
        self.free[class].push(block);
    }

    /// Ends the loan of blocks that the process `pid` may use until it closes `ring`.
    pub(crate) fn write_off(&mut self, blocks: Vec<(usize, Block)>, ring: &Segment, pid: u32) {
        self.lent -= blocks.iter().map(|&(class, _)| CAPACITIES[class]).sum::<usize>();
        if !blocks.is_empty() {
            self.written_off.push(WrittenOff { blocks, ring: ring.clone(), pid });
        }
        self.recover();
    }

    /// Frees the blocks that were written off, and that no peer can use any more.
    pub(crate) fn recover(&mut self) {
        let is_over = |it: &mut WrittenOff| it.ring.is_closed_by_both() || has_exited(it.pid);
        for (class, block) in self.written_off.extract_if(.., is_over).flat_map(|it| it.blocks) {
            self.free[class].push(block);
        }
    }

    fn make(&mut self, class: usize) -> Result<Block> {
        self.heap.grow(block_len(class).next_multiple_of(page_size()))
    }
}
