//! Owning wrappers over libibverbs.
//!
//! The `ibverbs` crate's own types serve only port 1, and have no shared receive queue, RDMA
//! or registration of a caller's memory, so these stand on its `ibverbs-sys`. Each object keeps
//! alive those that it was made from, which settles the order of destruction.

mod completions;
mod device;
mod memory;
mod port;
mod queue_pair;

pub(crate) use completions::{Completion, Completions, failure_of};
pub(crate) use device::{Device, Event, device_names};
pub(crate) use memory::{ForkSafety, Mapping, Registration, Span};
pub(crate) use port::{FULL_MEMBER, Link, Port};
pub(crate) use queue_pair::{Path, QueuePair, Route, SharedQueue, Tuning, Work};

use std::{io, ptr::NonNull};

/// The result of a call that gives null and sets `errno`.
fn created<T>(call: &str, object: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(|| named(call, io::Error::last_os_error()))
}

/// The result of a call that gives an error number, or with some providers -1 and `errno`.
#[inline]
fn checked(call: &str, code: i32) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(named(call, io::Error::last_os_error())),
        _ => Err(named(call, io::Error::from_raw_os_error(code.abs()))),
    }
}

#[cold]
fn named(call: &str, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{call}: {error}"))
}

/// A provider's entry point, which the C header reaches through an inline function.
#[inline]
fn provided<F>(entry: Option<F>) -> io::Result<F> {
    entry.ok_or_else(|| io::Error::other("the device's provider lacks a basic operation"))
}
