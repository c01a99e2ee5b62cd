//! Rounds of sends, receives and local steps, as one request.

use super::{Buffer, RequestId};
use crate::{
    Comm, Context, Error, Lease, Rank, Result, Tag, Weft,
    envelope::Envelope,
    process::Addressed,
    request::{Author, HasRounds, Link, Rounds, SharedRounds, Way},
};
use std::{any::Any, mem::MaybeUninit, sync::Arc};

/// The working memory that a chain has of its own, for a short collective.
const SMALL_ROOM: usize = 512;

/// Rounds of steps. A round runs its local steps, in order and outside any lock, then starts
/// its sends and receives, and ends when they all have. A failure other than truncation ends
/// the chain with its round. Its status is that of its last receive.
#[derive(Default)]
pub struct Chain {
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
        &self.rounds
    }
}

impl Chain {
    /// A chain with no steps.
    pub fn new() -> Self {
        Self::default()
    }

    /// Its status will name this context.
    pub(crate) fn of_collective(context: Context, tag: Tag) -> Self {
        Self {
            rounds: Rounds::of_collective(Envelope { context, source: Rank::ANY, tag }),
            ..Self::default()
        }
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
        self.local_by(Author::Program, step);
    }

    pub(crate) fn local_by(
        &mut self,
        author: Author,
        step: impl Fn() -> Result<()> + Send + Sync + 'static,
    ) {
        self.rounds.add_local(author, step);
    }

    /// Later steps start once the earlier ones have ended.
    pub fn next_round(&mut self) {
        self.rounds.end_round();
    }

    /// For a simulation: each round's transfers, as the peer's world rank and a send's length.
    #[doc(hidden)]
    pub fn transfers(&self) -> impl Iterator<Item = impl Iterator<Item = (u32, Option<usize>)>> {
        self.rounds.transfers()
    }

    /// Keeps `value` alive as long as the chain.
    pub fn keep(&mut self, value: impl Any + Send + Sync) {
        self.kept.push(Box::new(value));
    }

    /// `len` bytes that last as long as the chain, if they are few.
    pub(crate) fn small_room(&mut self, len: usize, alignment: usize) -> Option<*mut u8> {
        let room = &mut self.small_room;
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

    fn link(&mut self, comm: &Comm, way: Way, with: Result<Addressed>, buffer: Buffer<'_>) {
        let Ok(with) = with.map_err(|error| self.bad_argument.get_or_insert(error)) else { return };
        if let Some(lease) = comm.lease()
            && !self.leases.last().is_some_and(|last| Arc::ptr_eq(last, lease))
        {
            self.leases.push(lease.clone());
        }
        self.rounds.add_link(Link::new(way, with, buffer));
    }
}

/// Starts a chain, which may be started again once it has completed.
///
/// # Safety
/// See the [module](super), for each of its buffers. Its communicators must be `weft`'s.
pub unsafe fn start_chain(weft: &Weft, chain: Arc<Chain>) -> Result<RequestId> {
    chain.bad_argument.clone().map_or(Ok(()), Err)?;
    weft.runtime().start_chain(&(chain as SharedRounds))
}
