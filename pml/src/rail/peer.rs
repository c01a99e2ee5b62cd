//! The rails to one peer.

use super::{Lanes, split::Split};
use crate::{
    clock,
    process::PeerId,
    transport::{ModuleId, Modules},
};
use std::time::{Duration, Instant};

/// A rail that stays up this long has its earlier failures forgiven.
const STEADY: Duration = Duration::from_secs(1);
/// A rail that has come up and failed this often in a row cannot be relied on.
const FLAPPING: u32 = 8;

#[derive(Default)]
pub(super) struct PeerRails {
    /// We have begun to connect.
    pub(super) is_engaged: bool,
    pub(super) is_given_up: bool,
    /// The two are parting, so a lost rail is no news.
    pub(super) expects_loss: bool,
    /// The best rail can fail, or has failed, so frames are kept and can change rails.
    pub(super) may_fail: bool,
    /// Every module that reaches the peer, best first. Empty until it is routed.
    pub(super) list: Vec<Rail>,
    /// The list has only the best transport's modules: no other is of use unless that fails to connect.
    pub(super) omits_spares: bool,
    pub(super) control: Option<ModuleId>,
    pub(super) outage: Option<Outage>,
    /// When to stop waiting for the best transport's first answer alone.
    pub(super) unanswered_at: Option<Instant>,
}

/// A time in which no rail is up.
pub(super) struct Outage {
    /// By [`Timers::attended`](super::Timers::attended).
    pub(super) since: Duration,
    pub(super) latest_cause: String,
}

pub(super) struct Rail {
    pub(super) module: ModuleId,
    pub(super) link: Link,
    /// Failures since it last stayed up, which set the pause before the next attempt.
    failures: u32,
    has_been_up: bool,
    streak: Streak,
}

/// The latest times that a rail came up and failed, with no progress between them.
#[derive(Default)]
struct Streak {
    progress: u64,
    length: u32,
    /// The attended time of the first.
    since: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Link {
    Unused,
    Connecting,
    Up {
        since: Instant,
    },
    /// It was down at an attended time, and will be tried again.
    Down {
        at: Duration,
        retry: Instant,
    },
    /// It failed for good.
    Gone,
}

impl Rail {
    pub(super) fn is_up(&self) -> bool {
        matches!(self.link, Link::Up { .. })
    }

    pub(super) fn is_out_of_order(&self) -> bool {
        self.failures != 0 && !self.is_up()
    }

    pub(super) fn connect(&mut self, modules: &mut Modules, peer: PeerId) {
        modules[self.module].connect(peer.index());
        modules.start_polling(self.module);
        self.link = Link::Connecting;
        if modules[self.module].connects_at_once() {
            self.come_up();
        }
    }

    /// Says whether it had failed before.
    pub(super) fn come_up(&mut self) -> bool {
        (self.link, self.has_been_up) = (Link::Up { since: clock::now() }, true);
        self.failures != 0
    }

    /// Gives the number of its failures in a row, this one included.
    pub(super) fn count_failure(&mut self, now: Instant) -> u32 {
        if matches!(self.link, Link::Up { since } if now - since > STEADY) {
            (self.failures, self.streak.length) = (0, 0);
        }
        self.failures += 1;
        self.failures
    }

    /// It was up, and has failed at the `attended` time. Gives how long it has been doing that in
    /// vain, once it has done so often.
    pub(super) fn count_loss(&mut self, progress: u64, attended: Duration) -> Option<Duration> {
        if self.streak.length == 0 || progress > self.streak.progress {
            (self.streak.length, self.streak.since) = (0, attended);
        }
        (self.streak.length, self.streak.progress) = (self.streak.length + 1, progress);
        (self.streak.length >= FLAPPING).then(|| attended - self.streak.since)
    }

    /// Whether its last connections have carried nothing, so that a new one can wait its turn.
    pub(super) fn fails_at_once(&self) -> bool {
        self.streak.length > 2
    }

    /// How often in a row it has failed as a rail that is unlikely to work, if it is one.
    pub(super) fn failures_as_dead_end(&self) -> Option<u32> {
        let excused = if self.has_been_up { FLAPPING } else { 0 };
        self.failures.checked_sub(excused).filter(|&failures| failures > 0)
    }
}

impl PeerRails {
    /// The rail through `module`. One that the peer began, and that we would not have chosen,
    /// comes last.
    pub(super) fn rail(&mut self, module: ModuleId) -> &mut Rail {
        let position =
            self.list.iter().position(|rail| rail.module == module).unwrap_or_else(|| {
                let (link, streak) = (Link::Unused, Streak::default());
                self.list.push(Rail { module, link, failures: 0, has_been_up: false, streak });
                self.list.len() - 1
            });
        &mut self.list[position]
    }

    /// Connects the unused rails of the best transport that has any, and says whether one has.
    pub(super) fn connect_next_transport(&mut self, modules: &mut Modules, peer: PeerId) -> bool {
        let Some(next) = self.list.iter().find(|rail| rail.link == Link::Unused) else {
            return false;
        };
        self.connect_transport_of(next.module, modules, peer);
        true
    }

    fn connect_transport_of(&mut self, module: ModuleId, modules: &mut Modules, peer: PeerId) {
        for rail in &mut self.list {
            if modules.share_a_transport(rail.module, module) && rail.link == Link::Unused {
                rail.connect(modules, peer);
            }
        }
    }

    /// Whether a lesser transport reaches the peer, and no rail of the best one has ever been up.
    pub(super) fn awaits_best_transport(&self, modules: &Modules) -> bool {
        let is_best = |rail: &&Rail| modules.share_a_transport(rail.module, self.list[0].module);
        !self.list.iter().all(|rail| is_best(&rail))
            && !self.list.iter().filter(is_best).any(|rail| rail.has_been_up)
    }

    pub(super) fn give_up(&mut self) {
        (self.is_given_up, self.is_engaged, self.control, self.outage) = (true, true, None, None);
        self.list.iter_mut().for_each(|rail| rail.link = Link::Gone);
    }

    /// Connects the best transport, and the one that takes its long messages.
    pub(super) fn connect_first(&mut self, modules: &mut Modules, peer: PeerId) {
        let best = self.list[0].module;
        let split = Split::of(modules, best, self.list.iter().map(|rail| rail.module));
        for module in [best].into_iter().chain(split.map(|split| split.wide)) {
            self.connect_transport_of(module, modules, peer);
        }
    }

    /// Puts the control lane on the best rail that is up, and the bulk lane on all of its kind, or
    /// of the kind that it yields to.
    pub(super) fn choose_lanes(&mut self, modules: &Modules) -> Option<Lanes> {
        let up = || self.list.iter().filter(|rail| rail.is_up()).map(|rail| rail.module);
        // What is not kept cannot be moved to another rail.
        self.control = up().next().filter(|&module| self.may_fail || module == self.list[0].module);
        let control = self.control?;
        let split = Split::of(modules, control, up());
        let wide = split.map_or(control, |split| split.wide);
        let bulk = up().filter(|&module| modules.share_a_transport(module, wide)).collect();
        // A kept frame must fit whichever rail replays it.
        let replaying = self.list.iter().filter(|_| self.may_fail);
        let fragments = replaying.map(|rail| modules[rail.module].capabilities.max_fragment);
        let own_limit =
            split.map_or(modules[control].capabilities.eager_limit, |it| it.short_limit);
        let eager_limit = fragments.fold(own_limit, usize::min);
        self.outage = None;
        Some(Lanes { control, bulk, may_fail: self.may_fail, eager_limit })
    }
}
