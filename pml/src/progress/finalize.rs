//! Leaving the job.
//!
//! The ranks wait for each other in the launcher's barrier only if the launcher reports deaths, as
//! `weft run` does. The barriers of the others cannot serve: they wait for dead ranks too, Slurm's
//! PMIx fence times out, and its PMI-1 server may lose a lookup that is sent during one.

mod barrier;
mod meeting;

use super::{Interest, Runtime};
use crate::{
    Error, Result,
    engine::{Engine, Stage, detour, finalized},
    request::{State, flag},
};
use meeting::Meeting;

impl Runtime {
    /// Answers the other ranks until all of them have arrived, then closes the transports.
    pub(crate) fn finalize(&self) -> Result<()> {
        self.with(|engine| {
            if engine.stage == Stage::Running {
                engine.stage = Stage::Finalizing;
                Ok(())
            } else {
                Err(finalized())
            }
        })?;
        let mut meeting = Meeting::new(self.directory.rank(), self.directory.size());
        let arrived = if self.directory.reports_deaths() {
            self.meet_at_the_launcher()
        } else {
            self.meet(&mut meeting)
        };
        let closed = self.with(|engine| engine.close(meeting.death()));
        self.join_background();
        arrived.and_then(|()| self.directory.finish()).and(closed)
    }

    fn meet_at_the_launcher(&self) -> Result<()> {
        self.directory.enter_final_barrier()?;
        self.with(Engine::poll_thoroughly);
        self.wait_until(Interest::Events, |engine| {
            match (&engine.pace.launcher_lost, engine.stage) {
                (_, Stage::Released) => Some(Ok(())),
                (lost, _) => lost.clone().map(Err),
            }
        })
    }

    fn meet(&self, meeting: &mut Meeting) -> Result<()> {
        self.with(Engine::poll_thoroughly);
        while let Some(awaited) = self.with(|engine| meeting.advance(engine))? {
            self.wait_until(Interest::Requests(&awaited), |engine| {
                let requests = &engine.core.requests;
                let any_ended =
                    awaited.iter().any(|id| requests[id.slot()].state == State::Complete);
                engine.pace.launcher_lost.clone().map(Err).or(any_ended.then_some(Ok(())))
            })?;
        }
        Ok(())
    }
}

impl Engine {
    /// Gives the first failure that no other call could report.
    fn close(&mut self, death: Option<Error>) -> Result<()> {
        let outcome = self.timers.first_death.take().or(death).or(self.core.unseen_error.take());
        self.stage = Stage::Finalized;
        self.pace.stop();
        self.modules.clear();
        self.inspector = None;
        let core = &mut self.core;
        (
            core.peers,
            core.unexpected,
            core.events,
            core.spent_regions,
            core.peers_with_work,
            core.pulls,
        ) = Default::default();
        (core.detours, core.has_chores) = (detour::FINALIZED, false);
        let error = finalized();
        for slot in self.core.requests.slots() {
            let request = &mut self.core.requests[slot];
            request.flags &= !flag::REVOCABLE;
            match request.state {
                State::Posted => {
                    self.core.posted.remove(slot);
                    self.core.fail(slot, error.clone());
                }
                State::Native | State::Manual => self.core.fail(slot, error.clone()),
                _ => self.abandon(slot, &error),
            }
        }
        self.wake_everyone();
        outcome.map_or(Ok(()), Err)
    }
}
