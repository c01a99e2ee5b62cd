//! The words by which members that all share memory lock each other's parts.

use super::Window;
use crate::{Lock, Rank, Result, api::WaitLabel, inspect::Subject, rma::dead_holder};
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
}

/// A bit for each of 1,024 parts.
type Claims = Line<[AtomicU64; 16]>;

/// The members' blocks, and then for each member the parts whose locks it holds or waits for.
pub(super) struct Control {
    blocks: NonNull<[Block]>,
    claims: NonNull<[Claims]>,
}

#[inline(always)]
fn claims_each(members: usize) -> usize {
    members.div_ceil(8 * size_of::<Claims>())
}

impl Control {
    pub(super) fn len(members: usize) -> usize {
        members * (size_of::<Block>() + claims_each(members) * size_of::<Claims>())
    }

    /// # Safety
    /// `start` must begin `len(members)` aligned bytes, zeroed at first, that last as long as this.
    pub(super) unsafe fn new(start: NonNull<u8>, members: usize) -> Self {
        let start = start.cast::<Block>();
        // SAFETY: the caller's.
        let claims = unsafe { start.add(members) }.cast();
        Self {
            blocks: NonNull::slice_from_raw_parts(start, members),
            claims: NonNull::slice_from_raw_parts(claims, members * claims_each(members)),
        }
    }

    #[inline(always)]
    fn block(&self, rank: Rank) -> &Block {
        // SAFETY: whoever made it vouches for the memory, which holds only atomics.
        &(unsafe { self.blocks.as_ref() })[rank.0 as usize]
    }

    /// The word and the bit of a member's claim on a target.
    #[inline(always)]
    fn claim(&self, member: Rank, target: Rank) -> (&AtomicU64, u64) {
        // SAFETY: as above.
        let (claims, word) = (unsafe { self.claims.as_ref() }, target.0 as usize / 64);
        let line = &claims[member.0 as usize * claims_each(self.blocks.len()) + word / 16];
        (&line.0[word % 16], 1 << (target.0 % 64))
    }

    #[inline]
    pub(super) fn lock(&self, window: &Window, target: Rank, kind: Lock) -> Result<()> {
        let (claims, bit) = self.claim(window.comm.rank(), target);
        claims.fetch_or(bit, Relaxed);
        let [asked, released] = &self.block(target).tickets.0;
        let ticket = asked.fetch_add(weight(kind), AcqRel);
        let is_granted = || match kind {
            Lock::Shared => released.load(Acquire) as u32 == ticket as u32,
            Lock::Exclusive => released.load(Acquire) == ticket,
        };
        // After a failure its ticket is never released, but the dead rank turns later ones away too.
        let has_claim = |&member: &Rank| self.claim(member, target).0.load(Relaxed) & bit != 0;
        let claimants = || (0..window.comm.size()).map(Rank).filter(has_claim);
        if is_granted() { Ok(()) } else { wait(window, target, is_granted, claimants) }
    }

    #[inline]
    pub(super) fn unlock(&self, window: &Window, target: Rank, kind: Lock) {
        self.block(target).tickets.0[1].fetch_add(weight(kind), AcqRel);
        let (claims, bit) = self.claim(window.comm.rank(), target);
        claims.fetch_and(!bit, Relaxed);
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
                target,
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
    target: Rank,
    is_over: impl Fn() -> bool,
    holders: impl Fn() -> I,
) -> Result<()> {
    let (weft, mut start, mut label) = (window.comm.weft(), None, None);
    while !(0..SPINS).inspect(|_| std::hint::spin_loop()).any(|_| is_over()) {
        let label = label.get_or_insert_with(|| WaitLabel::brief(weft, "a window's lock"));
        weft.progress()?;
        let peers = || holders().filter_map(|rank| window.comm.group().peer(rank));
        if let Some((holder, _)) = weft.runtime().with(|worker| worker.first_failure(peers())) {
            let holder = weft.runtime().directory().label(holder);
            return if is_over() { Ok(()) } else { Err(dead_holder(holder)) };
        }
        match start.get_or_insert_with(Instant::now).elapsed() {
            waited if waited < PATIENCE => thread::yield_now(),
            waited => {
                label.note_if_long(waited, || {
                    let (window, target) = window.name(target);
                    Subject::Lock { window, target, claimants: peers().collect() }
                });
                thread::sleep((waited / 16).min(LONGEST_NAP))
            }
        }
    }
    Ok(())
}
