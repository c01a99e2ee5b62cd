//! What happens when a program calls a function that Weft lacks.

use std::{collections::BTreeSet, sync::Mutex};

use super::{Error, Scope, handler};
use crate::{abi::constants::ERR_UNSUPPORTED_OPERATION, registry::lock};

const CAUSE: &str = "Weft does not support this function";

/// Logs the function's first call, since the program may ignore the code, and raises the error.
#[cold]
#[inline(never)]
pub(crate) fn raise(function: &'static str, scope: Scope) -> i32 {
    static LOGGED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    if lock(&LOGGED).insert(function) {
        // Some functions come before `MPI_Init`.
        weft_conf::init_logging(None);
        log::warn!(target: "weft_mpi", "{function}: {CAUSE}");
    }
    handler::raise(function, scope, Error::new(ERR_UNSUPPORTED_OPERATION, CAUSE))
}

/// Ends the job for Open MPI's C++ library, which expects no error from the internals that it calls.
pub(crate) fn in_cxx(what: &str) {
    crate::runtime::abort(
        1,
        &format!("Open MPI's C++ classes cannot {what} on Weft: use the C functions"),
    );
}
