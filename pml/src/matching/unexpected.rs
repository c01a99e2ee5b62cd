use super::{
    FORMS, form_of, key_in_form, key_of,
    list::{Bins, Key, Linked, Links, List, NONE},
};
use crate::envelope::Envelope;

/// The index by sender and sequence number, which serves cancel. The forms come before it.
const BY_SEQUENCE: usize = FORMS;
const INDEXES: usize = FORMS + 1;
/// The lane of the list in order of arrival.
const ARRIVALS: usize = INDEXES;

struct Node<T> {
    envelope: Envelope,
    sequence: u64,
    peer: u32,
    /// A bit per index that has passed over it.
    passed: u8,
    links: [Links; INDEXES + 1],
    message: Option<T>,
}

impl<T> Node<T> {
    #[inline]
    fn key(&self, index: usize) -> Option<Key> {
        if index == BY_SEQUENCE {
            Some(sequence_key(self.peer, self.sequence))
        } else {
            key_in_form(&self.envelope, index)
        }
    }
}

impl<T> Linked for Node<T> {
    #[inline(always)]
    fn links(&mut self, lane: usize) -> &mut Links {
        &mut self.links[lane]
    }
}

fn sequence_key(peer: u32, sequence: u64) -> Key {
    u128::from(peer) << 64 | u128::from(sequence)
}

/// Messages that wait for a receive.
pub(crate) struct Unexpected<T> {
    nodes: Vec<Node<T>>,
    vacant: Vec<u32>,
    arrivals: List,
    bins: [Bins; INDEXES],
    /// Per index, the latest message that it has passed over, as it has all earlier ones.
    last_passed: [u32; INDEXES],
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            vacant: Vec::new(),
            arrivals: List::default(),
            bins: Default::default(),
            last_passed: [NONE; INDEXES],
        }
    }
}

impl<T> Unexpected<T> {
    /// The memory that one message takes, before it is indexed.
    pub(crate) const NODE_SIZE: usize = size_of::<Node<T>>();

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.arrivals.head == NONE
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, envelope: Envelope, peer: u32, sequence: u64, message: T) {
        let node = Node {
            envelope,
            sequence,
            peer,
            passed: 0,
            links: [Links::LOOSE; INDEXES + 1],
            message: Some(message),
        };
        let slot = match self.vacant.pop() {
            Some(slot) => {
                self.nodes[slot as usize] = node;
                slot
            }
            None => {
                self.nodes.push(node);
                self.nodes.len() as u32 - 1
            }
        };
        self.arrivals.push(&mut self.nodes, ARRIVALS, slot);
    }

    /// The slot of the earliest message that `pattern` takes.
    #[inline]
    pub(crate) fn find(&mut self, pattern: &Envelope) -> Option<u32> {
        let head = self.arrivals.head;
        if pattern.takes(&self.nodes.get(head as usize)?.envelope) {
            return Some(head);
        }
        self.search(form_of(pattern), key_of(pattern))
    }

    /// The slot of message number `sequence` from `peer`.
    pub(crate) fn find_sent(&mut self, peer: u32, sequence: u64) -> Option<u32> {
        self.search(BY_SEQUENCE, sequence_key(peer, sequence))
    }

    /// The envelope, the sender and the message in a slot that was just found.
    pub(crate) fn get(&self, slot: u32) -> (Envelope, u32, &T) {
        let node = &self.nodes[slot as usize];
        (node.envelope, node.peer, node.message.as_ref().expect("the slot was just found"))
    }

    /// Takes out what [`get`](Self::get) shows.
    #[inline(always)]
    pub(crate) fn remove(&mut self, slot: u32) -> (Envelope, u32, T) {
        let node = &self.nodes[slot as usize];
        let (previous, mut passed) = (node.links[ARRIVALS].previous, node.passed);
        while passed != 0 {
            let index = passed.trailing_zeros() as usize;
            passed &= passed - 1;
            if let Some(key) = self.nodes[slot as usize].key(index) {
                self.bins[index].remove(key, &mut self.nodes, index, slot);
            }
            if self.last_passed[index] == slot {
                self.last_passed[index] = previous;
            }
        }
        self.arrivals.remove(&mut self.nodes, ARRIVALS, slot);
        self.vacant.push(slot);
        let node = &mut self.nodes[slot as usize];
        (node.envelope, node.peer, node.message.take().expect("the slot was just found"))
    }

    /// Every message, in order of arrival.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Envelope, u32, &T)> {
        let next =
            |&slot: &u32| self.nodes.get(slot as usize).map(|node| node.links[ARRIVALS].next);
        std::iter::successors(Some(self.arrivals.head), next)
            .take_while(|&slot| slot != NONE)
            .map(|slot| self.get(slot))
    }

    fn search(&mut self, index: usize, wanted: Key) -> Option<u32> {
        if let Some(slot) = self.bins[index].first(wanted) {
            return Some(slot);
        }
        loop {
            let last = self.nodes.get(self.last_passed[index] as usize);
            let slot = last.map_or(self.arrivals.head, |last| last.links[ARRIVALS].next);
            let node = self.nodes.get_mut(slot as usize)?;
            let key = node.key(index);
            if key == Some(wanted) {
                return Some(slot);
            }
            node.passed |= 1 << index;
            self.last_passed[index] = slot;
            if let Some(key) = key {
                self.bins[index].push(key, &mut self.nodes, index, slot);
            }
        }
    }
}
