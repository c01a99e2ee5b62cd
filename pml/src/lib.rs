//! The messaging layer.

mod bootstrap;

mod datatype;

mod error;

mod loader;

pub mod tools;

mod transport;

pub use datatype::{Datatype, Order};

pub use error::{Error, ErrorKind, Result};
