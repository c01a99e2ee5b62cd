//! One atomic word through which two processes share out the pieces of a transfer.
//!
//! The two take pieces from opposite ends until they meet. The one that began the transfer
//! never depends on the other, its helper, except to finish a piece that the helper holds.

use crate::lines::AtomicU64;
use std::{
    ops::Range,
    sync::atomic::Ordering::{AcqRel, Acquire, Release},
};

/// How many transfers may be shared with one peer at a time.
pub(crate) const SLOTS: usize = 2;
pub(crate) const MOST_PIECES: usize = (1 << 15) - 1;

/// The pieces `front..back` are unclaimed.
#[derive(Clone, Copy)]
struct State {
    generation: u32,
    helper_holds: bool,
    front: usize,
    back: usize,
}

impl State {
    fn unpack(word: u64) -> Self {
        Self {
            generation: (word >> 32) as u32,
            helper_holds: word >> 31 & 1 != 0,
            front: (word >> 15) as usize & MOST_PIECES,
            back: word as usize & MOST_PIECES,
        }
    }

    fn pack(self) -> u64 {
        let ends = (self.front & MOST_PIECES) << 15 | self.back & MOST_PIECES;
        u64::from(self.generation) << 32 | u64::from(self.helper_holds) << 31 | ends as u64
    }
}

/// One side's view of the word.
pub(crate) struct Claims<'a> {
    pub(crate) word: &'a AtomicU64,
    /// Tells this transfer from the others that use the word before and after it.
    pub(crate) generation: u32,
    pub(crate) from_front: bool,
}

impl Claims<'_> {
    pub(crate) fn open(&self, pieces: usize) {
        let state =
            State { generation: self.generation, helper_holds: false, front: 0, back: pieces };
        self.word.store(state.pack(), Release);
    }

    /// Claims the next piece. A helper holds it until it calls `put_down`.
    pub(crate) fn take(&self, as_helper: bool) -> Option<usize> {
        let before = self.update(|mut state| {
            if state.front >= state.back {
                return None;
            }
            if self.from_front {
                state.front += 1;
            } else {
                state.back -= 1;
            }
            state.helper_holds |= as_helper;
            Some(state)
        })?;
        Some(if self.from_front { before.front } else { before.back - 1 })
    }

    /// Ends the helper's hold. A piece that it has not `copied` is unclaimed again.
    pub(crate) fn put_down(&self, copied: bool) {
        self.update(|mut state| {
            match (copied, self.from_front) {
                (true, _) => {}
                (false, true) => state.front = state.front.saturating_sub(1),
                (false, false) => state.back += 1,
            }
            Some(State { helper_holds: false, ..state })
        });
    }

    /// The first unclaimed piece.
    pub(crate) fn next(&self) -> Option<usize> {
        let state = State::unpack(self.word.load(Acquire));
        (state.generation == self.generation && state.front < state.back).then_some(state.front)
    }

    /// Leaves the helper nothing more to take. Gives the pieces that were unclaimed.
    pub(crate) fn revoke(&self) -> Range<usize> {
        let before = self.update(|state| Some(State { front: state.back, ..state }));
        before.map_or(0..0, |state| state.front..state.back.max(state.front))
    }

    /// Whether there is nothing to do but wait for the helper.
    pub(crate) fn awaits_helper(&self) -> bool {
        let state = State::unpack(self.word.load(Acquire));
        state.helper_holds && state.front >= state.back
    }

    /// Whether no piece is unclaimed or held.
    pub(crate) fn is_over(&self) -> bool {
        let state = State::unpack(self.word.load(Acquire));
        !state.helper_holds && state.front >= state.back
    }

    fn update(&self, change: impl Fn(State) -> Option<State>) -> Option<State> {
        let apply = |word| {
            let state =
                Some(State::unpack(word)).filter(|state| state.generation == self.generation);
            change(state?).map(State::pack)
        };
        self.word.fetch_update(AcqRel, Acquire, apply).ok().map(State::unpack)
    }
}
