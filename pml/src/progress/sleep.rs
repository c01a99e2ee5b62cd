//! Sleeping on the transports' descriptors.

use super::{Runtime, lock::Guard};
use crate::{
    Error, ErrorKind, Result,
    engine::{Engine, Stage},
};
use rustix::event::{EventfdFlags, eventfd};
use std::{
    os::fd::{AsRawFd, OwnedFd},
    time::{Duration, Instant},
};

#[derive(Clone, Copy)]
pub(super) enum Sleeper {
    /// The program's thread that drives progress.
    Driver,
    Background,
}

/// Who is asleep on the descriptors.
#[derive(Clone, Copy, Default)]
pub(super) struct Asleep([bool; 2]);

impl Asleep {
    pub(super) fn is_anyone(self) -> bool {
        self.0.contains(&true)
    }
}

/// A descriptor per sleeper, by which another thread wakes it.
pub(super) struct Bells([OwnedFd; 2]);

impl Bells {
    pub(super) fn new() -> Result<Self> {
        let refused = |error| {
            Error::new(
                ErrorKind::Limit,
                format_args!("cannot make an eventfd: {error}; raise `ulimit -n`"),
            )
        };
        let bell = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(refused);
        Ok(Self([bell()?, bell()?]))
    }

    pub(super) fn ring(&self, asleep: Asleep) {
        for (bell, _) in self.0.iter().zip(asleep.0).filter(|&(_, asleep)| asleep) {
            // It fails only if the bell has been rung more often than can be counted.
            let _ = rustix::io::write(bell, &1u64.to_ne_bytes());
        }
    }
}

/// The bell, the launcher and the inspector come before the modules.
const FIXED: usize = 3;
type Descriptors = [libc::pollfd; FIXED + u8::MAX as usize];

impl Engine {
    /// Arms the modules and lists the descriptors. Gives their number and the longest sleep.
    fn arm(&mut self, descriptors: &mut Descriptors) -> (usize, Duration) {
        let launcher = self.directory.wait_fd().filter(|_| self.pace.launcher_lost.is_none());
        descriptors[1].fd = launcher.unwrap_or(-1);
        descriptors[2].fd = self.inspector.as_ref().map_or(-1, |server| server.as_raw_fd());
        let mut longest = self
            .next_timer()
            .map_or(Duration::MAX, |when| when.saturating_duration_since(Instant::now()));
        for (index, module) in
            self.modules.iter_mut().enumerate().filter(|&(index, _)| !self.pace.is_retired(index))
        {
            descriptors[FIXED + index].fd = module.wait_fd.unwrap_or(-1);
            longest = longest.min(Duration::from_nanos(module.arm()));
        }
        if launcher.is_none() && self.stage == Stage::Finalizing && self.directory.reports_deaths()
        {
            longest = longest.min(Duration::from_millis(1));
        }
        (
            FIXED + self.modules.len(),
            if self.directory.has_events() { Duration::ZERO } else { longest },
        )
    }
}

impl Runtime {
    /// Sleeps until something may have happened, then polls. Says whether something had.
    pub(super) fn sleep<'a>(&'a self, mut engine: Guard<'a, Engine>, sleeper: Sleeper) -> bool {
        engine.release_burst();
        // What is held up by a busy transport is woken by it, but the rest is not.
        if engine.do_chores() || !engine.core.jobs.is_empty() || engine.stage == Stage::Finalized {
            self.leave_waiting(engine);
            return true;
        }
        engine.probe_for_followers();
        // The other sleeper armed the modules for itself, and this one may disarm them.
        self.bells.ring(std::mem::take(&mut engine.seats.asleep));
        let bell = &self.bells.0[sleeper as usize];
        let mut descriptors: Descriptors =
            [libc::pollfd { fd: -1, events: libc::POLLIN, revents: 0 }; _];
        descriptors[0].fd = bell.as_raw_fd();
        engine.timers.attend(Instant::now());
        let (count, longest) = engine.arm(&mut descriptors);
        engine.seats.asleep.0[sleeper as usize] = true;
        engine.core.duties_after_unlock = true;
        drop(engine);

        let timeout = libc::timespec {
            tv_sec: longest.as_secs().min(3600) as _,
            tv_nsec: longest.subsec_nanos() as _,
        };
        // SAFETY: the array holds `count` entries. A signal only ends the sleep early.
        unsafe { libc::ppoll(descriptors.as_mut_ptr(), count as _, &timeout, std::ptr::null()) };
        let rung = descriptors[0].revents != 0 && rustix::io::read(bell, &mut [0; 8]).is_ok();

        let mut engine = self.engine.lock();
        engine.seats.asleep.0[sleeper as usize] = false;
        let called =
            descriptors[1].revents | descriptors[2].revents != 0 || engine.directory.has_events();
        engine.release_burst();
        let now = Instant::now();
        engine.timers.attend_asleep(now);
        let worked = engine.poll_all(now, called);
        self.leave_waiting(engine);
        worked || rung
    }
}
