//! The time by which rails are retried and slow sources polled. A simulation sets it by hand, so
//! that a seed repeats a run.

use std::{cell::Cell, time::Instant};

thread_local! {
    static SIMULATED: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub(crate) fn now() -> Instant {
    SIMULATED.get().unwrap_or_else(Instant::now)
}

/// Stops this thread's clock at `time`, or with `None` lets it run again.
pub fn set_clock(time: Option<Instant>) {
    SIMULATED.set(time);
}
