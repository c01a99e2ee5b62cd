//! What ends the host's sleep: descriptors and deadlines.

use rustix::{
    event::epoll::{self, EventData, EventFlags},
    io::Result,
};
use std::{
    collections::BTreeSet,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
    sync::Arc,
    time::Instant,
};

/// The most events taken at once.
const BATCH: usize = 64;

/// Descriptors under keys of your choice. It is readable when one of them is ready, and so serves
/// as a module's `wait_fd`. Its clones share it.
#[derive(Clone)]
pub struct PollSet(Arc<OwnedFd>);

/// What a descriptor is watched for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    /// It is not in the set.
    Nothing,
    /// Being readable.
    Input,
    /// Being readable or writable.
    InputAndRoom,
}

/// A descriptor that remembers what it is watched for, so that asking again costs no system call.
pub struct Watched<F> {
    /// The descriptor.
    pub fd: F,
    interest: Interest,
}

impl<F> Watched<F> {
    /// One that is in no set yet.
    pub fn new(fd: F) -> Self {
        Self { fd, interest: Interest::Nothing }
    }
}

impl PollSet {
    /// An empty set.
    pub fn new() -> Result<Self> {
        epoll::create(epoll::CreateFlags::CLOEXEC).map(|fd| Self(Arc::new(fd)))
    }

    /// For [`Description::wait_fd`](crate::Description::wait_fd).
    pub fn wait_fd(&self) -> Option<RawFd> {
        Some(self.0.as_raw_fd())
    }

    /// Reports `key` while `fd` is readable.
    pub fn add(&self, fd: impl AsFd, key: u64) -> Result<()> {
        epoll::add(&self.0, fd, EventData::new_u64(key), EventFlags::IN)
    }

    /// Stops watching. Closing is not enough, as a forked child may hold the descriptor too.
    pub fn remove(&self, fd: impl AsFd) {
        let _ = epoll::delete(&self.0, fd);
    }

    /// Reports `key` while the descriptor is ready for `interest`.
    #[inline]
    pub fn watch(
        &self,
        watched: &mut Watched<impl AsFd>,
        key: u64,
        interest: Interest,
    ) -> Result<()> {
        let room =
            if interest == Interest::InputAndRoom { EventFlags::OUT } else { EventFlags::IN };
        let (fd, key, flags) = (&watched.fd, EventData::new_u64(key), EventFlags::IN | room);
        match (watched.interest, interest) {
            (old, new) if old == new => {}
            (_, Interest::Nothing) => self.remove(fd),
            (Interest::Nothing, _) => epoll::add(&self.0, fd, key, flags)?,
            _ => epoll::modify(&self.0, fd, key, flags)?,
        }
        watched.interest = interest;
        Ok(())
    }

    /// As [`remove`](Self::remove).
    pub fn forget(&self, watched: &mut Watched<impl AsFd>) {
        let _ = self.watch(watched, 0, Interest::Nothing);
    }

    /// The keys of some descriptors that are ready now. Those left out come first next time.
    #[inline]
    pub fn ready(&self) -> impl Iterator<Item = u64> + use<> {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; BATCH];
        // SAFETY: there is room for that many. rustix's call leaves an argument unset, which
        // Valgrind reports in the user's program.
        let count =
            unsafe { libc::epoll_wait(self.0.as_raw_fd(), events.as_mut_ptr(), BATCH as i32, 0) };
        (0..count.max(0) as usize).map(move |index| events[index].u64)
    }
}

impl AsFd for PollSet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Times at which something is due, each with a key. Give the next to [`Sleep::until`](crate::Sleep::until).
pub struct Deadlines<K>(BTreeSet<(Instant, K)>);

impl<K> Default for Deadlines<K> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<K: Ord> Deadlines<K> {
    /// Adds one.
    pub fn set(&mut self, when: Instant, key: K) {
        self.0.insert((when, key));
    }

    /// Drops those with this key.
    pub fn cancel(&mut self, key: &K) {
        self.0.retain(|(_, other)| other != key);
    }

    /// The earliest.
    pub fn next(&self) -> Option<Instant> {
        self.0.first().map(|&(when, _)| when)
    }

    /// Takes the earliest, if it has come.
    pub fn take_due(&mut self, now: Instant) -> Option<K> {
        self.next().filter(|&when| when <= now)?;
        self.0.pop_first().map(|(_, key)| key)
    }
}
