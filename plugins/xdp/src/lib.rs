//! Weft's transport for ordinary Ethernet: UDP, sent and received through AF_XDP where a rank has a
//! queue of the card, and through the kernel where it has none.
//!
//! Read `module` first. Each `connection` is a reliable link of the SDK along a `path`, whose
//! packets pass through the interface's `wire` and its `outlet`. A TCP stream beside it, `control`, proves the secret
//! and tells a busy peer from a dead one.

#![deny(clippy::float_arithmetic)]

mod component;
mod connection;
mod control;
mod headers;
mod module;
mod outlet;
mod path;
mod wire;

weft_sdk::export!(component::Xdp);

/// The parsers of foreign bytes, for fuzzing.
#[cfg(fuzzing)]
pub mod fuzz {
    /// An Ethernet frame.
    pub fn frame(data: &[u8]) {
        crate::headers::payload(data).into_iter().for_each(weft_sdk::fuzz::packets);
    }
}
