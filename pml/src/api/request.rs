use crate::{
    Error, ErrorKind, Result, Status, Weft,
    raw::{self, RequestId, State},
    request::Way,
};
use std::{
    any::Any,
    pin::Pin,
    task::{Context, Poll},
};

/// An operation under way, which owns its buffer. It ends in the buffer and the outcome, by
/// [`wait`](Self::wait) or as a future on any executor.
///
/// A send that is dropped goes on unseen. A receive that is dropped is cancelled if it is still
/// unmatched, and otherwise discards its message. Forgetting either only leaks the buffer.
#[must_use]
pub struct Request<B: Send + 'static> {
    weft: Weft,
    id: RequestId,
    /// Gone once the request has ended.
    buffer: Option<B>,
    way: Way,
    /// It counts among the futures that the service thread works for.
    awaited: bool,
}

impl<B: Send + 'static> Request<B> {
    /// `buffer` must own all the memory that the request `id` uses.
    #[inline]
    pub(crate) fn new(weft: &Weft, id: RequestId, buffer: B, way: Way) -> Self {
        Self { weft: weft.clone(), id, buffer: Some(buffer), way, awaited: false }
    }

    /// Waits for the end.
    #[inline]
    pub fn wait(mut self) -> (B, Result<Status>) {
        let outcome = raw::wait(&self.weft, self.id);
        self.end(outcome)
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        Self::test_any(std::slice::from_ref(self)).is_some()
    }

    /// Asks for it to be cancelled. Its status tells whether it was: then no byte was or will be
    /// delivered. For a send that has left, the answer needs the peer to make progress.
    pub fn cancel(&self) {
        // The id is ours, so it is not stale.
        let _ = raw::cancel(&self.weft, self.id);
    }

    /// Runs `handler` once, outside any lock, when the request completes without being
    /// cancelled. Its error becomes the request's.
    pub fn on_complete(
        &self,
        handler: impl FnOnce(&Status) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        raw::on_complete(&self.weft, self.id, Box::new(handler))
    }

    /// Waits for each, and gives their ends in order.
    pub fn wait_all(requests: impl IntoIterator<Item = Self>) -> Vec<(B, Result<Status>)> {
        requests.into_iter().collect::<Vec<_>>().into_iter().map(Self::wait).collect()
    }

    /// Waits until one has ended, and gives its position. `None` if there are no requests.
    pub fn wait_any(requests: &[Self]) -> Option<usize> {
        Self::block_on_any(requests);
        Self::ended(requests).next()
    }

    /// Waits until one has ended, and gives the positions of all that have.
    pub fn wait_some(requests: &[Self]) -> Vec<usize> {
        Self::block_on_any(requests);
        Self::ended(requests).collect()
    }

    /// Makes progress, and gives the position of one that has ended.
    pub fn test_any(requests: &[Self]) -> Option<usize> {
        Self::poll_for(requests).next()
    }

    /// Makes progress, and gives the positions of all that have ended.
    pub fn test_some(requests: &[Self]) -> Vec<usize> {
        Self::poll_for(requests).collect()
    }

    /// Makes progress, and says whether all have ended.
    pub fn test_all(requests: &[Self]) -> bool {
        Self::poll_for(requests).count() == requests.len()
    }

    fn poll_for(requests: &[Self]) -> impl Iterator<Item = usize> {
        // After finalize every request has ended, with that error.
        let _ = requests.first().map(|first| first.weft.progress());
        Self::ended(requests)
    }

    fn ended(requests: &[Self]) -> impl Iterator<Item = usize> {
        (0..requests.len()).filter(|&position| {
            raw::state(&requests[position].weft, requests[position].id) != Ok(State::Active)
        })
    }

    fn block_on_any(requests: &[Self]) {
        let Some(first) = requests.first() else { return };
        let same_job = |request: &Self| std::ptr::eq(request.weft.runtime(), first.weft.runtime());
        assert!(requests.iter().all(same_job), "the requests belong to different jobs");
        let ids: Vec<_> = requests.iter().map(|request| request.id).collect();
        // The ids are ours, so none is stale.
        let _ = raw::wait_for_any(&first.weft, &ids);
    }

    #[inline]
    fn end(&mut self, outcome: Result<Status>) -> (B, Result<Status>) {
        (self.buffer.take().expect("a request ends once"), outcome.and_then(Status::into_result))
    }

    fn stop_awaiting(&mut self) {
        if std::mem::take(&mut self.awaited) {
            self.weft.runtime().stop_awaiting();
        }
    }
}

impl<B: Send + Unpin + 'static> Future for Request<B> {
    type Output = (B, Result<Status>);

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        assert!(this.buffer.is_some(), "a request was polled after its end");
        let (id, runtime) = (this.id, this.weft.runtime());
        let mut outcome = raw::test(&this.weft, id).transpose();
        if outcome.is_none() && !this.awaited && this.weft.service().start_on_request().is_err() {
            // With no thread to drive it, the task has to.
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        if outcome.is_none() {
            let is_first = !std::mem::replace(&mut this.awaited, true);
            outcome = runtime.collect_or_wake(id, context.waker(), is_first).transpose();
        }
        let Some(outcome) = outcome else { return Poll::Pending };
        this.stop_awaiting();
        Poll::Ready(this.end(outcome))
    }
}

impl<B: Send + 'static> Drop for Request<B> {
    #[inline]
    fn drop(&mut self) {
        self.stop_awaiting();
        if let Some(buffer) = self.buffer.take() {
            give_up(&self.weft, self.id, Box::new(buffer), self.way);
        }
    }
}

/// Frees a request that owns `buffer`. A receive is cancelled first.
pub(super) fn give_up(weft: &Weft, id: RequestId, buffer: Box<dyn Any + Send>, way: Way) {
    weft.runtime().with(|worker| {
        // Without its request there is no telling whether the buffer is in use.
        let Ok(slot) = worker.requests().find(id) else { return std::mem::forget(buffer) };
        worker.requests().keep(slot, buffer);
        if way == Way::Receive {
            worker.cancel(slot);
            worker.requests().discard(slot);
        } else {
            worker.requests().free(slot);
        }
    });
}

/// Completes a generalized request. Dropping it fails the request.
#[must_use]
pub struct Completer(Weft, Option<RequestId>);

impl Weft {
    /// A request for the program's own work, to wait on beside the others.
    pub fn generalized(&self) -> Result<(Request<()>, Completer)> {
        let id = raw::manual(self)?;
        Ok((Request::new(self, id, (), Way::Send), Completer(self.clone(), Some(id))))
    }
}

impl Completer {
    /// Ends the request with `outcome`.
    pub fn complete(mut self, outcome: Result<Status>) {
        self.end(outcome);
    }

    fn end(&mut self, outcome: Result<Status>) {
        let status =
            outcome.unwrap_or_else(|error| Status { error: Some(error), ..Status::default() });
        // It fails only after finalize, which has ended the request.
        let _ = self.1.take().map(|id| raw::complete(&self.0, id, status));
    }
}

impl Drop for Completer {
    fn drop(&mut self) {
        if self.1.is_some() {
            self.end(Err(Error::new(
                ErrorKind::Other,
                "a generalized request's completer was dropped",
            )));
        }
    }
}
