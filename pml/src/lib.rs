//! Weft's messaging layer: tagged messages, collectives and windows between the processes of a job.
//!
//! Read [`Weft`] and [`Comm`] first. Start the program with `weft run -n 4 PROGRAM`, or alone as
//! a job of one. The transports are chosen at run time, by configuration.
//!
//! ```
//! use weft_pml::{Rank, Tag, Weft};
//!
//! let weft = Weft::init()?;
//! let world = weft.world();
//! let next = Rank((world.rank().0 + 1) % world.size());
//!
//! let receive = world.irecv(vec![0u32; 1], Rank::ANY, Tag(7))?;
//! world.send(&[world.rank().0], next, Tag(7))?;
//! let (token, status) = receive.wait();
//! assert_eq!(token[0], status?.source.0);
//! weft.finalize()?;
//! # Ok::<(), weft_pml::Error>(())
//! ```

// The layers, from the top down. Each imports only from those below it: `tests/layers.rs` holds that.
mod api;
mod collective;
mod connection;
pub mod raw;
pub mod tools;
mod window;

mod runtime;

mod worker;

mod host;
mod offload;
mod rma;

mod channel;

mod inspect;
mod rail;
mod report;

mod request;

mod transport;

mod loader;
mod process;

mod buffer;
mod clock;
mod datatype;
mod envelope;
mod error;
mod exhaustion;
mod logging;
mod matching;
mod segment;
mod status;
mod traps;
mod wire;

pub use api::*;

pub use collective::{Max, Min, Product, Reduction, Sum};
pub use connection::Port;
pub use datatype::{Datatype, Order, Runs};
pub use envelope::{Context, Mode, Rank, Tag};
pub use error::{Error, ErrorKind, Result};
pub use inspect::{
    Awaited, Communicator, Contention, Counters, Operation, Pending, Purpose, RankRun, Snapshot,
    Wait, Waiting,
};
pub use process::{Group, Program};
pub use rail::{Candidate, Route};
pub use rma::Lock;
pub use status::Status;
