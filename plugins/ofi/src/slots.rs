//! The operations that the provider is working on. Each has a buffer of our own, so that the
//! provider never holds the host's memory but for a read.

use crate::{
    fabric::{Context, Local, Nic, Registration, Remote},
    offload::Receive,
};
use std::{
    ops::{Index, IndexMut},
    ptr::{NonNull, null_mut},
};
use weft_sdk::Lane;

/// What a slot is for, and so what to do when its operation ends.
#[derive(Clone, Copy)]
pub(crate) enum Task {
    /// Nothing: it is vacant, carries a greeting, or its endpoint is gone.
    None,
    /// It waits for a frame or a greeting.
    Receive,
    /// It waits for a tagged message, for the host.
    Posted(Receive),
    /// It waits for any tagged message that nothing else takes.
    Pull,
    Outbound {
        peer: u32,
        lane: Lane,
        job: Job,
    },
}

/// An operation with a peer.
#[derive(Clone, Copy)]
pub(crate) enum Job {
    /// The first `len` bytes of the slot's buffer, as a tagged message or as an untagged one.
    Send {
        len: usize,
        tag: Option<u64>,
        token: Option<u64>,
    },
    Read {
        from: Remote,
        into: Local,
        reader: Reader,
    },
}

#[derive(Clone, Copy)]
pub(crate) enum Reader {
    /// The host's `get`, with its token.
    Get(u64),
    /// A tagged receive of a long message.
    Fetch(usize),
}

pub(crate) struct Slot {
    pub(crate) task: Task,
    pub(crate) context: Box<Context>,
    registration: Option<Registration>,
    pub(crate) buffer: Box<[u8]>,
}

impl Slot {
    #[inline]
    pub(crate) fn local(&mut self, len: usize) -> Local {
        let descriptor = self.registration.as_ref().map_or(null_mut(), |it| it.descriptor);
        Local { data: self.buffer[..len].as_mut_ptr(), len, descriptor }
    }
}

/// They outlast their operations, so that starting one allocates nothing.
pub(crate) struct Slots {
    all: Vec<Slot>,
    vacant: Vec<usize>,
    pub(crate) buffer_size: usize,
    /// Why no further slot could be made, until the user is told.
    pub(crate) shortage: Option<String>,
}

impl Slots {
    pub(crate) fn new(buffer_size: usize) -> Self {
        Self { all: Vec::new(), vacant: Vec::new(), buffer_size, shortage: None }
    }

    /// The number of the slot for the next operation. It stays vacant until `occupy`.
    #[inline]
    pub(crate) fn next(&mut self, nic: &mut Nic) -> Option<usize> {
        self.vacant.last().copied().or_else(|| self.grow(nic))
    }

    #[cold]
    fn grow(&mut self, nic: &mut Nic) -> Option<usize> {
        let (number, mut buffer) = (self.all.len(), vec![0; self.buffer_size].into_boxed_slice());
        // SAFETY: the slot drops its buffer after its registration.
        let registration = nic.needs_local_registration().then(|| unsafe {
            nic.register(NonNull::from(&mut *buffer), weft_sdk::raw::ACCESS_LOCAL)
        });
        let registration =
            registration.transpose().map_err(|why| self.shortage = Some(why)).ok()?;
        self.all.push(Slot {
            task: Task::None,
            context: Box::new(Context::new(number)),
            registration,
            buffer,
        });
        self.vacant.push(number);
        Some(number)
    }

    /// Takes the slot that `next` gave.
    #[inline]
    pub(crate) fn occupy(&mut self, task: Task) {
        let number = self.vacant.pop().expect("`next` has made one");
        self.all[number].task = task;
    }

    /// Frees a slot. Its buffer is intact until the next operation starts.
    #[inline]
    pub(crate) fn vacate(&mut self, number: usize) {
        self.all[number].task = Task::None;
        self.vacant.push(number);
    }

    /// The slots whose task is as `wanted`.
    pub(crate) fn select(&self, wanted: impl Fn(&Task) -> bool) -> Vec<usize> {
        (0..self.all.len()).filter(|&number| wanted(&self.all[number].task)).collect()
    }

    /// Ends every registration, so that the card can reach no buffer.
    pub(crate) fn deregister(&mut self) {
        self.all.iter_mut().for_each(|slot| slot.registration = None);
    }
}

impl Index<usize> for Slots {
    type Output = Slot;

    #[inline]
    fn index(&self, number: usize) -> &Slot {
        &self.all[number]
    }
}

impl IndexMut<usize> for Slots {
    #[inline]
    fn index_mut(&mut self, number: usize) -> &mut Slot {
        &mut self.all[number]
    }
}
