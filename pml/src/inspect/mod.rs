//! Showing what a rank is waiting for.
//!
//! `weft inspect` calls a rank's `server`, and gets a `snapshot`. For ranks on other hosts it names
//! a path, along which an `inquiry` takes the question there and the answer back.

mod inquiry;
mod names;
mod server;
mod snapshot;
mod waits;

pub use inquiry::Answer;
pub(crate) use inquiry::{Inquiry, Next};
pub(crate) use names::Names;
pub use server::InspectAddress;
pub(crate) use server::Server;
pub use snapshot::{
    Awaited, Communicator, Contention, Counters, Operation, Pending, Purpose, RankRun, Snapshot,
    Wait, Waiting,
};
pub use waits::name_calls_by;
pub(crate) use waits::{Entry, LONG, Label, Subject, Waits, calling_function, enter_collective};
