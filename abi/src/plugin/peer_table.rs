use std::alloc::{Layout, alloc_zeroed, handle_alloc_error};

/// Endpoints by rank. A peer that is not talked to costs at most one pointer, and mostly nothing.
pub struct PeerTable<T> {
    slots: Vec<Option<Box<T>>>,
}

impl<T> Default for PeerTable<T> {
    fn default() -> Self {
        Self { slots: Vec::new() }
    }
}

impl<T> PeerTable<T> {
    /// The entry of `rank`.
    #[inline]
    pub fn get(&self, rank: u32) -> Option<&T> {
        self.slots.get(rank as usize)?.as_deref()
    }

    /// The entry of `rank`.
    #[inline]
    pub fn get_mut(&mut self, rank: u32) -> Option<&mut T> {
        self.slots.get_mut(rank as usize)?.as_deref_mut()
    }

    /// The entry of `rank`, made if there is none. Check a rank from a peer against the job's
    /// size first: the table grows to hold it.
    #[inline]
    pub fn get_or_insert_with(&mut self, rank: u32, make: impl FnOnce() -> T) -> &mut T {
        if self.get(rank).is_none() {
            self.insert(rank as usize, make);
        }
        self.get_mut(rank).expect("it is there now")
    }

    #[cold]
    fn insert(&mut self, index: usize, make: impl FnOnce() -> T) {
        if index >= self.slots.len() {
            let old = std::mem::replace(&mut self.slots, vacant((index + 1).next_power_of_two()));
            for (index, entry) in old.into_iter().enumerate().filter(|(_, it)| it.is_some()) {
                self.slots[index] = entry;
            }
        }
        self.slots[index] = Some(Box::new(make()));
    }

    /// Takes the entry of `rank` out.
    pub fn remove(&mut self, rank: u32) -> Option<Box<T>> {
        self.slots.get_mut(rank as usize)?.take()
    }

    /// Every entry with its rank. This takes time by the highest rank, so keep it off hot paths.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..).zip(&self.slots).filter_map(|(rank, slot)| Some((rank, slot.as_deref()?)))
    }
}

/// Nothing is written, so the pages of a large job's other ranks are never backed.
fn vacant<T>(len: usize) -> Vec<Option<Box<T>>> {
    let layout = Layout::array::<Option<Box<T>>>(len.max(1)).expect("a rank has 32 bits");
    // SAFETY: the layout is a vector's and is not empty, and zeros are `None` for a box.
    unsafe {
        let slots = alloc_zeroed(layout);
        if slots.is_null() {
            handle_alloc_error(layout);
        }
        Vec::from_raw_parts(slots.cast(), len, len.max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_high_rank_keeps_the_others_and_backs_no_table_up_to_it() {
        let resident_pages = || {
            let figures = std::fs::read_to_string("/proc/self/statm").unwrap();
            figures.split(' ').nth(1).unwrap().parse::<usize>().unwrap()
        };
        let (mut table, ranks, before) =
            (PeerTable::default(), [0, 5, 20_000_000], resident_pages());
        ranks.into_iter().for_each(|rank| _ = table.get_or_insert_with(rank, || rank));
        assert!(resident_pages() < before + 4000);
        assert!(ranks.iter().all(|rank| table.get(*rank) == Some(rank)) && table.get(4).is_none());
    }
}
