//! Making progress on behalf of a call that waits or tests.

use super::{
    Guard, Interest, Occasion, Runtime,
    backoff::{self, Step},
};
use crate::{
    envelope::Envelope,
    inspect::{self, Subject},
    request::{RequestId, State},
    worker::Worker,
};
use std::{
    thread,
    time::{Duration, Instant},
};

/// A call that does not wait returns after so many polls, however much keeps arriving.
const MOST_BUSY_POLLS: u32 = 256;
/// A wait that the engine does not know of finds no death, so it is given up after this long.
const LONGEST_AWAKE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Role {
    /// It has kept the lock so far, so no other thread knows of it.
    #[default]
    Alone,
    Follower,
    Driver,
}

/// One thread's wait.
#[derive(Default)]
struct Wait {
    role: Role,
    idle_polls: u32,
    last_poll_worked: bool,
    idle_since: Option<Instant>,
}

impl Runtime {
    /// The fast path: the only thread polls for a moment, and the request ends plainly. Gives its
    /// envelope and its length.
    #[inline(always)]
    pub(crate) fn wait_briefly(&self, id: RequestId) -> Option<(Envelope, usize)> {
        let mut engine = self.engine.lock_as_owner()?;
        engine.worker.end_burst();
        let mut polls = engine.backoff.brief_polls();
        // Callbacks are for the full wait to run.
        while !engine.worker.callbacks().are_due() || engine.run_short_rounds() {
            let requests = engine.worker.requests();
            if matches!(
                requests.get(id.slot())?.state(),
                State::Complete | State::Inactive | State::Vacant
            ) {
                return requests.take_plain(id);
            }
            polls = polls.checked_sub(1)?;
            engine.worker.poll();
        }
        None
    }

    /// Makes progress until `answer` gives something.
    #[inline(always)]
    pub(crate) fn wait_until<R>(
        &self,
        interest: Interest<'_>,
        mut answer: impl FnMut(&mut Worker) -> Option<R>,
    ) -> R {
        let (mut engine, mut wait) = (self.enter(), Wait::default());
        loop {
            if let Some(result) = answer(&mut engine.worker) {
                if wait.role != Role::Alone {
                    engine.stop_waiting(wait.role == Role::Driver);
                }
                self.leave(engine);
                return result;
            }
            if engine.is_shared() || engine.worker.callbacks().are_due() {
                self.wait_a_step(engine, &mut wait, interest);
            } else if wait.idle_polls < engine.backoff.patience() {
                // The only thread keeps the lock between polls, for at most `patience` of them.
                wait.idle_polls += 1;
                wait.last_poll_worked = engine.worker.poll();
                if wait.last_poll_worked {
                    wait.idle_since = None;
                }
                continue;
            } else if wait.last_poll_worked {
                // More may be there, so the core is not given up yet.
                wait.idle_polls = 0;
                drop(engine);
            } else {
                self.back_off(engine, &mut wait, interest);
            }
            engine = self.enter();
        }
    }

    /// One step of a wait among other threads, or with callbacks to run.
    #[inline(never)]
    fn wait_a_step<'a>(&'a self, mut engine: Guard<'a>, wait: &mut Wait, interest: Interest<'_>) {
        if !engine.worker.callbacks().is_empty() {
            // A callback may wait too, and would then wait for this very thread to drive.
            engine.stop_waiting(wait.role == Role::Driver);
            (wait.role, wait.idle_since) = (Role::Follower, None);
            return self.run_callbacks(engine, Occasion::Wait);
        }
        if engine.waiters.has_driver() && wait.role != Role::Driver {
            wait.role = Role::Follower;
            return self.follow(engine, interest);
        }
        if wait.idle_polls >= engine.backoff.patience() {
            return self.back_off(engine, wait, interest);
        }
        engine.waiters.begin_driving();
        (wait.role, wait.idle_polls) = (Role::Driver, wait.idle_polls + 1);
        if engine.worker.poll() {
            (wait.idle_polls, wait.idle_since) = (0, None);
        }
        engine.probe_for_followers();
        self.pause(engine);
        if self.engine.is_wanted() {
            thread::yield_now();
        }
    }

    /// Releases the lock in the middle of a wait. The next step runs any callbacks.
    pub(super) fn pause(&self, mut engine: Guard<'_>) {
        if engine.worker.callbacks().are_due() {
            self.wake_sleepers(&mut engine);
        }
    }

    fn follow<'a>(&'a self, mut engine: Guard<'a>, interest: Interest<'_>) {
        let until_note = engine.worker.waits().go_on(Instant::now());
        if until_note == Some(Duration::ZERO) {
            return self.note_wait(engine, interest);
        }
        let super::Engine { waiters, worker, .. } = &mut *engine;
        let longest = waiters.follow(worker, interest).into_iter().chain(until_note).min();
        self.pause(engine);
        longest.map_or_else(thread::park, thread::park_timeout);
        self.engine.lock().waiters.stop_following();
    }

    /// Tells `weft inspect` what a wait that has grown long is for.
    #[cold]
    fn note_wait(&self, engine: Guard<'_>, interest: Interest<'_>) {
        self.pause(engine);
        let function = inspect::calling_function();
        let subject = match interest {
            Interest::Requests(&[request]) => Subject::Request(request),
            Interest::Message(from) => Subject::Message(from),
            Interest::Requests(_) | Interest::Other => Subject::Other,
        };
        self.engine.lock().worker.waits().note(function, subject);
    }

    /// The driver has found nothing for as long as its patience lasts.
    #[inline(never)]
    fn back_off<'a>(&'a self, mut engine: Guard<'a>, wait: &mut Wait, interest: Interest<'_>) {
        engine.waiters.begin_driving();
        (wait.role, wait.idle_polls) = (Role::Driver, 0);
        let now = Instant::now();
        let waited = now - *wait.idle_since.get_or_insert(now);
        let until_note = engine.worker.waits().go_on(now);
        if until_note == Some(Duration::ZERO) {
            return self.note_wait(engine, interest);
        }
        // A timer or the launcher's word may end the wait, though no frame moves.
        if engine.worker.is_due(now) {
            if engine.worker.poll_all(now) {
                wait.idle_since = None;
            }
            engine.adapt_backoff();
            return self.pause(engine);
        }
        match engine.backoff.step(now, waited) {
            Step::Spin => {
                self.pause(engine);
                std::hint::spin_loop();
            }
            Step::Yield => {
                self.pause(engine);
                self.yield_core(now);
            }
            Step::YieldToRanks => {
                self.pause(engine);
                thread::yield_now();
            }
            Step::Sleep => {
                if self.sleep(engine, until_note.unwrap_or(Duration::MAX)) {
                    wait.idle_since = None;
                }
            }
        }
    }

    fn yield_core(&self, now: Instant) {
        if let Some(outcome) = backoff::yield_core(now) {
            let mut engine = self.engine.lock();
            engine.backoff.note_yield(&outcome);
            engine.adapt_backoff();
        }
    }

    /// Polls for a moment, and says whether what no transport would announce `is_over` by then.
    #[inline]
    pub(crate) fn poll_until(&self, is_over: impl Fn() -> bool) -> bool {
        let mut engine = self.enter();
        let has_ended = (0..engine.backoff.patience()).any(|_| {
            engine.worker.poll();
            is_over()
        });
        if engine.worker.callbacks().are_due() {
            self.run_callbacks(engine, Occasion::Wait);
        }
        has_ended
    }

    /// As `poll_until`, for as long as a wait may stay awake.
    pub(crate) fn wait_awake(&self, is_over: &dyn Fn() -> bool) -> bool {
        let start = Instant::now();
        let mut now = start;
        while now - start < LONGEST_AWAKE {
            let mut engine = self.enter();
            if engine.worker.is_due(now) {
                engine.worker.poll_all(now);
                engine.adapt_backoff();
            }
            let step = engine.backoff.step(now, now - start);
            self.pause(engine);
            match step {
                Step::Spin if !self.engine.is_wanted() => std::hint::spin_loop(),
                Step::Spin | Step::Yield => self.yield_core(now),
                Step::YieldToRanks => thread::yield_now(),
                Step::Sleep => break,
            }
            if is_over() || self.poll_until(is_over) {
                return true;
            }
            now = Instant::now();
        }
        false
    }

    /// Polls for a call that does not wait, until there is an answer or nothing more to do.
    #[inline(always)]
    pub(crate) fn poll_while_busy<R>(
        &self,
        mut answer: impl FnMut(&mut Worker) -> Option<R>,
    ) -> Option<R> {
        let mut engine = self.enter();
        let (mut polls, mut worked) = (0, true);
        let found = loop {
            let found = answer(&mut engine.worker);
            if found.is_some() || !worked || polls == MOST_BUSY_POLLS {
                break found;
            }
            (worked, polls) = (engine.worker.poll() || engine.worker.poll_if_due(), polls + 1);
            if !engine.worker.callbacks().is_empty() {
                // One may start the next round of a collective, whose messages have arrived.
                self.run_callbacks(engine, Occasion::Wait);
                (engine, worked) = (self.enter(), true);
            }
        };
        let gives_way = engine.backoff.note_test(polls <= 1 && found.is_none());
        let is_wanted = found.is_none() && engine.is_shared() && self.engine.is_wanted();
        if engine.worker.callbacks().are_due() {
            self.run_callbacks(engine, Occasion::Wait);
        } else {
            drop(engine);
        }
        if gives_way || is_wanted {
            self.yield_core(Instant::now());
        }
        found
    }
}

impl super::Engine {
    #[inline(never)]
    fn stop_waiting(&mut self, was_driver: bool) {
        self.worker.waits().end();
        if self.waiters.leave(was_driver) {
            self.rouse_service();
        }
    }

    pub(super) fn probe_for_followers(&mut self) {
        self.waiters.probe_for_followers(&mut self.worker);
    }

    fn adapt_backoff(&mut self) {
        self.backoff.adapt(self.worker.is_slow_to_poll());
    }
}
