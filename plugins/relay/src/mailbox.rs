//! A channel between two threads, whose receiver can sleep in `poll`.

use rustix::event::{EventfdFlags, eventfd};
use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, mpsc},
    time::Duration,
};

pub(crate) struct Sender<T>(mpsc::Sender<T>, Arc<OwnedFd>);

/// Its descriptor is readable when something has been sent.
pub(crate) struct Receiver<T>(mpsc::Receiver<T>, Arc<OwnedFd>);

pub(crate) fn mailbox<T>() -> io::Result<(Sender<T>, Receiver<T>)> {
    let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    let (sender, receiver) = mpsc::channel();
    Ok((Sender(sender, bell.clone()), Receiver(receiver, bell)))
}

impl<T> Sender<T> {
    /// Says whether the receiver is still there.
    pub(crate) fn send(&self, item: T) -> bool {
        self.0.send(item).is_ok() && rustix::io::write(&self.1, &1u64.to_ne_bytes()).is_ok()
    }
}

impl<T> Receiver<T> {
    /// All that has been sent.
    pub(crate) fn take(&self) -> Vec<T> {
        let _ = rustix::io::read(&self.1, &mut [0; 8]);
        self.0.try_iter().collect()
    }

    pub(crate) fn wait(&self, limit: Duration) -> Option<T> {
        self.0.recv_timeout(limit).ok()
    }
}

impl<T> AsFd for Receiver<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.1.as_fd()
    }
}
