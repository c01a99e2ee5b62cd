//! A peer's connection.

use crate::{
    coding::{Coding, Output},
    frame::{self, PREFIX_LEN},
    inbox::Inbox,
    outbox::Outbox,
    spares::Spares,
};
use rustix::io::Errno;
use std::{io, mem::MaybeUninit, time::Instant};
use weft_sdk::{
    Header, Interest, PollSet, Status, Upcalls,
    net::{Health, Stream},
};

/// The most reads of one connection before the others get their turn.
const READS_AT_ONCE: usize = 8;
/// A payload up to this size may be written from the stack.
const DIRECT_LIMIT: usize = 1024;

/// What the connections of a module share.
#[derive(Default)]
pub(crate) struct Traffic<B> {
    /// Those of the coding.
    buffers: B,
    inboxes: Spares<Inbox>,
    outboxes: Spares<Outbox>,
    /// The tokens of written frames, until there is an upcall to report them with.
    pub(crate) done: Vec<u64>,
    /// The peers whose connections have bytes that the other kernel may not have acknowledged.
    pub(crate) unsettled: Vec<u32>,
    pub(crate) counts: Counts,
}

weft_sdk::counters! {
    pub(crate) struct Counts { bytes_sent, bytes_received, writes, reads, connections, failures }
}

pub(crate) struct Connection<C> {
    pub(crate) stream: Stream,
    coding: C,
    inbox: Option<Box<Inbox>>,
    outbox: Option<Box<Outbox>>,
    /// The next write puts the peer in `Traffic::unsettled`.
    is_settled: bool,
    /// The kernel took less than it was offered.
    pub(crate) blocked: bool,
    /// The peer is in the module's list of those with frames to write.
    pub(crate) listed: bool,
    /// Why it must fail, once what can still be read has been.
    pub(crate) fault: Option<io::Error>,
}

impl<C: Coding> Connection<C> {
    pub(crate) fn new(mut stream: Stream) -> Self {
        let coding = C::of(&mut stream);
        let (inbox, outbox, fault, is_settled) = (None, None, None, !stream.is_local());
        Self { stream, coding, inbox, outbox, is_settled, blocked: false, listed: false, fault }
    }

    /// Where the next frame goes, unless its lane is busy.
    #[inline]
    pub(crate) fn outbox(
        &mut self,
        bulk: bool,
        traffic: &mut Traffic<C::Buffers>,
    ) -> Option<&mut Outbox> {
        let outbox = self.outbox.get_or_insert_with(|| traffic.outboxes.take());
        outbox.has_room(bulk).then_some(outbox)
    }

    #[inline]
    pub(crate) fn has_frames(&self) -> bool {
        self.outbox.is_some()
    }

    /// Writes what the kernel takes, and returns whether it took anything.
    #[inline]
    pub(crate) fn write(&mut self, traffic: &mut Traffic<C::Buffers>) -> bool {
        let Some(outbox) = self.outbox.as_mut().filter(|_| self.fault.is_none()) else {
            return false;
        };
        let output = self.coding.output(self.stream.socket(), &mut traffic.buffers);
        let written = outbox.write(output, &mut traffic.done).unwrap_or_else(|error| {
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
        traffic: &mut Traffic<C::Buffers>,
    ) -> Status {
        if payload.len() > DIRECT_LIMIT || self.outbox.is_some() || self.fault.is_some() {
            return Status::Busy;
        }
        let mut room = [MaybeUninit::uninit(); PREFIX_LEN + DIRECT_LIMIT];
        let frame = frame::assemble(&mut room, header, payload);
        let result = self.coding.output(self.stream.socket(), &mut traffic.buffers).send(frame);
        let written = match result {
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
    fn queue_rest(&mut self, rest: &[u8], token: u64, traffic: &mut Traffic<C::Buffers>) {
        self.outbox.insert(traffic.outboxes.take()).push_rest(rest, token);
        self.blocked = true;
    }

    #[inline(always)]
    fn note_write(&mut self, written: usize, traffic: &mut Traffic<C::Buffers>) {
        traffic.counts.bytes_sent += written as u64;
        traffic.counts.writes += u64::from(written > 0);
        if self.is_settled {
            self.is_settled = false;
            traffic.unsettled.push(self.stream.peer());
        }
    }

    /// Reads a bounded amount, and returns whether there was anything.
    #[inline]
    pub(crate) fn read(
        &mut self,
        traffic: &mut Traffic<C::Buffers>,
        upcalls: &mut Upcalls<'_>,
    ) -> io::Result<bool> {
        let inbox = self.inbox.get_or_insert_with(|| traffic.inboxes.take());
        let mut found = false;
        for _ in 0..READS_AT_ONCE {
            let arrival = self.coding.read(&self.stream, &mut traffic.buffers, inbox, upcalls)?;
            found |= arrival.bytes > 0;
            traffic.counts.bytes_received += arrival.bytes as u64;
            traffic.counts.reads += u64::from(arrival.bytes > 0);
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
    pub(crate) fn enlist(&mut self, poll_set: &PollSet, watch: bool) {
        let interest = match (watch, self.blocked) {
            (false, _) => Interest::Nothing,
            (true, false) => Interest::Input,
            (true, true) => Interest::InputAndRoom,
        };
        if let Err(error) = self.stream.watch(poll_set, interest) {
            self.fault.get_or_insert(error);
        }
    }

    /// Asks the kernel how the bytes that it was given fare.
    pub(crate) fn health(&mut self, now: Instant) -> Health {
        let health = self.stream.health(now);
        self.is_settled = health == Health::Settled;
        health
    }

    /// Closes it, and aborts what is pending. With `reset`, the kernel drops what it holds too.
    pub(crate) fn close(self, reset: bool, poll_set: &PollSet, upcalls: &mut Upcalls<'_>) {
        if let Some(inbox) = self.inbox {
            inbox.abort(self.stream.peer(), upcalls);
        }
        self.stream.close(poll_set, reset);
        for token in self.outbox.into_iter().flat_map(|outbox| outbox.abort()) {
            upcalls.completed(token, Status::Aborted);
        }
    }
}
