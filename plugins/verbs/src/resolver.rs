//! Makes the calls that may wait for a next hop, on threads of their own.

use crate::card::Route;
use rustix::event::{EventfdFlags, eventfd};
use std::{
    io,
    os::fd::OwnedFd,
    sync::{
        Arc, Mutex,
        mpsc::{Receiver, Sender, channel},
    },
};
use weft_sdk::PollSet;

/// Each may be held for a second by a peer that cannot be reached.
const MOST_THREADS: usize = 8;

pub(crate) enum Outcome {
    /// `module` tells this peer from a later one of the same number.
    Route {
        peer: u32,
        module: u64,
        route: io::Result<Route>,
    },
    Joined {
        peer: u32,
        pair: u32,
        result: io::Result<()>,
    },
}

type Job = Box<dyn FnOnce() -> Outcome + Send>;

/// Its threads end when it is dropped, each after the call that it is in.
pub(crate) struct Resolver {
    jobs: (Sender<Job>, Arc<Mutex<Receiver<Job>>>),
    outcomes: (Sender<Outcome>, Receiver<Outcome>),
    /// Ends the host's sleep.
    bell: Arc<OwnedFd>,
    unfinished: usize,
    threads: usize,
}

impl Resolver {
    pub(crate) fn new(wakeup: &PollSet) -> io::Result<Self> {
        let (bell, (jobs, taken)) =
            (eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?, channel());
        wakeup.add(&bell, 0)?;
        let jobs = (jobs, Arc::new(Mutex::new(taken)));
        Ok(Self { jobs, outcomes: channel(), bell: Arc::new(bell), unfinished: 0, threads: 0 })
    }

    pub(crate) fn start(
        &mut self,
        job: impl FnOnce() -> Outcome + Send + 'static,
    ) -> io::Result<()> {
        if self.threads <= self.unfinished && self.threads < MOST_THREADS {
            let (jobs, outcomes, bell) =
                (self.jobs.1.clone(), self.outcomes.0.clone(), self.bell.clone());
            weft_sdk::spawn_quietly("weft-verbs", move || {
                let next = || jobs.lock().ok()?.recv().ok();
                while next().is_some_and(|job: Job| outcomes.send(job()).is_ok()) {
                    let _ = rustix::io::write(&bell, &1u64.to_ne_bytes());
                }
            })?;
            self.threads += 1;
        }
        self.unfinished += 1;
        self.jobs.0.send(Box::new(job)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    #[inline]
    pub(crate) fn is_busy(&self) -> bool {
        self.unfinished > 0
    }

    /// Each outcome rings once, so `unfinished` is not 0 while the bell is readable.
    pub(crate) fn take(&mut self) -> Vec<Outcome> {
        let mut rings = [0; 8];
        let _ = rustix::io::read(&self.bell, &mut rings);
        let outcomes: Vec<_> =
            self.outcomes.1.try_iter().take(u64::from_ne_bytes(rings) as usize).collect();
        self.unfinished -= outcomes.len();
        outcomes
    }
}
