//! What all ranks' parts of an access add up to, and whether aggregating them pays.

use bytemuck::{Pod, Zeroable};
use weft_pml::{Min, Reduction};

use crate::view::Cursor;

/// From this length on, a piece is worth a system call of its own.
const LARGE: u64 = 64 << 10;

/// Pieces that fill less than one part in this many of their range are too far apart to be joined.
const SPARSE: u64 = 8;

/// The mean length of a rank's pieces is taken from this many of its first runs.
const SAMPLE: usize = 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Survey {
    start: u64,
    end: u64,
    limit: u64,
    bytes: u64,
    pieces: u64,
}

impl Survey {
    /// A read stops at `size`, which one rank knows.
    pub(super) fn of(cursor: &Cursor, size: Option<u64>) -> Self {
        let (mut sampled, mut count, bytes) = (0, 0, cursor.remaining());
        for runs in cursor.clone().take(SAMPLE) {
            (sampled, count) = (sampled + runs.bytes(), count + runs.count);
        }
        let (start, end) = cursor.bounds().map_or((u64::MAX, 0), |all| (all.start, all.end));
        Self {
            start,
            end,
            limit: size.unwrap_or(i64::MAX as u64),
            bytes: bytes as u64,
            pieces: sampled.checked_div(count).map_or(0, |mean| bytes / mean) as u64,
        }
    }

    pub(super) fn start(&self) -> u64 {
        self.start
    }

    /// The offset at which aggregators stop.
    pub(super) fn limit(&self) -> u64 {
        self.limit
    }

    pub(super) fn gains_by_aggregating(&self) -> bool {
        self.pieces > 1
            && self.bytes / self.pieces < LARGE
            && self.bytes >= (self.end - self.start) / SPARSE
    }
}

impl Reduction<Survey> for Min {
    const COMMUTATIVE: bool = true;
    const IS_PURE: bool = true;

    fn combine(left: Survey, right: Survey) -> Survey {
        Survey {
            start: left.start.min(right.start),
            end: left.end.max(right.end),
            limit: left.limit.min(right.limit),
            bytes: left.bytes.saturating_add(right.bytes),
            pieces: left.pieces.saturating_add(right.pieces),
        }
    }
}
