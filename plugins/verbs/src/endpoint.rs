//! What a module keeps about one peer.

use crate::{
    address::Address,
    card::{Path, QueuePair, Route},
    handshake::Epochs,
};
use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// A peer that has been talked to. It outlives its endpoints.
#[derive(Default)]
pub(crate) struct Peer {
    pub(crate) endpoint: Option<Endpoint>,
    /// It has failed, and the host has not disconnected it yet.
    pub(crate) failed: bool,
    /// The host has asked for the endpoint.
    pub(crate) wanted: bool,
    /// The card found it silent, and it has not been heard since.
    pub(crate) silent: bool,
    pub(crate) epochs: Epochs,
    pub(crate) contact: Option<Contact>,
}

impl Peer {
    /// The endpoint, if it takes work.
    #[inline]
    pub(crate) fn ready(&mut self) -> Option<&mut Endpoint> {
        self.endpoint.as_mut().filter(|endpoint| endpoint.attempt.is_none() && !self.failed)
    }
}

/// The peer's module that this one pairs with.
pub(crate) struct Contact {
    pub(crate) address: Address,
    pub(crate) same_host: bool,
    pub(crate) path: Path,
    pub(crate) route: Route,
}

/// A handshake under way.
pub(crate) struct Attempt {
    pub(crate) began: Instant,
    pub(crate) next_hello: Instant,
    pub(crate) pause: Duration,
    pub(crate) warned: bool,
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
    pub(crate) pair: QueuePair,
    /// None once the host has been told that it is connected.
    pub(crate) attempt: Option<Attempt>,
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
    pub(crate) fn new(pair: QueuePair, depth: usize) -> Self {
        let (began, pause) = (Instant::now(), Duration::from_millis(10));
        Self {
            pair,
            attempt: Some(Attempt { began, next_hello: began + pause, pause, warned: false }),
            receipts: VecDeque::with_capacity(depth),
            requests: 0,
            unsignalled: 0,
            buffers: 0,
            failed_transfers: 0,
            drained: false,
        }
    }
}
