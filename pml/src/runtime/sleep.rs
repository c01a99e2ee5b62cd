//! Sleeping on the transports' descriptors, and being woken by another thread.

use super::{Engine, Guard, Runtime};
use crate::{Error, ErrorKind, Result, transport::Modules, worker::Worker};
use rustix::{
    event::{EventfdFlags, eventfd},
    time::{
        Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
        timerfd_settime,
    },
};
use std::{
    os::fd::{AsRawFd, OwnedFd, RawFd},
    time::{Duration, Instant},
};

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub(super) struct Sleepers: u8 {
        /// The program's thread that drives progress.
        const DRIVER = 1;
        const SERVICE = 1 << 1;
    }
}

/// The descriptors by which another thread wakes a sleeper.
pub(super) struct Bells {
    driver: OwnedFd,
    /// A timer, so that the service thread wakes only once the program has had time to come back.
    service: OwnedFd,
}

impl Bells {
    pub(super) fn new() -> Result<Self> {
        let refused = |error| {
            let message = format_args!(
                "cannot make a descriptor to wake a thread by: {error}; raise `ulimit -n`"
            );
            Error::new(ErrorKind::Limit, message)
        };
        let driver = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(refused)?;
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        Ok(Self {
            driver,
            service: timerfd_create(TimerfdClockId::Monotonic, flags).map_err(refused)?,
        })
    }

    pub(super) fn service(&self) -> &OwnedFd {
        &self.service
    }

    pub(super) fn ring_service(&self, delay: Duration) {
        // A time of 0 would stop the timer.
        let it_value =
            Timespec { tv_sec: delay.as_secs() as _, tv_nsec: delay.subsec_nanos().max(1).into() };
        let once = Itimerspec { it_value, it_interval: Timespec::default() };
        // It fails only for a bad time or descriptor.
        let _ = timerfd_settime(&self.service, TimerfdTimerFlags::empty(), &once);
    }
}

/// What one sleep watches: its bell, then the launcher and `weft inspect`, then the modules.
pub(super) struct Sleep<'a> {
    bell: &'a OwnedFd,
    descriptors: [libc::pollfd; 3 + Modules::MOST],
    len: usize,
    callers_end: usize,
    longest: Duration,
    /// When the modules were armed, if they were.
    armed_at: Option<Instant>,
}

impl<'a> Sleep<'a> {
    /// Until the bell rings, or for this long.
    pub(super) fn new(bell: &'a OwnedFd, longest: Duration) -> Self {
        let descriptors =
            [libc::pollfd { fd: bell.as_raw_fd(), events: libc::POLLIN, revents: 0 }; _];
        Self { bell, descriptors, len: 1, callers_end: 1, longest, armed_at: None }
    }

    fn watch(&mut self, descriptor: RawFd) {
        self.descriptors[self.len].fd = descriptor;
        self.len += 1;
    }

    /// Or until the launcher or `weft inspect` calls.
    pub(super) fn or_until_called(mut self, worker: &Worker) -> Self {
        worker.watch_callers(|descriptor| self.watch(descriptor));
        self.callers_end = self.len;
        self
    }

    /// Or until a module has work, or a timer is due.
    pub(super) fn or_until_work(mut self, worker: &mut Worker) -> Self {
        let now = *self.armed_at.insert(Instant::now());
        self.longest = self.longest.min(worker.arm(now, |descriptor| self.watch(descriptor)));
        self
    }

    /// Sleeps, and says whether the bell has rung. The lock must not be held.
    pub(super) fn run(&mut self) -> bool {
        let timeout = libc::timespec {
            tv_sec: self.longest.as_secs().min(3600) as _,
            tv_nsec: self.longest.subsec_nanos() as _,
        };
        // SAFETY: the array holds that many entries. A signal only ends the sleep early.
        unsafe {
            libc::ppoll(self.descriptors.as_mut_ptr(), self.len as _, &timeout, std::ptr::null())
        };
        self.descriptors[0].revents != 0 && rustix::io::read(self.bell, &mut [0; 8]).is_ok()
    }

    /// Polls whatever may have ended the sleep, and says whether anything happened.
    pub(super) fn poll_after(&self, worker: &mut Worker) -> bool {
        let now = Instant::now();
        self.armed_at.into_iter().for_each(|start| worker.note_sleep(start, now));
        let was_called =
            self.descriptors[1..self.callers_end].iter().any(|caller| caller.revents != 0);
        if was_called { worker.poll_thoroughly() } else { worker.poll_all(now) }
    }
}

impl Engine {
    pub(super) fn fall_asleep(&mut self, sleeper: Sleepers) {
        self.asleep |= sleeper;
        self.worker.callbacks().update(true);
    }

    /// Says whether the sleeper has woken by itself, with no other thread in the engine meanwhile.
    pub(super) fn wake_up(&mut self, sleeper: Sleepers) -> bool {
        let was_undisturbed = self.asleep.contains(sleeper);
        self.asleep -= sleeper;
        self.worker.callbacks().update(!self.asleep.is_empty());
        was_undisturbed
    }
}

impl Runtime {
    pub(super) fn wake_sleepers(&self, engine: &mut Engine) {
        if engine.wake_up(Sleepers::DRIVER) {
            // It fails only if the bell has been rung more often than can be counted.
            let _ = rustix::io::write(&self.bells.driver, &1u64.to_ne_bytes());
        }
        if engine.wake_up(Sleepers::SERVICE) {
            self.bells.ring_service(engine.demand.delay());
        }
    }

    /// The driver sleeps until something may have happened, then polls. Says whether something had.
    pub(super) fn sleep<'a>(&'a self, mut engine: Guard<'a>, longest: Duration) -> bool {
        // A transport wakes this thread when it has room again. Nothing would wake it for other work.
        let worker = &mut engine.worker;
        if worker.do_pending_work() || !worker.callbacks().is_empty() || worker.is_closed() {
            self.pause(engine);
            return true;
        }
        engine.probe_for_followers();
        // The service thread armed the modules for itself, and this thread may disarm them.
        self.wake_sleepers(&mut engine);
        let sleep = Sleep::new(&self.bells.driver, longest).or_until_called(&engine.worker);
        let mut sleep = sleep.or_until_work(&mut engine.worker);
        engine.fall_asleep(Sleepers::DRIVER);
        drop(engine);
        let has_rung = sleep.run();

        let mut engine = self.enter();
        engine.wake_up(Sleepers::DRIVER);
        let worked = sleep.poll_after(&mut engine.worker);
        self.pause(engine);
        worked || has_rung
    }
}
