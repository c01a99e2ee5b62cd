//! A message that leaves only once it is matched.
//!
//! The sender's RTS has the envelope. The receiver answers with a CTS, and the sender then offers
//! pieces for the receiver to get, or pushes them as data frames, on whichever rail has room. The
//! receiver's FIN ends it. Where registering is free, the RTS itself offers the whole message and
//! no CTS is needed.

mod coverage;
mod receive;
mod send;

pub(super) use receive::{GetStart, Receives};
pub(super) use send::Sends;

use crate::{
    process::PeerId,
    request::Slot,
    transport::{Module, ModuleId},
};
use weft_abi::{Region, raw};

/// Registered memory, which holds its request until it is deregistered.
#[derive(Clone, Copy)]
struct Registration {
    module: ModuleId,
    handle: u64,
    slot: Slot,
}

/// # Safety
/// The memory must stay lent until the region is deregistered.
unsafe fn register(
    module: &mut Module,
    peer: PeerId,
    access: u32,
    data: *mut u8,
    len: usize,
) -> Option<Region> {
    let mut region = Region { handle: 0, key_len: 0, key: [0; raw::MAX_KEY] };
    // SAFETY: the caller's.
    unsafe { module.register(peer.index(), access, data, len, &mut region) }.then_some(region)
}

/// A network overlaps the two sides by itself. Through memory their copies overlap only from one
/// piece to the next, so there a message is cut in eight, into pieces that still take several
/// times a frame's fixed cost.
pub(super) fn piece_len(rail: &raw::Capabilities, wanted: usize) -> usize {
    if rail.features & raw::FEATURE_MEMORY_COPY == 0 {
        return rail.max_fragment;
    }
    let in_flight = u64::from(rail.latency_ns).saturating_mul(rail.bandwidth_mbps) / 1000;
    let worthwhile = (in_flight as usize).saturating_mul(4);
    (wanted / 8)
        .max(worthwhile)
        .clamp(1, rail.max_fragment)
        .next_multiple_of(4096)
        .min(rail.max_fragment)
}
