use super::{
    FORMS, form_of, key_in_form, key_of,
    list::{Bins, Linked, Links, List},
};
use crate::envelope::Envelope;

#[derive(Clone)]
struct Node {
    pattern: Envelope,
    links: Links,
    /// Its turn among the receives in bins, or 0 while it is fresh.
    turn: u64,
}

impl Linked for Node {
    #[inline(always)]
    fn links(&mut self, _: usize) -> &mut Links {
        &mut self.links
    }
}

/// Receives that wait for a message, each named by its request's slot.
#[derive(Default)]
pub(crate) struct Posted {
    nodes: Vec<Node>,
    /// Those that no message has passed over. All of them are younger than any in a bin.
    fresh: List,
    bins: Bins,
    binned_by_form: [u32; FORMS],
    turns: u64,
}

impl Posted {
    /// Whether `push` would need no allocation.
    #[inline(always)]
    pub(crate) fn has_room_for(&self, slot: u32) -> bool {
        (slot as usize) < self.nodes.len()
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, slot: u32, pattern: Envelope) {
        if !self.has_room_for(slot) {
            self.grow(slot);
        }
        let node = &mut self.nodes[slot as usize];
        (node.pattern, node.turn) = (pattern, 0);
        self.fresh.push(&mut self.nodes, 0, slot);
    }

    /// Removes the earliest receive that takes `message`.
    #[inline(always)]
    pub(crate) fn take(&mut self, message: &Envelope) -> Option<u32> {
        let head = self.fresh.head;
        if self.bins.is_empty() && self.nodes.get(head as usize)?.pattern.takes(message) {
            self.fresh.remove(&mut self.nodes, 0, head);
            return Some(head);
        }
        self.search(message)
    }

    /// Removes a receive that is posted.
    pub(crate) fn remove(&mut self, slot: u32) {
        let Node { pattern, turn, .. } = self.nodes[slot as usize];
        if turn == 0 {
            self.fresh.remove(&mut self.nodes, 0, slot);
        } else {
            self.binned_by_form[form_of(&pattern)] -= 1;
            self.bins.remove(key_of(&pattern), &mut self.nodes, 0, slot);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bins.is_empty() && self.nodes.get(self.fresh.head as usize).is_none()
    }

    #[inline(never)]
    fn search(&mut self, message: &Envelope) -> Option<u32> {
        if let Some(slot) = self.take_binned(message) {
            return Some(slot);
        }
        loop {
            let slot = self.fresh.head;
            let pattern = self.nodes.get(slot as usize)?.pattern;
            self.fresh.remove(&mut self.nodes, 0, slot);
            if pattern.takes(message) {
                return Some(slot);
            }
            self.turns += 1;
            self.nodes[slot as usize].turn = self.turns;
            self.binned_by_form[form_of(&pattern)] += 1;
            self.bins.push(key_of(&pattern), &mut self.nodes, 0, slot);
        }
    }

    #[inline(always)]
    fn take_binned(&mut self, message: &Envelope) -> Option<u32> {
        let mut in_use = (0..FORMS).filter(|&form| self.binned_by_form[form] != 0);
        let mut form = in_use.next()?;
        // With one form in use, as is usual, there is nothing to compare.
        if in_use.clone().next().is_some() {
            let turn = |form| {
                Some((
                    self.nodes[self.bins.first(key_in_form(message, form)?)? as usize].turn,
                    form,
                ))
            };
            form = in_use.chain([form]).filter_map(turn).min()?.1;
        }
        let slot = self.bins.pop(key_in_form(message, form)?, &mut self.nodes, 0)?;
        self.binned_by_form[form] -= 1;
        Some(slot)
    }

    #[cold]
    fn grow(&mut self, slot: u32) {
        let unused = Node { pattern: Envelope::EMPTY, links: Links::LOOSE, turn: 0 };
        self.nodes.resize(slot as usize + 1, unused);
    }
}
