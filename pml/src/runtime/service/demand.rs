//! What is asked of the service thread, and how often it should look.

use crate::loader::ProgressThread;
use std::time::{Duration, Instant};

/// A program that has not polled for this long is away.
pub(super) const AWAY: Duration = Duration::from_micros(300);
/// Each look takes the core from a pinned rank for some microseconds. So the tick is short only
/// while the thread is of use, and grows as a share of the time since.
const SHORTEST_TICK: Duration = Duration::from_millis(1);
pub(super) const LONGEST_TICK: Duration = Duration::from_millis(8);
const TICKS_SINCE_USE: u32 = 16;

/// The tick after one that found the program inside Weft.
pub(super) fn slower(tick: Duration) -> Duration {
    (tick + tick / TICKS_SINCE_USE).clamp(SHORTEST_TICK, LONGEST_TICK)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Task {
    None,
    /// Step in when the program is away.
    Watch,
    /// Drive whenever no thread of the program's does, and run its callbacks.
    Drive,
}

pub(in crate::runtime) struct Demand {
    setting: ProgressThread,
    /// Futures that have been polled, and have not ended or been dropped.
    futures: usize,
    /// The thread sleeps until a driver leaves or a future comes.
    is_on_standby: bool,
    last_served: Instant,
    /// When it last moved an operation of the program's.
    last_of_use: Option<Instant>,
}

impl Demand {
    pub(in crate::runtime) fn new(setting: ProgressThread) -> Self {
        let last_served = Instant::now();
        Self { setting, futures: 0, is_on_standby: false, last_served, last_of_use: None }
    }

    pub(super) fn task(&self) -> Task {
        match self.setting {
            _ if self.futures != 0 => Task::Drive,
            ProgressThread::Always => Task::Drive,
            ProgressThread::Auto => Task::Watch,
            ProgressThread::Never => Task::None,
        }
    }

    pub(super) fn add_future(&mut self) {
        // A thread that only ticks must be told too.
        self.is_on_standby |= self.task() != Task::Drive;
        self.futures += 1;
    }

    pub(super) fn remove_future(&mut self) {
        self.futures -= 1;
    }

    pub(super) fn stand_by(&mut self) {
        self.is_on_standby = true;
    }

    /// Says whether the thread was on standby and is now needed.
    pub(super) fn take_standby(&mut self) -> bool {
        self.task() != Task::None && std::mem::take(&mut self.is_on_standby)
    }

    pub(super) fn note_service(&mut self, now: Instant, was_of_use: bool) {
        self.last_served = now;
        if was_of_use {
            self.last_of_use = Some(now);
        }
    }

    pub(super) fn tick(&self) -> Duration {
        let share = self.last_of_use.map_or(LONGEST_TICK, |time| time.elapsed() / TICKS_SINCE_USE);
        share.clamp(SHORTEST_TICK, LONGEST_TICK)
    }

    /// How soon the thread should look after a call has disturbed its sleep. A quick look is cheap
    /// after a long sleep, but not for a program that calls all the time and seldom polls.
    pub(in crate::runtime) fn delay(&self) -> Duration {
        match self.task() {
            Task::Drive => Duration::ZERO,
            _ if self.last_served.elapsed() > LONGEST_TICK => AWAY,
            _ => self.tick(),
        }
    }
}
