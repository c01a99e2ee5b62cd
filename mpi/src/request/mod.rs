//! Requests. A request's handle is the PML's id, so plain requests have no state here.

pub(crate) mod generalized;
pub(crate) mod many;
pub(crate) mod watched;

use std::sync::Arc;

use weft_pml::{
    Status, Weft,
    raw::{self, RequestId, State},
};

use crate::{
    abi::{Handle, Raw, RequestHandle, constants::*},
    argument::{ArrayMut, Out, length},
    error::{Error, Result, Scope, fail},
    file,
    registry::{Ref, Registry},
    runtime,
    status::StatusSlot,
    transfer::partitioned::Partitioned,
};
use generalized::Generalized;

impl From<RequestId> for RequestHandle {
    #[inline(always)]
    fn from(id: RequestId) -> Self {
        // SAFETY: `to_bits` promises it. Open MPI's ABI then need not test for a predefined handle.
        unsafe { std::hint::assert_unchecked(id.to_bits().cast_signed() < 0) };
        Self::from_bits(id.to_bits())
    }
}

impl From<RequestHandle> for RequestId {
    #[inline(always)]
    fn from(handle: RequestHandle) -> Self {
        // SAFETY: no request of the PML's safe interface outlives a call of this library.
        unsafe { Self::from_bits(handle.bits()) }
    }
}

impl RequestHandle {
    /// The PML checks that the id is live.
    #[inline(always)]
    pub(crate) fn id(self) -> Result<RequestId> {
        if self == REQUEST_NULL {
            fail!(ERR_REQUEST, "the request is null");
        }
        Ok(self.into())
    }
}

/// The state of a request that needs some. The request's attachment in the PML is its key in [`SPECIALS`].
pub(crate) enum Special {
    Generalized(Generalized),
    Partitioned(Arc<Partitioned>),
    File(Arc<file::request::Outcome>),
    Watched(watched::Watched),
}

static SPECIALS: Registry<RequestHandle, Special> = Registry::new();

pub(crate) fn mark(id: RequestId, special: Special) -> Result<()> {
    Ok(raw::attach(runtime::weft()?, id, SPECIALS.insert(special)?.bits() as usize)?)
}

fn key(attachment: usize) -> Option<RequestHandle> {
    (attachment != 0).then(|| RequestHandle::from_bits(attachment as u32))
}

pub(crate) fn special(id: RequestId) -> Result<Option<Ref<Special>>> {
    key(raw::attachment(runtime::weft()?, id)?).map(|key| SPECIALS.get(key)).transpose()
}

/// A request that has already ended with `status`.
pub(crate) fn completed(weft: &Weft, status: Status) -> weft_pml::Result<RequestId> {
    let id = raw::manual(weft)?;
    raw::complete(weft, id, status).map(|()| id)
}

/// A persistent request, each round of which `start` starts.
pub(crate) fn persistent(
    start: impl FnMut() -> weft_pml::Result<RequestId> + Send + 'static,
) -> Result<RequestId> {
    Ok(raw::persistent(runtime::weft()?, Box::new(start))?)
}

pub(crate) fn give_persistent(
    start: impl FnMut() -> weft_pml::Result<RequestId> + Send + 'static,
    out: Out<RequestHandle>,
) -> Result<()> {
    out.give(persistent(start)?)
}

/// Writes an operation's status, and returns its error.
#[inline(always)]
pub(crate) fn report(status: Status, out: StatusSlot) -> Result<()> {
    out.fill(&status, status.delivered);
    match status.error {
        None => Ok(()),
        Some(error) => Err(Error::from(error).within(Scope::Context(status.context))),
    }
}

/// [`report`], for a request that the PML has `released`, or has only shown.
#[inline(always)]
fn conclude(status: Status, released: bool, out: StatusSlot) -> Result<()> {
    if status.attachment == 0 {
        report(status, out)
    } else {
        conclude_special(status, released, out)
    }
}

#[cold]
#[inline(never)]
fn conclude_special(status: Status, released: bool, out: StatusSlot) -> Result<()> {
    let key = RequestHandle::from_bits(status.attachment as u32);
    let released = released && !status.persistent;
    let queried = match &*SPECIALS.get(key)? {
        Special::Generalized(request) => request.query(out),
        Special::File(outcome) => report(status, out).and(outcome.check()),
        Special::Partitioned(_) => report(status, out),
        Special::Watched(watched) => {
            watched.end();
            report(status, out)
        }
    };
    if released { queried.and(discard(key)) } else { queried }
}

fn discard(key: RequestHandle) -> Result<()> {
    match &*SPECIALS.remove(key)? {
        Special::Generalized(request) => request.free(),
        Special::Partitioned(_) | Special::File(_) | Special::Watched(_) => Ok(()),
    }
}

/// Ends a request that the PML has released or made inactive.
#[inline(always)]
fn retire(status: Status, handle: &mut Raw<RequestHandle>, out: StatusSlot) -> Result<()> {
    if !status.persistent {
        *handle = Raw::new(REQUEST_NULL);
    }
    conclude(status, true, out)
}

#[inline(always)]
fn wait_for(weft: &Weft, handle: &mut Raw<RequestHandle>, out: StatusSlot) -> Result<()> {
    let request = handle.significant();
    if request == REQUEST_NULL {
        out.set_empty();
        return Ok(());
    }
    retire(raw::wait(weft, request.id()?)?, handle, out)
}

#[inline(always)]
pub(crate) fn wait(handle: Out<RequestHandle>, out: StatusSlot) -> Result<()> {
    wait_for(runtime::weft()?, handle.place(), out)
}

#[inline(always)]
pub(crate) fn test(handle: Out<RequestHandle>, flag: Out<i32>, out: StatusSlot) -> Result<()> {
    if handle.get() == REQUEST_NULL {
        out.set_empty();
        return flag.give(true);
    }
    let status = raw::test(runtime::weft()?, handle.get().id()?)?;
    flag.set(status.is_some());
    status.map_or(Ok(()), |status| retire(status, handle.place(), out))
}

/// Shows a request's status if it has one, without progress.
fn show(weft: &Weft, handle: RequestHandle, out: StatusSlot) -> Result<()> {
    if handle == REQUEST_NULL {
        out.set_empty();
        return Ok(());
    }
    raw::peek(weft, handle.id()?)?.map_or(Ok(()), |status| conclude(status, false, out))
}

fn state(weft: &Weft, handle: RequestHandle) -> Result<State> {
    Ok(if handle == REQUEST_NULL { State::Inactive } else { raw::state(weft, handle.id()?)? })
}

pub(crate) fn get_status(handle: RequestHandle, flag: Out<i32>, out: StatusSlot) -> Result<()> {
    let weft = runtime::weft()?;
    weft.progress()?;
    let ended = state(weft, handle)? != State::Active;
    flag.set(ended);
    if ended { show(weft, handle, out) } else { Ok(()) }
}

/// `MPIX_Request_is_complete`, which has no way to report an error.
pub(crate) fn is_complete(handle: RequestHandle) -> i32 {
    (!matches!(runtime::weft().and_then(|weft| state(weft, handle)), Ok(State::Active))).into()
}

pub(crate) fn start(handle: Out<RequestHandle>) -> Result<()> {
    Ok(raw::start(runtime::weft()?, watched::prepare(handle.get().id()?)?)?)
}

pub(crate) fn start_all(count: i32, handles: ArrayMut<Raw<RequestHandle>>) -> Result<()> {
    let (weft, handles) = (runtime::weft()?, handles.slice(length(count)?)?);
    for (index, handle) in handles.iter().enumerate() {
        if raw::state(weft, handle.get().id()?)? != State::Inactive {
            fail!(ERR_REQUEST, "request {index} is still active, or is not persistent");
        }
    }
    handles
        .iter()
        .try_for_each(|handle| Ok(raw::start(weft, watched::prepare(handle.get().id()?)?)?))
}

pub(crate) fn cancel(handle: Out<RequestHandle>) -> Result<()> {
    let (weft, id) = (runtime::weft()?, handle.get().id()?);
    match special(id)?.as_deref() {
        None | Some(Special::File(_) | Special::Watched(_)) => Ok(raw::cancel(weft, id)?),
        Some(Special::Generalized(request)) => request.cancel(),
        Some(Special::Partitioned(_)) => {
            fail!(ERR_REQUEST, "a partitioned request cannot be cancelled")
        }
    }
}

pub(crate) fn free(handle: Out<RequestHandle>) -> Result<()> {
    let id = handle.get().id()?;
    let postponed = matches!(special(id)?.as_deref(), Some(Special::Generalized(request)) if !request.abandon()?);
    handle.set(REQUEST_NULL);
    if postponed { Ok(()) } else { release(id) }
}

fn release(id: RequestId) -> Result<()> {
    let weft = runtime::weft()?;
    let key = key(raw::attachment(weft, id)?);
    raw::free(weft, id)?;
    key.map_or(Ok(()), discard)
}
