//! What a thread does when it finds nothing: spin, then yield, then sleep.
//!
//! Spinning only pays on a core of one's own. The kernel's count of this thread's lost time slices
//! shows when the core is shared, and then the thread yields at once. If a yield takes long, the
//! core is shared with something that does not yield back, and only a sleeper gets it back quickly.

use crate::{clock, loader::Settings};
use std::{
    cell::Cell,
    time::{Duration, Instant},
};

/// Idle polls between two looks at the clock.
const POLLS_PER_LOOK: u32 = 64;
const SLOW_POLLS_PER_LOOK: u32 = 8;
/// Idle test calls between two yields, while yields are long.
const MOST_IDLE_TESTS: u32 = POLLS_PER_LOOK * 4;
const YIELDS_PER_CENSUS: u32 = 16;
const LONG_YIELD: Duration = Duration::from_millis(1);
const SHUN_YIELDING_FOR: Duration = Duration::from_millis(50);

/// Who else runs on this thread's core.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Core {
    Own,
    Shared,
}

pub(super) enum Step {
    Spin,
    /// The yield is to be timed and counted, for [`Backoff::note_yield`].
    Yield,
    /// The job has more ranks here than there are cores, so there is nothing to find out.
    YieldToRanks,
    Sleep,
}

pub(super) struct Backoff {
    /// Idle polls before a thread does anything else: 1 on a shared core.
    patience: u32,
    /// The same for calls that do not wait.
    test_patience: u32,
    /// Waits are timed from their first look at the clock, so that comes after one poll.
    is_timed: bool,
    core: Core,
    is_oversubscribed: bool,
    /// Idle polls in a row by calls that do not wait.
    idle_tests: u32,
    long_yields: u32,
    no_yield_until: Instant,
    spin: Duration,
    sleep_after: Duration,
}

impl Backoff {
    pub(super) fn new(settings: &Settings, is_oversubscribed: bool, is_timed: bool) -> Self {
        let mut backoff = Self {
            patience: 0,
            test_patience: 0,
            is_timed,
            core: Core::Own,
            is_oversubscribed,
            idle_tests: 0,
            long_yields: 0,
            no_yield_until: clock::now(),
            spin: settings.spin,
            sleep_after: settings.sleep_after,
        };
        backoff.adapt(true);
        backoff
    }

    #[inline(always)]
    pub(super) fn patience(&self) -> u32 {
        self.patience
    }

    /// Polls before a wait begins in earnest: none on a shared core, or else enough for an answer.
    #[inline(always)]
    pub(super) fn brief_polls(&self) -> u32 {
        (self.patience - 1) * 4
    }

    /// Fits the patience to the core, and to whether a poll takes a system call's time.
    pub(super) fn adapt(&mut self, polls_are_slow: bool) {
        let alone = if polls_are_slow { SLOW_POLLS_PER_LOOK } else { POLLS_PER_LOOK };
        self.test_patience = if self.has_own_core() { alone } else { 1 };
        self.patience = if self.is_timed { 1 } else { self.test_patience };
    }

    fn has_own_core(&self) -> bool {
        self.core == Core::Own && !self.is_oversubscribed
    }

    /// What a waiter does that has found nothing for so long.
    pub(super) fn step(&self, now: Instant, waited: Duration) -> Step {
        if self.test_patience > 1 && waited < self.spin {
            Step::Spin
        } else if waited >= self.sleep_after || now < self.no_yield_until {
            Step::Sleep
        } else if self.is_oversubscribed {
            Step::YieldToRanks
        } else {
            Step::Yield
        }
    }

    pub(super) fn note_yield(&mut self, outcome: &Yield) {
        self.core = outcome.core.unwrap_or(self.core);
        // One long yield may be an interrupt, or the hypervisor.
        self.long_yields = if outcome.was_long { self.long_yields + 1 } else { 0 };
        if self.long_yields >= 2 && !self.is_oversubscribed {
            self.no_yield_until = Instant::now() + SHUN_YIELDING_FOR;
        }
    }

    /// Notes a call that does not wait, and says whether so many have found nothing that the thread
    /// should give way to the ranks that share its core.
    #[inline]
    pub(super) fn note_test(&mut self, was_idle: bool) -> bool {
        self.idle_tests = if was_idle { self.idle_tests + 1 } else { 0 };
        self.idle_tests > self.test_patience * 4 && self.gives_way()
    }

    /// Whether a test call yields now. Beside a busy process a yield costs a whole time slice, so
    /// it seldom does. Never yielding would stall two polling ranks on one core.
    #[cold]
    fn gives_way(&mut self) -> bool {
        let gives_way = self.idle_tests > MOST_IDLE_TESTS || Instant::now() >= self.no_yield_until;
        if gives_way {
            self.idle_tests = 0;
        }
        gives_way
    }
}

/// What a yield has shown.
pub(super) struct Yield {
    core: Option<Core>,
    was_long: bool,
}

thread_local! {
    /// Yields since the last census, and the thread's lost time slices at that one.
    static CENSUS: Cell<(u32, i64)> = const { Cell::new((0, 0)) };
}

/// Yields at the time `now`. Gives what that has shown, if anything.
pub(super) fn yield_core(now: Instant) -> Option<Yield> {
    std::thread::yield_now();
    let (core, was_long) = (take_census(), now.elapsed() > LONG_YIELD);
    (core.is_some() || was_long).then_some(Yield { core, was_long })
}

/// Now and then, says whether yields have been giving the core to someone else.
fn take_census() -> Option<Core> {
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
    Some(if switches - before >= i64::from(YIELDS_PER_CENSUS / 2) {
        Core::Shared
    } else {
        Core::Own
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_calls_seldom_yield_beside_a_busy_process() {
        let mut backoff = Backoff {
            patience: 1,
            test_patience: 1,
            is_timed: false,
            core: Core::Shared,
            is_oversubscribed: false,
            idle_tests: 0,
            long_yields: 0,
            no_yield_until: Instant::now(),
            spin: Duration::ZERO,
            sleep_after: Duration::ZERO,
        };
        let yields = |backoff: &mut Backoff| (0..1000).filter(|_| backoff.note_test(true)).count();
        assert_eq!(yields(&mut backoff), 200);
        backoff.no_yield_until += Duration::from_secs(3600);
        assert_eq!(yields(&mut backoff), 3);
    }
}
