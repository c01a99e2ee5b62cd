//! How a get is cut into pieces. Both sides work that out from its length and its protocol.

use crate::{
    frame::{CopyRequest, MAX_FRAGMENT, Protocol},
    piece_queue::MAX_PIECES,
};
use std::ops::Range;

/// For single copy. Shorter pieces cost more system calls; longer ones leave one side idle at the
/// end.
const LONGEST_PIECE: usize = 512 << 10;
/// A staged piece is one block, and a piece queue can count only so many.
pub(crate) const MAX_STAGED: usize = MAX_PIECES * MAX_FRAGMENT;

pub(crate) struct Pieces {
    len: usize,
    piece: usize,
}

impl Pieces {
    pub(crate) fn of(request: &CopyRequest) -> Self {
        let len = request.len as usize;
        let piece = match request.protocol() {
            Protocol::Staged => MAX_FRAGMENT,
            Protocol::SingleCopy => {
                let pairs = len.div_ceil(2 * LONGEST_PIECE).clamp(1, MAX_PIECES / 2);
                len.div_ceil(2 * pairs).max(1).next_multiple_of(4096)
            }
        };
        Self { len, piece }
    }

    pub(crate) fn count(&self) -> usize {
        self.len.div_ceil(self.piece)
    }

    /// The bytes of some pieces, which never reach past the transfer's end.
    pub(crate) fn span(&self, pieces: Range<usize>) -> Range<usize> {
        let at = |index: usize| index.saturating_mul(self.piece).min(self.len);
        at(pieces.start)..at(pieces.end)
    }

    /// The bytes of one piece, if there is such a piece.
    pub(crate) fn get(&self, index: usize) -> Option<Range<usize>> {
        Some(self.span(index..index + 1)).filter(|bytes| !bytes.is_empty())
    }
}
