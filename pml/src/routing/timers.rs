//! What the routing does by the clock.

use super::notices::Notices;
use crate::{
    Context, Error, ErrorKind,
    bootstrap::Event,
    engine::{Engine, Stage},
    progress::clock,
    request::{State, flag},
};
use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

/// A rank that has ended is dead once nothing has come from it for this long.
const DRAIN: Duration = Duration::from_millis(50);

pub(crate) struct Timers {
    timeout: Duration,
    /// How long a peer with no rail is tried for.
    pub(super) grace: Duration,
    retries: BTreeSet<(Instant, u32)>,
    ended: Vec<Ended>,
    /// When to look for receives that have waited long.
    next_watch: Instant,
    /// The ranks that probes have asked for since then.
    probed: BTreeSet<u32>,
    notices: Notices,
    /// When this rank was last seen making progress, and when it last came back from a long absence.
    pub(crate) attended: Instant,
    returned: Instant,
    /// What finalize reports.
    pub(crate) first_death: Option<Error>,
}

/// A rank that the launcher saw end, whose last frames may still be on their way.
struct Ended {
    rank: u32,
    cause: String,
    received: u64,
    due: Instant,
}

impl Timers {
    pub(crate) fn new(timeout: Duration) -> Self {
        let (retries, ended, probed) = Default::default();
        Self {
            timeout,
            grace: timeout / 4,
            retries,
            ended,
            next_watch: clock::now() + timeout / 20,
            probed,
            notices: Notices::default(),
            first_death: None,
            attended: clock::now(),
            returned: clock::now(),
        }
    }

    /// The pause before the next attempt: none at first, and at most a fifth of the timeout.
    pub(super) fn pause_after(&self, failures: u32) -> Duration {
        (Duration::from_millis(5) * ((1 << (failures - 1).min(16)) - 1)).min(self.timeout / 5)
    }

    /// Notes that the rank makes progress, and gives the end of its last long absence.
    pub(crate) fn attend(&mut self, now: Instant) -> Instant {
        if now > std::mem::replace(&mut self.attended, now) + self.grace / 2 {
            self.returned = now;
        }
        self.returned
    }

    pub(super) fn retry(&mut self, rank: u32, when: Instant) {
        self.retries.insert((when, rank));
    }

    pub(crate) fn probing(&mut self, rank: u32) {
        self.probed.insert(rank);
    }
}

impl Engine {
    /// When `run_timers` next has something to do.
    pub(crate) fn next_timer(&self) -> Option<Instant> {
        let Timers { retries, ended, next_watch, probed, .. } = &self.timers;
        let waits =
            !self.core.posted.is_empty() || !probed.is_empty() || self.core.native.is_some();
        let waits = waits || !self.directory.reports_deaths();
        let retry = retries.first().map(|&(when, _)| when);
        ended.iter().map(|ended| ended.due).chain(retry).chain(waits.then_some(*next_watch)).min()
    }

    pub(crate) fn run_timers(&mut self, now: Instant) {
        while let Some(&(when, rank)) = self.timers.retries.first()
            && when <= now
        {
            self.timers.retries.pop_first();
            self.retry_rails(rank, now);
        }
        for mut ended in std::mem::take(&mut self.timers.ended) {
            let received = self.core.peer(ended.rank).received;
            if std::mem::replace(&mut ended.received, received) != received {
                ended.due = now + DRAIN;
            }
            if now < ended.due {
                self.timers.ended.push(ended);
            } else {
                self.declare_dead(ended.rank, &ended.cause);
            }
        }
        if now >= self.timers.next_watch {
            self.timers.next_watch = now + self.timers.timeout / 20;
            self.watch_long_waits();
        }
    }

    /// Connects to the ranks that have been waited for long, so that their death shows.
    fn watch_long_waits(&mut self) {
        let mut awaited = std::mem::take(&mut self.timers.probed);
        let (spreads_deaths, mut collectives) = (!self.directory.reports_deaths(), BTreeSet::new());
        if !self.core.posted.is_empty() || self.core.native.is_some() || spreads_deaths {
            for slot in self.core.requests.slots() {
                let request = &mut self.core.requests[slot];
                if matches!(request.state, State::Posted | State::Native | State::Announced) {
                    if request.has(flag::WATCHED) {
                        awaited.insert(request.peer);
                        if request.envelope.tag.is_internal() {
                            collectives.insert(request.envelope.context);
                        }
                    }
                    request.flags |= flag::WATCHED;
                }
            }
        }
        if spreads_deaths && !awaited.is_empty() {
            self.spread_deaths(collectives);
        }
        if !awaited.is_empty() || self.stage == Stage::Finalizing {
            self.drop_failed_collectives();
        }
        for rank in awaited {
            if self.core.is_other_rank(rank) {
                self.engage(rank);
            }
        }
    }

    /// Passes the news of deaths on, and fails the waiting `collectives` that it concerns.
    fn spread_deaths(&mut self, collectives: BTreeSet<Context>) {
        let mut notices = std::mem::take(&mut self.timers.notices);
        if let Err(error) = notices.exchange(self) {
            log::warn!("cannot pass on the news of deaths: {error}");
        }
        // Probing for notices is no wait of the program's.
        self.timers.probed.clear();
        for context in collectives {
            if let Some(rank) = notices.dead_member(self, context) {
                self.declare_dead(rank, "another rank has lost it");
            }
        }
        self.timers.notices = notices;
    }

    pub(crate) fn hear_launcher(&mut self, now: Instant) {
        for event in self.directory.poll() {
            match event {
                Event::RankEnded { rank, cause } if self.core.is_other_rank(rank) => {
                    let cause = format!("it {cause}");
                    self.timers.first_death.get_or_insert_with(|| super::peer_failed(rank, &cause));
                    let received = self.core.peer(rank).received;
                    self.timers.ended.push(Ended { rank, cause, received, due: now + DRAIN });
                }
                Event::RankEnded { .. } => {}
                Event::FinalBarrierDone => self.stage = Stage::Released,
                Event::LauncherLost(cause) => {
                    let error = Error::new(ErrorKind::Launcher, cause);
                    log::warn!("{error}");
                    self.pace.launcher_lost = Some(error);
                }
            }
            self.core.wake_listeners();
        }
    }
}
