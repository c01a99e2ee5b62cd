//! Weft's shared-memory transport. Read `ring` and `module` first.
//!
//! A pair's first small frames go through the receiver's inbox. Then each side makes a ring, and
//! passes it on in a connection request. Its send queue writes frames there, and the peer's receive
//! queue reads them. Long payloads go in blocks from the pool. A get moves a large message with one
//! copy that both sides share or, if that proves quicker, by staging it in blocks.
//!
//! No layer uses one above it:
//!
//! | Layer | Files |
//! |---|---|
//! | The contract, and the order of progress | `component`, `module`, `sleep` |
//! | Connecting | `connector`, `acceptor`, `directory`, `discovery` |
//! | Get and put | `initiator`, `shared_get`, `helper`, `single_copy`, `pieces`, `region` |
//! | All peers | `endpoints`, `poll_set`, `backpressure` |
//! | One peer | `endpoint`, `send_queue`, `recv_queue`, `buffer_cache`, `get_policy`, `tuner` |
//! | Shared memory | `ring`, `frame`, `piece_queue`, `segment`, `pool`, `heap`, `cache`, `inbox`, `host_segment` |
//! | The system | `listener`, `doorbell`, `poller`, `process`, `address`, `memory`, `limit` |

// It claims `FEATURE_INTEGER_ONLY`.
#![deny(clippy::float_arithmetic)]

mod acceptor;
mod address;
mod backpressure;
mod buffer_cache;
mod cache;
mod component;
mod connector;
mod directory;
mod discovery;
mod doorbell;
mod endpoint;
mod endpoints;
mod frame;
mod get_policy;
mod heap;
mod helper;
mod host_segment;
mod inbox;
mod initiator;
mod limit;
mod listener;
mod memory;
mod module;
mod piece_queue;
mod pieces;
mod poll_set;
mod poller;
mod pool;
mod process;
mod recv_queue;
mod region;
mod ring;
mod segment;
mod send_queue;
mod shared_get;
mod single_copy;
mod sleep;
#[cfg(test)]
mod tests;
mod tuner;

/// The transport, to export or to link into a host.
pub static DESCRIPTOR: weft_sdk::raw::Descriptor = weft_sdk::descriptor::<component::Shm>();

/// The parsers of foreign bytes, for the fuzz targets.
#[cfg(fuzzing)]
pub mod fuzz {
    pub use crate::{inbox::fuzz as inbox, recv_queue::fuzz as ring};

    /// A published address.
    pub fn address(data: &[u8]) {
        weft_sdk::fuzz::address::<crate::address::Address>(data);
    }

    /// The message that comes with a new ring.
    pub fn hello(data: &[u8]) {
        let _ = crate::listener::Hello::parse(data);
    }

    /// A remote key, followed by an address and a length to find in it.
    pub fn key(data: &[u8]) {
        if let Some((key, span)) = data.split_last_chunk::<16>() {
            let [address, len]: [u64; 2] = bytemuck::pod_read_unaligned(span);
            let _ = crate::region::Key::parse(key).map(|key| key.admits(0, 1, address, len));
        }
    }
}
