/// Endpoints by rank. A peer that is not talked to costs at most one pointer.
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
            self.slots.resize_with(index + 1, || None);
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
