//! The one descriptor that the host sleeps on, and what can make it readable.

use rustix::{
    event::{Timespec, epoll},
    fd::{AsFd, AsRawFd, OwnedFd, RawFd},
    io::Result,
};
use std::{mem::MaybeUninit, sync::Arc};

#[derive(Clone, Copy)]
pub(crate) enum Source {
    Listener,
    Doorbell,
    /// The end of this rank's process.
    Exit(u32),
}

impl Source {
    const LISTENER: u64 = u64::MAX;
    const DOORBELL: u64 = u64::MAX - 1;

    fn key(self) -> u64 {
        match self {
            Self::Listener => Self::LISTENER,
            Self::Doorbell => Self::DOORBELL,
            Self::Exit(rank) => rank.into(),
        }
    }

    fn of(key: u64) -> Self {
        match key {
            Self::LISTENER => Self::Listener,
            Self::DOORBELL => Self::Doorbell,
            rank => Self::Exit(rank as u32),
        }
    }
}

/// An epoll instance, which its clones share.
#[derive(Clone)]
pub(crate) struct Poller(Arc<OwnedFd>);

impl Poller {
    pub(crate) fn new() -> Result<Self> {
        epoll::create(epoll::CreateFlags::CLOEXEC).map(|epoll| Self(Arc::new(epoll)))
    }

    pub(crate) fn wait_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Reports `source` while `fd` is readable.
    pub(crate) fn watch(&self, fd: impl AsFd, source: Source) -> Result<()> {
        epoll::add(&self.0, fd, epoll::EventData::new_u64(source.key()), epoll::EventFlags::IN)
    }

    /// Closes `fd`. Closing alone would leave it watched while a forked child holds a copy.
    pub(crate) fn unwatch(&self, fd: OwnedFd) {
        let _ = epoll::delete(&self.0, fd);
    }

    /// Visits the sources that are ready, without waiting.
    pub(crate) fn for_each_ready(&self, mut visit: impl FnMut(Source)) {
        let mut events = [MaybeUninit::uninit(); 64];
        let ready = epoll::wait(&self.0, &mut events, Some(&Timespec::default()));
        for event in ready.iter().flat_map(|(ready, _)| ready.iter()) {
            visit(Source::of(event.data.u64()));
        }
    }
}
