//! Parallel access to a file on any POSIX file system, with the meanings of MPI's I/O chapter.
//!
//! Read [`File`] and [`View`] first. A file's ranks each see it through a view, and move [`Data`]
//! alone or collectively.
//!
//! A collective call takes its arguments as a `Result`. A rank whose arguments were refused still
//! takes part, so that the call fails on every rank and none of them hangs.

mod access;
mod agreement;
mod collective;
mod counter;
mod data;
mod error;
mod file;
mod hints;
mod independent;
mod mode;
mod queue;
mod shared_pointer;
mod storage;
mod team;
mod view;

pub use data::{Codec, Data, Direction};
pub use error::{Error, ErrorKind, Result};
pub use file::{File, Position, Whence};
pub use hints::Info;
pub use mode::Mode;
pub use storage::delete;
pub use view::View;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic has already been reported as an error, so poison says nothing new.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
