//! Showing what a rank is waiting for.

mod server;
mod snapshot;

pub use server::InspectAddress;
pub(crate) use server::Server;
pub use snapshot::{Counters, Operation, Pending, Snapshot, Waiting};
