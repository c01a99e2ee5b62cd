//! One look at the transports.

use super::{
    clock,
    idle::Crowd,
    upcalls::{TABLE, Table},
};
use crate::{
    Error,
    engine::{Engine, Stage},
    transport::Module,
};
use std::time::{Duration, Instant};
use weft_abi::raw::PROGRESS_THOROUGH;

/// Listeners, timers and liveness take system calls, so they are looked at only this often.
const THOROUGH_EVERY: Duration = Duration::from_micros(400);
/// The launcher and `weft inspect` can wait longer still.
const HOUSEKEEPING_EVERY: Duration = Duration::from_millis(5);
/// A rank that is never idle reads the clock once in so many polls.
const POLLS_PER_CLOCK: u32 = 256;
/// Beside a module that is ten times quicker, a module gets one poll in so many.
const SLOW_SHARE: u32 = 16;

/// Which modules are polled, and how often.
pub(crate) struct Pace {
    /// Each module that has had an endpoint, and the low bits of `polls` that must be 0 for it.
    active: Vec<(u8, u32)>,
    polls: u32,
    retired: Vec<bool>,
    next_thorough: Instant,
    next_housekeeping: Instant,
    pub(super) upcalls: Table,
    pub(super) crowd: Crowd,
    pub(crate) launcher_lost: Option<Error>,
}

impl Pace {
    pub(crate) fn new(modules: usize, oversubscribed: bool) -> Self {
        let now = clock::now();
        Self {
            active: Vec::new(),
            polls: 0,
            retired: vec![false; modules],
            next_thorough: now,
            next_housekeeping: now,
            upcalls: Table(TABLE),
            crowd: Crowd::new(now, oversubscribed),
            launcher_lost: None,
        }
    }

    pub(crate) fn activate(&mut self, modules: &[Module], module: u8) {
        if self.is_retired(module.into()) || self.active.iter().any(|&(active, _)| active == module)
        {
            return;
        }
        self.active.push((module, 0));
        let latency = |module: u8| u64::from(modules[usize::from(module)].capabilities.latency_ns);
        let quickest = self.active.iter().map(|&(module, _)| latency(module)).min().unwrap_or(0);
        for (module, mask) in &mut self.active {
            *mask = if latency(*module) > 10 * quickest { SLOW_SHARE - 1 } else { 0 };
        }
        self.crowd.set_patience(self.crowd.patience == 1, self.is_slow(modules));
    }

    pub(crate) fn retire(&mut self, module: u8) {
        self.retired[usize::from(module)] = true;
        self.active.retain(|&(active, _)| active != module);
    }

    pub(crate) fn is_retired(&self, module: usize) -> bool {
        self.retired[module]
    }

    /// Whether a poll takes a system call's time.
    pub(super) fn is_slow(&self, modules: &[Module]) -> bool {
        self.active
            .iter()
            .all(|&(module, _)| modules[usize::from(module)].capabilities.latency_ns > 2000)
    }

    /// Whether it is time to poll every source.
    pub(super) fn is_due(&self, now: Instant) -> bool {
        now >= self.next_thorough
    }

    pub(super) fn stop(&mut self) {
        self.active.clear();
    }
}

impl Engine {
    /// Polls the modules in use, and says whether anything happened.
    #[inline(always)]
    pub(crate) fn poll(&mut self) -> bool {
        self.release_burst();
        let polls = self.pace.polls.wrapping_add(1);
        self.pace.polls = polls;
        let mut worked = false;
        let mut position = 0;
        while let Some(&(module, mask)) = self.pace.active.get(position) {
            if polls & mask == 0 {
                worked |= self.poll_module(module, 0);
            }
            position += 1;
        }
        if polls.is_multiple_of(POLLS_PER_CLOCK) {
            worked |= self.poll_if_due(clock::now());
        }
        self.do_chores() | worked
    }

    #[inline(always)]
    fn poll_module(&mut self, module: u8, flags: u32) -> bool {
        // SAFETY: the table points at the core, which nothing else borrows during the call.
        self.with_upcalls(module, |module, upcalls| unsafe { module.progress(upcalls, flags) })
    }

    #[inline(never)]
    pub(super) fn poll_if_due(&mut self, now: Instant) -> bool {
        self.pace.is_due(now) && self.poll_all(now, false)
    }

    pub(crate) fn poll_thoroughly(&mut self) -> bool {
        self.release_burst();
        self.poll_all(clock::now(), false)
    }

    /// Polls every source. `called` says that the launcher or an inspector has something.
    pub(super) fn poll_all(&mut self, now: Instant, called: bool) -> bool {
        self.pace.next_thorough = now + THOROUGH_EVERY;
        if self.stage == Stage::Finalized {
            return false;
        }
        let mut worked = false;
        for module in 0..self.modules.len() as u8 {
            if !self.pace.is_retired(module.into()) {
                worked |= self.poll_module(module, PROGRESS_THOROUGH);
            }
        }
        worked |= self.do_chores();
        if called || now >= self.pace.next_housekeeping || self.stage == Stage::Finalizing {
            self.pace.next_housekeeping = now + HOUSEKEEPING_EVERY;
            self.hear_launcher(now);
            self.answer_inspectors();
        }
        self.timers.attend(now);
        self.run_timers(now);
        self.core.forward_log();
        self.do_chores() | worked
    }
}
