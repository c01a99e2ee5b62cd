//! Receives or messages in their order, for the matching that the provider leaves to us.

use std::collections::{BTreeMap, BTreeSet};

/// An entry's place in the order.
pub(super) type Place = u64;

/// Each entry has match bits, and a mask of those that count.
pub(super) struct Queue<T> {
    entries: BTreeMap<Place, (u64, u64, T)>,
    /// The entries in which every bit counts, by their bits.
    exact: BTreeSet<(u64, Place)>,
    wildcards: BTreeSet<Place>,
    next: Place,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self {
            entries: BTreeMap::new(),
            exact: BTreeSet::new(),
            wildcards: BTreeSet::new(),
            next: 0,
        }
    }
}

impl<T> Queue<T> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn push(&mut self, bits: u64, mask: u64, entry: T) {
        self.next += 1;
        self.entries.insert(self.next, (bits, mask, entry));
        match mask {
            u64::MAX => self.exact.insert((bits, self.next)),
            _ => self.wildcards.insert(self.next),
        };
    }

    /// The earliest entry that agrees in every bit that counts for both.
    pub(super) fn find(&self, bits: u64, mask: u64) -> Option<Place> {
        let agrees = |entry: &(u64, u64, T)| (entry.0 ^ bits) & entry.1 & mask == 0;
        if mask != u64::MAX {
            return self.entries.iter().find(|(_, entry)| agrees(entry)).map(|(&place, _)| place);
        }
        let exact =
            self.exact.range((bits, 0)..=(bits, Place::MAX)).next().map(|&(_, place)| place);
        let mut earlier = self.wildcards.range(..exact.unwrap_or(Place::MAX)).copied();
        earlier.find(|place| agrees(&self.entries[place])).or(exact)
    }

    pub(super) fn first(&self) -> Option<(Place, &T)> {
        self.entries.first_key_value().map(|(&place, (.., entry))| (place, entry))
    }

    pub(super) fn position(&self, wanted: impl Fn(&T) -> bool) -> Option<Place> {
        self.entries.iter().find(|(_, (.., entry))| wanted(entry)).map(|(&place, _)| place)
    }

    pub(super) fn get(&self, place: Place) -> &T {
        &self.entries[&place].2
    }

    pub(super) fn remove(&mut self, place: Place) -> T {
        let (bits, _, entry) = self.entries.remove(&place).expect("the place was just found");
        self.exact.remove(&(bits, place));
        self.wildcards.remove(&place);
        entry
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_search_finds_what_it_would_in_a_plain_list(
            steps in prop::collection::vec((any::<bool>(), 0..4u64, prop::sample::select(vec![u64::MAX, u64::MAX, 1, 2, 0])), 0..200),
        ) {
            let (mut queue, mut list) = (Queue::default(), Vec::new());
            for (number, (pushes, bits, mask)) in steps.into_iter().enumerate() {
                if pushes {
                    queue.push(bits, mask, number);
                    list.push((bits, mask, number));
                } else {
                    let expected = list.iter().position(|it| (it.0 ^ bits) & it.1 & mask == 0).map(|at| list.remove(at).2);
                    prop_assert_eq!(queue.find(bits, mask).map(|place| queue.remove(place)), expected);
                }
            }
        }
    }
}
