//! Weft's TCP transport: one module per interface, one socket per peer.
//!
//! Read `module` first. The SDK's `Connector` makes each connection. From then on it is an
//! `endpoint`, which writes from an `outbox` and reads through an `inbox`, by way of a `coding`:
//! plain or `encrypted`. Each has a descriptor of its own, so plain connections never test for it.

// It claims `FEATURE_INTEGER_ONLY`.
#![deny(clippy::float_arithmetic)]

mod coding;
mod component;
mod encrypted;
mod endpoint;
mod frame;
mod inbox;
mod module;
mod outbox;
mod spares;

pub use encrypted::Encrypted;
pub use module::TcpModule;

/// The transport, to export or to link into a host.
pub static DESCRIPTOR: weft_sdk::raw::Descriptor = weft_sdk::descriptor::<component::Tcp>();

/// The parsers of foreign bytes.
#[cfg(fuzzing)]
pub mod fuzz {
    pub use crate::{frame::fuzz as frames, inbox::trial::run as reassembly};
}
