//! Generalized requests: the program does the work, and says when it is done.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use weft_pml::{Status, raw};

use super::{Special, mark, release, special};
use crate::{
    abi::{CStatus, RequestHandle, constants::*},
    argument::{Address, Callback, Out},
    error::{Error, Result, fail},
    registry::Ref,
    runtime,
    status::StatusSlot,
};

/// `MPI_Grequest_complete` has been called.
const COMPLETE: u8 = 1;
/// `MPI_Request_free` has been called. Whichever of the two comes last releases the request.
const ABANDONED: u8 = 2;

pub(crate) struct Generalized {
    query: Callback,
    free: Callback,
    cancel: Callback,
    state: Address,
    /// Fortran's callbacks take their arguments by reference, and return their code through a last one.
    fortran: AtomicBool,
    events: AtomicU8,
}

impl Generalized {
    /// Calls a callback whose second argument, if it has one, is the first of `second` in C and the other in Fortran.
    fn call(&self, callback: Callback, name: &str, second: Option<(usize, usize)>) -> Result<()> {
        let mut code = SUCCESS;
        let last = (&raw mut code).expose_provenance();
        // SAFETY: every argument of the three callbacks fits a register, and unused ones are ignored.
        let Some(callback) =
            (unsafe { callback.cast::<unsafe extern "C" fn(Address, usize, usize) -> i32>() })
        else {
            return Ok(());
        };
        // SAFETY: as above.
        unsafe {
            match (self.fortran.load(Ordering::Relaxed), second) {
                (false, _) => code = callback(self.state, second.unwrap_or_default().0, 0),
                (true, Some((_, by_reference))) => _ = callback(self.state, by_reference, last),
                (true, None) => _ = callback(self.state, last, 0),
            }
        }
        Error::check(code, name)
    }

    pub(super) fn query(&self, out: StatusSlot) -> Result<()> {
        let mut status = CStatus::default();
        StatusSlot::from(&mut status).set_empty();
        let address = (&raw mut status).expose_provenance();
        let result = self.call(self.query, "request's query callback", Some((address, address)));
        if let Some(out) = out.get() {
            status.error = out.error;
            *out = status;
        }
        result
    }

    pub(super) fn free(&self) -> Result<()> {
        self.call(self.free, "request's free callback", None)
    }

    pub(super) fn cancel(&self) -> Result<()> {
        let complete = i32::from(self.events.load(Ordering::Acquire) & COMPLETE != 0);
        let argument = (complete as usize, (&raw const complete).expose_provenance());
        self.call(self.cancel, "request's cancel callback", Some(argument))
    }

    /// Notes that the program has freed the request. Returns whether it is complete.
    pub(super) fn abandon(&self) -> Result<bool> {
        let events = self.events.fetch_or(ABANDONED, Ordering::AcqRel);
        if events & ABANDONED != 0 {
            fail!(ERR_REQUEST, "the request was freed");
        }
        Ok(events & COMPLETE != 0)
    }
}

pub(crate) fn start(
    query: Callback,
    free: Callback,
    cancel: Callback,
    state: Address,
    out: Out<RequestHandle>,
) -> Result<()> {
    let id = raw::manual(runtime::weft()?)?;
    let request = Generalized {
        query,
        free,
        cancel,
        state,
        fortran: AtomicBool::new(false),
        events: AtomicU8::new(0),
    };
    mark(id, Special::Generalized(request))?;
    out.give(id)
}

fn find(handle: RequestHandle) -> Result<Ref<Generalized>> {
    let refusal = || Error::new(ERR_REQUEST, "the request is not a generalized request");
    special(handle.id()?)?.ok_or_else(refusal)?.try_map(|special| match special {
        Special::Generalized(request) => Ok(request),
        _ => Err(refusal()),
    })
}

pub(crate) fn complete(handle: RequestHandle) -> Result<()> {
    let events = find(handle)?.events.fetch_or(COMPLETE, Ordering::AcqRel);
    if events & COMPLETE != 0 {
        fail!(ERR_REQUEST, "the request is already complete");
    }
    raw::complete(runtime::weft()?, handle.id()?, Status::default())?;
    if events & ABANDONED != 0 { release(handle.id()?) } else { Ok(()) }
}

/// `MPII_Grequest_set_lang_f77`, which has no way to report an error.
pub(crate) fn set_fortran(handle: RequestHandle) {
    if let Ok(request) = find(handle) {
        request.fortran.store(true, Ordering::Relaxed);
    }
}
