//! The one descriptor that the host sleeps on, which outlasts any worker.

use rustix::event::epoll;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

pub(crate) struct WaitSet(OwnedFd);

fn explain(error: rustix::io::Errno) -> String {
    format!("making the set of descriptors to wait on: {error}")
}

impl WaitSet {
    pub(crate) fn new() -> Result<Self, String> {
        epoll::create(epoll::CreateFlags::CLOEXEC).map(Self).map_err(explain)
    }

    /// `member` leaves the set when it is closed.
    pub(crate) fn add(&self, member: impl AsFd) -> Result<(), String> {
        let data = epoll::EventData::new_u64(0);
        epoll::add(&self.0, member, data, epoll::EventFlags::IN).map_err(explain)
    }

    pub(crate) fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
