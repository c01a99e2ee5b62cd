//! The one file that holds all the memory a process shows its peers: its pool, and what the
//! host allocates. Peers get it with their first ring, so an allocation costs no descriptor.

use crate::{
    limit,
    memory::{self, File, Mapping},
};
use rustix::{io::Result, mm::MapFlags, param::page_size};
use std::collections::BTreeMap;

/// The file's length. It is all holes, which cost nothing.
const SPAN: u64 = 1 << 42;
const FIRST_ARENA: usize = 1 << 20;
/// Up to this much is lent without asking whether the machine can spare it.
const SURELY_SPARE: usize = 16 << 20;

/// Whole pages of the heap.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) data: *mut u8,
    pub(crate) offset: u64,
}

// SAFETY: a block is plain memory, mapped for the whole process.
unsafe impl Send for Block {}

/// One mapped stretch of the file.
struct Arena {
    mapping: Mapping,
    offset: u64,
    /// The length of each free range, by its start. No two touch.
    free: BTreeMap<usize, usize>,
    /// The bytes that the host holds, which must outlive the module.
    lent: usize,
}

impl Arena {
    fn take(&mut self, len: usize) -> Option<Block> {
        let (&start, &room) = self.free.iter().find(|&(_, &room)| room >= len)?;
        self.free.remove(&start);
        if room > len {
            self.free.insert(start + len, room - len);
        }
        let data = self.mapping.base().wrapping_add(start);
        Some(Block { data, offset: self.offset + start as u64 })
    }

    fn give_back(&mut self, start: usize, len: usize) {
        let len = len + self.free.remove(&(start + len)).unwrap_or(0);
        match self.free.range_mut(..start).next_back() {
            Some((&before, room)) if before + *room == start => *room += len,
            _ => drop(self.free.insert(start, len)),
        }
    }

    /// Where a range starts in the arena, if all of it is inside.
    fn find(&self, data: *const u8, len: usize) -> Option<usize> {
        let start = data.addr().checked_sub(self.mapping.base().addr())?;
        (start.checked_add(len)? <= self.mapping.len()).then_some(start)
    }
}

pub(crate) struct Heap {
    file: File,
    /// In the order of their offsets.
    arenas: Vec<Arena>,
}

impl Heap {
    pub(crate) fn new() -> Result<Self> {
        let file = File::create("weft-heap", SPAN.min(memory::longest_file()))?;
        Ok(Self { file, arenas: Vec::new() })
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// Sets pages aside, with no memory behind them yet.
    pub(crate) fn reserve(&mut self, len: usize) -> Result<Block> {
        loop {
            if let Some(block) = self.arenas.iter_mut().find_map(|arena| arena.take(len)) {
                return Ok(block);
            }
            // Doubling keeps the arenas few, and so `offset_of` quick.
            let mapped: usize = self.arenas.iter().map(|arena| arena.mapping.len()).sum();
            self.add_arena(len.max(mapped).max(FIRST_ARENA)).or_else(|_| self.add_arena(len))?;
        }
    }

    /// Maps the first gap that is long enough, which keeps the peers' windows narrow.
    fn add_arena(&mut self, len: usize) -> Result<()> {
        let (mut index, mut offset) = (0, 0);
        while let Some(next) =
            self.arenas.get(index).filter(|next| next.offset - offset < len as u64)
        {
            (index, offset) = (index + 1, next.offset + next.mapping.len() as u64);
        }
        let mapping = self.file.map(offset, len, MapFlags::empty())?;
        let free = BTreeMap::from([(0, len)]);
        self.arenas.insert(index, Arena { mapping, offset, free, lent: 0 });
        Ok(())
    }

    /// Memory for the host, which falls back on plain memory.
    pub(crate) fn allocate(&mut self, len: usize) -> Option<*mut u8> {
        let lent = self.arenas.iter().fold(len, |sum, arena| sum.saturating_add(arena.lent));
        // The pool needs the other half of the file. And every page is backed at once, used or
        // not, which near a limit would wake the OOM killer instead of failing.
        if lent as u64 > self.file.len() / 2
            || (lent > SURELY_SPARE && !limit::can_spare(len, lent))
        {
            return None;
        }
        let len = whole_pages(len);
        let block = self.reserve(len).ok()?;
        let (arena, _) = self.locate(block.data, len)?;
        self.arenas[arena].lent += len;
        if self.file.back(block.offset, len).is_err() {
            self.release(block.data, len);
            return None;
        }
        Some(block.data)
    }

    pub(crate) fn release(&mut self, data: *mut u8, len: usize) {
        let len = whole_pages(len);
        let Some((index, start)) = self.locate(data, len) else { return };
        let arena = &mut self.arenas[index];
        // If this fails, the pages only stay in use until they are allocated again.
        let _ = self.file.discard(arena.offset + start as u64, len);
        arena.give_back(start, len);
        arena.lent -= len;
        if arena.free.get(&0).is_some_and(|&room| room == arena.mapping.len() && room > FIRST_ARENA)
        {
            self.arenas.remove(index);
        }
    }

    /// Where a range of this process's memory is in the file, if it is there.
    pub(crate) fn offset_of(&self, data: *const u8, len: usize) -> Option<u64> {
        self.locate(data, len).map(|(arena, start)| self.arenas[arena].offset + start as u64)
    }

    fn locate(&self, data: *const u8, len: usize) -> Option<(usize, usize)> {
        (0..).zip(&self.arenas).find_map(|(index, arena)| Some((index, arena.find(data, len)?)))
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        for arena in self.arenas.drain(..).filter(|arena| arena.lent > 0) {
            std::mem::forget(arena.mapping);
        }
    }
}

fn whole_pages(len: usize) -> usize {
    len.max(1).next_multiple_of(page_size())
}
