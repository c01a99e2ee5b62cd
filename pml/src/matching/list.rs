//! Doubly linked lists of slots, alone and in hashed bins.

use hashbrown::{HashMap, hash_map::Entry};

pub(super) const NONE: u32 = u32::MAX;

pub(super) type Key = u128;

#[derive(Clone, Copy)]
pub(super) struct Links {
    pub(super) previous: u32,
    pub(super) next: u32,
}

impl Links {
    pub(super) const LOOSE: Self = Self { previous: NONE, next: NONE };
}

/// Something that can be in several lists at once, one per lane.
pub(super) trait Linked {
    fn links(&mut self, lane: usize) -> &mut Links;
}

#[derive(Clone, Copy)]
pub(super) struct List {
    pub(super) head: u32,
    tail: u32,
}

impl Default for List {
    fn default() -> Self {
        Self { head: NONE, tail: NONE }
    }
}

impl List {
    #[inline(always)]
    pub(super) fn push(&mut self, nodes: &mut [impl Linked], lane: usize, slot: u32) {
        *nodes[slot as usize].links(lane) = Links { previous: self.tail, next: NONE };
        match nodes.get_mut(self.tail as usize) {
            Some(tail) => tail.links(lane).next = slot,
            None => self.head = slot,
        }
        self.tail = slot;
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, nodes: &mut [impl Linked], lane: usize, slot: u32) {
        let Links { previous, next } = *nodes[slot as usize].links(lane);
        match nodes.get_mut(previous as usize) {
            Some(node) => node.links(lane).next = next,
            None => self.head = next,
        }
        match nodes.get_mut(next as usize) {
            Some(node) => node.links(lane).previous = previous,
            None => self.tail = previous,
        }
    }
}

/// A list per key. No list in it is empty.
#[derive(Default)]
pub(super) struct Bins(HashMap<Key, List>);

impl Bins {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(super) fn first(&self, key: Key) -> Option<u32> {
        self.0.get(&key).map(|list| list.head)
    }

    /// Removes the first of a bin, with one look-up.
    #[inline]
    pub(super) fn pop(&mut self, key: Key, nodes: &mut [impl Linked], lane: usize) -> Option<u32> {
        let Entry::Occupied(mut bin) = self.0.entry(key) else { return None };
        let List { head, tail } = *bin.get();
        if head == tail {
            bin.remove();
        } else {
            bin.get_mut().remove(nodes, lane, head);
        }
        Some(head)
    }

    #[inline]
    pub(super) fn push(&mut self, key: Key, nodes: &mut [impl Linked], lane: usize, slot: u32) {
        self.0.entry(key).or_default().push(nodes, lane, slot);
    }

    #[inline]
    pub(super) fn remove(&mut self, key: Key, nodes: &mut [impl Linked], lane: usize, slot: u32) {
        if let Entry::Occupied(mut bin) = self.0.entry(key) {
            bin.get_mut().remove(nodes, lane, slot);
            if bin.get().head == NONE {
                bin.remove();
            }
        }
    }
}
