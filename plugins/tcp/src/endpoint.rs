//! A peer's connection, from the first attempt to its end.

use crate::{
    dialer::{Dialer, Proven},
    frame::{self, PREFIX_LEN},
    inbox::Inbox,
    liveness::{Health, Sample, Watch},
    outbox::Outbox,
    poller::{Interest, Poller, Source, Watched},
};
use rustix::{
    io::Errno,
    net::{RecvFlags, SendFlags},
};
use std::{
    io,
    mem::MaybeUninit,
    net::Shutdown,
    time::{Duration, Instant},
};
use weft_abi::{Header, Status, Upcalls};

/// The most reads of one connection before the others get their turn.
const READS_AT_ONCE: usize = 8;
/// A payload up to this size may be written from the stack.
const DIRECT_LIMIT: usize = 1024;
/// The most empty inboxes, and outboxes, that a module keeps.
const MAX_SPARES: usize = 8;

pub(crate) enum Endpoint {
    Dialing(Box<Dialer>),
    Open(Connection),
    /// Waiting for the host to disconnect it.
    Failed,
}

/// Boxes that connections borrow only while they hold bytes, so that an idle peer has none.
#[derive(Default)]
struct Spares<T>(Vec<Box<T>>);

impl<T: Default> Spares<T> {
    #[inline]
    fn take(&mut self) -> Box<T> {
        self.0.pop().unwrap_or_default()
    }

    #[inline]
    fn give(&mut self, spare: Option<Box<T>>) {
        if let Some(spare) = spare.filter(|_| self.0.len() < MAX_SPARES) {
            self.0.push(spare);
        }
    }
}

/// What the connections of a module share.
#[derive(Default)]
pub(crate) struct Traffic {
    inboxes: Spares<Inbox>,
    outboxes: Spares<Outbox>,
    /// The tokens of written frames, until there is an upcall to report them with.
    pub(crate) done: Vec<u64>,
    /// The peers whose connections have bytes that the other kernel may not have acknowledged.
    pub(crate) unsettled: Vec<u32>,
    pub(crate) bytes_sent: u64,
    pub(crate) bytes_received: u64,
    pub(crate) writes: u64,
    pub(crate) reads: u64,
}

pub(crate) struct Connection {
    peer: u32,
    watched: Watched,
    local: bool,
    inbox: Option<Box<Inbox>>,
    outbox: Option<Box<Outbox>>,
    /// There while the peer is in `Traffic::unsettled`.
    watch: Option<Watch>,
    /// The kernel took less than it was offered.
    pub(crate) blocked: bool,
    /// The peer is in the module's list of those with frames to write.
    pub(crate) listed: bool,
    /// Why it must fail, once what can still be read has been.
    pub(crate) fault: Option<io::Error>,
}

impl Connection {
    pub(crate) fn new(peer: u32, Proven { watched, local, .. }: Proven) -> Self {
        let (inbox, outbox, watch, fault) = (None, None, None, None);
        Self { peer, watched, local, inbox, outbox, watch, blocked: false, listed: false, fault }
    }

    /// Where the next frame goes, unless its lane is busy.
    #[inline]
    pub(crate) fn outbox(&mut self, bulk: bool, traffic: &mut Traffic) -> Option<&mut Outbox> {
        let outbox = self.outbox.get_or_insert_with(|| traffic.outboxes.take());
        outbox.has_room(bulk).then_some(outbox)
    }

    #[inline]
    pub(crate) fn has_frames(&self) -> bool {
        self.outbox.is_some()
    }

    /// Writes what the kernel takes, and returns whether it took anything.
    #[inline]
    pub(crate) fn write(&mut self, traffic: &mut Traffic) -> bool {
        let Some(outbox) = self.outbox.as_mut().filter(|_| self.fault.is_none()) else {
            return false;
        };
        let written =
            outbox.write(&self.watched.socket, &mut traffic.done).unwrap_or_else(|error| {
                self.fault = Some(error.into());
                0
            });
        self.blocked = !outbox.is_empty();
        if !self.blocked {
            traffic.outboxes.give(self.outbox.take());
        }
        self.note_write(written, traffic);
        written > 0
    }

    /// Writes a short control frame with no queue, if nothing waits before it. If the kernel takes
    /// only a part, the rest is queued. Busy means that the frame has to go by the queue.
    #[inline(always)]
    pub(crate) fn write_directly(
        &mut self,
        header: &Header,
        payload: &[u8],
        token: u64,
        traffic: &mut Traffic,
    ) -> Status {
        if payload.len() > DIRECT_LIMIT || self.outbox.is_some() || self.fault.is_some() {
            return Status::Busy;
        }
        let mut room = [MaybeUninit::uninit(); PREFIX_LEN + DIRECT_LIMIT];
        let frame = frame::assemble(&mut room, header, payload);
        let written = match rustix::net::send(&self.watched.socket, frame, SendFlags::NOSIGNAL) {
            Ok(written) => written,
            Err(Errno::AGAIN | Errno::INTR) => return Status::Busy,
            Err(error) => {
                self.fault = Some(error.into());
                return Status::Busy;
            }
        };
        self.note_write(written, traffic);
        if written == frame.len() {
            return Status::Done;
        }
        self.queue_rest(&frame[written..], token, traffic);
        Status::Pending
    }

    #[cold]
    fn queue_rest(&mut self, rest: &[u8], token: u64, traffic: &mut Traffic) {
        self.outbox.insert(traffic.outboxes.take()).push_rest(rest, token);
        self.blocked = true;
    }

    #[inline(always)]
    fn note_write(&mut self, written: usize, traffic: &mut Traffic) {
        traffic.bytes_sent += written as u64;
        traffic.writes += u64::from(written > 0);
        if !self.local && self.watch.is_none() {
            self.watch = Some(Watch::default());
            traffic.unsettled.push(self.peer);
        }
    }

    /// Reads a bounded amount, and returns whether there was anything.
    #[inline]
    pub(crate) fn read(
        &mut self,
        traffic: &mut Traffic,
        upcalls: &mut Upcalls<'_>,
    ) -> io::Result<bool> {
        let inbox = self.inbox.get_or_insert_with(|| traffic.inboxes.take());
        let mut found = false;
        for _ in 0..READS_AT_ONCE {
            let arrival = inbox.read(&self.watched.socket, self.peer, upcalls)?;
            found |= arrival.bytes > 0;
            traffic.bytes_received += arrival.bytes as u64;
            traffic.reads += u64::from(arrival.bytes > 0);
            if !arrival.more {
                break;
            }
        }
        if inbox.is_empty() {
            traffic.inboxes.give(self.inbox.take());
        }
        Ok(found)
    }

    /// Has epoll watch for whatever the connection waits for, or for nothing.
    #[inline]
    pub(crate) fn enlist(&mut self, poller: &Poller, watch: bool) {
        let interest = match (watch, self.blocked) {
            (false, _) => Interest::Nothing,
            (true, false) => Interest::Input,
            (true, true) => Interest::InputAndRoom,
        };
        if let Err(error) = poller.watch(&mut self.watched, Source::Peer(self.peer), interest) {
            self.fault.get_or_insert(error);
        }
    }

    /// Asks the kernel how the bytes that it was given fare.
    pub(crate) fn health(&mut self, now: Instant, timeout: Duration) -> Health {
        let sample = Sample::of(&self.watched.socket);
        let health = self.watch.get_or_insert_default().judge(sample, now, timeout);
        if health == Health::Settled {
            self.watch = None;
        }
        health
    }

    /// Throws input away, as closing over it would reset the connection and lose our own last
    /// bytes. Returns whether a reset could still lose some.
    pub(crate) fn wind_down(&self) -> bool {
        let socket = &self.watched.socket;
        let mut sink = [0; 16 << 10];
        let mut discard = || rustix::net::recv(socket, &mut sink[..], RecvFlags::empty());
        // Enough for a full receive buffer, but not for a peer that never stops.
        let _ = (0..4096).find(|_| !matches!(discard(), Ok((1.., _))));
        let sample = Sample::of(socket);
        sample.unsent || (sample.unacknowledged && !self.local)
    }

    /// Closes it, and aborts what is pending. With `reset`, the kernel drops what it holds too.
    pub(crate) fn close(mut self, reset: bool, poller: &Poller, upcalls: &mut Upcalls<'_>) {
        poller.forget(&mut self.watched);
        if reset {
            let _ = self.watched.socket.set_linger(Some(Duration::ZERO));
        } else {
            self.wind_down();
            let _ = self.watched.socket.shutdown(Shutdown::Write);
        }
        if let Some(inbox) = self.inbox {
            inbox.abort(self.peer, upcalls);
        }
        for token in self.outbox.into_iter().flat_map(|outbox| outbox.abort()) {
            upcalls.completed(token, Status::Aborted);
        }
    }
}
