//! The tools interface, `MPI_T`: parameters as control variables, and counters as performance variables.
//!
//! It has a life of its own, and works before `MPI_Init` and after `MPI_Finalize`. Variables are only ever added, so
//! an index keeps its meaning. Its errors are bare classes, and reach no handler.

pub(crate) mod category;
pub(crate) mod cvar;
pub(crate) mod event;
mod handles;
mod parameters;
mod pointer;
pub(crate) mod pvar;
pub(crate) mod session;
mod value;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Mutex,
};

pub(crate) use parameters::start_weft;

use crate::{
    abi::constants::*,
    error::{Result, fail},
    registry::lock,
    runtime,
};

/// The calls of `MPI_T_init_thread` that no `MPI_T_finalize` has ended.
static USERS: Mutex<usize> = Mutex::new(0);

/// Runs the body of a function that checks its own pointers, and gives its code.
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> i32 {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => SUCCESS,
        Ok(Err(error)) if [ERR_ARG, ERR_COUNT].contains(&error.class()) => T_ERR_INVALID,
        Ok(Err(error)) => error.class(),
        Err(_) => ERR_INTERN,
    }
}

fn check_initialized() -> Result<()> {
    if *lock(&USERS) == 0 {
        fail!(T_ERR_NOT_INITIALIZED, "MPI_T has not been initialized");
    }
    Ok(())
}

pub(crate) fn init(required: i32, provided: *mut i32) -> Result<()> {
    let provided = pointer::required(provided)?;
    if !runtime::is_thread_level(required) {
        fail!(T_ERR_INVALID, "{required} is not a thread level");
    }
    parameters::get().reload()?;
    *lock(&USERS) += 1;
    provided.give(required)
}

pub(crate) fn finalize() -> Result<()> {
    let mut users = lock(&USERS);
    let Some(left) = users.checked_sub(1) else {
        fail!(T_ERR_NOT_INITIALIZED, "MPI_T has not been initialized")
    };
    *users = left;
    if left == 0 {
        cvar::free_all();
        session::free_all();
    }
    Ok(())
}
