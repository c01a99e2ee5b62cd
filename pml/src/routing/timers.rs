//! What the routing does by the clock.

use crate::{
    Error, ErrorKind,
    bootstrap::Event,
    engine::{Engine, Stage},
    logging::note,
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
    /// The clock by which outages are timed, and when it was last advanced. It runs while this rank
    /// polls or sleeps in a wait, and all but stops while the program computes.
    attended: (Duration, Instant),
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
            first_death: None,
            attended: (Duration::ZERO, clock::now()),
        }
    }

    /// The pause before the next attempt: none at first, and at most a fifth of the timeout.
    pub(super) fn pause_after(&self, failures: u32) -> Duration {
        (Duration::from_millis(5) * ((1 << (failures - 1).min(16)) - 1)).min(self.timeout / 5)
    }

    /// The time that this rank has attended to its rails, up to its last poll.
    pub(super) fn attended(&self) -> Duration {
        self.attended.0
    }

    /// Notes a poll. An absence before it still counts a little, so that a program which seldom
    /// calls gives a peer up in the end.
    pub(crate) fn attend(&mut self, now: Instant) {
        self.advance(now, self.grace / 8);
    }

    /// Notes a sleep, which any news of a rail would have ended, and which thus counts in full.
    pub(crate) fn attend_asleep(&mut self, now: Instant) {
        self.advance(now, Duration::MAX);
    }

    fn advance(&mut self, now: Instant, most: Duration) {
        let (total, last) = self.attended;
        self.attended = (total + now.saturating_duration_since(last).min(most), now.max(last));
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
        if !self.core.posted.is_empty() || self.core.native.is_some() {
            for slot in self.core.requests.slots() {
                let request = &mut self.core.requests[slot];
                if matches!(request.state, State::Posted | State::Native) {
                    if request.has(flag::WATCHED) {
                        awaited.insert(request.peer);
                    }
                    request.flags |= flag::WATCHED;
                }
            }
        }
        for rank in awaited {
            if self.core.is_other_rank(rank) {
                self.engage(rank);
            }
        }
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
                    note!(Warn, "{error}");
                    self.pace.launcher_lost = Some(error);
                }
            }
            self.core.wake_listeners();
        }
    }
}
