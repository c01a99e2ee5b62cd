//! The driver of last resort: a thread that makes progress while futures wait, or always if
//! `pml.progress_thread` is set. It never spins, and gives way to a thread of the program's.

use super::{Runtime, sleep::Sleeper};
use crate::{
    Error, ErrorKind, Result,
    engine::{Engine, Stage},
};
use std::{
    sync::{Arc, PoisonError},
    thread,
};

impl Engine {
    fn needs_background(&self) -> bool {
        !self.seats.has_driver && (self.settings.progress_thread || self.seats.waiting_futures != 0)
    }

    pub(crate) fn rouse_background(&mut self) {
        if self.needs_background()
            && let Some(thread) = self.seats.parked_background.take()
        {
            thread.unpark();
        }
    }
}

impl Runtime {
    /// Starts the thread, unless it runs. It ends at finalize.
    pub(crate) fn start_background(self: &Arc<Self>) -> Result<()> {
        let mut background = self.background.lock().unwrap_or_else(PoisonError::into_inner);
        if background.is_none() {
            let runtime = self.clone();
            let spawned = thread::Builder::new()
                .name("weft-progress".to_owned())
                .spawn(move || runtime.run_background());
            let refused = |error| {
                Error::new(
                    ErrorKind::Limit,
                    format_args!("cannot start the progress thread: {error}"),
                )
            };
            *background = Some(spawned.map_err(refused)?);
        }
        Ok(())
    }

    pub(super) fn join_background(&self) {
        let background = self.background.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(background) =
            background.filter(|handle| handle.thread().id() != thread::current().id())
        {
            // Its panic has been printed, and there is nothing left for it to do.
            let _ = background.join();
        }
    }

    fn run_background(&self) {
        loop {
            let mut engine = self.engine.lock();
            if !engine.core.jobs.is_empty() {
                self.do_duties(engine, true);
            } else if engine.stage == Stage::Finalized {
                return;
            } else if !engine.needs_background() {
                engine.seats.parked_background = Some(thread::current());
                drop(engine);
                thread::park();
            } else if engine.poll() {
                self.leave_waiting(engine);
                if self.engine.is_wanted() {
                    thread::yield_now();
                }
            } else {
                self.sleep(engine, Sleeper::Background);
            }
        }
    }
}
