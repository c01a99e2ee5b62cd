//! The MPI 5.0 standard's ABI: handles are as wide as pointers, and every constant is a number.

use super::constants::{ABI_SUBVERSION, ABI_VERSION, DUP_FN};
pub(crate) use super::constants::{UNWEIGHTED, WEIGHTS_EMPTY};
use crate::argument::Callback;

pub(crate) type RawHandle = usize;

pub(crate) const VERSION: (i32, i32) = (ABI_VERSION, ABI_SUBVERSION);

pub(crate) const MPICH_HABITS: bool = false;

pub(crate) const PVAR_ALL_HANDLES: usize = super::constants::T_PVAR_ALL_HANDLES;

/// `MPI_Status`, aligned as its `int`s are.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
pub(crate) struct CStatus {
    pub(crate) source: i32,
    pub(crate) tag: i32,
    pub(crate) error: i32,
    cancelled: u32,
    bytes: u64,
    reserved: u64,
}

impl CStatus {
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn cancelled(&self) -> bool {
        self.cancelled != 0
    }

    #[inline(always)]
    pub(crate) fn set_outcome(&mut self, bytes: u64, cancelled: bool) {
        self.bytes = bytes;
        self.cancelled = cancelled.into();
    }
}

/// `MPI_DUP_FN` is a marker, which must not be called.
pub(crate) fn is_dup_fn(copy: Callback) -> bool {
    copy.address() == DUP_FN
}
