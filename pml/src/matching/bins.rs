//! Slots by key, in the order in which they came.
//!
//! The slots are the links of the hash chains, so nothing is allocated or moved per entry, and
//! any one can be taken out at once.

pub(super) const NONE: u32 = u32::MAX;

pub(super) type Key = (u64, u64);

/// A place in a circular chain.
#[derive(Clone, Copy, Default)]
struct Node {
    key: Key,
    previous: u32,
    next: u32,
}

#[derive(Default)]
pub(super) struct Bins {
    /// The oldest slot of each chain. There are a power of two, and twice as many as entries.
    heads: Vec<u32>,
    nodes: Vec<Node>,
    len: usize,
}

impl Bins {
    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    fn chain_of(&self, (high, low): Key) -> usize {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let mixed = (high.wrapping_mul(ODD) ^ low).wrapping_mul(ODD);
        ((mixed ^ mixed >> 32).wrapping_mul(ODD) >> 32) as usize & self.heads.len().wrapping_sub(1)
    }

    /// The oldest slot with this key.
    #[inline(always)]
    pub(super) fn first(&self, key: Key) -> Option<u32> {
        let head = *self.heads.get(self.chain_of(key))?;
        let mut slot = head;
        loop {
            let node = self.nodes.get(slot as usize)?;
            if node.key == key {
                return Some(slot);
            }
            slot = Some(node.next).filter(|&next| next != head)?;
        }
    }

    pub(super) fn key(&self, slot: u32) -> Key {
        self.nodes[slot as usize].key
    }

    #[inline(always)]
    pub(super) fn push(&mut self, key: Key, slot: u32) {
        if slot as usize >= self.nodes.len() || 2 * self.len >= self.heads.len() {
            self.grow(slot);
        }
        self.len += 1;
        self.link(key, slot);
    }

    #[inline(always)]
    fn link(&mut self, key: Key, slot: u32) {
        let chain = self.chain_of(key);
        let head = &mut self.heads[chain];
        let (previous, next) = match self.nodes.get_mut(*head as usize) {
            Some(oldest) => {
                let newest = std::mem::replace(&mut oldest.previous, slot);
                self.nodes[newest as usize].next = slot;
                (newest, *head)
            }
            None => {
                *head = slot;
                (slot, slot)
            }
        };
        self.nodes[slot as usize] = Node { key, previous, next };
    }

    /// Takes out a slot that is in.
    #[inline(always)]
    pub(super) fn remove(&mut self, slot: u32) {
        let Node { key, previous, next } = self.nodes[slot as usize];
        let chain = self.chain_of(key);
        let head = &mut self.heads[chain];
        self.len -= 1;
        if next == slot {
            return *head = NONE;
        }
        if *head == slot {
            *head = next;
        }
        self.nodes[previous as usize].next = next;
        self.nodes[next as usize].previous = previous;
    }

    #[cold]
    fn grow(&mut self, slot: u32) {
        if slot as usize >= self.nodes.len() {
            self.nodes.resize((slot as usize + 1).next_multiple_of(64), Node::default());
        }
        if 2 * self.len < self.heads.len() {
            return;
        }
        let wider = vec![NONE; (2 * self.heads.len()).max(64)];
        // A new chain draws on one old chain only, which keeps each key's order.
        for head in std::mem::replace(&mut self.heads, wider) {
            let mut slot = head;
            while let Some(&Node { key, next, .. }) = self.nodes.get(slot as usize) {
                self.link(key, slot);
                slot = if next == head { NONE } else { next };
            }
        }
    }
}
