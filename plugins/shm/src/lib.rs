//! Weft's shared-memory transport. [`Shm`] is the component; read `ring` and `module` first.
//!
//! A sender makes one `ring` per peer and passes it through the peer's `mailbox`. Its `outlet`
//! writes frames there, and the peer's `inlet` reads them. Long payloads go in blocks from the
//! `pool`, which the pair's `holding` passes to and fro. A `transfer` moves a large message with
//! one copy that both sides share or, if that proves quicker, by `staging` it in blocks.

// It claims `FEATURE_INTEGER_ONLY`.
#![deny(clippy::float_arithmetic)]

mod address;
mod cache;
mod choice;
mod claims;
mod component;
mod doorbell;
mod endpoint;
mod frame;
mod heap;
mod holding;
mod inlet;
mod limit;
mod lines;
mod mailbox;
mod memory;
mod module;
mod outlet;
mod poll_set;
mod polling;
mod pool;
mod process;
mod region;
mod ring;
mod sending;
mod sleep;
mod staging;
#[cfg(test)]
mod tests;
mod transfer;

pub use component::Shm;

/// The parsers of foreign bytes, for the fuzz targets.
#[cfg(fuzzing)]
pub mod fuzz {
    pub use crate::inlet::fuzz as ring;

    /// A published address.
    pub fn address(data: &[u8]) {
        let _ = crate::address::Address::parse(data);
    }

    /// The message that comes with a new ring.
    pub fn hello(data: &[u8]) {
        let _ = crate::mailbox::Hello::parse(data);
    }

    /// A remote key, followed by an address and a length to find in it.
    pub fn key(data: &[u8]) {
        if let Some((key, span)) = data.split_last_chunk::<16>() {
            let [address, len]: [u64; 2] = bytemuck::pod_read_unaligned(span);
            let _ = crate::region::Key::parse(key).map(|key| key.admits(1, address, len));
        }
    }
}
