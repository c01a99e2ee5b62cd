//! Weft's transport for InfiniBand and RoCE.
//!
//! Each active port is a module. Frames travel on reliable-connected queue pairs into one shared
//! receive queue, and large messages by RDMA read. Read `module` first, then `connection` and
//! `watch`. All calls into libibverbs are in `card`.

mod address;
mod card;
mod closing;
mod component;
mod connection;
mod datagram;
mod endpoint;
mod module;
mod plan;
mod pool;
mod regions;
mod resolver;
mod selection;
mod sender;
mod watch;

weft_sdk::export!(component::Verbs);

/// The parsers of foreign bytes, for fuzzing.
#[cfg(fuzzing)]
pub mod fuzz {
    pub use crate::selection::fuzz as devices;

    /// A published address.
    pub fn address(data: &[u8]) {
        if let Some(address) = weft_sdk::fuzz::address(data) {
            crate::address::partner(0, &[address], &[address], true);
        }
    }

    /// A remote key.
    pub fn key(data: &[u8]) {
        crate::regions::Key::admit(data, 0, 4096, 4096);
    }
}
