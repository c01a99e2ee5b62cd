//! Making progress, and sharing that work among threads.

mod background;
pub(crate) mod clock;
mod finalize;
mod idle;
mod lock;
mod poll;
mod sleep;
mod upcalls;
mod wait;

pub(crate) use poll::Pace;
pub(crate) use wait::{Interest, Seats};

use crate::{
    Error, ErrorKind, Result, bootstrap::Directory, engine::Engine, logging::note, request::Job,
};
use lock::{BiasedLock, Guard};
use sleep::Bells;
use std::{
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex},
    thread::JoinHandle,
};

/// The engine behind its lock. None of the program's code runs while that is held.
pub(crate) struct Runtime {
    engine: BiasedLock<Engine>,
    bells: Bells,
    background: Mutex<Option<JoinHandle<()>>>,
    pub(crate) directory: Arc<Directory>,
    /// Rank 0's view of whether the ranks share cores, which all ranks thus agree on.
    pub(crate) oversubscribed: bool,
}

thread_local! {
    /// This thread is inside a job. A call from there leaves further jobs to the outer loop.
    static IN_JOB: Cell<bool> = const { Cell::new(false) };
}

impl Runtime {
    pub(crate) fn new(engine: Engine) -> Result<Arc<Self>> {
        let directory = engine.directory.clone();
        Ok(Arc::new(Self {
            oversubscribed: directory.card(0)?.outnumbers_cores,
            engine: BiasedLock::new(engine),
            bells: Bells::new()?,
            background: Mutex::new(None),
            directory,
        }))
    }

    #[inline(always)]
    pub(crate) fn with<R>(&self, action: impl FnOnce(&mut Engine) -> R) -> R {
        let mut engine = self.engine.lock();
        let result = action(&mut engine);
        self.leave(engine);
        result
    }

    /// Tries a fast path, if this is the only thread.
    #[inline(always)]
    pub(crate) fn alone<R>(&self, action: impl FnOnce(&mut Engine) -> Option<R>) -> Option<R> {
        let mut engine = self.engine.lock_as_owner()?;
        let result = action(&mut engine);
        self.leave(engine);
        result
    }

    #[inline(always)]
    fn leave(&self, engine: Guard<'_, Engine>) {
        if engine.core.duties_after_unlock {
            self.do_duties(engine, false);
        }
    }

    /// Releases the lock, wakes whoever sleeps on the transports, and runs the jobs. A thread
    /// that `waits` runs them even from inside one, since it may wait for one of them.
    #[inline(never)]
    fn do_duties<'a>(&'a self, mut engine: Guard<'a, Engine>, waits: bool) {
        self.bells.ring(std::mem::take(&mut engine.seats.asleep));
        let nested = IN_JOB.get();
        if nested && !waits {
            return;
        }
        loop {
            let job = engine.core.jobs.pop_front();
            let last = engine.core.jobs.is_empty();
            engine.core.duties_after_unlock = !last || engine.seats.asleep.is_anyone();
            drop(engine);
            let Some(job) = job else { return };
            let calls_back = !matches!(job, Job::Wake(_));
            IN_JOB.set(true);
            self.run(job);
            IN_JOB.set(nested);
            if last && !calls_back {
                return;
            }
            engine = self.engine.lock();
        }
    }

    fn run(&self, job: Job) {
        let outcome = match job {
            Job::Wake(waker) => guarded("a waker", || {
                waker.wake();
                Ok(())
            }),
            Job::Drop(value) => guarded("a destructor", || {
                drop(value);
                Ok(())
            }),
            Job::Log => return crate::logging::flush(),
            Job::Round(slot) => return self.run_round(slot),
            Job::Handle(slot, handler, status) => {
                let outcome = guarded("a completion handler", || handler(&status));
                return self.with(|engine| match outcome {
                    Ok(()) => engine.core.settle(slot),
                    Err(error) => engine.core.fail(slot, error),
                });
            }
        };
        if let Err(error) = outcome {
            note!(Error, "{error}");
            crate::logging::flush();
        }
    }
}

/// Runs the program's code, and turns a panic in it into an error.
pub(crate) fn guarded(what: &str, code: impl FnOnce() -> Result<()>) -> Result<()> {
    catch_unwind(AssertUnwindSafe(code))
        .unwrap_or_else(|_| Err(Error::new(ErrorKind::Other, format_args!("{what} panicked"))))
}
