//! The one file that holds a process's blocks. Peers get it with their first ring, so a block costs
//! no descriptor.

use crate::memory::{self, File, Mapping};
use rustix::{io::Result, mm::MapFlags};

/// The file's length. It is all holes, which cost nothing.
const SPAN: u64 = 1 << 42;
/// So much is mapped at a time.
const ARENA: usize = 1 << 20;

/// Whole pages of the heap.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) data: *mut u8,
    pub(crate) offset: u64,
}

// SAFETY: a block is plain memory, mapped for the whole process.
unsafe impl Send for Block {}

/// Blocks lie one after the other from the file's start, so a peer maps little more than is used.
pub(crate) struct Heap {
    file: File,
    arenas: Vec<Mapping>,
    /// The offset of the next block, and the room for it in the last arena.
    end: u64,
    room: usize,
}

impl Heap {
    pub(crate) fn new() -> Result<Self> {
        let file = File::create("weft-heap", SPAN.min(memory::longest_file()))?;
        Ok(Self { file, arenas: Vec::new(), end: 0, room: 0 })
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// Adds a block of `len` bytes, which is a whole number of pages.
    pub(crate) fn grow(&mut self, len: usize) -> Result<Block> {
        if self.room < len {
            let room = ARENA.min((self.file.len() - self.end) as usize).max(len);
            self.arenas.push(self.file.map(self.end, room, MapFlags::empty())?);
            self.room = room;
        }
        self.file.back(self.end, len)?;
        let arena = self.arenas.last().expect("one has room");
        let data = arena.base().wrapping_add(arena.len() - self.room);
        let block = Block { data, offset: self.end };
        (self.end, self.room) = (self.end + len as u64, self.room - len);
        Ok(block)
    }
}
