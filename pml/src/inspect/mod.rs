//! Showing what a rank is waiting for.

mod routes;
mod server;
mod snapshot;

pub use routes::{RouteGroup, Routes, name_ranks};
pub use server::InspectAddress;
pub(crate) use server::Server;
pub use snapshot::{Counters, Operation, Pending, Snapshot, Waiting};
