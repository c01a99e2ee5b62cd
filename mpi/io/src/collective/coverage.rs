//! Which bytes of a block have been given, in any order: a bit for each.

use std::ops::Range;

const WORD: usize = u64::BITS as usize;

#[derive(Default)]
pub(super) struct Coverage(Vec<u64>);

impl Coverage {
    /// Starts again, with none of `len` bytes.
    pub(super) fn reset(&mut self, len: usize) {
        self.0.clear();
        // A spare word, so that every range ends at a clear bit.
        self.0.resize(len / WORD + 1, 0);
    }

    #[inline]
    pub(super) fn add(&mut self, bytes: Range<usize>) {
        let (first, last) = (bytes.start / WORD, bytes.end / WORD);
        let (from_start, before_end) = (!0 << (bytes.start % WORD), !(!0 << (bytes.end % WORD)));
        if first == last {
            self.0[first] |= from_start & before_end;
            return;
        }
        self.0[first] |= from_start;
        self.0[first + 1..last].fill(!0);
        self.0[last] |= before_end;
    }

    /// The first byte from `start` on that has been given, or that has not.
    fn find(&self, start: usize, is_given: bool) -> Option<usize> {
        let flip = if is_given { 0 } else { !0 };
        let (mut index, mut mask) = (start / WORD, !0 << (start % WORD));
        loop {
            match (self.0.get(index)? ^ flip) & mask {
                0 => (index, mask) = (index + 1, !0),
                bits => return Some(index * WORD + bits.trailing_zeros() as usize),
            }
        }
    }

    /// The longest ranges that have been given, in order.
    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = self.find(end, true)?;
            end = self.find(start, false)?;
            Some(start..end)
        })
    }
}
