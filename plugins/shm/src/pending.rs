//! The events that the host is yet to be told, and the flag that sends `progress` to its slow path.

use std::collections::VecDeque;
use weft_abi::Failure;

pub(crate) enum Event {
    Connected(u32),
    Failed(u32, Failure, String),
}

#[derive(Default)]
pub(crate) struct Pending {
    events: VecDeque<Event>,
    /// Always set while there are events, so that a poll tests one byte for all pending work.
    needs_slow_path: bool,
}

impl Pending {
    #[inline(always)]
    pub(crate) fn needs_slow_path(&self) -> bool {
        self.needs_slow_path
    }

    /// Says whether there is work besides the events.
    pub(crate) fn set_other_work(&mut self, any: bool) {
        self.needs_slow_path = any || self.has_events();
    }

    pub(crate) fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub(crate) fn push(&mut self, event: Event) {
        self.events.push_back(event);
        self.needs_slow_path = true;
    }

    pub(crate) fn pop(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub(crate) fn forget(&mut self, peer: u32) {
        self.events.retain(|(Event::Connected(other) | Event::Failed(other, ..))| *other != peer);
    }
}
