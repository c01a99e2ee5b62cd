//! The words by which members that all share memory lock each other's parts.

use super::Window;
use crate::{Lock, Rank, Result, rma::dead_holder};
use std::{
    ptr::NonNull,
    sync::atomic::{
        AtomicU32, AtomicU64,
        Ordering::{AcqRel, Acquire, Relaxed, Release},
    },
    thread,
    time::{Duration, Instant},
};

/// In a count of locks, the exclusive ones take the low half, whose carry troubles no comparison.
const ONE_SHARED: u64 = 1 << 32;
/// Spins before a waiter makes progress, and looks for a dead holder.
const SPINS: u32 = 200;
/// Nothing would wake a waiter, so after this long it sleeps for a share of the time waited.
const PATIENCE: Duration = Duration::from_millis(2);
const LONGEST_NAP: Duration = Duration::from_millis(1);

#[repr(C, align(128))]
struct Line<T>(T);

/// One member's words.
#[repr(C)]
struct Block {
    /// The locks on its part that have been asked for, and released. They are granted in that order.
    tickets: Line<[AtomicU64; 2]>,
    /// One more than the rank that is accumulating into its part, or 0.
    accumulator: Line<AtomicU32>,
    /// The locks that it holds or waits for, on any part.
    claims: Line<AtomicU32>,
}

pub(super) struct Control(NonNull<[Block]>);

impl Control {
    pub(super) fn len(members: usize) -> usize {
        members * size_of::<Block>()
    }

    /// # Safety
    /// `start` must begin `len(members)` aligned bytes, zeroed at first, that last as long as this.
    pub(super) unsafe fn new(start: NonNull<u8>, members: usize) -> Self {
        Self(NonNull::slice_from_raw_parts(start.cast(), members))
    }

    #[inline(always)]
    fn blocks(&self) -> &[Block] {
        // SAFETY: whoever made it vouches for the memory, which holds only atomics.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    fn block(&self, rank: Rank) -> &Block {
        &self.blocks()[rank.0 as usize]
    }

    #[inline]
    pub(super) fn lock(&self, window: &Window, target: Rank, kind: Lock) -> Result<()> {
        self.block(window.comm.rank()).claims.0.fetch_add(1, Relaxed);
        let [asked, released] = &self.block(target).tickets.0;
        let ticket = asked.fetch_add(weight(kind), AcqRel);
        let is_granted = || match kind {
            Lock::Shared => released.load(Acquire) as u32 == ticket as u32,
            Lock::Exclusive => released.load(Acquire) == ticket,
        };
        // After a failure its ticket is never released, but the dead rank turns later ones away too.
        let claimants = || {
            (0..)
                .map(Rank)
                .zip(self.blocks())
                .filter(|(_, block)| block.claims.0.load(Relaxed) != 0)
                .map(|(rank, _)| rank)
        };
        if is_granted() { Ok(()) } else { wait(window, is_granted, claimants) }
    }

    #[inline]
    pub(super) fn unlock(&self, window: &Window, target: Rank, kind: Lock) {
        self.block(target).tickets.0[1].fetch_add(weight(kind), AcqRel);
        self.block(window.comm.rank()).claims.0.fetch_sub(1, Relaxed);
    }

    /// Runs `accumulate` while no one else accumulates into the target's part.
    #[inline(always)]
    pub(super) fn exclusively<R>(
        &self,
        window: &Window,
        target: Rank,
        accumulate: impl FnOnce() -> R,
    ) -> Result<R> {
        let (word, me) = (&self.block(target).accumulator.0, window.comm.rank().0 + 1);
        let take = || word.compare_exchange(0, me, Acquire, Relaxed).is_ok();
        if !take() {
            wait(
                window,
                || word.load(Relaxed) == 0 && take(),
                || word.load(Relaxed).checked_sub(1).map(Rank).into_iter(),
            )?;
        }
        let result = accumulate();
        word.store(0, Release);
        Ok(result)
    }
}

#[inline(always)]
fn weight(kind: Lock) -> u64 {
    if kind == Lock::Shared { ONE_SHARED } else { 1 }
}

/// Waits until it `is_over`, unless one of the `holders` has failed.
#[cold]
#[inline(never)]
fn wait<I: Iterator<Item = Rank>>(
    window: &Window,
    is_over: impl Fn() -> bool,
    holders: impl Fn() -> I,
) -> Result<()> {
    let (weft, mut start) = (window.comm.weft(), None);
    while !(0..SPINS).inspect(|_| std::hint::spin_loop()).any(|_| is_over()) {
        weft.progress()?;
        let peers = holders().filter_map(|rank| window.comm.group().peer(rank));
        if let Some((holder, _)) = weft.runtime().with(|worker| worker.first_failure(peers)) {
            return if is_over() { Ok(()) } else { Err(dead_holder(holder)) };
        }
        match start.get_or_insert_with(Instant::now).elapsed() {
            waited if waited < PATIENCE => thread::yield_now(),
            waited => thread::sleep((waited / 16).min(LONGEST_NAP)),
        }
    }
    Ok(())
}
