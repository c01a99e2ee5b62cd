use super::{
    FORMS,
    bins::{Bins, Key, NONE},
    form_of, key_in_form, key_of,
};
use crate::envelope::Envelope;

/// The index by sender and sequence number, which serves cancel. The forms come before it.
const BY_SEQUENCE: usize = FORMS;
const INDEXES: usize = FORMS + 1;

/// A message's neighbours in order of arrival. In a vacant slot, `next` is the next vacant one.
#[derive(Clone, Copy)]
struct Link {
    previous: u32,
    next: u32,
}

struct Node<T> {
    envelope: Envelope,
    sequence: u64,
    peer: u32,
    /// A bit per index that has passed over it, and per index that then put it in a bin.
    passed: u8,
    binned: u8,
    message: Option<T>,
}

impl<T> Node<T> {
    #[inline(always)]
    fn key(&self, index: usize) -> Option<Key> {
        if index == BY_SEQUENCE {
            Some((self.peer.into(), self.sequence))
        } else {
            key_in_form(&self.envelope, index)
        }
    }
}

/// Messages that wait for a receive.
pub(crate) struct Unexpected<T> {
    nodes: Vec<Node<T>>,
    /// Apart from the nodes, so that those of a long queue stay in the cache.
    links: Vec<Link>,
    vacant: u32,
    oldest: u32,
    newest: u32,
    bins: [Bins; INDEXES],
    /// Per index, the latest message that it has passed over, as it has all earlier ones.
    last_passed: [u32; INDEXES],
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            links: Vec::new(),
            vacant: NONE,
            oldest: NONE,
            newest: NONE,
            bins: Default::default(),
            last_passed: [NONE; INDEXES],
        }
    }
}

impl<T> Unexpected<T> {
    /// The memory that one message takes, before it is indexed.
    pub(crate) const NODE_SIZE: usize = size_of::<Node<T>>() + size_of::<Link>();

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.oldest == NONE
    }

    #[inline(always)]
    pub(crate) fn push(
        &mut self,
        envelope: Envelope,
        peer: u32,
        sequence: u64,
        message: T,
    ) -> &mut T {
        if self.vacant == NONE {
            self.grow();
        }
        let slot = self.vacant;
        let previous = std::mem::replace(&mut self.newest, slot);
        match self.links.get_mut(previous as usize) {
            Some(link) => link.next = slot,
            None => self.oldest = slot,
        }
        let link = Link { previous, next: NONE };
        self.vacant = std::mem::replace(&mut self.links[slot as usize], link).next;
        let node = &mut self.nodes[slot as usize];
        (node.envelope, node.sequence, node.peer) = (envelope, sequence, peer);
        (node.passed, node.binned) = (0, 0);
        node.message.insert(message)
    }

    #[cold]
    fn grow(&mut self) {
        let slots = self.nodes.len() as u32..self.nodes.len() as u32 + 16;
        self.vacant = slots.start;
        let next = (slots.start + 1..slots.end).chain([NONE]);
        self.links.extend(next.map(|next| Link { previous: NONE, next }));
        self.nodes.extend(slots.map(|_| Node {
            envelope: Envelope::EMPTY,
            sequence: 0,
            peer: 0,
            passed: 0,
            binned: 0,
            message: None,
        }));
    }

    /// The slot of the earliest message that `pattern` takes.
    #[inline(always)]
    pub(crate) fn find(&mut self, pattern: &Envelope) -> Option<u32> {
        if pattern.takes(&self.nodes.get(self.oldest as usize)?.envelope) {
            return Some(self.oldest);
        }
        self.search(form_of(pattern), key_of(pattern))
    }

    /// The slot of message number `sequence` from `peer`.
    pub(crate) fn find_sent(&mut self, peer: u32, sequence: u64) -> Option<u32> {
        self.search(BY_SEQUENCE, (peer.into(), sequence))
    }

    /// The envelope, the sender and the message in a slot that was just found.
    #[inline(always)]
    pub(crate) fn get(&self, slot: u32) -> (Envelope, u32, &T) {
        let node = &self.nodes[slot as usize];
        (node.envelope, node.peer, node.message.as_ref().expect("the slot was just found"))
    }

    /// As [`get`](Self::get), to change the message.
    #[inline(always)]
    pub(crate) fn get_mut(&mut self, slot: u32) -> (Envelope, u32, &mut T) {
        let node = &mut self.nodes[slot as usize];
        (node.envelope, node.peer, node.message.as_mut().expect("the slot was just found"))
    }

    /// Takes out what [`get`](Self::get) shows.
    #[inline(always)]
    pub(crate) fn remove(&mut self, slot: u32) -> (Envelope, u32, T) {
        self.discard(slot);
        let node = &mut self.nodes[slot as usize];
        (node.envelope, node.peer, node.message.take().expect("the slot was just found"))
    }

    /// Takes a message out of the queue. It is dropped when its slot is used again.
    #[inline(always)]
    pub(crate) fn discard(&mut self, slot: u32) {
        let Node { mut passed, binned, .. } = self.nodes[slot as usize];
        let link = &mut self.links[slot as usize];
        let Link { previous, next } = *link;
        link.next = std::mem::replace(&mut self.vacant, slot);
        while passed != 0 {
            let index = passed.trailing_zeros() as usize;
            passed &= passed - 1;
            if binned & 1 << index != 0 {
                self.bins[index].remove(slot);
            }
            if self.last_passed[index] == slot {
                self.last_passed[index] = previous;
            }
        }
        match self.links.get_mut(previous as usize) {
            Some(link) => link.next = next,
            None => self.oldest = next,
        }
        match self.links.get_mut(next as usize) {
            Some(link) => link.previous = previous,
            None => self.newest = previous,
        }
    }

    /// Every message, in order of arrival.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Envelope, u32, &T)> {
        self.slots().map(|slot| self.get(slot))
    }

    /// Their slots.
    pub(crate) fn slots(&self) -> impl Iterator<Item = u32> {
        let next = |&slot: &u32| self.links.get(slot as usize).map(|link| link.next);
        std::iter::successors(Some(self.oldest), next).take_while(|&slot| slot != NONE)
    }

    #[inline(always)]
    fn search(&mut self, index: usize, wanted: Key) -> Option<u32> {
        self.bins[index].first(wanted).or_else(|| self.search_on(index, wanted))
    }

    /// Searches the messages that the index has not passed over yet.
    #[inline(never)]
    fn search_on(&mut self, index: usize, wanted: Key) -> Option<u32> {
        let (last_passed, bins) = (&mut self.last_passed[index], &mut self.bins[index]);
        let mut slot = self.links.get(*last_passed as usize).map_or(self.oldest, |last| last.next);
        loop {
            let node = self.nodes.get_mut(slot as usize)?;
            match node.key(index) {
                Some(key) if key == wanted => return Some(slot),
                Some(key) => {
                    node.binned |= 1 << index;
                    bins.push(key, slot);
                }
                None => {}
            }
            node.passed |= 1 << index;
            (*last_passed, slot) = (slot, self.links[slot as usize].next);
        }
    }
}
