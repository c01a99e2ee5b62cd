//! Weft's point-to-point messaging layer: tagged messages between the processes of a job.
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

mod api;
mod bootstrap;
mod buffer;
mod collective;
mod communicators;
mod datatype;
mod engine;
mod envelope;
mod error;
mod exhaustion;
mod group;
mod inspect;
mod loader;
mod logging;
mod matching;
mod progress;
mod protocol;
pub mod raw;
mod request;
mod routing;
pub mod tools;
mod transport;
mod traps;
mod wire;

pub use api::*;

pub use collective::{Max, Min, Product, Reduction, Sum};
pub use datatype::{Datatype, Order};
pub use envelope::{Context, Mode, Rank, Tag};
pub use error::{Error, ErrorKind, Result};
pub use group::Group;
pub use inspect::{Counters, Operation, Pending, Snapshot, Waiting};
pub use request::Status;
pub use routing::{Candidate, Route};
