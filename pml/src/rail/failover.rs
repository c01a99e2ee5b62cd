//! Rails that fail and return.
//!
//! A failed rail is closed and tried again, ever less often. With none up, every other rail is
//! tried too. The peer has failed once that has gone on for a quarter of `pml.peer_timeout`, and
//! every rail has failed again since. An attempt that a busy peer leaves unanswered never fails.
//! A rail that keeps connecting for that long, and failing before it has carried anything, is given up.

use super::{
    Event, Rails, Traffic,
    peer::{Link, Outage, Rail},
};
use crate::{
    clock,
    logging::note,
    process::PeerId,
    transport::{ModuleId, Modules},
};
use log::Level;
use std::time::Instant;
use weft_abi::raw;

impl Rails {
    /// An endpoint has failed, for one of the `raw::FAILURE_` reasons.
    pub(crate) fn failed(
        &mut self,
        modules: &mut Modules,
        (module, peer): (ModuleId, PeerId),
        failure: u32,
        cause: &str,
        Traffic { has_sent, progress }: Traffic,
    ) {
        if !self.route(modules, peer) {
            return self.events.push_back(Event::RailDown {
                peer,
                module,
                may_have_lost_frames: false,
            });
        }
        let cause = format!("{}: {cause}", modules[module].label());
        let (cannot_fail, rails) = (modules[module].cannot_fail(), self.peers.entry(peer));
        let lost_unkept_frames = !rails.may_fail && rails.control == Some(module) && has_sent;
        let has_left =
            failure == raw::FAILURE_EXITED || (cannot_fail && failure == raw::FAILURE_BROKEN);
        if has_left {
            return self.fail_peer(peer, peer.failed(cause));
        }
        if lost_unkept_frames || self.is_offloaded {
            return self.lose_last_rail(peer, &cause);
        }

        if std::mem::take(&mut rails.omits_spares) {
            self.add_lesser_rails(modules, peer);
        }
        let rails = self.peers.entry(peer);
        rails.may_fail |= rails.list[0].module == module;
        let has_another = rails.list.iter().any(|rail| rail.module != module && rail.is_up());
        let (rail, now) = (rails.rail(module), clock::now());
        let (was_up, failures) = (rail.is_up(), rail.count_failure(now));
        let in_vain_for = was_up.then(|| rail.count_loss(progress, self.timers.attended()));
        let is_useless = in_vain_for.flatten().is_some_and(|time| time >= self.timers.grace());
        rail.link = if cannot_fail || is_useless || modules.is_retired(module) {
            Link::Gone
        } else {
            let dead_end = rail.failures_as_dead_end().filter(|_| has_another);
            let pause = dead_end.map(|failures| self.timers.pause_for_dead_end(failures));
            // It may have failed at any time since the last poll, and be well again by now.
            Link::Down {
                at: self.timers.attended(),
                retry: now + pause.unwrap_or_else(|| self.timers.pause_after(failures)),
            }
        };
        let may_have_lost_frames = was_up && !cannot_fail;
        self.events.push_back(Event::RailDown { peer, module, may_have_lost_frames });
        self.choose_lanes(modules, peer);

        let is_stranded = self.peers.entry(peer).control.is_none();
        let is_news = (was_up && failures <= 3) || (failures == 1 && is_stranded) || is_useless;
        let is_expected = self.is_finalizing || self.expects_loss(peer);
        let level = if is_news && !is_expected { Level::Warn } else { Level::Debug };
        let cause =
            if is_useless { format!("{cause}; it fails whenever it has connected") } else { cause };
        note!(
            level,
            "lost a rail to {}, {}",
            self.directory.label(peer),
            self.directory.relabel(&cause)
        );
        if is_stranded {
            self.note_outage(peer, cause, now);
        }
    }

    /// At the start of an outage every rail is tried at once.
    fn note_outage(&mut self, peer: PeerId, latest_cause: String, now: Instant) {
        let rails = self.peers.entry(peer);
        let since = rails.outage.take().map(|outage| outage.since).unwrap_or_else(|| {
            for rail in rails.list.iter_mut().filter(|rail| !rail.fails_at_once()) {
                if let Link::Down { retry, .. } = &mut rail.link {
                    *retry = now;
                }
            }
            self.timers.attend(now);
            self.timers.attended()
        });
        rails.outage = Some(Outage { since, latest_cause });
    }

    /// Connects a peer's rails whose time has come, or gives the peer up.
    pub(crate) fn retry(&mut self, modules: &mut Modules, peer: PeerId, now: Instant) {
        if self.peers.entry(peer).is_given_up {
            return;
        }
        self.check_unanswered(modules, peer, now);
        let rails = self.peers.entry(peer);
        let grace_ends = rails.outage.as_ref().map(|outage| outage.since + self.timers.grace());
        let last_try = grace_ends.map(|end| now + end.saturating_sub(self.timers.attended()));
        let is_hopeless = |rail: &Rail| match rail.link {
            Link::Down { at, .. } => grace_ends.is_some_and(|end| at >= end),
            Link::Gone => true,
            Link::Unused | Link::Connecting | Link::Up { .. } => false,
        };
        for rail in &mut rails.list {
            match rail.link {
                Link::Unused if modules.is_retired(rail.module) => rail.link = Link::Gone,
                Link::Unused if grace_ends.is_some() => rail.connect(modules, peer),
                Link::Down { retry, .. } if !is_hopeless(rail) => {
                    match last_try.map_or(retry, |last_try| retry.min(last_try)) {
                        due if due <= now => rail.connect(modules, peer),
                        due => self.timers.schedule(peer, due),
                    }
                }
                _ => {}
            }
        }
        self.choose_lanes(modules, peer);
        let rails = self.peers.entry(peer);
        let is_lost = rails.list.iter().all(is_hopeless);
        if let Some(Outage { latest_cause, .. }) = rails.outage.take_if(|_| is_lost) {
            self.lose_last_rail(peer, &latest_cause);
        }
    }

    fn lose_last_rail(&mut self, peer: PeerId, cause: &str) {
        self.fail_peer(peer, peer.failed(format_args!("its last rail is gone, {cause}")));
    }

    /// Notes a thorough poll, and retries what is due.
    pub(crate) fn run_timers(&mut self, modules: &mut Modules, now: Instant) {
        self.timers.attend(now);
        while let Some(peer) = self.timers.take_due(now) {
            self.retry(modules, peer, now);
        }
    }

    /// When `run_timers` next has something to do.
    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.timers.next_retry()
    }

    /// A thread has slept on the transports from `start` to `end`.
    pub(crate) fn note_sleep(&mut self, start: Instant, end: Instant) {
        self.timers.attend(start);
        self.timers.attend_asleep(end);
    }

    /// The peers to which a module has, or has had, an endpoint.
    pub(crate) fn users_of(&self, module: ModuleId) -> Vec<PeerId> {
        let uses = |rail: &Rail| rail.module == module && rail.link != Link::Unused;
        let users = self.peers.iter().filter(|(_, rails)| rails.list.iter().any(uses));
        users.map(|(peer, _)| peer).collect()
    }
}
