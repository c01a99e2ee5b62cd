//! A module's endpoints, and the upcalls that it owes the host.

use std::collections::{BTreeMap, VecDeque};
use weft_abi::{Failure, PeerTable, Upcalls, raw::EVERY_PEER};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Connecting,
    /// The host has had its `connected`.
    Open,
    Failed {
        was_announced: bool,
    },
}

struct Entry<T> {
    endpoint: T,
    state: State,
}

#[derive(Clone, Copy)]
enum Owed {
    Connected(u32),
    Failed(u32),
}

/// Endpoints by peer. Upcalls are allowed only inside `progress` and `disconnect`, so what happens
/// elsewhere waits here. The host hears `connected` once and `failed` once, and a peer stays
/// failed until it is removed. In `progress`:
///
/// ```text
/// while let Some(peer) = endpoints.next_failure(upcalls) {
///     // Deliver the frames that can still be read.
///     endpoints.report_failure(peer, upcalls);
/// }
/// ```
// In this order, so that what the hot path reads lies together, at the end.
#[repr(C)]
pub struct Endpoints<T> {
    /// Each failure, with its cause until the host has heard it.
    failures: BTreeMap<u32, Option<(Failure, String)>>,
    owed: VecDeque<Owed>,
    peers: Vec<u32>,
    table: PeerTable<Entry<T>>,
    needs_attention: bool,
}

impl<T> Default for Endpoints<T> {
    fn default() -> Self {
        let (failures, owed, peers, table) = Default::default();
        Self { failures, owed, peers, table, needs_attention: false }
    }
}

impl<T> Endpoints<T> {
    /// The peers that have an endpoint, oldest first.
    #[inline]
    pub fn peers(&self) -> &[u32] {
        &self.peers
    }

    /// The endpoint of `peer`, in any state.
    #[inline]
    pub fn get(&self, peer: u32) -> Option<&T> {
        self.table.get(peer).map(|entry| &entry.endpoint)
    }

    /// The endpoint of `peer`, in any state.
    #[inline]
    pub fn get_mut(&mut self, peer: u32) -> Option<&mut T> {
        self.table.get_mut(peer).map(|entry| &mut entry.endpoint)
    }

    /// The endpoint of `peer`, unless it has failed.
    #[inline]
    pub fn live(&mut self, peer: u32) -> Option<&mut T> {
        let entry = self.table.get_mut(peer)?;
        (!matches!(entry.state, State::Failed { .. })).then_some(&mut entry.endpoint)
    }

    /// The endpoint of `peer`, if it has been announced and has not failed.
    #[inline]
    pub fn open(&mut self, peer: u32) -> Option<&mut T> {
        let entry = self.table.get_mut(peer)?;
        (entry.state == State::Open).then_some(&mut entry.endpoint)
    }

    /// Whether `peer` has neither an endpoint nor a failure, so that one may be begun.
    pub fn is_vacant(&self, peer: u32) -> bool {
        self.get(peer).is_none() && !self.has_failed(peer)
    }

    /// The endpoint of `peer`, made if there is none. The table grows to hold `peer`.
    pub fn get_or_insert_with(&mut self, peer: u32, make: impl FnOnce() -> T) -> &mut T {
        let entry = self.table.get_or_insert_with(peer, || {
            self.peers.push(peer);
            let failed =
                self.failures.contains_key(&peer).then_some(State::Failed { was_announced: false });
            Entry { endpoint: make(), state: failed.unwrap_or(State::Connecting) }
        });
        &mut entry.endpoint
    }

    /// Whether the host has had its `connected` for this endpoint.
    pub fn is_announced(&self, peer: u32) -> bool {
        let state = self.table.get(peer).map(|entry| entry.state);
        matches!(state, Some(State::Open | State::Failed { was_announced: true }))
    }

    /// Tells the host that the endpoint is connected, unless it has heard that or of a failure.
    pub fn announce(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        if self.is_announced(peer) || self.is_failure_reported(peer) {
            return;
        }
        if let Some(Entry { state, .. }) = self.table.get_mut(peer) {
            let is_well = *state == State::Connecting;
            *state = if is_well { State::Open } else { State::Failed { was_announced: true } };
            upcalls.connected(peer);
        }
    }

    /// Opens the endpoint to this process itself, of which the host hears nothing.
    pub fn open_own(&mut self, rank: u32, endpoint: T) {
        self.table.get_or_insert_with(rank, || Entry { endpoint, state: State::Open });
        self.peers.push(rank);
    }

    /// As `announce`, at the next `next_failure`.
    pub fn announce_later(&mut self, peer: u32) {
        self.owe(Owed::Connected(peer));
    }

    /// Fails `peer`, with or without an endpoint, or with `EVERY_PEER` the whole module. Only the
    /// first failure counts: the result says whether this is it.
    #[cold]
    pub fn fail(&mut self, peer: u32, failure: Failure, cause: impl Into<String>) -> bool {
        if self.has_failed(peer) {
            return false;
        }
        if let Some(Entry { state, .. }) = self.table.get_mut(peer) {
            *state = State::Failed { was_announced: *state == State::Open };
        }
        self.failures.insert(peer, Some((failure, cause.into())));
        self.owe(Owed::Failed(peer));
        true
    }

    fn owe(&mut self, upcall: Owed) {
        self.owed.push_back(upcall);
        self.needs_attention = true;
    }

    /// Whether `peer` has failed, whether or not the host has heard.
    pub fn has_failed(&self, peer: u32) -> bool {
        self.failures.contains_key(&peer)
    }

    /// Whether the host has had its `failed` for `peer`, and is yet to disconnect it.
    #[inline]
    pub fn is_failure_reported(&self, peer: u32) -> bool {
        self.failures.get(&peer).is_some_and(Option::is_none)
    }

    /// Whether the host has heard that the whole module has failed.
    #[inline]
    pub fn is_dead(&self) -> bool {
        self.is_failure_reported(EVERY_PEER)
    }

    /// Whether an upcall is owed, so that the host may not sleep.
    #[inline]
    pub fn owes_upcalls(&self) -> bool {
        !self.owed.is_empty()
    }

    /// One byte for `progress` to test: an upcall may be owed, or `set_other_work` said yes.
    #[inline(always)]
    pub fn needs_attention(&self) -> bool {
        self.needs_attention
    }

    /// Says whether the module has work of its own for its slow path.
    pub fn set_other_work(&mut self, any: bool) {
        self.needs_attention = any || self.owes_upcalls();
    }

    /// Makes the `connected` upcalls that are owed, up to the next failure. Gives the peer of that,
    /// for `report_failure`.
    #[inline]
    pub fn next_failure(&mut self, upcalls: &mut Upcalls<'_>) -> Option<u32> {
        loop {
            match self.owed.pop_front()? {
                Owed::Connected(peer) => self.announce(peer, upcalls),
                Owed::Failed(peer) => return Some(peer),
            }
        }
    }

    /// Tells the host of a failure. Deliver nothing from the peer afterwards.
    pub fn report_failure(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        if let Some((failure, cause)) = self.failures.get_mut(&peer).and_then(Option::take) {
            upcalls.failed(peer, failure, &cause);
        }
    }

    /// Takes the endpoint out. A peer that has failed stays so.
    pub fn take(&mut self, peer: u32) -> Option<T> {
        let entry = self.table.remove(peer)?;
        self.peers.retain(|&other| other != peer);
        Some(entry.endpoint)
    }

    /// For `disconnect`: takes the endpoint out, and forgets its failure and its upcalls.
    pub fn remove(&mut self, peer: u32) -> Option<T> {
        self.failures.remove(&peer);
        self.owed.retain(|&(Owed::Connected(other) | Owed::Failed(other))| other != peer);
        self.take(peer)
    }
}
