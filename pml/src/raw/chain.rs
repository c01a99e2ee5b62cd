//! Rounds of sends, receives and local steps, as one request.

use super::{Buffer, RequestId};
use crate::{
    Comm, Context, Error, Lease, Rank, Result, Tag, Weft,
    envelope::Envelope,
    process::Addressed,
    request::{Author, HasRounds, Link, LocalStep, Rounds, Way},
};
use std::{
    any::Any,
    cell::{Cell, RefCell},
    mem::{ManuallyDrop, MaybeUninit},
    sync::Arc,
};

/// The working memory that a chain has of its own, for a short collective.
const SMALL_ROOM: usize = 512;
/// A thread keeps the memory of so many chains, each of at most so many steps.
const MOST_SPARE: usize = 8;
const MOST_SPARE_STEPS: usize = 64;

thread_local! {
    /// The first use of `SPARE` takes the loader's lock, so it is not left to a drop under Weft's.
    static MAKES_CHAINS: Cell<bool> = const { Cell::new(false) };
    #[allow(clippy::vec_box, reason = "the boxes move in and out of chains")]
    static SPARE: RefCell<Vec<Box<Parts>>> = const { RefCell::new(Vec::new()) };
}

/// Rounds of steps. A round runs its local steps, in order and outside any lock, then starts
/// its sends and receives, and ends when they all have. A failure other than truncation ends
/// the chain with its round. Its status is that of its last receive.
pub struct Chain(ManuallyDrop<Box<Parts>>);

#[derive(Default)]
struct Parts {
    rounds: Rounds,
    bad_argument: Option<Error>,
    /// Keeps its contexts from being used again, though their communicators are freed.
    leases: Vec<Arc<Lease>>,
    kept: Vec<Box<dyn Any + Send + Sync>>,
    /// Its length is the part that has been given out.
    small_room: Vec<MaybeUninit<u8>>,
}

impl HasRounds for Chain {
    fn rounds(&self) -> &Rounds {
        &self.0.rounds
    }

    fn retire(self: Arc<Self>) -> Option<Box<dyn Any + Send>> {
        let mut chain = Arc::into_inner(self)?;
        if !chain.0.kept.is_empty() || chain.0.rounds.has_closures() {
            return Some(Box::new(chain));
        }
        while let Some(lease) = chain.0.leases.pop() {
            if let Some(last) = Arc::into_inner(lease) {
                return Some(Box::new((last, chain)));
            }
        }
        None
    }
}

impl Default for Chain {
    #[inline]
    fn default() -> Self {
        MAKES_CHAINS.set(true);
        let spare = SPARE.try_with(|spare| spare.borrow_mut().pop());
        Self(ManuallyDrop::new(spare.ok().flatten().unwrap_or_default()))
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let mut parts = unsafe { ManuallyDrop::take(&mut self.0) };
        if parts.rounds.step_count() > MOST_SPARE_STEPS || !MAKES_CHAINS.get() {
            return;
        }
        parts.rounds.clear();
        parts.bad_argument = None;
        parts.leases.clear();
        parts.kept.clear();
        parts.small_room.clear();
        // At the thread's end they are freed instead.
        _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < MOST_SPARE {
                spare.push(parts);
            }
        });
    }
}

impl Chain {
    /// A chain with no steps.
    pub fn new() -> Self {
        Self::default()
    }

    /// Its status will name this context.
    #[inline]
    pub(crate) fn of_collective(context: Context, tag: Tag) -> Self {
        let mut chain = Self::new();
        chain.0.rounds.make_collective(Envelope { context, source: Rank::ANY, tag });
        chain
    }

    /// Adds a standard send. A bad rank or tag is reported when the chain is started.
    pub fn send(&mut self, comm: &Comm, buffer: Buffer<'_>, to: Rank, tag: Tag) {
        self.link(
            comm,
            Way::Send,
            comm.check_tag(tag).and_then(|()| comm.destination(to, tag)),
            buffer,
        );
    }

    /// Adds a receive.
    pub fn recv(&mut self, comm: &Comm, buffer: Buffer<'_>, from: Rank, tag: Tag) {
        self.link(
            comm,
            Way::Receive,
            comm.check_pattern_tag(tag).and_then(|()| comm.origin(from, tag)),
            buffer,
        );
    }

    pub(crate) fn send_internal(&mut self, comm: &Comm, buffer: Buffer<'_>, to: Rank, tag: Tag) {
        self.link(comm, Way::Send, comm.destination(to, tag), buffer);
    }

    pub(crate) fn recv_internal(&mut self, comm: &Comm, buffer: Buffer<'_>, from: Rank, tag: Tag) {
        self.link(comm, Way::Receive, comm.origin(from, tag), buffer);
    }

    /// Adds a local step. It runs in a call of the program's, or on a thread that it has asked for.
    pub fn local(&mut self, step: impl Fn() -> Result<()> + Send + Sync + 'static) {
        self.local_by(Author::Program, LocalStep::of(step));
    }

    #[inline]
    pub(crate) fn local_by(&mut self, author: Author, step: LocalStep) {
        self.0.rounds.add_local(author, step);
    }

    /// Later steps start once the earlier ones have ended.
    pub fn next_round(&mut self) {
        self.0.rounds.end_round();
    }

    /// For a simulation: each round's transfers, as the peer's world rank and a send's length.
    #[doc(hidden)]
    pub fn transfers(&self) -> impl Iterator<Item = impl Iterator<Item = (u32, Option<usize>)>> {
        self.0.rounds.transfers()
    }

    /// Keeps `value` alive as long as the chain, which is let go of once it has completed.
    pub fn keep(&mut self, value: impl Any + Send + Sync) {
        self.0.kept.push(Box::new(value));
    }

    /// `len` bytes that last as long as the chain, if they are few.
    pub(crate) fn small_room(&mut self, len: usize, alignment: usize) -> Option<*mut u8> {
        let room = &mut self.0.small_room;
        if len > SMALL_ROOM / 2 {
            return None;
        }
        room.reserve_exact(SMALL_ROOM - room.len());
        let start = room.as_mut_ptr().addr().wrapping_add(room.len());
        let start = room.len() + (start.next_multiple_of(alignment) - start);
        (start + len <= SMALL_ROOM).then(|| {
            // SAFETY: there is that much capacity, and its bytes need no value.
            unsafe { room.set_len(start + len) };
            room.as_mut_ptr().wrapping_add(start).cast()
        })
    }

    #[inline]
    fn link(&mut self, comm: &Comm, way: Way, with: Result<Addressed>, buffer: Buffer<'_>) {
        let Ok(with) = with.map_err(|error| self.0.bad_argument.get_or_insert(error)) else {
            return;
        };
        if let Some(lease) = comm.lease()
            && !self.0.leases.last().is_some_and(|last| Arc::ptr_eq(last, lease))
        {
            self.0.leases.push(lease.clone());
        }
        self.0.rounds.add_link(Link::new(way, with, buffer));
    }
}

/// Starts a chain, which may be started again once it has completed.
///
/// # Safety
/// See the [module](super), for each of its buffers. Its communicators must be `weft`'s.
pub unsafe fn start_chain(weft: &Weft, chain: Arc<Chain>) -> Result<RequestId> {
    chain.0.bad_argument.clone().map_or(Ok(()), Err)?;
    weft.runtime().start_chain(chain)
}
