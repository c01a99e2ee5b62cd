//! Cuts a rank's access into its parts of one round's blocks.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use weft_pml::Rank;

use super::block::Pieces;
use crate::view::Cursor;

/// A rank adds nothing more to a round once its data and their description have reached this many
/// bytes, or four blocks if that is more.
const BUDGET: usize = 32 << 20;

/// How the file is dealt to the aggregators.
pub(super) struct Layout<'a> {
    pub(super) aggregators: &'a [Rank],
    pub(super) block_size: u64,
    /// No block reaches past this offset.
    pub(super) limit: u64,
}

/// What a rank tells an aggregator of its part of a block.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    /// Where the block starts in the file.
    pub(super) block: u64,
    /// The part lies between these offsets of the block.
    pub(super) low: u32,
    pub(super) high: u32,
    /// How many [`Pieces`] describe it: 0 if there is no part.
    pub(super) entries: u32,
    pub(super) bytes: u32,
}

/// One rank's parts. Each table has a row for every rank, which is empty unless that has a part.
pub(super) struct Round {
    headers: Vec<Header>,
    /// Where each part starts: in `pieces`, and in the round's data.
    starts: Vec<(usize, usize)>,
    pieces: Vec<Pieces>,
    bytes: usize,
}

impl Round {
    pub(super) fn new(ranks: usize) -> Self {
        let (headers, starts) = (vec![Header::zeroed(); ranks], vec![(0, 0); ranks]);
        Self { headers, starts, pieces: Vec::new(), bytes: 0 }
    }

    pub(super) fn clear(&mut self) {
        self.headers.fill(Header::zeroed());
        self.starts.fill((0, 0));
        self.pieces.clear();
        self.bytes = 0;
    }

    /// Takes from `cursor` what lies in the round whose first block holds the offset `start`.
    pub(super) fn plan(&mut self, layout: &Layout, start: u64, cursor: &mut Cursor) {
        let Layout { aggregators, block_size, limit } = *layout;
        let (first, budget) = (start / block_size, BUDGET.max(4 * block_size as usize));
        self.clear();
        for number in first..first + aggregators.len() as u64 {
            let block = number * block_size..limit.min((number + 1) * block_size);
            let aggregator = aggregators[(number % aggregators.len() as u64) as usize].0 as usize;
            let header = &mut self.headers[aggregator];
            (header.block, header.low) = (block.start, u32::MAX);
            self.starts[aggregator] = (self.pieces.len(), self.bytes);
            while self.bytes + size_of_val(&self.pieces[..]) < budget
                && let Some(runs) = cursor.next_within(&block)
            {
                header.low = header.low.min((runs.offset - block.start) as u32);
                header.high = header.high.max((runs.end() - block.start) as u32);
                header.entries += 1;
                header.bytes += runs.bytes() as u32;
                self.bytes += runs.bytes();
                self.pieces.push(Pieces::of(runs, block.start));
            }
        }
    }

    /// The length of the round's data.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn headers(&self) -> &[Header] {
        &self.headers
    }

    /// The pieces in `aggregator`'s block, and their place in the round's data.
    pub(super) fn part(&self, aggregator: Rank) -> (&[Pieces], Range<usize>) {
        let index = aggregator.0 as usize;
        let (Header { entries, bytes, .. }, (first, start)) =
            (self.headers[index], self.starts[index]);
        (&self.pieces[first..][..entries as usize], start..start + bytes as usize)
    }
}
