//! The safe interface.

mod abort;
mod comm;
mod data;
mod labels;
mod lease;
mod message;
mod persistent;
mod point_to_point;
mod request;
pub(crate) mod routes;
mod scope;
mod weft;
mod window;

pub use comm::Comm;
pub use data::{Data, DataMut, Owned, Typed};
pub(crate) use labels::WaitLabel;
pub use message::Message;
pub use persistent::Persistent;
pub use request::{Completer, Request};
pub use scope::{Scope, ScopedRequest};
pub use weft::{Builder, Limits, Weft};
pub use window::{Accumulation, Epoch, Number, Window};

pub(crate) use lease::Lease;
