//! Flow control: a receiver lends each sender a window of its memory for unexpected messages.
//!
//! Half of the limit is split evenly among the ranks in advance, so that a first message can be
//! eager. The other half is granted on contact, to peers whose even share is small.

use super::{Arrival, shelf::SMALLEST_BLOCK};
use crate::{
    engine::Core,
    matching::Unexpected,
    wire::{Control, LARGEST_BATCHED},
};

/// What a message costs its receiver beside its payload.
const OVERHEAD: usize = 128;
const _: () = assert!(Unexpected::<Arrival>::NODE_SIZE <= OVERHEAD);
const _: () = assert!(LARGEST_BATCHED <= SMALLEST_BLOCK, "a batch's messages must cost the same");
/// A window beyond this keeps no more of a network busy, so no peer is granted more.
const AMPLE: usize = 1 << 20;

/// The memory that an unexpected payload of `len` bytes takes.
#[inline(always)]
pub(super) fn charge(len: usize) -> usize {
    OVERHEAD + if len <= SMALLEST_BLOCK { SMALLEST_BLOCK } else { len.next_power_of_two() }
}

pub(crate) struct CreditPool {
    even_share: usize,
    ungranted: usize,
}

/// The two windows between this rank and one peer.
#[derive(Default)]
pub(crate) struct Account {
    /// What we may still send eagerly.
    pub(crate) credit: usize,
    /// The whole of the peer's window here.
    window: usize,
    /// The part of it that its unexpected messages fill.
    filled: usize,
    /// The part that is free again, though the peer has not been told.
    owed: usize,
    greeted: bool,
}

impl CreditPool {
    pub(crate) fn new(limit: usize, size: u32) -> Self {
        let even_share = Self::even_share(limit, size);
        Self { even_share, ungranted: limit - even_share * size as usize }
    }

    /// What a rank with this `limit` lends each sender before it has heard of it.
    pub(crate) fn even_share(limit: usize, size: u32) -> usize {
        limit / 2 / size as usize
    }

    pub(crate) fn open_account(&self) -> Account {
        Account { window: self.even_share, ..Account::default() }
    }

    /// What is left shrinks each grant, so that late peers get something too.
    fn grant(&mut self, size: u32) -> usize {
        let grant =
            AMPLE.saturating_sub(self.even_share).min(self.ungranted / size.min(32) as usize);
        self.ungranted -= grant;
        grant
    }
}

impl Account {
    /// Books an unexpected payload, unless the window has no room for it.
    #[inline]
    pub(super) fn fill(&mut self, len: usize) -> bool {
        let fits = self.filled + charge(len) <= self.window;
        self.filled += if fits { charge(len) } else { 0 };
        fits
    }

    #[inline]
    pub(super) fn drain(&mut self, len: usize) {
        self.filled -= charge(len);
    }

    /// Books a payload as consumed, and says whether it is time to tell the peer.
    #[inline(always)]
    pub(super) fn consume(&mut self, len: usize) -> bool {
        self.owed += charge(len);
        self.is_worth_telling(self.owed)
    }

    /// As `consume`, for so many messages of a batch.
    pub(super) fn consume_batched(&mut self, count: usize) -> bool {
        self.owed += count * charge(0);
        self.is_worth_telling(self.owed)
    }

    /// What `consume` would say.
    #[inline(always)]
    pub(super) fn is_due_after(&self, len: usize) -> bool {
        self.is_worth_telling(self.owed + charge(len))
    }

    #[inline(always)]
    fn is_worth_telling(&self, owed: usize) -> bool {
        owed > self.window / 4
    }

    pub(crate) fn filled(&self) -> usize {
        self.filled
    }
}

impl Core {
    #[cold]
    pub(super) fn return_credit(&mut self, rank: u32) {
        let bytes = std::mem::take(&mut self.peer(rank).account.owed);
        self.queue_control(rank, Control::Credit { bytes }, None);
    }

    /// Widens the window of a peer that has just made contact.
    pub(crate) fn greet(&mut self, rank: u32) {
        if std::mem::replace(&mut self.peer(rank).account.greeted, true) || self.native.is_some() {
            return;
        }
        let bytes = self.credit.grant(self.size);
        if bytes != 0 {
            self.peer(rank).account.window += bytes;
            self.queue_control(rank, Control::Credit { bytes }, None);
        }
    }
}
