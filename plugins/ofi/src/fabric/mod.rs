//! Owning wrappers over libfabric.

mod library;
mod monitor;
mod nic;
mod offer;
mod operations;
mod segment;

pub(crate) use nic::{Nic, Registration};
pub(crate) use offer::{Facts, Offer, offers};
pub(crate) use operations::{Completion, Context, Local, Remote, Target};
pub(crate) use segment::Segment;

use std::{fmt, ptr::null_mut};
use weft_ofi_sys as sys;
use weft_sdk::raw::text;

/// One of libfabric's errors, as a positive number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Code(i32);

impl Code {
    /// No room yet, or no connection yet.
    pub(crate) const AGAIN: Self = Self(sys::FI_EAGAIN);
    pub(crate) const CANCELLED: Self = Self(sys::FI_ECANCELED);
    pub(crate) const CLOSED: Self = Self(libc::ESHUTDOWN);

    #[inline]
    fn check(result: isize) -> Result<(), Self> {
        if result >= 0 { Ok(()) } else { Err(Self(-result as i32)) }
    }
}

/// The result of a call that sets something up.
fn checked(call: &str, result: i32) -> Result<(), String> {
    Code::check(result as isize).map_err(|code| format!("{call}: {code}"))
}

impl fmt::Display for Code {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let strerror = library::load().map_err(|_| fmt::Error)?.strerror;
        // SAFETY: every number has a string.
        out.write_str(&unsafe { text(strerror(self.0)) })
    }
}

/// An object, or null. `T` is one of the structs that begin with a `fid`.
struct Fid<T>(*mut T);

impl<T> Fid<T> {
    const NONE: Self = Self(null_mut());

    fn raw(&self) -> *mut sys::fid {
        self.0.cast()
    }

    /// # Safety
    /// It must be open, and `argument` must be what the command takes.
    unsafe fn control(&self, command: u32, argument: *mut std::ffi::c_void) -> i32 {
        // SAFETY: a provider fills every entry of its tables.
        unsafe {
            (*(*self.raw()).ops).control.unwrap_unchecked()(self.raw(), command as i32, argument)
        }
    }

    /// # Safety
    /// Both must be open.
    unsafe fn bind<U>(&self, other: &Fid<U>, flags: u64) -> i32 {
        // SAFETY: as in `control`.
        unsafe { (*(*self.raw()).ops).bind.unwrap_unchecked()(self.raw(), other.raw(), flags) }
    }

    /// A provider refuses while other objects depend on this one.
    fn close(&mut self) {
        if !self.0.is_null()
            // SAFETY: it is open, and is not used once it is closed.
            && unsafe { (*(*self.raw()).ops).close.unwrap_unchecked()(self.raw()) } == 0
        {
            self.0 = null_mut();
        }
    }
}

impl<T> Drop for Fid<T> {
    fn drop(&mut self) {
        self.close();
    }
}
