//! How much to pin and to queue, given the memlock limit.

use crate::datagram;
use weft_sdk::{Header, raw::MIN_FRAGMENT};

pub(crate) const HEADER: usize = size_of::<Header>();
/// The fewest buffers of each kind with which a module works.
pub(crate) const FEWEST_BUFFERS: usize = 4;
/// With fewer buffers than this the pipeline stalls, and smaller buffers are the lesser evil.
const FEW_BUFFERS: usize = 8;

/// The sizes of one module's queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    /// The largest payload of a frame.
    pub(crate) fragment: usize,
    pub(crate) receive_buffers: usize,
    pub(crate) send_buffers: usize,
    /// The depth of each peer's send queue.
    pub(crate) send_depth: usize,
    /// The most to register at once, or 0 for no zero copy.
    pub(crate) max_transfer: usize,
    /// The most of the program's memory to keep registered.
    pub(crate) cache: usize,
}

impl Plan {
    pub(crate) fn buffer_size(&self) -> usize {
        (HEADER + self.fragment).next_multiple_of(64)
    }

    /// The depth of the datagram queues.
    pub(crate) fn datagrams(&self) -> usize {
        self.receive_buffers.min(256)
    }

    /// The bytes that stay pinned.
    pub(crate) fn pinned(&self) -> usize {
        let pages = |bytes: usize| bytes.next_multiple_of(rustix::param::page_size());
        pages(self.receive_buffers * self.buffer_size())
            + pages(self.send_buffers * self.buffer_size())
            + pages(2 * self.datagrams() * datagram::BUFFER_SIZE)
    }

    /// Shrinks the plan until `modules` of them pin half of `memlock` at most, if it can. The
    /// other half is for the card's queues and the users' buffers.
    pub(crate) fn within(mut self, memlock: usize, modules: usize) -> Self {
        let halve = |count: usize, least: usize| (count / 2).max(least).min(count);
        while self.pinned() > memlock / 2 / modules {
            let least = if self.fragment > MIN_FRAGMENT { FEW_BUFFERS } else { FEWEST_BUFFERS };
            if self.receive_buffers.max(self.send_buffers) > least {
                self.receive_buffers = halve(self.receive_buffers, least);
                self.send_buffers = halve(self.send_buffers, least);
            } else if self.fragment > MIN_FRAGMENT {
                self.fragment = halve(self.fragment, MIN_FRAGMENT);
            } else {
                break;
            }
        }
        // The host keeps a few pieces registered in each direction.
        let piece = memlock / 16;
        self.max_transfer = if piece < 64 << 10 { 0 } else { self.max_transfer.min(piece) };
        self.cache = self.cache.min(memlock / 4 / modules);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WANTED: Plan = Plan {
        fragment: 16 << 10,
        receive_buffers: 512,
        send_buffers: 128,
        send_depth: 128,
        max_transfer: 1 << 20,
        cache: 1 << 30,
    };

    #[test]
    fn no_limit_changes_nothing() {
        assert_eq!(WANTED.within(usize::MAX, 2), WANTED);
    }

    #[test]
    fn the_usual_limit_costs_buffers_but_keeps_their_size_and_zero_copy() {
        let plan = WANTED.within(8 << 20, 2);
        assert!(plan.pinned() <= 2 << 20);
        assert_eq!((plan.fragment, plan.max_transfer), (WANTED.fragment, 512 << 10));
    }

    #[test]
    fn a_tiny_limit_leaves_the_smallest_plan_and_no_zero_copy() {
        let plan = WANTED.within(0, 1);
        assert_eq!(
            (plan.fragment, plan.send_buffers, plan.max_transfer),
            (MIN_FRAGMENT, FEWEST_BUFFERS, 0)
        );
    }
}
