//! The stretch of the file that an aggregator holds in memory.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::coverage::Coverage;
use crate::{Result, error::fail, storage::Storage, view::Runs};

/// [`Runs`] within a block, as they travel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Pieces {
    offset: u32,
    len: u32,
    stride: u32,
    count: u32,
}

impl Pieces {
    /// `runs` lie within the block that starts at `block`.
    pub(super) fn of(runs: Runs, block: u64) -> Self {
        Self {
            offset: (runs.offset - block) as u32,
            len: runs.len as u32,
            stride: runs.stride as u32,
            count: runs.count as u32,
        }
    }
}

/// Visits each piece with its place after the offset `low`, and its place in the packed data.
#[inline(always)]
fn each_piece(all: &[Pieces], low: u32, mut visit: impl FnMut(Range<usize>, Range<usize>)) {
    let mut packed = 0;
    for pieces in all {
        let (mut at, len) = ((pieces.offset - low) as usize, pieces.len as usize);
        for _ in 0..pieces.count {
            visit(at..at + len, packed..packed + len);
            (at, packed) = (at + pieces.stride as usize, packed + len);
        }
    }
}

/// As much of a block as any rank has a part in.
#[derive(Default)]
pub(super) struct Block {
    /// Where `bytes` start: in the file, and in the block.
    offset: u64,
    low: u32,
    bytes: Vec<u8>,
    coverage: Coverage,
}

impl Block {
    pub(super) fn reset(&mut self, block: u64, used: Range<u32>) {
        (self.offset, self.low) = (block + u64::from(used.start), used.start);
        self.bytes.resize(used.len(), 0);
        self.coverage.reset(used.len());
    }

    pub(super) fn put(&mut self, pieces: &[Pieces], data: &[u8]) {
        each_piece(pieces, self.low, |place, packed| {
            self.bytes[place.clone()].copy_from_slice(&data[packed]);
            self.coverage.add(place);
        });
    }

    pub(super) fn get(&self, pieces: &[Pieces], data: &mut [u8]) {
        each_piece(pieces, self.low, |place, packed| {
            data[packed].copy_from_slice(&self.bytes[place]);
        });
    }

    /// Writes only what was put. The holes are someone else's bytes.
    pub(super) fn write(&self, storage: &Storage) -> Result<()> {
        self.coverage.ranges().try_for_each(|range| {
            storage.write(self.offset + range.start as u64, &self.bytes[range])
        })
    }

    pub(super) fn read(&mut self, storage: &Storage) -> Result<()> {
        let len = storage.read(self.offset, &mut self.bytes)?;
        if len < self.bytes.len() {
            fail!(Io, "the size shrank to {} during the read", self.offset + len as u64);
        }
        Ok(())
    }
}
