//! Waiting. One thread drives progress; the others sleep until their own request ends or the
//! driver leaves, and are woken one by one.

use super::{Runtime, lock::Guard, sleep::Asleep};
use crate::{
    engine::{Engine, Stage},
    envelope::Envelope,
    request::{RequestId, State},
};
use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Wake, Waker},
    thread::{self, Thread},
    time::{Duration, Instant},
};

/// What may end a wait.
#[derive(Clone, Copy)]
pub(crate) enum Interest<'a> {
    Requests(&'a [RequestId]),
    /// An unexpected message that this pattern takes, or one of the events.
    Message(Envelope),
    /// A drained buffer, a death or the launcher's word.
    Events,
}

/// Who does what among the threads.
#[derive(Default)]
pub(crate) struct Seats {
    pub(super) has_driver: bool,
    /// Each with the pattern that it probes for, if any.
    followers: VecDeque<(Thread, Option<Envelope>)>,
    pub(super) asleep: Asleep,
    /// The background thread, while it waits to be needed.
    pub(super) parked_background: Option<Thread>,
    /// Futures that have been polled and have not been woken or dropped.
    pub(crate) waiting_futures: usize,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

thread_local! {
    static UNPARK: Waker = Waker::from(Arc::new(Unpark(thread::current())));
}

#[derive(Default)]
struct Waiter {
    idle_polls: u32,
    /// Its last poll found something.
    worked: bool,
    drives: bool,
    /// It has taken part in the seating, so it must leave it in order.
    seated: bool,
    idle_since: Option<Instant>,
}

impl Runtime {
    /// The fast path: the only thread polls for a moment, and the request ends plainly. Gives its
    /// envelope and its length.
    #[inline(always)]
    pub(crate) fn wait_briefly(&self, id: RequestId) -> Option<(Envelope, usize)> {
        let mut engine = self.engine.lock_as_owner()?;
        engine.release_burst();
        let mut polls = engine.pace.crowd.brief_polls();
        // Jobs are for the full wait to run.
        while !engine.core.duties_after_unlock {
            let state = engine.core.requests.get(id.slot())?.state;
            if matches!(state, State::Complete | State::Inactive | State::Vacant) {
                return engine.core.requests.take_plain(id);
            }
            polls = polls.checked_sub(1)?;
            engine.poll();
        }
        None
    }

    /// Makes progress until `answer` gives something.
    #[inline(always)]
    pub(crate) fn wait_until<R>(
        &self,
        interest: Interest<'_>,
        mut answer: impl FnMut(&mut Engine) -> Option<R>,
    ) -> R {
        let mut engine = self.engine.lock();
        engine.release_burst();
        let mut waiter = Waiter::default();
        loop {
            if let Some(result) = answer(&mut engine) {
                if waiter.seated {
                    engine.vacate_seat(&waiter);
                }
                self.leave(engine);
                return result;
            }
            if engine.is_shared() || engine.core.duties_after_unlock {
                self.wait_a_step(engine, &mut waiter, interest);
            } else if waiter.idle_polls < engine.pace.crowd.patience {
                // Alone, a thread keeps the lock between polls. It lets go within its patience.
                waiter.idle_polls += 1;
                waiter.worked = engine.poll();
                if waiter.worked {
                    waiter.idle_since = None;
                }
                continue;
            } else if waiter.worked {
                // More may be there, so the core is not given up yet.
                waiter.idle_polls = 0;
                drop(engine);
            } else {
                self.take_a_break(engine, &mut waiter);
            }
            engine = self.engine.lock();
        }
    }

    #[inline(never)]
    fn take_a_break<'a>(&'a self, mut engine: Guard<'a, Engine>, waiter: &mut Waiter) {
        (waiter.idle_polls, waiter.seated, waiter.drives, engine.seats.has_driver) =
            (0, true, true, true);
        self.idle(engine, &mut waiter.idle_since);
    }

    /// One step of a wait among other threads, or with jobs to run.
    #[inline(never)]
    fn wait_a_step<'a>(
        &'a self,
        mut engine: Guard<'a, Engine>,
        waiter: &mut Waiter,
        interest: Interest<'_>,
    ) {
        if !engine.core.jobs.is_empty() {
            // A job may wait too, and would then wait for this very thread to drive.
            engine.vacate_seat(waiter);
            (waiter.drives, waiter.idle_since) = (false, None);
            return self.do_duties(engine, true);
        }
        waiter.seated = true;
        if engine.seats.has_driver && !waiter.drives {
            return self.follow(engine, interest);
        }
        (waiter.drives, engine.seats.has_driver) = (true, true);
        if waiter.idle_polls >= engine.pace.crowd.patience {
            return self.take_a_break(engine, waiter);
        }
        waiter.idle_polls += 1;
        if engine.poll() {
            (waiter.idle_polls, waiter.idle_since) = (0, None);
        }
        engine.probe_for_followers();
        self.leave_waiting(engine);
        if self.engine.is_wanted() {
            thread::yield_now();
        }
    }

    /// Releases the lock in the middle of a wait. The next step runs any jobs.
    pub(super) fn leave_waiting(&self, mut engine: Guard<'_, Engine>) {
        if engine.core.duties_after_unlock {
            self.bells.ring(std::mem::take(&mut engine.seats.asleep));
            engine.core.duties_after_unlock = !engine.core.jobs.is_empty();
        }
    }

    fn follow<'a>(&'a self, mut engine: Guard<'a, Engine>, interest: Interest<'_>) {
        let waker = UNPARK.with(Waker::clone);
        let core = &mut engine.core;
        // A request wakes one thread. A second one that waits for it has to look for itself.
        let mut is_second = false;
        match interest {
            Interest::Message(_) | Interest::Events => {
                if !core.listeners.iter().any(|listener| listener.will_wake(&waker)) {
                    core.listeners.push(waker);
                }
            }
            Interest::Requests(ids) => {
                for &id in ids {
                    if let Ok(slot) = core.requests.find(id) {
                        let known =
                            core.requests.extras(slot).waker.get_or_insert_with(|| waker.clone());
                        is_second |= !known.will_wake(&waker);
                    }
                }
            }
        }
        let me = thread::current();
        let pattern = if let Interest::Message(pattern) = interest { Some(pattern) } else { None };
        engine.seats.followers.push_back((me.clone(), pattern));
        self.leave_waiting(engine);
        if is_second {
            thread::park_timeout(Duration::from_millis(1))
        } else {
            thread::park()
        }
        self.engine.lock().seats.followers.retain(|(follower, _)| follower.id() != me.id());
    }
}

impl Engine {
    /// With no driver left, the next in line takes over.
    #[inline(never)]
    fn vacate_seat(&mut self, waiter: &Waiter) {
        self.seats.has_driver &= !waiter.drives;
        if !self.seats.has_driver {
            match self.seats.followers.pop_front() {
                Some((next, _)) => next.unpark(),
                None => self.rouse_background(),
            }
        }
    }

    /// A transport that matches does not tell of an unexpected message, so the driver looks for it.
    pub(super) fn probe_for_followers(&mut self) {
        if self.core.native.is_none() || self.stage == Stage::Finalized {
            return;
        }
        for position in 0..self.seats.followers.len() {
            let pattern = self.seats.followers[position].1;
            if pattern.is_some_and(|pattern| self.probe_natively(&pattern, false).is_some()) {
                self.seats.followers[position].0.unpark();
            }
        }
    }

    pub(super) fn wake_everyone(&mut self) {
        self.core.wake_listeners();
        self.seats
            .followers
            .drain(..)
            .map(|(follower, _)| follower)
            .chain(self.seats.parked_background.take())
            .for_each(|thread| thread.unpark());
    }
}
