//! Weft's transport on libfabric, which drives EFA, Slingshot, Omni-Path and others.
//!
//! One reliable-datagram endpoint serves every peer. In fragment mode the host matches, frames
//! travel as untagged messages, and large messages by RMA read (`regions`). In offload mode the
//! provider matches tags (`offload`). Read `module` first, then `outbound` and `inbound`. All
//! calls into libfabric are in `fabric`.

mod component;
mod connection;
mod fabric;
mod inbound;
mod losses;
mod module;
mod offload;
mod outbound;
mod regions;
mod slots;
mod targets;

weft_sdk::export!(component::Ofi);

/// The parsers of foreign bytes, for fuzzing.
#[cfg(fuzzing)]
pub mod fuzz {
    /// A published address.
    pub fn address(data: &[u8]) {
        weft_sdk::fuzz::address::<crate::connection::Address>(data);
    }

    /// A tagged message.
    pub fn message(data: &[u8]) {
        crate::offload::Message::parse(data);
    }
}
