//! Leaving the job.

use super::{Interest, Runtime};
use crate::{
    Result,
    engine::{Engine, Stage, detour, finalized},
    request::{State, flag},
};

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
        let arrived = self.directory.enter_final_barrier().and_then(|()| {
            self.with(Engine::poll_thoroughly);
            self.wait_until(Interest::Events, |engine| {
                match (&engine.pace.launcher_lost, engine.stage) {
                    (_, Stage::Released) => Some(Ok(())),
                    (lost, _) => lost.clone().map(Err),
                }
            })
        });
        let closed = self.with(Engine::close);
        self.join_background();
        arrived.and_then(|()| self.directory.finish()).and(closed)
    }
}

impl Engine {
    /// Gives the first failure that no other call could report.
    fn close(&mut self) -> Result<()> {
        let outcome = self.timers.first_death.take().or(self.core.unseen_error.take());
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
