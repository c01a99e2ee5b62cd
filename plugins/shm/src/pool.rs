//! The blocks that carry payloads too long for a ring, and the budget that all peers share.

use crate::{
    frame::MAX_FRAGMENT,
    heap::{Block, Heap},
    memory::File,
    ring::LINE,
};
use rustix::{io::Result, param::page_size};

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

pub(crate) struct Pool {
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
        Self { heap, free: Default::default(), size, lent: 0 }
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

    /// Ends the loan of a block that a peer may still use. That block is never lent again.
    pub(crate) fn write_off(&mut self, class: usize) {
        self.lent -= CAPACITIES[class];
    }

    fn make(&mut self, class: usize) -> Result<Block> {
        self.heap.grow(block_len(class).next_multiple_of(page_size()))
    }
}
