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

/// As [`raise`], for file I/O. Programs seldom check its codes, and the default handler for files would let one end
/// well with nothing written. So until the program chooses a handler for files, that of `scope` hears.
pub(crate) fn raise_for_file(function: &'static str, scope: Scope) -> i32 {
    raise(function, if handler::is_chosen_for_files() { Scope::File } else { scope })
}
