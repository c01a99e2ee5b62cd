//! Chooses the protocol of the gets from one peer, and numbers them.

use crate::{frame::Protocol, tuner::Tuner};
use std::time::Instant;

/// After one copy, the program's own writes and reads of the buffers miss the cache more often,
/// which the copy's time does not show. So staging may take this much longer, and still win.
const STAGING_PERCENT: u64 = 125;

pub(crate) struct GetPolicy {
    tuner: Tuner<Protocol>,
    /// That of the last get.
    generation: u32,
    /// When the last get ended. The next one's time counts from then at the earliest.
    ended: Option<Instant>,
    /// That of the peer's last get from us.
    peers_protocol: Protocol,
}

impl GetPolicy {
    pub(crate) fn new() -> Self {
        Self {
            tuner: Tuner::new(Protocol::SingleCopy, Protocol::Staged, STAGING_PERCENT),
            generation: 0,
            ended: None,
            peers_protocol: Protocol::SingleCopy,
        }
    }

    /// The generation of a new get, and the protocol that it should use.
    pub(crate) fn next_get(&mut self) -> (u32, Protocol) {
        self.generation = self.generation.wrapping_add(1);
        (self.generation, self.tuner.current())
    }

    /// Notes that a get of `len` bytes has just ended.
    pub(crate) fn record(&mut self, protocol: Protocol, began: Instant, len: usize) {
        let now = Instant::now();
        let time = now - self.ended.replace(now).map_or(began, |ended| ended.max(began));
        self.tuner.record(protocol, time, len);
    }

    /// In an exchange, staging pays only if both sides do it. So when the peer starts, we try it.
    pub(crate) fn note_peers_get(&mut self, protocol: Protocol) {
        let before = std::mem::replace(&mut self.peers_protocol, protocol);
        if (before, protocol) == (Protocol::SingleCopy, Protocol::Staged) {
            self.tuner.try_now(Protocol::Staged);
        }
    }
}
