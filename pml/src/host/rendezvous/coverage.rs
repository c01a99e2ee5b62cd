//! Which bytes of a message have arrived. Pieces come in any order, and after a lost rail more than once.

use std::ops::Range;

#[derive(Default)]
pub(super) struct Coverage {
    /// Every byte before this has arrived.
    prefix: usize,
    /// What has arrived beyond the prefix, latest start first.
    islands: Vec<Range<usize>>,
}

impl Coverage {
    pub(super) fn clear(&mut self) {
        self.prefix = 0;
        self.islands.clear();
    }

    pub(super) fn first_missing(&self) -> usize {
        self.prefix
    }

    pub(super) fn cover(&mut self, range: Range<usize>) {
        if range.start > self.prefix {
            let position = self.islands.partition_point(|island| island.start > range.start);
            match self.islands.get_mut(position) {
                Some(before) if before.end >= range.start => before.end = before.end.max(range.end),
                _ => self.islands.insert(position, range),
            }
            return;
        }
        self.prefix = self.prefix.max(range.end);
        while let Some(island) = self.islands.pop_if(|island| island.start <= self.prefix) {
            self.prefix = self.prefix.max(island.end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Coverage;
    use proptest::{prelude::*, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_prefix_ends_at_the_first_missing_byte(pieces in prop::collection::vec((0..60usize, 0..9usize), 0..60)) {
            let (mut coverage, mut arrived) = (Coverage::default(), [false; 70]);
            for (start, len) in pieces {
                coverage.cover(start..start + len);
                arrived[start..start + len].fill(true);
                prop_assert_eq!(Some(coverage.prefix), arrived.iter().position(|&byte| !byte));
            }
        }
    }
}
