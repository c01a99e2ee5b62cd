//! The peers for which a send found no room. The host must wake when one of them reads on.

#[derive(Default)]
pub(crate) struct Backpressure {
    /// Each peer, with how much of its ring it had consumed at the time.
    blocked: Vec<(u32, u64)>,
    busy_sends: u64,
}

impl Backpressure {
    #[cold]
    pub(crate) fn block(&mut self, peer: u32, consumed: u64) {
        self.busy_sends += 1;
        match self.blocked.iter_mut().find(|(other, _)| *other == peer) {
            Some(entry) => entry.1 = consumed,
            None => self.blocked.push((peer, consumed)),
        }
    }

    pub(crate) fn peers(&self) -> impl Iterator<Item = u32> {
        self.blocked.iter().map(|&(peer, _)| peer)
    }

    /// Unblocks the peers that have moved, or have no position any more. Returns whether any did.
    pub(crate) fn unblock_moved(&mut self, mut position: impl FnMut(u32) -> Option<u64>) -> bool {
        let before = self.blocked.len();
        self.blocked.retain(|&(peer, consumed)| position(peer) == Some(consumed));
        self.blocked.len() < before
    }

    pub(crate) fn forget(&mut self, peer: u32) {
        self.blocked.retain(|&(other, _)| other != peer);
    }

    pub(crate) fn busy_sends(&self) -> u64 {
        self.busy_sends
    }
}
