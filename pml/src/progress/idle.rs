//! What a thread does when it finds nothing: spin, then yield, then sleep.
//!
//! Spinning only pays on a core of one's own. The kernel's count of this thread's lost time
//! slices shows when the core is shared, and then the thread yields at once. If a yield takes
//! long, the core is shared with something that does not yield back, and only a sleeper gets it
//! back quickly.

use super::{Runtime, lock::Guard, sleep::Sleeper};
use crate::engine::Engine;
use std::{
    cell::Cell,
    time::{Duration, Instant},
};

/// Idle polls between two looks at the clock.
const POLLS_PER_LOOK: u32 = 64;
const SLOW_POLLS_PER_LOOK: u32 = 8;
/// A call that does not wait returns after so many polls, however much keeps arriving.
const MOST_BUSY_POLLS: u32 = 256;
const YIELDS_PER_CENSUS: u32 = 16;
const LONG_YIELD: Duration = Duration::from_millis(1);
const SHUN_YIELDING_FOR: Duration = Duration::from_millis(50);

/// What is known about the company on this core.
pub(super) struct Crowd {
    /// Idle polls before a thread does anything else: 1 on a shared core.
    pub(super) patience: u32,
    /// Idle polls in a row by calls that do not wait.
    idle_tests: u32,
    hogged_until: Instant,
    long_yields: u32,
    /// The job has more ranks here than there are cores, which explains any long yield.
    oversubscribed: bool,
}

impl Crowd {
    pub(super) fn set_patience(&mut self, crowded: bool, polls_are_slow: bool) {
        let alone = if polls_are_slow { SLOW_POLLS_PER_LOOK } else { POLLS_PER_LOOK };
        self.patience = if crowded || self.oversubscribed { 1 } else { alone };
    }

    /// Polls before a wait begins in earnest: none on a shared core, or else enough for an answer.
    #[inline(always)]
    pub(super) fn brief_polls(&self) -> u32 {
        (self.patience - 1) * 4
    }

    pub(super) fn new(now: Instant, oversubscribed: bool) -> Self {
        Self {
            oversubscribed,
            patience: if oversubscribed { 1 } else { SLOW_POLLS_PER_LOOK },
            idle_tests: 0,
            hogged_until: now,
            long_yields: 0,
        }
    }
}

thread_local! {
    /// Yields since the last census, and the thread's lost time slices at that one.
    static CENSUS: Cell<(u32, i64)> = const { Cell::new((0, 0)) };
}

/// Yields, and now and then says whether yields have been giving the core to someone else.
fn yield_and_count() -> Option<bool> {
    std::thread::yield_now();
    let (yields, before) = CENSUS.get();
    if yields + 1 < YIELDS_PER_CENSUS {
        CENSUS.set((yields + 1, before));
        return None;
    }
    // SAFETY: all zeroes is a valid `rusage`, and the call only fills it.
    let switches = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_nivcsw
    };
    CENSUS.set((0, switches));
    Some(switches - before >= i64::from(YIELDS_PER_CENSUS / 2))
}

impl Engine {
    fn note_census(&mut self, crowded: bool) {
        let is_slow = self.pace.is_slow(&self.modules);
        self.pace.crowd.set_patience(crowded, is_slow);
    }
}

impl Runtime {
    /// A waiter has found nothing for a while, since `idle_since` if that is set.
    #[inline(never)]
    pub(super) fn idle<'a>(
        &'a self,
        mut engine: Guard<'a, Engine>,
        idle_since: &mut Option<Instant>,
    ) {
        // Another thread may have begun a burst since the last poll.
        engine.release_burst();
        let now = Instant::now();
        let waited = now - *idle_since.get_or_insert(now);
        let due = engine.pace.is_due(now);
        if engine.poll_if_due(now) || !engine.core.jobs.is_empty() {
            *idle_since = None;
            return self.leave_waiting(engine);
        }
        // A timer or the launcher's word may have ended the wait, though no frame moved.
        if due {
            return self.leave_waiting(engine);
        }
        let Crowd { patience, hogged_until, .. } = engine.pace.crowd;
        if patience > 1 && waited < engine.settings.spin {
            std::hint::spin_loop();
            return self.leave_waiting(engine);
        }
        if waited >= engine.settings.sleep_after || now < hogged_until {
            if self.sleep(engine, Sleeper::Driver) {
                *idle_since = None;
            }
            return;
        }
        let is_oversubscribed = engine.pace.crowd.oversubscribed;
        self.leave_waiting(engine);
        if is_oversubscribed {
            return std::thread::yield_now();
        }
        let census = yield_and_count();
        let long = now.elapsed() > LONG_YIELD;
        if long || census.is_some() {
            let mut engine = self.engine.lock();
            census.inspect(|&crowded| engine.note_census(crowded));
            let crowd = &mut engine.pace.crowd;
            // One long yield may be an interrupt, or the hypervisor.
            crowd.long_yields = if long { crowd.long_yields + 1 } else { 0 };
            if crowd.long_yields >= 2 {
                crowd.hogged_until = Instant::now() + SHUN_YIELDING_FOR;
            }
        }
    }

    /// Polls for a call that does not wait, until there is an answer or nothing more to do. A
    /// program that spins on such calls gives way to the ranks that share its core.
    #[inline]
    pub(crate) fn poll_while_busy<R>(
        &self,
        mut answer: impl FnMut(&mut Engine) -> Option<R>,
    ) -> Option<R> {
        let mut engine = self.engine.lock();
        engine.release_burst();
        let (mut found, mut polls, mut worked) = (answer(&mut engine), 0, true);
        while found.is_none() && worked && polls < MOST_BUSY_POLLS {
            worked = engine.poll() || engine.poll_if_due(super::clock::now());
            if !engine.core.jobs.is_empty() {
                // A job may start the next round of a collective, whose messages have arrived.
                self.do_duties(engine, true);
                (engine, worked) = (self.engine.lock(), true);
            }
            (found, polls) = (answer(&mut engine), polls + 1);
        }
        let crowd = &mut engine.pace.crowd;
        crowd.idle_tests = if polls > 1 || found.is_some() { 0 } else { crowd.idle_tests + 1 };
        let gives_way = crowd.idle_tests > crowd.patience * 4;
        if gives_way {
            crowd.idle_tests = 0;
        }
        let wanted = found.is_none() && engine.is_shared() && self.engine.is_wanted();
        if engine.core.duties_after_unlock {
            self.do_duties(engine, true);
        } else {
            drop(engine);
        }
        if (gives_way || wanted)
            && let Some(crowded) = yield_and_count()
        {
            self.engine.lock().note_census(crowded);
        }
        found
    }
}
