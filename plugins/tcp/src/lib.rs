//! Weft's TCP transport: one module per interface, one socket per peer.
//!
//! Read [`Tcp`] for the parameters and [`TcpModule`] for the progress loop. A connection is made
//! by `dialer` and `listener`, which speak `handshake`. From then on it is an `endpoint`, which
//! writes from an `outbox` and reads through an `inbox`.

// It claims `FEATURE_INTEGER_ONLY`.
#![deny(clippy::float_arithmetic)]

mod address;
mod component;
mod dialer;
mod endpoint;
mod frame;
mod handshake;
mod inbox;
mod interface;
mod listener;
mod liveness;
mod module;
mod outbox;
mod pairing;
mod poller;
mod rail;
mod socket;

pub use component::Tcp;
pub use module::TcpModule;

/// The parsers of foreign bytes.
#[cfg(fuzzing)]
pub mod fuzz {
    pub use crate::{
        address::fuzz as address, frame::fuzz as frames, handshake::fuzz as handshake,
        inbox::trial::run as reassembly, interface::fuzz as interfaces,
    };
}
