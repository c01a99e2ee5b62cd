//! The inlets, in an order that keeps polling cheap however many are idle.
//!
//! Those with recent traffic are hot, and are polled on every call. The cold ones take turns.

use crate::inlet::Inlet;

/// This many inlets stay hot even when idle.
const ALWAYS_HOT: usize = 4;
const COLD_PER_CALL: usize = 2;

#[derive(Default)]
pub(crate) struct PollSet {
    /// The hot ones come first.
    pub(crate) inlets: Vec<Inlet>,
    hot: usize,
    /// The cold inlet whose turn was last.
    turn: usize,
}

impl PollSet {
    /// The first hot inlet from `start` on that has an entry.
    #[inline(always)]
    pub(crate) fn next_ready(&self, start: usize) -> Option<usize> {
        let hot = self.inlets.get(start..self.hot)?;
        hot.iter().position(|inlet| inlet.ring.has_entry()).map(|index| start + index)
    }

    pub(crate) fn hot(&self) -> &[Inlet] {
        &self.inlets[..self.hot]
    }

    #[inline(always)]
    pub(crate) fn has_cold(&self) -> bool {
        self.hot < self.inlets.len()
    }

    /// Gives a few cold inlets their turn. Traffic on one is a reason to look at all.
    pub(crate) fn sample_cold(&mut self) {
        for _ in 0..COLD_PER_CALL {
            let next = self.turn + 1;
            self.turn = if (self.hot..self.inlets.len()).contains(&next) { next } else { self.hot };
            if self.inlets.get(self.turn).is_some_and(|inlet| inlet.ring.has_entry()) {
                return self.heat_ready();
            }
        }
    }

    /// Makes hot every inlet that has an entry.
    pub(crate) fn heat_ready(&mut self) {
        for index in self.hot..self.inlets.len() {
            if self.inlets[index].ring.has_entry() {
                self.inlets.swap(index, self.hot);
                self.hot += 1;
            }
        }
    }

    /// Makes cold the inlets that have had no frame since the last call.
    pub(crate) fn cool_idle(&mut self) {
        for index in (0..self.hot).rev() {
            let inlet = &mut self.inlets[index];
            let idle = std::mem::replace(&mut inlet.frames_seen, inlet.frames) == inlet.frames;
            if idle && self.hot > ALWAYS_HOT {
                self.hot -= 1;
                self.inlets.swap(index, self.hot);
            }
        }
    }

    pub(crate) fn insert(&mut self, inlet: Inlet) {
        self.inlets.insert(self.hot, inlet);
        self.hot += 1;
    }

    pub(crate) fn find(&self, peer: u32) -> Option<usize> {
        self.inlets.iter().position(|inlet| inlet.peer == peer)
    }

    pub(crate) fn remove(&mut self, peer: u32) -> Option<Inlet> {
        let index = self.find(peer)?;
        self.hot -= usize::from(index < self.hot);
        Some(self.inlets.remove(index))
    }
}
