use super::RequestId;
use crate::{
    Result, Status, Weft,
    request::{self, Requests, Slot},
    runtime::Interest,
    worker::Worker,
};
use std::any::Any;

/// Where a request is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It is persistent, and not started.
    Inactive,
    /// It is under way.
    Active,
    /// It has ended, and a wait would return at once.
    Complete,
}

#[inline(always)]
fn with_request<R>(
    weft: &Weft,
    id: RequestId,
    action: impl FnOnce(&mut Requests, Slot) -> R,
) -> Result<R> {
    weft.runtime().with(|worker| {
        let requests = worker.requests();
        requests.find(id).map(|slot| action(requests, slot))
    })
}

#[inline(always)]
fn collect(worker: &mut Worker, id: RequestId) -> Option<Result<Status>> {
    let requests = worker.requests();
    requests.find(id).map(|slot| requests.collect(slot)).transpose()
}

/// Waits for the end. The id is stale afterwards, unless the request is persistent. An inactive
/// request gives the empty status.
#[inline(always)]
pub fn wait(weft: &Weft, id: RequestId) -> Result<Status> {
    let complete = weft.runtime().wait_briefly(id);
    match complete {
        Some((envelope, len)) => Ok(Status::of(envelope, len, len)),
        None => wait_in_full(weft, id),
    }
}

#[inline(never)]
fn wait_in_full(weft: &Weft, id: RequestId) -> Result<Status> {
    weft.runtime().wait_until(
        Interest::Requests(&[id]),
        #[inline(always)]
        |worker| collect(worker, id),
    )
}

/// A quicker [`wait`] for many. It ends the requests from the first on, as long as they are
/// complete, not persistent and have nothing to report but a message, and gives their number.
///
/// # Safety
/// The iterator and `each` run under Weft's lock, and must not call Weft.
#[inline(always)]
pub unsafe fn take_complete(
    weft: &Weft,
    ids: impl Iterator<Item = RequestId>,
    each: impl FnMut(usize, &Status),
) -> usize {
    weft.runtime().with(
        #[inline(always)]
        |worker| worker.requests().take_each_plain(ids, each),
    )
}

/// As [`wait`], but it gives `None` rather than wait.
#[inline]
pub fn test(weft: &Weft, id: RequestId) -> Result<Option<Status>> {
    weft.runtime().poll_while_busy(|worker| collect(worker, id)).transpose()
}

/// Makes progress as [`test`] does, and says whether none of the requests is active. It ends
/// nothing, and refuses a stale id.
///
/// # Safety
/// As for [`check`].
#[inline]
pub unsafe fn test_all(weft: &Weft, ids: impl Iterator<Item = RequestId> + Clone) -> Result<bool> {
    // SAFETY: the caller's.
    unsafe { check(weft, ids.clone()) }?;
    // A loop that tests only inactive requests must make progress too.
    let (mut ids, mut may_return) = (ids.peekable(), false);
    let has_ended = weft.runtime().poll_while_busy(|worker| {
        let requests = worker.requests();
        let state = |id: &RequestId| state_of(requests, id.slot());
        while let Some(id) = ids.next_if(|id| state(id) != State::Active) {
            may_return |= state(&id) == State::Complete;
        }
        (std::mem::replace(&mut may_return, true) && ids.peek().is_none()).then_some(())
    });
    Ok(has_ended.is_some())
}

/// The status of a request that is not active. It makes no progress and ends nothing.
pub fn peek(weft: &Weft, id: RequestId) -> Result<Option<Status>> {
    with_request(weft, id, |requests, slot| requests.peek(slot))
}

/// Where a request is in its life. It makes no progress.
#[inline]
pub fn state(weft: &Weft, id: RequestId) -> Result<State> {
    with_request(weft, id, |requests, slot| state_of(requests, slot))
}

/// Refuses the first of `ids` that is stale, so that a call on many requests can fail before it
/// changes any.
///
/// # Safety
/// The iterator runs under Weft's lock, and must not call Weft.
#[inline]
pub unsafe fn check(weft: &Weft, mut ids: impl Iterator<Item = RequestId>) -> Result<()> {
    weft.runtime().with(|worker| {
        let requests = worker.requests();
        ids.find(|&id| !requests.is_owned(id)).map_or(Ok(()), |id| requests.find(id).map(drop))
    })
}

/// Whether [`check`] would pass. It makes no error, so it is quicker.
///
/// # Safety
/// As for [`check`].
#[inline(always)]
pub unsafe fn are_live(weft: &Weft, mut ids: impl Iterator<Item = RequestId>) -> bool {
    weft.runtime().with(|worker| {
        let requests = worker.requests();
        ids.all(|id| requests.is_owned(id))
    })
}

#[inline]
fn state_of(requests: &Requests, slot: Slot) -> State {
    match requests[slot].state() {
        request::State::Inactive => State::Inactive,
        request::State::Complete => State::Complete,
        _ => State::Active,
    }
}

/// Waits until one of the requests is complete, or none is active. It ends nothing.
pub fn wait_for_any(weft: &Weft, ids: &[RequestId]) -> Result<()> {
    weft.runtime().wait_until(Interest::Requests(ids), |worker| {
        let (requests, mut any_active) = (worker.requests(), false);
        for &id in ids {
            match requests.find(id).map(|slot| state_of(requests, slot)) {
                Ok(State::Active) => any_active = true,
                Ok(State::Inactive) => {}
                outcome => return Some(outcome.map(drop)),
            }
        }
        (!any_active).then_some(Ok(()))
    })
}

/// Asks for a request to be cancelled. It must still be waited for, and its status tells what
/// happened. A chain or a generalized request goes on as usual.
pub fn cancel(weft: &Weft, id: RequestId) -> Result<()> {
    weft.runtime().with(|worker| worker.requests().find(id).map(|slot| worker.cancel(slot)))
}

/// Gives a request up. If it is active it finishes unseen, and finalize reports its failure.
pub fn free(weft: &Weft, id: RequestId) -> Result<()> {
    with_request(weft, id, Requests::free)
}

/// An inactive request. Each [`start`] calls `starter`, outside any lock, and the request then
/// ends as the one that it returns does. That one's id is then good only for [`complete`].
pub fn persistent(
    weft: &Weft,
    starter: Box<dyn FnMut() -> Result<RequestId> + Send>,
) -> Result<RequestId> {
    // If it is not taken, it is dropped outside the lock.
    let mut starter = Some(starter);
    create(weft, |requests| requests.create_persistent(&mut starter))
}

/// Starts an inactive persistent request.
pub fn start(weft: &Weft, id: RequestId) -> Result<()> {
    weft.runtime().start_persistent(id)
}

/// A generalized request, which is active until [`complete`].
pub fn manual(weft: &Weft) -> Result<RequestId> {
    create(weft, Requests::create_manual)
}

fn create(weft: &Weft, make: impl FnOnce(&mut Requests) -> Result<Slot>) -> Result<RequestId> {
    weft.runtime().with(|worker| {
        worker.check_open()?;
        make(worker.requests()).map(|slot| worker.requests().id(slot))
    })
}

/// Ends a generalized request, even one that has been freed.
pub fn complete(weft: &Weft, id: RequestId, status: Status) -> Result<()> {
    weft.runtime().with(|worker| worker.requests().complete_manual(id, status))
}

/// Stores a word of the binding's, which comes back in [`Status::attachment`].
pub fn attach(weft: &Weft, id: RequestId, word: usize) -> Result<()> {
    with_request(weft, id, |requests, slot| requests.attach(slot, word))
}

/// What [`attach`] stored, or 0.
pub fn attachment(weft: &Weft, id: RequestId) -> Result<usize> {
    with_request(weft, id, |requests, slot| requests.attachment(slot))
}

/// Runs `handler` once, outside any lock, when the request next completes without being
/// cancelled. Its error becomes the request's.
pub fn on_complete(weft: &Weft, id: RequestId, handler: request::Handler) -> Result<()> {
    let mut handler = Some(handler);
    with_request(weft, id, |requests, slot| {
        handler.take().map_or(Ok(()), |handler| requests.set_handler(slot, handler))
    })?
}

/// Keeps `value` until the request is reclaimed, and then drops it outside any lock.
pub fn keep(weft: &Weft, id: RequestId, value: Box<dyn Any + Send>) -> Result<()> {
    let mut value = Some(value);
    with_request(weft, id, |requests, slot| {
        value.take().into_iter().for_each(|value| requests.keep(slot, value))
    })
}
