//! A connection whose other end has proved the secret.

use super::{
    cipher::Cipher,
    silence::{Health, Sample, Watch},
};
use crate::{Interest, PollSet, Watched};
use rustix::net::RecvFlags;
use socket2::Socket;
use std::{
    io,
    time::{Duration, Instant},
};

/// A socket to a peer, which does not block. The kernel watches it while it is idle. While it has
/// bytes to deliver, ask for its [`health`](Self::health) once a [`period`](Self::period).
pub struct Stream {
    peer: u32,
    watched: Watched<Socket>,
    is_local: bool,
    watch: Watch,
    link_timeout: Duration,
    pub(super) cipher: Option<Box<Cipher>>,
}

impl Stream {
    /// Takes a connected socket that is in no poll set. A [`Connector`](super::Connector) does this.
    pub fn new(
        peer: u32,
        watched: Watched<Socket>,
        is_local: bool,
        link_timeout: Duration,
    ) -> Self {
        Self { peer, watched, is_local, watch: Watch::default(), link_timeout, cipher: None }
    }

    /// The keys, if its connector encrypts. The stream itself passes bytes as they are.
    pub fn take_cipher(&mut self) -> Option<Box<Cipher>> {
        self.cipher.take()
    }

    /// The peer at the other end.
    #[inline]
    pub fn peer(&self) -> u32 {
        self.peer
    }

    /// The socket. Writing to it may raise SIGPIPE, unless that is done through `send`.
    #[inline]
    pub fn socket(&self) -> &Socket {
        &self.watched.fd
    }

    /// Whether both ends are in one network stack, so that it cannot fall silent.
    #[inline]
    pub fn is_local(&self) -> bool {
        self.is_local
    }

    /// Writes what the kernel takes, which may be nothing.
    pub fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        none_if_blocked(self.socket().send_with_flags(bytes, libc::MSG_NOSIGNAL))
    }

    /// Appends to `bytes` what has come, up to their capacity. The peer's closing is an error.
    pub fn receive(&self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        match rustix::net::recv(
            self.socket(),
            rustix::buffer::spare_capacity(bytes),
            RecvFlags::empty(),
        ) {
            Ok((0, _)) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "closed by the peer")),
            result => none_if_blocked(result.map(|(len, _)| len).map_err(Into::into)),
        }
    }

    /// Has `set` report it, under its peer's number.
    #[inline]
    pub fn watch(&mut self, set: &PollSet, interest: Interest) -> io::Result<()> {
        Ok(set.watch(&mut self.watched, self.peer.into(), interest)?)
    }

    /// The time between calls to `health`.
    pub fn period(link_timeout: Duration) -> Duration {
        Watch::period(link_timeout)
    }

    /// Asks the kernel how the bytes that it was given fare.
    pub fn health(&mut self, now: Instant) -> Health {
        match self.is_local {
            true => Health::Settled,
            false => self.watch.judge(Sample::of(self.socket()), now, self.link_timeout),
        }
    }

    /// Throws input away, as closing over it would reset the connection and lose our own last
    /// bytes. Returns whether a reset could still lose some.
    pub fn wind_down(&self) -> bool {
        let mut sink = [0; 16 << 10];
        let mut discard = || rustix::net::recv(self.socket(), &mut sink[..], RecvFlags::empty());
        // Enough for a full receive buffer, but not for a peer that never stops.
        let _ = (0..4096).find(|_| !matches!(discard(), Ok((1.., _))));
        let sample = Sample::of(self.socket());
        sample.unsent || (sample.unacknowledged && !self.is_local)
    }

    /// Closes it. With `reset`, the kernel drops what it has not delivered.
    pub fn close(mut self, set: &PollSet, reset: bool) {
        set.forget(&mut self.watched);
        if reset {
            let _ = self.socket().set_linger(Some(Duration::ZERO));
        } else {
            self.wind_down();
            let _ = self.socket().shutdown(std::net::Shutdown::Write);
        }
    }
}

fn none_if_blocked(result: io::Result<usize>) -> io::Result<usize> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::WouldBlock { Ok(0) } else { Err(error) })
}
