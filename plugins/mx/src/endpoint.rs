//! What a module keeps about one peer.

use crate::ucx::{Link, Offer};
use weft_sdk::Lanes;

/// The payload of a frame that could not be delivered as it arrived.
pub(crate) enum Kept {
    Copy(Vec<u8>),
    Offer(Offer),
}

#[derive(Default)]
pub(crate) struct Endpoint {
    /// Gone only once it has failed.
    pub(crate) link: Option<Link>,
    /// UCX promises no order among active messages.
    pub(crate) lanes: Lanes<Kept>,
    /// By lane, the frames that UCX has not finished sending.
    pub(crate) pending: [usize; 2],
}

/// What outlives a peer's endpoints.
#[derive(Default)]
pub(crate) struct Contact {
    /// It carries greetings while there is no endpoint, and the next endpoint takes it over.
    pub(crate) link: Option<Link>,
    /// That of the peer's latest bulletin.
    pub(crate) generation: u32,
    /// It replaces the published one.
    pub(crate) new_address: Option<Vec<u8>>,
    /// The peer or this rank, if its queue is blocked for good.
    pub(crate) blocked_rank: Option<u32>,
}
