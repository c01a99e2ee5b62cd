//! The socket of a client that has proved the key, and the bytes that wait for room in it.

use super::Id;
use rustix::event::epoll::{self, EventData, EventFlags};
use socket2::Socket;
use std::{
    io,
    net::Shutdown,
    time::{Duration, Instant},
};
use weft_sdk::{
    PollSet, Watched,
    net::{self, Health, Stream},
};

pub(super) struct Connection {
    stream: Stream,
    /// What the kernel has not taken yet. It has no capacity while it is empty.
    backlog: Vec<u8>,
    /// A write has failed. What the client sent before can still be read.
    is_deaf: bool,
    /// End of file is to follow the backlog.
    is_ending: bool,
    watched_for: EventFlags,
    /// The time between checks for silence.
    period: Duration,
    /// The client's kernel had acknowledged everything at the last check, so no other is planned.
    is_settled: bool,
}

impl Connection {
    pub(super) fn new(socket: Socket, link_timeout: Duration) -> io::Result<Self> {
        let link_timeout = link_timeout.max(Duration::from_millis(500));
        net::tune_for_network(&socket, link_timeout)?;
        Ok(Self {
            stream: Stream::new(0, Watched::new(socket), false, link_timeout),
            backlog: Vec::new(),
            is_deaf: false,
            is_ending: false,
            watched_for: EventFlags::empty(),
            period: Stream::period(link_timeout),
            is_settled: true,
        })
    }

    pub(super) fn backlog_len(&self) -> usize {
        self.backlog.len()
    }

    /// Appends what has come, up to the capacity of `bytes`. End of file is an error.
    pub(super) fn read(&self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        self.stream.receive(bytes)
    }

    /// Takes all of `bytes`. Gives the time to call `check` at, unless one is planned.
    pub(super) fn write(&mut self, bytes: &[u8]) -> Option<Instant> {
        let taken = if self.backlog.is_empty() { self.send(bytes) } else { 0 };
        self.backlog.extend_from_slice(&bytes[taken..]);
        std::mem::take(&mut self.is_settled).then(|| Instant::now() + self.period)
    }

    /// Writes what the kernel takes of the backlog.
    pub(super) fn flush(&mut self) {
        let mut backlog = std::mem::take(&mut self.backlog);
        let taken = self.send(&backlog);
        if taken < backlog.len() {
            backlog.drain(..taken);
            self.backlog = backlog;
        } else if self.is_ending {
            self.end();
        }
    }

    fn send(&mut self, bytes: &[u8]) -> usize {
        let sent = if self.is_deaf { None } else { self.stream.send(bytes).ok() };
        self.is_deaf = sent.is_none();
        sent.unwrap_or(bytes.len())
    }

    /// Sends end of file after the backlog. Closing instead could lose the last bytes to a reset.
    pub(super) fn end(&mut self) {
        self.is_ending = true;
        if self.backlog.is_empty() {
            let _ = self.stream.socket().shutdown(Shutdown::Write);
        }
    }

    /// Gives the time of the next check, if one is needed, or an error if the link is silent.
    pub(super) fn check(&mut self, now: Instant) -> io::Result<Option<Instant>> {
        let health = self.stream.health(now);
        self.is_settled = health == Health::Settled && self.backlog.is_empty();
        match health {
            Health::Silent => Err(io::ErrorKind::TimedOut.into()),
            _ => Ok((!self.is_settled).then(|| now + self.period)),
        }
    }

    /// Has `set` report input if that is wanted, and room if there is a backlog. With neither it
    /// leaves the set, which would go on reporting a reset.
    pub(super) fn watch(&mut self, set: &PollSet, id: Id, wants_input: bool) -> io::Result<()> {
        let mut flags = EventFlags::empty();
        flags.set(EventFlags::IN, wants_input);
        flags.set(EventFlags::OUT, !self.backlog.is_empty());
        let (socket, key) = (self.stream.socket(), EventData::new_u64(id));
        match std::mem::replace(&mut self.watched_for, flags) {
            before if before == flags => {}
            before if before.is_empty() => epoll::add(set, socket, key, flags)?,
            _ if flags.is_empty() => epoll::delete(set, socket)?,
            _ => epoll::modify(set, socket, key, flags)?,
        }
        Ok(())
    }
}
