//! Flow control: a receiver allows each sender a share of its memory for unexpected messages.
//!
//! Half of the limit is split evenly among the peers in advance, so that a first message can be
//! eager. The other half is granted on contact, to peers whose even share is small. A process
//! of another job gets its first share from that half too, as it is met, and gives all back as it goes.

/// What a message costs its receiver beside its payload.
pub(crate) const OVERHEAD: usize = 128;
/// The least memory that a payload takes.
pub(crate) const SMALLEST_BLOCK: usize = 64;
/// More credit than this keeps no more of a network busy, so no peer is granted more.
const AMPLE: usize = 1 << 20;
/// A grant leaves as much again for each of at most so many peers.
const MOST_EXPECTED: u32 = 32;

/// The memory that an unexpected payload of `len` bytes takes.
#[inline(always)]
pub(crate) fn charge(len: usize) -> usize {
    OVERHEAD + if len <= SMALLEST_BLOCK { SMALLEST_BLOCK } else { len.next_power_of_two() }
}

/// What a process with this `limit` allows each of its `peers` before it has heard of it.
pub(super) fn even_share(limit: usize, peers: u32) -> usize {
    limit / 2 / peers as usize
}

/// What this process and a later peer allow each other from the start.
#[derive(Clone, Copy, Default)]
pub(crate) struct Credit {
    pub(crate) given: usize,
    pub(crate) taken: usize,
}

/// The part of `pml.unexpected_limit` that no peer has been allowed yet.
pub(super) struct CreditPool {
    even_share: usize,
    ungranted: usize,
    peers: u32,
}

impl CreditPool {
    pub(super) fn new(limit: usize, peers: u32) -> Self {
        let even_share = even_share(limit, peers);
        Self { even_share, ungranted: limit - even_share * peers as usize, peers }
    }

    pub(super) fn first_allowance(&self) -> Allowance {
        Allowance::new(self.even_share)
    }

    /// Sets aside a share for each of so many later peers, and leaves most for those to come.
    pub(super) fn reserve(&mut self, peers: usize) -> usize {
        let share = (self.ungranted / 16 / peers.max(1)).min(AMPLE);
        self.ungranted -= share * peers;
        share
    }

    pub(super) fn release(&mut self, bytes: usize) {
        self.ungranted += bytes;
    }

    /// Widens an allowance, once. What is left shrinks each grant, so that late peers get one too.
    pub(super) fn grant(&mut self, allowance: &mut Allowance, is_later: bool) -> usize {
        if std::mem::replace(&mut allowance.has_grant, true) {
            return 0;
        }
        let expected = if is_later { MOST_EXPECTED } else { self.peers.min(MOST_EXPECTED) };
        let grant = AMPLE.saturating_sub(allowance.size).min(self.ungranted / expected as usize);
        self.ungranted -= grant;
        allowance.size += grant;
        allowance.return_above = allowance.size / 4;
        grant
    }
}

/// One sender's share of this process's memory.
pub(super) struct Allowance {
    /// The part that is free again, though the sender has not been told.
    owed: usize,
    return_above: usize,
    /// The part that its unexpected messages fill.
    filled: usize,
    size: usize,
    has_grant: bool,
}

impl Allowance {
    pub(super) fn new(size: usize) -> Self {
        Self { owed: 0, return_above: size / 4, filled: 0, size, has_grant: false }
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// Books an unexpected payload, unless there is no room for it.
    #[inline(always)]
    pub(super) fn fill(&mut self, len: usize) -> bool {
        let filled = self.filled + charge(len);
        let fits = filled <= self.size;
        if fits {
            self.filled = filled;
        }
        fits
    }

    #[inline(always)]
    pub(super) fn drain(&mut self, len: usize) {
        self.filled -= charge(len);
    }

    /// Books so much credit as used up, and says whether it is time to return it.
    #[inline(always)]
    pub(super) fn consume(&mut self, credit: usize) -> bool {
        self.owed += credit;
        self.owed > self.return_above
    }

    pub(super) fn take_owed(&mut self) -> usize {
        std::mem::take(&mut self.owed)
    }

    /// Returns credit after this many bytes at the latest.
    pub(super) fn return_within(&mut self, bytes: usize) {
        self.return_above = self.return_above.min(bytes);
    }

    pub(super) fn filled(&self) -> usize {
        self.filled
    }
}
