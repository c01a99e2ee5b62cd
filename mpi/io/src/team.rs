//! The messages between a file's ranks.
//!
//! Collective calls are written once, as `async` functions. A blocking call runs one with a team
//! whose steps wait, and a non-blocking call with a team whose steps yield.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll, Waker},
};

use bytemuck::Pod;
use weft_pml::{
    Comm, Rank, Reduction, Status,
    raw::{self, Blocks, Buffer, Collective, Elements, Operation, RequestId, Root},
};

use crate::Result;

/// The ranks that have a file open.
///
/// Its futures lend their buffers to the PML, so they must be run to their end.
#[derive(Clone, Copy)]
pub(crate) struct Team<'a> {
    comm: &'a Comm,
    blocks: bool,
}

impl<'a> Team<'a> {
    /// Runs a collective call to its end.
    pub(crate) fn block_on<T>(comm: &'a Comm, call: impl AsyncFnOnce(Self) -> T) -> T {
        let call = pin!(call(Self { comm, blocks: true }));
        match call.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => unreachable!("the steps of a blocking team never yield"),
        }
    }

    pub(crate) fn yielding(comm: &'a Comm) -> Self {
        Self { comm, blocks: false }
    }

    pub(crate) fn rank(self) -> Rank {
        self.comm.rank()
    }

    pub(crate) fn size(self) -> usize {
        self.comm.size() as usize
    }

    /// Whether this is the rank that acts for all.
    pub(crate) fn leads(self) -> bool {
        self.rank() == Rank(0)
    }

    /// Yields until the request has ended.
    async fn finish(self, request: RequestId) -> Result<()> {
        let weft = self.comm.weft();
        let (outcome, waker) =
            (Arc::new(OnceLock::new()), poll_fn(|task| Poll::Ready(task.waker().clone())).await);
        let slot = outcome.clone();
        let handler = move |status: &Status| {
            slot.get_or_init(|| status.error.clone().map_or(Ok(()), Err));
            waker.wake();
            Ok(())
        };
        raw::on_complete(weft, request, Box::new(handler))?;
        raw::free(weft, request)?;
        Ok(poll_fn(|_| outcome.get().cloned().map_or(Poll::Pending, Poll::Ready)).await?)
    }

    /// # Safety
    /// The collective's buffers are borrowed until this has ended.
    async unsafe fn perform(self, collective: Collective<'_>) -> Result<()> {
        if self.blocks {
            // SAFETY: the caller's.
            return Ok(unsafe { collective.run(self.comm) }?);
        }
        let chain = Arc::new(collective.record(self.comm)?);
        // SAFETY: the caller's.
        self.finish(unsafe { raw::start_chain(self.comm.weft(), chain) }?).await
    }

    pub(crate) async fn allreduce<T: Pod, R: Reduction<T>>(self, mut value: T, _: R) -> Result<T> {
        let (recv, operation) = ((&raw mut value).cast(), &Operation::of::<T, R>());
        let send = Elements::dense(recv, 1, size_of::<T>());
        // SAFETY: `value` is one `T`, and lives until this has ended.
        unsafe { self.perform(Collective::Allreduce { send, recv, operation }) }.await?;
        Ok(value)
    }

    pub(crate) async fn broadcast<T: Pod>(self, mut value: T, root: Rank) -> Result<T> {
        let buffer = Buffer::bytes((&raw mut value).cast(), size_of::<T>());
        // SAFETY: `value` lives until this has ended.
        unsafe { self.perform(Collective::Broadcast { buffer, root: Root::Rank(root) }) }.await?;
        Ok(value)
    }

    /// Sends each rank its one of `values`, and gives what each sent to this one.
    pub(crate) async fn alltoall<T: Pod>(self, values: &[T]) -> Result<Vec<T>> {
        assert!(values.len() == self.size(), "there is a value for each rank");
        let mut received = vec![T::zeroed(); values.len()];
        let [send, recv] = [values.as_ptr().cast_mut(), received.as_mut_ptr()]
            .map(|first| Blocks::Even(Elements::dense(first.cast(), 1, size_of::<T>())));
        // SAFETY: both have a block for each rank, and `values` is only read.
        unsafe { self.perform(Collective::Alltoall { send: Some(send), recv }) }.await?;
        Ok(received)
    }

    /// Sends some messages to one rank and receives some from another. Empty ones do not travel.
    /// It is collective, so that it fails when any rank dies: a partner may have given up then.
    pub(crate) async fn shift<const N: usize>(
        self,
        (to, sent): (Rank, [&[u8]; N]),
        (from, received): (Rank, [&mut [u8]; N]),
    ) -> Result<()> {
        let message = |rank, start, len| (len > 0).then(|| (rank, Buffer::bytes(start, len)));
        let send = sent.map(|bytes| message(to, bytes.as_ptr().cast_mut(), bytes.len()));
        let recv = received.map(|room| message(from, room.as_mut_ptr(), room.len()));
        let [send, recv] = [send, recv].map(|all| all.into_iter().flatten().collect::<Vec<_>>());
        // SAFETY: the slices are borrowed until this has ended, and those to send are only read.
        unsafe { self.perform(Collective::Neighbors { send: &send, recv: &recv }) }.await
    }
}
