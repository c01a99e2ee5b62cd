//! A queue that is always one slice, and whose push is a single store.

pub(super) struct Fifo<T> {
    entries: Vec<T>,
    /// The entries before this one have been removed.
    first: usize,
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), first: 0 }
    }
}

impl<T: Copy> Fifo<T> {
    /// The entries, oldest first.
    #[inline(always)]
    pub(super) fn as_slice(&self) -> &[T] {
        self.entries.get(self.first..).unwrap_or_default()
    }

    #[inline(always)]
    pub(super) fn front(&self) -> Option<T> {
        self.entries.get(self.first).copied()
    }

    /// Whether `push` would need neither an allocation nor a move.
    #[inline(always)]
    pub(super) fn has_room(&self) -> bool {
        self.entries.len() != self.entries.capacity()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, entry: T) {
        if !self.has_room() {
            self.make_room();
        }
        let len = self.entries.len();
        // SAFETY: there is room for one more, which is written.
        unsafe {
            self.entries.as_mut_ptr().add(len).write(entry);
            self.entries.set_len(len + 1);
        }
    }

    /// Room for as many again keeps such moves rare.
    #[cold]
    fn make_room(&mut self) {
        self.entries.drain(..std::mem::take(&mut self.first));
        self.entries.reserve(self.entries.len() + 1);
    }

    /// Removes the oldest `count` entries, which must be there.
    #[inline(always)]
    pub(super) fn advance(&mut self, count: usize) {
        self.first += count;
        self.rewind_if_empty();
    }

    pub(super) fn pop_front(&mut self) -> Option<T> {
        self.front().inspect(|_| self.advance(1))
    }

    /// Removes the newest entry, which must be there.
    pub(super) fn pop_back(&mut self) {
        self.entries.pop();
        self.rewind_if_empty();
    }

    #[inline(always)]
    fn rewind_if_empty(&mut self) {
        if self.first == self.entries.len() {
            self.first = 0;
            self.entries.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_queue_that_is_never_empty_keeps_its_order_and_stays_small() {
        let mut queue = super::Fifo::default();
        for number in 0..10_000 {
            queue.push(number);
            if number >= 5 {
                assert_eq!(queue.pop_front(), Some(number - 5));
            }
        }
        assert_eq!(queue.as_slice(), [9995, 9996, 9997, 9998, 9999]);
        assert!(queue.entries.capacity() <= 32);
    }
}
