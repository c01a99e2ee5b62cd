//! Waiting for, testing and looking at arrays of requests.

use weft_pml::{
    Status, Weft,
    raw::{self, State},
};

use super::{show, state, wait_for};
use crate::{
    abi::{MPICH_HABITS, Raw, RequestHandle, constants::*},
    argument::{Array, ArrayMut, Out, length},
    error::{Error, Result},
    runtime,
    status::StatusSlot,
};

/// The requests of one call, and what the call does with those that have ended.
pub(crate) enum Requests<'call> {
    Wait(&'call mut [Raw<RequestHandle>]),
    Test(&'call mut [Raw<RequestHandle>]),
    /// Shows their statuses, and leaves them as they are.
    Look(&'call [Raw<RequestHandle>]),
}

#[inline(always)]
pub(crate) fn waiting<'call>(
    count: i32,
    handles: ArrayMut<Raw<RequestHandle>>,
) -> Result<Requests<'call>> {
    Ok(Requests::Wait(handles.slice(length(count)?)?))
}

pub(crate) fn testing<'call>(
    count: i32,
    handles: ArrayMut<Raw<RequestHandle>>,
) -> Result<Requests<'call>> {
    Ok(Requests::Test(handles.slice(length(count)?)?))
}

pub(crate) fn looking<'call>(
    count: i32,
    handles: Array<Raw<RequestHandle>>,
) -> Result<Requests<'call>> {
    Ok(Requests::Look(handles.slice(length(count)?)?))
}

/// How many requests have not ended, and how many have and are still to be collected.
#[derive(Default)]
struct Census {
    active: usize,
    complete: usize,
    first_complete: Option<usize>,
}

impl Requests<'_> {
    #[inline(always)]
    fn handles(&self) -> &[Raw<RequestHandle>] {
        match self {
            Self::Wait(handles) | Self::Test(handles) => handles,
            Self::Look(handles) => handles,
        }
    }

    /// Also finds a stale handle before anything has changed.
    fn census(&self, weft: &Weft) -> Result<Census> {
        let mut census = Census::default();
        for (index, handle) in self.handles().iter().enumerate() {
            match state(weft, handle.get())? {
                State::Active => census.active += 1,
                State::Complete => {
                    census.complete += 1;
                    census.first_complete.get_or_insert(index);
                }
                _ => {}
            }
        }
        Ok(census)
    }

    /// Makes progress once, or for a waiting call until a request is complete or none is active.
    fn advance(&self, weft: &Weft) -> Result<Census> {
        weft.progress()?;
        let census = self.census(weft)?;
        if census.complete != 0 || census.active == 0 || !matches!(self, Self::Wait(_)) {
            return Ok(census);
        }
        let live = self
            .handles()
            .iter()
            .map(|handle| handle.get())
            .filter(|&handle| !matches!(state(weft, handle), Ok(State::Inactive)));
        raw::wait_for_any(weft, &live.map(|handle| handle.id()).collect::<Result<Vec<_>>>()?)?;
        self.census(weft)
    }

    #[inline(always)]
    fn collect(&mut self, weft: &Weft, index: usize, out: StatusSlot) -> Result<()> {
        match self {
            Self::Wait(handles) | Self::Test(handles) => wait_for(weft, &mut handles[index], out),
            Self::Look(handles) => show(weft, handles[index].get(), out),
        }
    }

    /// Collects the requests at `indices` into consecutive statuses, whose `MPI_ERROR` is set only if one fails.
    #[inline(always)]
    fn collect_each(
        &mut self,
        weft: &Weft,
        indices: impl Iterator<Item = usize>,
        out: StatusSlot,
    ) -> Result<()> {
        let mut first_failure = None;
        for (position, index) in indices.enumerate() {
            let outcome = self.collect(weft, index, out.at(position));
            if outcome.is_err() || first_failure.is_some() {
                record(outcome, &mut first_failure, out, position);
            }
        }
        first_failure.map_or(Ok(()), |error| Err(error.in_status()))
    }

    #[inline(always)]
    pub(crate) fn wait_all(mut self, out: StatusSlot) -> Result<()> {
        let weft = runtime::weft()?;
        // SAFETY: the iterator only reads handles.
        if !unsafe { raw::are_live(weft, self.handles().iter().map(|it| it.made().into())) } {
            check_beside_nulls(weft, self.handles())?;
        }
        let (mut next, mut first_failure) = (0, None);
        loop {
            if first_failure.is_none() {
                next += self.collect_complete(weft, next, out.at(next));
            }
            if next == self.handles().len() {
                return first_failure.map_or(Ok(()), |error: Error| Err(error.in_status()));
            }
            let outcome = self.collect(weft, next, out.at(next));
            if outcome.is_err() || first_failure.is_some() {
                record(outcome, &mut first_failure, out, next);
            } else {
                note_success(out.at(next));
            }
            next += 1;
        }
    }

    /// Collects the run of plain, complete requests that starts at `first`, and gives its length.
    #[inline(always)]
    fn collect_complete(&mut self, weft: &Weft, first: usize, out: StatusSlot) -> usize {
        let Self::Wait(handles) = self else { return 0 };
        let ids = handles[first..].iter().map(|handle| handle.made().into());
        let fill = |position, status: &Status| {
            let out = out.at(position);
            out.fill(status, status.delivered);
            note_success(out);
        };
        // SAFETY: none of these calls Weft.
        let taken = unsafe {
            match out.is_ignored() {
                false => raw::take_complete(weft, ids, fill),
                true => raw::take_complete(weft, ids, |_, _| {}),
            }
        };
        handles[first..][..taken].fill(Raw::new(REQUEST_NULL));
        taken
    }

    pub(crate) fn all(mut self, flag: Out<i32>, out: StatusSlot) -> Result<()> {
        let weft = runtime::weft()?;
        // SAFETY: the iterator only reads handles.
        let ended = unsafe { raw::test_all(weft, ids(self.handles())) }?;
        flag.set(ended);
        if ended { self.collect_each(weft, 0..self.handles().len(), out) } else { Ok(()) }
    }

    pub(crate) fn any(
        mut self,
        index: Out<i32>,
        flag: Option<Out<i32>>,
        out: StatusSlot,
    ) -> Result<()> {
        let weft = runtime::weft()?;
        let Census { active, first_complete, .. } = self.advance(weft)?;
        index.set(first_complete.map_or(UNDEFINED, |index| index as i32));
        if let Some(flag) = flag {
            flag.set(first_complete.is_some() || active == 0);
        }
        match first_complete {
            Some(index) => return self.collect(weft, index, out),
            None if active == 0 => out.set_empty(),
            None => {}
        }
        Ok(())
    }

    pub(crate) fn some(
        mut self,
        count: Out<i32>,
        indices: ArrayMut<i32>,
        out: StatusSlot,
    ) -> Result<()> {
        let weft = runtime::weft()?;
        let Census { active, complete, .. } = self.advance(weft)?;
        if active + complete == 0 {
            return count.give(UNDEFINED);
        }
        let indices = indices.slice(complete)?;
        let handles = self.handles().iter().enumerate();
        let ended =
            handles.filter(|(_, handle)| matches!(state(weft, handle.get()), Ok(State::Complete)));
        // Another thread's cancel may have reopened a request since the census.
        let found =
            indices.iter_mut().zip(ended).map(|(slot, (index, _))| *slot = index as i32).count();
        count.set(found as i32);
        self.collect_each(weft, indices[..found].iter().map(|&index| index as usize), out)
    }
}

/// Finds a stale handle before anything has changed.
#[inline(never)]
fn check_beside_nulls(weft: &Weft, handles: &[Raw<RequestHandle>]) -> Result<()> {
    // SAFETY: the iterator only reads handles.
    Ok(unsafe { raw::check(weft, ids(handles)) }?)
}

#[inline(always)]
fn ids(handles: &[Raw<RequestHandle>]) -> impl Iterator<Item = raw::RequestId> + Clone {
    handles.iter().map(|it| it.get()).filter(|&it| it != REQUEST_NULL).map(Into::into)
}

/// MPICH's `MPI_Waitall`, and no other of its calls, sets `MPI_ERROR` even if no request fails.
#[inline(always)]
fn note_success(out: StatusSlot) {
    if MPICH_HABITS {
        out.set_error(SUCCESS);
    }
}

#[cold]
#[inline(never)]
fn record(
    outcome: Result<()>,
    first_failure: &mut Option<Error>,
    out: StatusSlot,
    position: usize,
) {
    if first_failure.is_none() {
        (0..position).for_each(|earlier| out.at(earlier).set_error(SUCCESS));
    }
    out.at(position)
        .set_error(outcome.as_ref().map_or_else(|error| error.code("a request"), |()| SUCCESS));
    if first_failure.is_none() {
        *first_failure = outcome.err();
    }
}
