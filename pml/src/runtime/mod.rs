//! The worker behind its lock, and the threads that share it: the program's, which call and wait,
//! and the service thread, which makes progress while they compute.
//!
//! Of the program's code, only reductions that are marked pure run under the lock. The rest waits as
//! a callback until that is released.

mod backoff;
mod finalize;
mod lock;
mod parting;
mod report;
mod service;
mod sleep;
mod wait;
mod waiters;

pub(crate) use service::Service;
pub(crate) use waiters::Interest;

use crate::{
    Result,
    loader::Settings,
    logging::{self, note},
    process::Directory,
    request::{Callback, RequestId, Round, SharedRounds, Slot, guarded},
    traps::FloatMode,
    worker::Worker,
};
use backoff::Backoff;
use lock::BiasedLock;
use service::Demand;
use sleep::{Bells, Sleepers};
use std::{cell::Cell, sync::Arc};
use waiters::Waiters;

pub(crate) struct Runtime {
    engine: BiasedLock<Engine>,
    bells: Bells,
    directory: Arc<Directory>,
}

/// What the lock guards.
struct Engine {
    worker: Worker,
    backoff: Backoff,
    waiters: Waiters,
    demand: Demand,
    /// The mode in which the latest chain was started. The service thread reduces in the same.
    float_mode: FloatMode,
    /// Whoever next releases the lock wakes these, since it may have changed what they wait for.
    asleep: Sleepers,
}

type Guard<'a> = lock::Guard<'a, Engine>;

/// Why callbacks are being run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    /// A call returns. One from inside a callback leaves further callbacks to the outer loop.
    Return,
    /// A thread waits, perhaps for one of them, so it runs them even from inside another.
    Wait,
}

thread_local! {
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

impl Runtime {
    /// Call it before any library has started a thread, since it is slow afterwards.
    pub(crate) fn prepare() {
        lock::prepare_to_fence();
    }

    pub(crate) fn new(
        mut worker: Worker,
        directory: Arc<Directory>,
        settings: &Settings,
    ) -> Result<Self> {
        if settings.inspect {
            worker.admit_inspectors();
        }
        worker.prepare_report(settings)?;
        let is_reported = worker.is_reported();
        let engine = Engine {
            worker,
            backoff: Backoff::new(settings, directory.outnumbers_cores(), is_reported),
            waiters: Waiters::default(),
            demand: Demand::new(settings.progress_thread),
            float_mode: FloatMode::current(),
            asleep: Sleepers::empty(),
        };
        Ok(Self { engine: BiasedLock::new(engine), bells: Bells::new()?, directory })
    }

    pub(crate) fn directory(&self) -> &Directory {
        &self.directory
    }

    /// Takes the lock for any call but a non-blocking send, and so ends a burst of those.
    #[inline(always)]
    fn enter(&self) -> Guard<'_> {
        let mut engine = self.engine.lock();
        engine.worker.end_burst();
        engine
    }

    #[inline(always)]
    pub(crate) fn with<R>(&self, action: impl FnOnce(&mut Worker) -> R) -> R {
        self.run(self.enter(), action)
    }

    /// As `with`, for a non-blocking send, which may go on with a burst.
    #[inline(always)]
    pub(crate) fn within_burst<R>(&self, action: impl FnOnce(&mut Worker) -> R) -> R {
        self.run(self.engine.lock(), action)
    }

    /// Tries one of the worker's fast paths, if the lock is biased to this thread. It does not end
    /// the burst, so each of them declines while a burst holds sends that it would overtake.
    #[inline(always)]
    pub(crate) fn try_fast<R>(&self, action: impl FnOnce(&mut Worker) -> Option<R>) -> Option<R> {
        self.run(self.engine.lock_as_owner()?, action)
    }

    #[inline(always)]
    fn run<R>(&self, mut engine: Guard<'_>, action: impl FnOnce(&mut Worker) -> R) -> R {
        let result = action(&mut engine.worker);
        self.leave(engine);
        result
    }

    #[inline(always)]
    fn leave(&self, mut engine: Guard<'_>) {
        if engine.worker.callbacks().are_due() {
            self.run_callbacks(engine, Occasion::Return);
        }
    }

    /// Wakes whoever sleeps on the transports, releases the lock, and runs the callbacks.
    #[cold]
    #[inline(never)]
    fn run_callbacks<'a>(&'a self, mut engine: Guard<'a>, occasion: Occasion) {
        if engine.run_short_rounds() {
            return;
        }
        self.wake_sleepers(&mut engine);
        let is_nested = IN_CALLBACK.get();
        if is_nested && occasion == Occasion::Return {
            return;
        }
        loop {
            let (has_sleepers, callbacks) = (!engine.asleep.is_empty(), engine.worker.callbacks());
            let (callback, is_last) = (callbacks.take(), callbacks.is_empty());
            callbacks.update(has_sleepers);
            drop(engine);
            let Some(callback) = callback else { return };
            let may_add_more = !matches!(callback, Callback::Wake(_));
            IN_CALLBACK.set(true);
            self.run_callback(callback);
            IN_CALLBACK.set(is_nested);
            if is_last && !may_add_more {
                return;
            }
            engine = self.engine.lock();
        }
    }

    fn run_callback(&self, callback: Callback) {
        let outcome = match callback {
            Callback::Wake(waker) => guarded("a waker", || {
                waker.wake();
                Ok(())
            }),
            Callback::Drop(_) => guarded("a destructor", || {
                drop(callback);
                Ok(())
            }),
            Callback::Log => return logging::flush(),
            Callback::Round(chain) => return self.run_round(chain),
            Callback::Handle(slot, handler, status) => {
                let outcome = guarded("a completion handler", || handler(&status));
                return self.with(|worker| worker.requests().end_handler(slot, outcome));
            }
        };
        if let Err(error) = outcome {
            note!(Error, "{error}");
            logging::flush();
        }
    }

    /// The chain's buffers are lent to it until it completes.
    pub(crate) fn start_chain(&self, rounds: SharedRounds) -> Result<RequestId> {
        let mut engine = self.enter();
        engine.float_mode = FloatMode::current();
        let (id, round) = self.run(engine, |worker| {
            let chain = worker.requests().create_chain(rounds)?;
            Ok::<_, crate::Error>((worker.requests().id(chain), begin_round(worker, chain)))
        })?;
        self.finish_round(round);
        Ok(id)
    }

    /// Runs a chain's next round, or completes it if there is none.
    fn run_round(&self, chain: Slot) {
        self.finish_round(self.with(|worker| begin_round(worker, chain)));
    }

    fn finish_round(&self, round: Option<Round>) {
        if let Some(round) = round {
            let outcome = round.run_local_steps();
            self.with(|worker| worker.continue_round(round, outcome));
        }
    }

    /// Starts an inactive persistent request.
    pub(crate) fn start_persistent(&self, id: RequestId) -> Result<()> {
        let (slot, mut starter) = self.with(|worker| {
            let slot = worker.requests().find(id)?;
            worker.requests().begin_start(slot).map(|starter| (slot, starter))
        })?;
        let started = starter();
        self.with(|worker| worker.requests().end_start(slot, starter, started))
    }
}

impl Engine {
    /// Runs the rounds that need not wait for the lock's release. Says whether nothing else is due.
    #[inline(never)]
    fn run_short_rounds(&mut self) -> bool {
        while let Some(chain) = self.worker.callbacks().take_short_round() {
            let unfinished = begin_round(&mut self.worker, chain);
            debug_assert!(unfinished.is_none());
        }
        self.worker.callbacks().update(!self.asleep.is_empty());
        !self.worker.callbacks().are_due()
    }
}

/// Runs the chain's next round, or gives it if its local steps must run outside the lock.
fn begin_round(worker: &mut Worker, chain: Slot) -> Option<Round> {
    let round = worker.requests().begin_round(chain)?;
    if !round.is_short() {
        return Some(round);
    }
    let outcome = round.run_local_steps();
    worker.continue_round(round, outcome);
    None
}
