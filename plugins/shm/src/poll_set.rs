//! The receive queues, in an order that keeps polling cheap however many are idle.
//!
//! Those with recent traffic are hot, and are polled on every call. The cold ones take turns.

use crate::recv_queue::RecvQueue;
use std::ops::{Index, IndexMut};

/// This many queues stay hot even when idle.
const ALWAYS_HOT: usize = 4;
const COLD_PER_CALL: usize = 2;

#[derive(Default)]
pub(crate) struct PollSet {
    /// The hot ones come first.
    queues: Vec<RecvQueue>,
    hot: usize,
    /// The cold queue whose turn was last.
    turn: usize,
    frames_of_closed: u64,
    /// The rings' sleep flags are up. They stay up until a frame comes.
    armed: bool,
}

impl PollSet {
    /// The first hot queue from `start` on that has an entry.
    #[inline(always)]
    pub(crate) fn next_ready(&self, start: usize) -> Option<usize> {
        let hot = self.queues.get(start..self.hot)?;
        hot.iter().position(|queue| queue.ring().has_entry()).map(|index| start + index)
    }

    /// The peers that have a queue.
    pub(crate) fn peers(&self) -> impl ExactSizeIterator<Item = u32> {
        self.queues.iter().map(RecvQueue::peer)
    }

    pub(crate) fn hot(&self) -> &[RecvQueue] {
        &self.queues[..self.hot]
    }

    #[inline(always)]
    pub(crate) fn has_cold(&self) -> bool {
        self.hot < self.queues.len()
    }

    /// Gives a few cold queues their turn. Traffic on one is a reason to look at all.
    pub(crate) fn sample_cold(&mut self) {
        for _ in 0..COLD_PER_CALL {
            let next = self.turn + 1;
            self.turn = if (self.hot..self.queues.len()).contains(&next) { next } else { self.hot };
            if self.queues.get(self.turn).is_some_and(|queue| queue.ring().has_entry()) {
                return self.promote_ready();
            }
        }
    }

    /// Makes hot every queue that has an entry.
    pub(crate) fn promote_ready(&mut self) {
        for index in self.hot..self.queues.len() {
            if self.queues[index].ring().has_entry() {
                self.queues.swap(index, self.hot);
                self.hot += 1;
            }
        }
    }

    /// Makes cold the queues that have had no frame since the last call.
    pub(crate) fn demote_idle(&mut self) {
        for index in (0..self.hot).rev() {
            if self.queues[index].was_idle() && self.hot > ALWAYS_HOT {
                self.hot -= 1;
                self.queues.swap(index, self.hot);
            }
        }
    }

    pub(crate) fn insert(&mut self, queue: RecvQueue) {
        self.queues.insert(self.hot, queue);
        self.hot += 1;
    }

    pub(crate) fn find(&self, peer: u32) -> Option<usize> {
        self.queues.iter().position(|queue| queue.peer() == peer)
    }

    pub(crate) fn get(&self, peer: u32) -> Option<&RecvQueue> {
        self.find(peer).map(|index| &self[index])
    }

    /// Drops the queue from `peer`, and marks its ring as closed.
    pub(crate) fn close(&mut self, peer: u32) {
        let Some(index) = self.find(peer) else { return };
        self.hot -= usize::from(index < self.hot);
        let queue = self.queues.remove(index);
        queue.ring().segment().close();
        self.frames_of_closed += queue.frames();
    }

    pub(crate) fn clear(&mut self) {
        *self = Self { frames_of_closed: self.frames_received(), ..Self::default() };
    }

    /// The peers that have closed their rings.
    pub(crate) fn disconnected(&self) -> impl Iterator<Item = u32> {
        self.queues.iter().filter(|queue| queue.ring().segment().is_closed()).map(RecvQueue::peer)
    }

    pub(crate) fn frames_received(&self) -> u64 {
        self.frames_of_closed + self.queues.iter().map(RecvQueue::frames).sum::<u64>()
    }

    /// Raises every ring's sleep flag, and returns whether any was down.
    pub(crate) fn arm(&mut self) -> bool {
        self.armed = true;
        self.queues.iter().fold(false, |any, queue| any | queue.ring().request_wakeup())
    }

    /// Lowers the sleep flags, if they are up.
    #[inline(always)]
    pub(crate) fn disarm(&mut self) {
        if self.armed {
            self.lower_flags();
        }
    }

    #[cold]
    fn lower_flags(&mut self) {
        self.armed = false;
        self.queues.iter().for_each(|queue| queue.ring().cancel_wakeup());
    }
}

impl Index<usize> for PollSet {
    type Output = RecvQueue;

    #[inline(always)]
    fn index(&self, index: usize) -> &RecvQueue {
        &self.queues[index]
    }
}

impl IndexMut<usize> for PollSet {
    #[inline(always)]
    fn index_mut(&mut self, index: usize) -> &mut RecvQueue {
        &mut self.queues[index]
    }
}
