//! The safe interface.

mod comm;
mod contexts;
mod data;
mod message;
mod persistent;
mod point_to_point;
mod request;
mod scope;
mod weft;

pub use comm::Comm;
pub use data::{Data, DataMut, Owned, Typed};
pub use message::Message;
pub use persistent::Persistent;
pub use request::{Completer, Request};
pub use scope::{Scope, ScopedRequest};
pub use weft::{Builder, Limits, Weft};

pub(crate) use contexts::Lease;
