//! One look at the transports, and the work that it leaves.

use super::{
    Worker,
    protocol::{Matching, Report},
};
use crate::{channel::Activity, clock, process::PeerId, rail::Event, transport::ModuleId};
use std::{
    os::fd::RawFd,
    time::{Duration, Instant},
};

/// Listeners, timers and liveness take system calls, so they are looked at only this often.
const THOROUGH_EVERY: Duration = Duration::from_micros(400);
/// The launcher and `weft inspect` can wait longer still.
const CALLERS_EVERY: Duration = Duration::from_millis(5);
/// A rank that is never idle reads the clock once in so many polls.
const POLLS_PER_CLOCK: u32 = 256;
/// A larger pool is taken to have a request under way, since searching it would take too long.
const MOST_SEARCHED: usize = 4096;

/// When the slow sources are next looked at.
pub(super) struct Schedule {
    polls: u32,
    next_thorough: Instant,
    next_callers: Instant,
    /// How many endpoints have come up.
    connections: u64,
}

impl Schedule {
    pub(super) fn new() -> Self {
        let now = clock::now();
        Self { polls: 0, next_thorough: now, next_callers: now, connections: 0 }
    }
}

impl Worker {
    /// Polls the modules in use, and says whether anything happened.
    #[inline(always)]
    pub(crate) fn poll(&mut self) -> bool {
        let number = self.schedule.polls.wrapping_add(1);
        self.schedule.polls = number;
        let mut worked = self.modules.poll(number, &mut self.protocol);
        if number.is_multiple_of(POLLS_PER_CLOCK) {
            worked |= self.poll_if_due();
        }
        self.poll_windows() | self.do_pending_work() | worked
    }

    /// Whether it is time to poll every source.
    pub(crate) fn is_due(&self, now: Instant) -> bool {
        now >= self.schedule.next_thorough
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn poll_if_due(&mut self) -> bool {
        let now = clock::now();
        self.is_due(now) && self.poll_all(now)
    }

    /// Polls every source, the launcher and `weft inspect` too.
    pub(crate) fn poll_thoroughly(&mut self) -> bool {
        let now = clock::now();
        self.schedule.next_callers = now;
        self.poll_all(now)
    }

    /// Polls the modules' slow sources and the timers, and at times the launcher and `weft inspect`.
    pub(crate) fn poll_all(&mut self, now: Instant) -> bool {
        self.schedule.next_thorough = now + THOROUGH_EVERY;
        if self.is_closed() {
            return false;
        }
        if self.protocol.host().is_some_and(|(host, _)| host.channels_mut().take_news_of_bulk()) {
            self.modules.expect_bulk();
        }
        let worked = self.modules.poll_thoroughly(&mut self.protocol) | self.do_pending_work();
        if now >= self.schedule.next_callers || self.is_finalizing || self.directory.has_events() {
            self.schedule.next_callers = now + CALLERS_EVERY;
            self.hear_launcher(now);
            self.serve_inquiries(now);
        }
        self.rails.run_timers(&mut self.modules, now);
        self.act_on_rail_events();
        self.check_liveness(now);
        self.callbacks().forward_log();
        self.poll_windows() | self.do_pending_work() | worked
    }

    /// Does what upcalls and operations have left to do, and says whether anything moved.
    #[inline(always)]
    pub(crate) fn do_pending_work(&mut self) -> bool {
        self.protocol.has_pending_work() && self.do_pending_work_now()
    }

    #[inline(never)]
    fn do_pending_work_now(&mut self) -> bool {
        let mut moved = false;
        while let Some(report) = self.protocol.next_report() {
            match report {
                Report::Connected { module, peer } if self.directory.is_peer(peer) => {
                    self.connected(module, peer)
                }
                Report::Failed { module, peer: None, cause, .. } => {
                    self.module_failed(module, &cause)
                }
                Report::Failed { module, peer: Some(peer), failure, cause }
                    if self.directory.is_peer(peer) =>
                {
                    self.endpoint_failed(module, peer, failure, &cause)
                }
                _ => {}
            }
            moved = true;
        }
        // A peer that is scheduled anew meanwhile waits for the next poll.
        for _ in 0..self.protocol.host().map_or(0, |(host, _)| host.channels().scheduled()) {
            let next =
                self.protocol.host().and_then(|(host, _)| host.channels_mut().next_scheduled());
            moved |= next.is_some_and(|peer| self.serve(peer));
        }
        self.callbacks().forward_log();
        moved
    }

    fn serve(&mut self, peer: PeerId) -> bool {
        let was_engaged = self.rails.is_engaged(peer);
        if !was_engaged {
            self.engage(peer);
        }
        let Some((host, requests)) = self.protocol.host() else { return false };
        let activity = host.serve(requests, &mut self.modules, peer);
        // A peer that breaks the protocol has its channel closed at once, inside the upcall.
        if let Some(error) = host.channels_mut().open(peer).failure().cloned() {
            self.fail_peer(peer, error);
        }
        activity.contains(Activity::MOVED) || !was_engaged
    }

    /// Connects to a peer, unless that has begun.
    pub(crate) fn engage(&mut self, peer: PeerId) {
        if self.directory.is_peer(peer) {
            self.rails.engage(&mut self.modules, peer);
            self.act_on_rail_events();
        }
    }

    fn connected(&mut self, module: ModuleId, peer: PeerId) {
        self.schedule.connections += 1;
        let is_welcome = self.rails.connected(&mut self.modules, module, peer);
        self.act_on_rail_events();
        match self.protocol.host() {
            Some((host, _)) if is_welcome => host.channels_mut().grant_credit(peer),
            Some((host, _)) => host.bid_farewell(&mut self.modules, module, peer),
            None => {}
        }
    }

    /// Follows every call into the rails.
    pub(super) fn act_on_rail_events(&mut self) {
        while let Some(event) = self.rails.next_event() {
            if let Some(tally) = &mut self.tally {
                tally.hear(&self.modules, &self.rails, &event);
            }
            match (event, self.protocol.host()) {
                (Event::Routed { peer, unexpected_limit }, Some((host, _))) => {
                    host.channels_mut().take_even_share(peer, unexpected_limit)
                }
                (Event::Lanes { peer, lanes }, Some((host, _))) => {
                    host.channels_mut().set_lanes(&self.modules, peer, lanes)
                }
                (Event::Routed { .. } | Event::Lanes { .. }, None) => {}
                (Event::RailDown { peer, module, may_have_lost_frames }, _) => {
                    self.rail_down(peer, module, may_have_lost_frames)
                }
                (Event::PeerFailed { peer, error }, _) => self.fail_peer(peer, error),
            }
        }
    }

    /// It changes with each plain poll.
    pub(crate) fn poll_count(&self) -> u32 {
        self.schedule.polls
    }

    pub(crate) fn connection_count(&self) -> u64 {
        self.schedule.connections
    }

    /// Whether a poll takes a system call's time.
    pub(crate) fn is_slow_to_poll(&self) -> bool {
        self.modules.are_slow_to_poll()
    }

    pub(crate) fn is_holding_a_burst(&self) -> bool {
        matches!(&self.protocol.matching, Matching::Host(host) if host.is_holding_a_burst())
    }

    /// Whether anything is under way that progress would move.
    pub(crate) fn is_busy(&self) -> bool {
        let requests = &self.protocol.requests;
        self.protocol.has_pending_work()
            || self.rails.next_timer().is_some()
            || requests.slots().len() > MOST_SEARCHED
            || requests.iter().any(|request| request.state().is_in_transit())
    }

    /// Whether a transport needs serving even with nothing under way.
    pub(crate) fn must_be_attended(&self) -> bool {
        self.modules.retransmit()
    }

    /// Has the descriptors of the launcher and of `weft inspect` watched.
    pub(crate) fn watch_callers(&self, watch: impl FnMut(RawFd)) {
        let launcher = self.directory.wait_fd().filter(|_| self.liveness.launcher_lost().is_none());
        launcher.into_iter().chain(self.inspector_fd()).for_each(watch);
    }

    /// Prepares the modules for a sleep, and has their descriptors watched. Gives the longest sleep.
    pub(crate) fn arm(&mut self, now: Instant, watch: impl FnMut(RawFd)) -> Duration {
        let timers = [self.rails.next_timer(), self.next_liveness_check()].into_iter().flatten();
        let until_timer =
            timers.min().map_or(Duration::MAX, |when| when.saturating_duration_since(now));
        // Such a launcher has no way to wake this rank at the end of its barrier.
        let must_ask = self.is_finalizing
            && self.directory.reports_deaths()
            && self.directory.wait_fd().is_none();
        let until_launcher = match must_ask {
            _ if self.directory.has_events() => Duration::ZERO,
            true => Duration::from_millis(1),
            false => Duration::MAX,
        };
        let has_inquiry = self.have_inquiries_work(now);
        if has_inquiry {
            self.schedule.next_callers = now;
        }
        let has_work = has_inquiry || self.have_windows_work();
        let until_work = if has_work { Duration::ZERO } else { self.modules.arm(watch) };
        until_work.min(until_timer).min(until_launcher)
    }

    /// A thread has slept on the armed modules from `start` to `end`.
    pub(crate) fn note_sleep(&mut self, start: Instant, end: Instant) {
        self.rails.note_sleep(start, end);
    }
}
