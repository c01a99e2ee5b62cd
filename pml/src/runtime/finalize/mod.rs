//! Leaving the job.
//!
//! The ranks wait for each other in the launcher's barrier only if the launcher reports deaths, as
//! `weft run` does. The barriers of the others cannot serve: they wait for dead ranks too, Slurm's
//! PMIx fence times out, and its PMI-1 server may lose a lookup that is sent during one.

mod barrier;
mod meeting;

use super::{Interest, Runtime};
use crate::{Result, request::State, worker::Worker};
use meeting::Meeting;

impl Runtime {
    /// Answers the other ranks until all of them have arrived, then closes the transports.
    pub(crate) fn finalize(&self) -> Result<()> {
        self.with(Worker::begin_finalizing)?;
        self.leave_other_jobs();
        self.gather_report();
        let mut meeting = Meeting::new(&self.directory);
        let arrived = if self.directory.reports_deaths() {
            self.meet_at_the_launcher()
        } else {
            self.meet(&mut meeting)
        };
        let mut engine = self.enter();
        let closed = engine.worker.close(meeting.death());
        engine.waiters.wake_all();
        self.leave(engine);
        arrived.and_then(|()| self.directory.finish()).and(closed)
    }

    fn meet_at_the_launcher(&self) -> Result<()> {
        self.directory.enter_final_barrier()?;
        self.with(Worker::poll_thoroughly);
        self.wait_until(Interest::Other, |worker| match worker.has_passed_barrier() {
            true => Some(Ok(())),
            false => worker.launcher_lost().map(Err),
        })
    }

    fn meet(&self, meeting: &mut Meeting) -> Result<()> {
        self.with(Worker::poll_thoroughly);
        while let Some(awaited) = self.with(|worker| meeting.advance(worker))? {
            self.wait_until(Interest::Other, |worker| {
                let requests = worker.requests();
                let any_ended =
                    awaited.iter().any(|id| requests[id.slot()].state() == State::Complete);
                worker.launcher_lost().map(Err).or(any_ended.then_some(Ok(())))
            })?;
        }
        Ok(())
    }
}
