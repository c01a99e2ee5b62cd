//! The exported functions, generated from the table, and the guard that each runs in.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
};

use crate::{
    abi::{
        Handle, MPICH_HABITS, Raw,
        constants::{ERR_INTERN, SUCCESS},
    },
    argument::Out,
    error::{Error, Result, Scope, handler::raise},
};

/// Runs a function's body. Its error, or its panic, goes to the error handler of `scope`.
#[inline(always)]
fn guard(function: &'static str, scope: Scope, body: impl FnOnce() -> Result<()>) -> i32 {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => SUCCESS,
        Ok(Err(error)) => raise(function, scope, error),
        Err(panic) => raise(function, scope, internal(panic)),
    }
}

#[cold]
fn internal(panic: Box<dyn Any + Send>) -> Error {
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or_else(|| panic.downcast_ref().copied());
    Error::new(ERR_INTERN, text.unwrap_or("Weft panicked"))
}

/// Sets the result of a constructor that has failed.
#[cold]
fn leave_null<H: Handle>(result: *mut Raw<H>) {
    if MPICH_HABITS && let Ok(result) = Out::of_handle(result, "result") {
        result.set(H::NULL);
    }
}

/// The name of the function whose body begins at `address`.
pub(crate) fn function_at(address: usize) -> Option<&'static str> {
    generated::BODIES.iter().find(|(body, _)| body.addr() == address).map(|&(_, name)| name)
}

// A body that this ABI does not export is kept, so that all libraries use the same code.
#[allow(
    non_snake_case,
    unused_variables,
    unused_imports,
    dead_code,
    clippy::all,
    reason = "generated"
)]
mod generated {
    use weft_io::{Direction::*, Position::*};
    use weft_pml::{Mode, raw::Completion};

    use super::{guard, leave_null};
    use crate::{
        abi::{constants::*, *},
        argument::*,
        collective::{Form::*, Many::*, One, Operands},
        datatype::construct::{Lengths, Unit},
        error::{Result, Scope, handler::Target, unsupported},
        status::StatusSlot,
        *,
    };

    include!(concat!(env!("OUT_DIR"), "/entry_points.rs"));
}
