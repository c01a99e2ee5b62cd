//! The safe side of the contract, for plugins written in Rust.

mod export;
mod host;
mod module;
mod peer_table;
mod upcalls;
mod wrapped;

pub use export::descriptor;
pub use host::{Host, Peer};
pub use module::{
    Allocation, Component, Description, Lent, Module, SendFlags, Sleep, Status, Transfer,
};
pub use peer_table::PeerTable;
pub use upcalls::{Failure, Upcalls};
pub use wrapped::{Event, Wrapped};

use std::ffi::CString;

/// `text` for the other side, with any NUL in it made visible.
fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}
