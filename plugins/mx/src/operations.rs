//! The operations that UCX is working on.

use crate::ucx::{Request, Ticket, Worker};
use slab::Slab;
use weft_sdk::{Header, Label, Lane};

/// What to do when an operation ends.
#[derive(Clone, Copy)]
pub(crate) enum Task {
    Frame {
        peer: u32,
        lane: Lane,
        token: u64,
    },
    Greeting,
    /// Takes an offered frame, into the host's memory if `placed`, or else into the slot's.
    Fetch {
        peer: u32,
        header: Header,
        len: usize,
        placed: bool,
    },
    TaggedSend {
        peer: u32,
        token: u64,
    },
    TaggedReceive {
        token: u64,
        cancel_asked: bool,
    },
    /// The host has had its upcall already.
    Abandoned,
}

impl Task {
    /// The peer whose endpoint it needs.
    pub(crate) fn peer(&self) -> Option<u32> {
        match *self {
            Self::Frame { peer, .. } | Self::Fetch { peer, .. } | Self::TaggedSend { peer, .. } => {
                Some(peer)
            }
            Self::Greeting | Self::TaggedReceive { .. } | Self::Abandoned => None,
        }
    }
}

/// All that UCX borrows for one operation.
pub(crate) struct Slot {
    pub(crate) ticket: Ticket,
    pub(crate) label: Label,
    buffer: Vec<u8>,
}

impl Slot {
    /// The first `len` bytes of its buffer, which grows to hold them.
    #[inline]
    pub(crate) fn room(&mut self, len: usize) -> &mut [u8] {
        if self.buffer.len() < len {
            self.buffer.resize(len, 0);
        }
        &mut self.buffer[..len]
    }
}

/// An operation, its slot and the slot's ticket have one number.
#[derive(Default)]
pub(crate) struct Operations {
    running: Slab<(Task, Request)>,
    /// They outlast their operations, so that starting one allocates nothing.
    #[expect(clippy::vec_box, reason = "UCX keeps pointers into a slot")]
    slots: Vec<Box<Slot>>,
}

impl Operations {
    /// The slot for the next operation, with its number. It stays vacant until `occupy`.
    #[inline]
    pub(crate) fn next(&mut self, worker: &Worker) -> (usize, &mut Slot) {
        let number = self.running.vacant_key();
        if number >= self.slots.len() {
            self.grow(worker);
        }
        (number, &mut self.slots[number])
    }

    #[cold]
    fn grow(&mut self, worker: &Worker) {
        let ticket = worker.ticket(self.slots.len());
        self.slots.push(Box::new(Slot { ticket, label: Label::NONE, buffer: Vec::new() }));
    }

    /// Takes the slot that `next` gave.
    #[inline]
    pub(crate) fn occupy(&mut self, task: Task, request: Request) {
        self.running.insert((task, request));
    }

    /// Frees a slot whose operation has ended. Its buffer is intact until the next one starts.
    #[inline]
    pub(crate) fn finish(&mut self, number: usize) -> Option<Task> {
        self.running.try_remove(number).map(|(task, _request)| task)
    }

    pub(crate) fn slot(&mut self, number: usize) -> &mut Slot {
        &mut self.slots[number]
    }

    /// Those under way, with their numbers.
    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (usize, &mut Task, &Request)> {
        self.running.iter_mut().map(|(number, (task, request))| (number, task, &*request))
    }

    /// Takes all that are under way. UCX may use their slots for as long as the worker lives.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = (Task, Request)> {
        self.running.drain()
    }
}
