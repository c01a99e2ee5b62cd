//! The interface for bindings, such as MPI's: bare pointers, and requests named by numbers.
//!
//! An `Err` means a bad argument, and nothing has changed. The failure of an operation itself,
//! truncation included, is in its [`Status::error`](crate::Status::error).
//!
//! # Safety
//! A buffer given to a function here must stay valid until its operation has completed, and
//! the program must not write it meanwhile, nor read one that is received into. Use only ids
//! that this module gave out: the safe interface relies on being the only one to end its own.

mod chain;
pub(crate) mod memory;
mod quick;
mod requests;
mod transfer;

pub use crate::{
    buffer::Buffer,
    collective::{Blocks, Collective, Elements, Operation, PendingComm, Root},
    inspect::name_calls_by,
    request::{BufferPlace, RequestId},
    rma::{Combiner, Combiners, Update},
    window::{Completion, Locking, Memory, Place, Window},
};
pub use chain::{Chain, start_chain};
pub use memory::{
    allocate, allocate_aligned, attach_automatic_buffer_at, attach_buffer, attach_buffer_at,
    detach_buffer, detach_buffer_at, flush_buffer, flush_buffer_at, release,
};
pub use quick::Plain;
pub use requests::*;
pub use transfer::*;
