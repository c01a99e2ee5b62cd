//! Owning wrappers over UCX.

mod process;
mod requests;
mod worker;

pub(crate) use process::{adopt_process, has_log, take_log, version};
pub(crate) use requests::{Ended, Request, Started, Ticket};
pub(crate) use worker::{Arrival, Event, Link, Offer, Setting, Worker};

use std::{ffi::CStr, fmt};
use weft_sdk::Status;
use weft_ucx_sys as sys;

/// One of UCX's statuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Code(sys::ucs_status_t);

impl Code {
    pub(crate) const OK: Self = Self(sys::UCS_OK);
    pub(crate) const CLOSED: Self = Self(sys::UCS_ERR_NOT_CONNECTED);

    fn check(status: sys::ucs_status_t, call: &str) -> Result<(), String> {
        if status == sys::UCS_OK { Ok(()) } else { Err(format!("{call}: {}", Self(status))) }
    }

    /// What it means as the end of a send or of a frame.
    #[inline]
    pub(crate) fn of_send(self) -> Status {
        if self == Self::OK { Status::Done } else { Status::Aborted }
    }

    /// What it means as the end of a tagged receive.
    #[inline]
    pub(crate) fn of_receive(self, cancel_asked: bool) -> Status {
        match self.0 {
            sys::UCS_ERR_MESSAGE_TRUNCATED => Status::Truncated,
            // Closing an endpoint gives this status too, to receives that were matched.
            sys::UCS_ERR_CANCELED if cancel_asked => Status::Cancelled,
            _ => self.of_send(),
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: every status has a static string.
        out.write_str(&unsafe { CStr::from_ptr(sys::ucs_status_string(self.0)) }.to_string_lossy())
    }
}
