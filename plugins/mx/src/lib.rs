//! Weft's transport on UCX, the successor of MX and MXM.
//!
//! In fragment mode the host matches, and frames travel as active messages (`frames`). In
//! offload mode UCX matches tags and owns each transfer (`tagged`). Read `module` first, then
//! `connection`. All calls into UCX are in `ucx`. `probe`, `recovery` and `bulletin` deal with a
//! queue that a dead rank has blocked.

mod address;
mod bulletin;
mod component;
mod connection;
mod endpoint;
mod frames;
mod module;
mod operations;
mod probe;
mod recovery;
mod tagged;
mod ucx;

weft_sdk::export!(component::Mx);

/// The parsers of foreign bytes, for fuzzing.
#[cfg(fuzzing)]
pub mod fuzz {
    /// A published address.
    pub fn address(data: &[u8]) {
        weft_sdk::fuzz::address::<crate::address::Address>(data);
    }

    /// A datagram from another process on the host.
    pub fn bulletin(data: &[u8]) {
        crate::bulletin::Bulletin::open(data, &[0; weft_sdk::raw::SECRET_LEN]);
    }
}
