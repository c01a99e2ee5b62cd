//! The memory that is attached to a dynamic window.

use crate::{Error, ErrorKind, Result};
use std::{
    collections::{BTreeMap, btree_map::Entry},
    ops::Range,
};

#[derive(Default)]
pub(super) struct Regions {
    /// By their starts. They do not overlap.
    ends: BTreeMap<usize, usize>,
    /// How many empty ones lie at each address, which may be within another.
    empty: BTreeMap<usize, usize>,
}

impl Regions {
    pub(super) fn attach(&mut self, Range { start, end }: Range<usize>) -> Result<()> {
        if start == end {
            *self.empty.entry(start).or_default() += 1;
        } else if self.ends.range(..end).next_back().is_some_and(|(_, &end)| end > start) {
            let cause = format_args!("the memory at {start:#x} overlaps some that is attached");
            return Err(Error::new(ErrorKind::Range, cause));
        } else {
            self.ends.insert(start, end);
        }
        Ok(())
    }

    /// Of two at one address the empty one goes first, which refuses no valid access.
    pub(super) fn detach(&mut self, start: usize) -> Result<()> {
        match self.empty.entry(start) {
            Entry::Occupied(count) if *count.get() == 1 => _ = count.remove(),
            Entry::Occupied(count) => *count.into_mut() -= 1,
            Entry::Vacant(_) if self.ends.remove(&start).is_some() => {}
            Entry::Vacant(_) => {
                let cause = format_args!("no memory is attached at {start:#x}");
                return Err(Error::new(ErrorKind::Range, cause));
            }
        }
        Ok(())
    }

    /// Regions that touch count as one.
    pub(super) fn cover(&self, mut span: Range<usize>) -> bool {
        while let Some((_, &end)) =
            self.ends.range(..=span.start).next_back().filter(|&(_, &end)| end > span.start)
        {
            span.start = end;
            if span.start >= span.end {
                return true;
            }
        }
        false
    }
}
