//! The rails to one peer.

use super::Lanes;
use crate::{
    clock,
    process::PeerId,
    transport::{ModuleId, Modules},
};
use std::time::{Duration, Instant};

/// A rail that stays up this long has its earlier failures forgiven.
const STEADY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct PeerRails {
    /// We have begun to connect.
    pub(super) is_engaged: bool,
    pub(super) is_given_up: bool,
    /// The best rail can fail, or has failed, so frames are kept and can change rails.
    pub(super) may_fail: bool,
    /// Every module that reaches the peer, best first. Empty until it is routed.
    pub(super) list: Vec<Rail>,
    pub(super) control: Option<ModuleId>,
    pub(super) outage: Option<Outage>,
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
        if modules[self.module].is_reliable() {
            self.come_up();
        }
    }

    /// Says whether it had failed before.
    pub(super) fn come_up(&mut self) -> bool {
        self.link = Link::Up { since: clock::now() };
        self.failures != 0
    }

    /// Gives the number of its failures in a row, this one included.
    pub(super) fn count_failure(&mut self, now: Instant) -> u32 {
        if matches!(self.link, Link::Up { since } if now - since > STEADY) {
            self.failures = 0;
        }
        self.failures += 1;
        self.failures
    }
}

impl PeerRails {
    /// The rail through `module`. One that the peer began, and that we would not have chosen,
    /// comes last.
    pub(super) fn rail(&mut self, module: ModuleId) -> &mut Rail {
        let position =
            self.list.iter().position(|rail| rail.module == module).unwrap_or_else(|| {
                self.list.push(Rail { module, link: Link::Unused, failures: 0 });
                self.list.len() - 1
            });
        &mut self.list[position]
    }

    pub(super) fn give_up(&mut self) {
        (self.is_given_up, self.is_engaged, self.control, self.outage) = (true, true, None, None);
        self.list.iter_mut().for_each(|rail| rail.link = Link::Gone);
    }

    /// Puts the control lane on the best rail that is up, and the bulk lane on all of its kind.
    pub(super) fn choose_lanes(&mut self, modules: &Modules) -> Option<Lanes> {
        let up = || self.list.iter().filter(|rail| rail.is_up()).map(|rail| rail.module);
        // What is not kept cannot be moved to another rail.
        self.control = up().next().filter(|&module| self.may_fail || module == self.list[0].module);
        let control = self.control?;
        let bulk = up().filter(|&module| modules.share_a_transport(module, control)).collect();
        // A kept frame must fit whichever rail replays it.
        let replaying = self.list.iter().filter(|_| self.may_fail);
        let fragments = replaying.map(|rail| modules[rail.module].capabilities.max_fragment);
        let eager_limit = fragments.fold(modules[control].capabilities.eager_limit, usize::min);
        self.outage = None;
        Some(Lanes { control, bulk, may_fail: self.may_fail, eager_limit })
    }
}
