//! One atomic word through which two processes share out the pieces of a transfer.
//!
//! The two take pieces from opposite ends until they meet. The one that began the transfer
//! never depends on the other, its helper, except to finish a piece that the helper holds.

use crate::segment::AtomicU64;
use std::{
    ops::Range,
    sync::atomic::Ordering::{AcqRel, Acquire, Release},
};

/// How many transfers may be shared with one peer at a time.
pub(crate) const SLOTS: usize = 2;
pub(crate) const MAX_PIECES: usize = (1 << 15) - 1;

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
            front: (word >> 15) as usize & MAX_PIECES,
            back: word as usize & MAX_PIECES,
        }
    }

    fn pack(self) -> u64 {
        let ends = (self.front & MAX_PIECES) << 15 | self.back & MAX_PIECES;
        u64::from(self.generation) << 32 | u64::from(self.helper_holds) << 31 | ends as u64
    }
}

/// The end from which one side takes pieces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    Front,
    Back,
}

impl End {
    /// The lower rank always takes the front, so that each half of a buffer stays in one core's
    /// cache from one transfer to the next, in either direction.
    pub(crate) fn of(rank: u32, peer: u32) -> Self {
        if rank < peer { Self::Front } else { Self::Back }
    }
}

/// One side's view of the word.
pub(crate) struct PieceQueue<'a> {
    word: &'a AtomicU64,
    /// Tells this transfer from the others that use the word before and after it.
    generation: u32,
    end: End,
}

impl<'a> PieceQueue<'a> {
    pub(crate) fn new(word: &'a AtomicU64, generation: u32, end: End) -> Self {
        Self { word, generation, end }
    }

    /// Starts a transfer with all its pieces unclaimed.
    pub(crate) fn open(&self, pieces: usize) {
        let state =
            State { generation: self.generation, helper_holds: false, front: 0, back: pieces };
        self.word.store(state.pack(), Release);
    }

    /// Claims the next piece.
    pub(crate) fn take(&self) -> Option<usize> {
        self.claim(false)
    }

    /// Claims the next piece for the helper. The transfer cannot end until it calls `finish`.
    pub(crate) fn take_and_hold(&self) -> Option<usize> {
        self.claim(true)
    }

    fn claim(&self, holds: bool) -> Option<usize> {
        let before = self.update(|mut state| {
            if state.front >= state.back {
                return None;
            }
            if self.end == End::Front {
                state.front += 1;
            } else {
                state.back -= 1;
            }
            state.helper_holds |= holds;
            Some(state)
        })?;
        Some(if self.end == End::Front { before.front } else { before.back - 1 })
    }

    /// Ends the helper's hold. A piece that it has not `copied` is unclaimed again.
    pub(crate) fn finish(&self, copied: bool) {
        self.update(|mut state| {
            match (copied, self.end) {
                (true, _) => {}
                (false, End::Front) => state.front = state.front.saturating_sub(1),
                (false, End::Back) => state.back += 1,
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
