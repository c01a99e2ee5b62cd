//! Work that waits until the engine's lock is released.

use super::Slot;
use crate::{Error, ErrorKind, Result, Status, logging};
use std::{
    any::Any,
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    task::Waker,
};

pub(crate) type Handler = Box<dyn FnOnce(&Status) -> Result<()> + Send>;

pub(crate) enum Callback {
    Wake(Waker),
    Drop(#[allow(dead_code, reason = "it is only dropped")] Box<dyn Any + Send>),
    Handle(Slot, Handler, Status),
    /// Start a chain's next round.
    Round(Slot),
    /// Hand the queued log lines to the program's logger.
    Log,
}

#[derive(Default)]
pub(crate) struct Callbacks {
    /// Whoever releases the lock has something to do: these, or what the runtime asked for.
    are_due: bool,
    /// The chains whose next round runs none of the program's code, and whether that round is short.
    own_rounds: VecDeque<(Slot, bool)>,
    programs: VecDeque<Callback>,
}

impl Callbacks {
    /// The one byte that each call looks at as it leaves.
    #[inline(always)]
    pub(crate) fn are_due(&self) -> bool {
        self.are_due
    }

    /// Keeps them due while there are any, or while the runtime has a thread to wake.
    pub(crate) fn update(&mut self, has_sleepers: bool) {
        self.are_due = has_sleepers || !self.is_empty();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.own_rounds.is_empty() && self.programs.is_empty()
    }

    pub(super) fn defer(&mut self, callback: Callback) {
        self.programs.push_back(callback);
        self.are_due = true;
    }

    pub(super) fn defer_own_round(&mut self, chain: Slot, is_short: bool) {
        self.own_rounds.push_back((chain, is_short));
        self.are_due = true;
    }

    #[inline]
    pub(crate) fn forward_log(&mut self) {
        if logging::is_pending() && !matches!(self.programs.back(), Some(Callback::Log)) {
            self.defer(Callback::Log);
        }
    }

    pub(crate) fn take(&mut self) -> Option<Callback> {
        self.programs.pop_front().or_else(|| self.take_own_round().map(Callback::Round))
    }

    pub(crate) fn has_own_round(&self) -> bool {
        !self.own_rounds.is_empty()
    }

    /// For a thread that may not run the program's code.
    pub(crate) fn take_own_round(&mut self) -> Option<Slot> {
        self.own_rounds.pop_front().map(|(chain, _)| chain)
    }

    /// For a thread that keeps the lock.
    #[inline]
    pub(crate) fn take_short_round(&mut self) -> Option<Slot> {
        self.own_rounds.front().filter(|(_, is_short)| *is_short)?;
        self.take_own_round()
    }
}

/// Runs the program's code, and turns a panic in it into an error.
pub(crate) fn guarded(what: &str, code: impl FnOnce() -> Result<()>) -> Result<()> {
    catch_unwind(AssertUnwindSafe(code))
        .unwrap_or_else(|_| Err(Error::new(ErrorKind::Other, format_args!("{what} panicked"))))
}
