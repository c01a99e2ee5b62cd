//! The MPI 5.0 standard's ABI: handles are as wide as pointers, and every constant is a number.

use super::constants::{ABI_SUBVERSION, ABI_VERSION, DUP_FN};
pub(crate) use super::{
    constants::{T_PVAR_ALL_HANDLES as PVAR_ALL_HANDLES, UNWEIGHTED, WEIGHTS_EMPTY},
    public_status::CStatus,
};
use crate::argument::Callback;

pub(crate) type Word = usize;

pub(crate) const VERSION: (i32, i32) = (ABI_VERSION, ABI_SUBVERSION);

/// `MPI_DUP_FN` is a marker, which must not be called.
pub(crate) fn is_dup_fn(copy: Callback) -> bool {
    copy.address() == DUP_FN
}
