//! What a module keeps about one peer.

use crate::{
    address::Address,
    card::{Path, QueuePair, Route},
};
use std::{collections::VecDeque, sync::Arc};
use weft_sdk::Greeting;

/// The peer's module that this one pairs with. It outlives its endpoints.
pub(crate) struct Contact {
    pub(crate) address: Address,
    pub(crate) same_host: bool,
    pub(crate) path: Path,
    pub(crate) way: Way,
    /// The peer's number for this process.
    pub(crate) alias: u32,
    /// The card found it silent, and it has not been heard since.
    pub(crate) silent: bool,
    pub(crate) warned: bool,
}

/// How greetings get to a peer.
pub(crate) enum Way {
    Unknown,
    /// The resolver is looking, and this is the latest greeting.
    Sought(Option<Greeting>),
    Found(Arc<Route>),
}

/// What the completion of one signalled work request frees.
#[derive(Default)]
pub(crate) struct Receipt {
    /// Itself, and the unsignalled requests just before it.
    pub(crate) requests: usize,
    pub(crate) buffer: Option<u32>,
    /// That of a `get` or `put`.
    pub(crate) token: Option<u64>,
}

pub(crate) struct Endpoint {
    /// The resolver shares it while it joins it, before anything is posted.
    pub(crate) pair: Arc<QueuePair>,
    /// The pair's, kept at hand.
    pub(crate) number: u32,
    pub(crate) alias: u32,
    /// It has been given the peer's end, and so may take frames.
    pub(crate) joined: bool,
    /// In the order of their completions.
    pub(crate) receipts: VecDeque<Receipt>,
    /// The places taken in the send queue.
    pub(crate) requests: usize,
    /// The requests since the last signalled one.
    pub(crate) unsignalled: usize,
    /// The send buffers that it holds.
    pub(crate) buffers: usize,
    /// Transfers that the card has ended with an error, and that are still among the receipts.
    pub(crate) failed_transfers: usize,
    /// The card says that it takes no more from the shared receive queue.
    pub(crate) drained: bool,
}

impl Endpoint {
    pub(crate) fn new(pair: QueuePair, alias: u32, depth: usize) -> Self {
        Self {
            number: pair.number,
            pair: Arc::new(pair),
            alias,
            joined: false,
            receipts: VecDeque::with_capacity(depth),
            requests: 0,
            unsignalled: 0,
            buffers: 0,
            failed_transfers: 0,
            drained: false,
        }
    }
}
