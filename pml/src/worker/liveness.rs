//! Finding failed peers that no transport would report: by the launcher's word, or by connecting
//! to those that have been waited for long.

use super::{Worker, notices::Notices};
use crate::{
    Error, ErrorKind, clock,
    logging::note,
    process::{Event, PeerId},
};
use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

/// A rank that has ended has failed once nothing has come from it for this long.
const DRAIN: Duration = Duration::from_millis(50);

pub(super) struct Liveness {
    ended: Vec<Ended>,
    /// How often, and when next, to look for operations that have waited long.
    period: Duration,
    next_watch: Instant,
    /// The peers that probes have asked for since the last look.
    probed: BTreeSet<PeerId>,
    notices: Notices,
    /// What finalize reports.
    first_death: Option<Error>,
    has_passed_barrier: bool,
    launcher_lost: Option<Error>,
}

/// A rank that the launcher saw end, whose last frames may still be on their way.
struct Ended {
    peer: PeerId,
    error: Error,
    frames_received: u64,
    due: Instant,
}

impl Liveness {
    pub(super) fn new(peer_timeout: Duration) -> Self {
        let (ended, probed, notices) = Default::default();
        let period = peer_timeout / 20;
        Self {
            ended,
            period,
            next_watch: clock::now() + period,
            probed,
            notices,
            first_death: None,
            has_passed_barrier: false,
            launcher_lost: None,
        }
    }

    #[inline]
    pub(super) fn note_probe(&mut self, peer: PeerId) {
        if self.probed.last() != Some(&peer) {
            self.probed.insert(peer);
        }
    }

    pub(super) fn note_death(&mut self, error: &Error) {
        self.first_death.get_or_insert_with(|| error.clone());
    }

    pub(super) fn take_first_death(&mut self) -> Option<Error> {
        self.first_death.take()
    }

    pub(super) fn launcher_lost(&self) -> Option<&Error> {
        self.launcher_lost.as_ref()
    }
}

impl Worker {
    /// Whether the launcher's final barrier has ended.
    pub(crate) fn has_passed_barrier(&self) -> bool {
        self.liveness.has_passed_barrier
    }

    /// How long finalize waits for the answer of another job that has all that was sent to it.
    pub(crate) fn patience_in_leaving(&self) -> Duration {
        2 * self.liveness.period
    }

    pub(crate) fn launcher_lost(&self) -> Option<Error> {
        self.liveness.launcher_lost.clone()
    }

    pub(super) fn hear_launcher(&mut self, now: Instant) {
        for event in self.directory.poll() {
            match event {
                Event::RankEnded { rank, cause } => {
                    let peer = PeerId::of_rank(rank);
                    if self.directory.roster().is_other(peer) {
                        let (error, frames_received) =
                            (peer.failed(format_args!("it {cause}")), self.frames_from(peer));
                        self.liveness.note_death(&error);
                        self.liveness.ended.push(Ended {
                            peer,
                            error,
                            frames_received,
                            due: now + DRAIN,
                        });
                    }
                }
                Event::FinalBarrierDone => self.liveness.has_passed_barrier = true,
                Event::LauncherLost(cause) => {
                    let error = Error::new(ErrorKind::Launcher, cause);
                    note!(Warn, "{error}");
                    self.liveness.launcher_lost = Some(error);
                }
            }
        }
    }

    fn frames_from(&mut self, peer: PeerId) -> u64 {
        self.protocol.host().map_or(0, |(host, _)| host.channels_mut().open(peer).received())
    }

    /// When `check_liveness` next has something to do.
    pub(super) fn next_liveness_check(&self) -> Option<Instant> {
        let Liveness { ended, next_watch, probed, .. } = &self.liveness;
        let waits = !probed.is_empty() || self.is_finalizing || self.is_busy();
        ended.iter().map(|ended| ended.due).chain(waits.then_some(*next_watch)).min()
    }

    pub(super) fn check_liveness(&mut self, now: Instant) {
        for mut ended in std::mem::take(&mut self.liveness.ended) {
            let received = self.frames_from(ended.peer);
            if std::mem::replace(&mut ended.frames_received, received) != received {
                ended.due = now + DRAIN;
            }
            if now < ended.due {
                self.liveness.ended.push(ended);
            } else {
                self.fail_peer(ended.peer, ended.error);
            }
        }
        self.follow_up_failures();
        if now >= self.liveness.next_watch {
            self.liveness.next_watch = now + self.liveness.period;
            self.watch_long_waits();
        }
    }

    /// Connects to the peers that have been waited for long, so that their failure shows.
    fn watch_long_waits(&mut self) {
        let operations = self.requests().long_awaited();
        let mut awaited = std::mem::take(&mut self.liveness.probed);
        awaited.extend(operations.iter().map(|operation| operation.peer));
        if !awaited.is_empty() && !self.directory.reports_deaths() {
            let envelopes = operations.iter().map(|operation| operation.envelope);
            let collectives = envelopes.filter(|envelope| envelope.tag.is_internal());
            let mut notices = std::mem::take(&mut self.liveness.notices);
            notices.spread(self, collectives.map(|envelope| envelope.context).collect());
            self.liveness.notices = notices;
        }
        if !awaited.is_empty() {
            let has_wildcard = awaited.contains(&PeerId::ANY);
            awaited.extend(self.peers_to_watch(&operations, has_wildcard));
            // Probing for notices is no wait of the program's.
            self.liveness.probed.clear();
        }
        if !awaited.is_empty() || self.is_finalizing {
            self.drop_failed_collectives();
        }
        awaited.into_iter().for_each(|peer| self.engage(peer));
    }
}
