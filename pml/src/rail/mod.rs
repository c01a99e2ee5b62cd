//! Which rails lead to each peer, and what happens when they fail.
//!
//! A rail is one module's way to one peer. This layer calls nothing above it: whatever others must
//! act on waits as an [`Event`].

mod explain;
mod failover;
mod peer;
mod split;
mod timers;
mod unanswered;

pub use explain::{Candidate, Route};

use crate::{
    Error, ErrorKind, Result,
    logging::note,
    process::{Directory, PeerId, PeerMap},
    transport::{ModuleId, Modules},
};
use peer::{Link, PeerRails};
use std::{collections::VecDeque, sync::Arc, time::Duration};
use timers::Timers;
use weft_abi::raw;

pub(crate) enum Event {
    /// A transport reaches the peer, which holds so many bytes of unexpected messages.
    Routed {
        peer: PeerId,
        unexpected_limit: usize,
    },
    /// The peer's traffic now takes these rails, or waits for one.
    Lanes {
        peer: PeerId,
        lanes: Option<Lanes>,
    },
    /// Disconnect the endpoint, and then call [`Rails::retry`].
    RailDown {
        peer: PeerId,
        module: ModuleId,
        may_have_lost_frames: bool,
    },
    PeerFailed {
        peer: PeerId,
        error: Error,
    },
}

/// The rails that carry a peer's frames.
pub(crate) struct Lanes {
    pub(crate) control: ModuleId,
    pub(crate) bulk: Vec<ModuleId>,
    /// Control frames must be kept until they are acked, and be no longer than `eager_limit`.
    pub(crate) may_fail: bool,
    pub(crate) eager_limit: usize,
}

pub(crate) struct Rails {
    peers: PeerMap<PeerRails>,
    events: VecDeque<Event>,
    timers: Timers,
    directory: Arc<Directory>,
    /// The transport matches, so a lost rail takes requests with it.
    is_offloaded: bool,
    /// Ranks are leaving, so a lost rail is no news.
    is_finalizing: bool,
    /// The modules of which the user has been told that they get no answer.
    unanswered: Vec<ModuleId>,
}

/// What has passed between this rank and a peer.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    /// A control frame has left.
    pub(crate) has_sent: bool,
    /// It grows while the rails carry more than the news of their own failures.
    pub(crate) progress: u64,
}

impl Rails {
    pub(crate) fn new(
        directory: Arc<Directory>,
        peer_timeout: Duration,
        is_offloaded: bool,
    ) -> Self {
        let (peers, events) = Default::default();
        Self {
            peers,
            events,
            timers: Timers::new(peer_timeout),
            directory,
            is_offloaded,
            is_finalizing: false,
            unanswered: Vec::new(),
        }
    }

    pub(crate) fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub(crate) fn begin_finalizing(&mut self) {
        self.is_finalizing = true;
    }

    /// Whether we have begun to connect to a peer.
    #[inline(always)]
    pub(crate) fn is_engaged(&self, peer: PeerId) -> bool {
        self.peers.get(peer).is_some_and(|rails| rails.is_engaged)
    }

    /// Connects every rail of the best transport. The first that comes up is used at once, so
    /// an interface that leads nowhere costs no time.
    pub(crate) fn engage(&mut self, modules: &mut Modules, peer: PeerId) {
        if std::mem::replace(&mut self.peers.entry(peer).is_engaged, true)
            || !self.route(modules, peer)
        {
            return;
        }
        self.peers.entry(peer).connect_first(modules, peer);
        self.await_answer(modules, peer, self.timers.patience());
        self.choose_lanes(modules, peer);
    }

    /// A module has an endpoint to a peer, whichever side began it. Says whether that is welcome.
    pub(crate) fn connected(
        &mut self,
        modules: &mut Modules,
        module: ModuleId,
        peer: PeerId,
    ) -> bool {
        modules.start_polling(module);
        if !self.route(modules, peer) {
            return false;
        }
        let rail = self.peers.entry(peer).rail(module);
        // Such a rail is up from our own connect on, which a peer that only sends never needs.
        let waits_for_us = modules[module].connects_at_once() && modules[module].cannot_fail();
        if !waits_for_us && rail.link != Link::Gone {
            modules[module].connect(peer.index());
            if rail.come_up() {
                note!(
                    Info,
                    "{} to {} is up again",
                    modules[module].label(),
                    self.directory.label(peer)
                );
            }
            self.engage(modules, peer);
            self.await_answer_anew(modules, peer);
            self.choose_lanes(modules, peer);
        }
        true
    }

    /// No rail to a peer that has failed is used again.
    pub(crate) fn give_up(&mut self, peer: PeerId) {
        self.peers.entry(peer).give_up();
    }

    /// The rail of a peer's control frames.
    pub(crate) fn control(&self, peer: PeerId) -> Option<ModuleId> {
        self.peers.get(peer)?.control
    }

    /// This process and `peer` are parting.
    pub(crate) fn expect_loss(&mut self, peer: PeerId) {
        self.peers.entry(peer).expects_loss = true;
    }

    pub(crate) fn expects_loss(&self, peer: PeerId) -> bool {
        self.peers.get(peer).is_some_and(|rails| rails.expects_loss)
    }

    /// Frees all that is kept for a peer that has been given up.
    pub(crate) fn forget(&mut self, peer: PeerId) {
        self.peers.remove(peer);
        self.timers.cancel_all(peer);
    }

    fn fail_peer(&mut self, peer: PeerId, error: Error) {
        self.give_up(peer);
        self.events.push_back(Event::PeerFailed { peer, error });
    }

    /// Finds a peer's rails, without connecting any. Says whether it has one.
    fn route(&mut self, modules: &mut Modules, peer: PeerId) -> bool {
        let rails = self.peers.entry(peer);
        if rails.list.is_empty()
            && !rails.is_given_up
            && let Err(error) = self.find_rails(modules, peer)
        {
            self.fail_peer(peer, error);
        }
        !self.peers.entry(peer).is_given_up
    }

    fn find_rails(&mut self, modules: &mut Modules, peer: PeerId) -> Result<()> {
        let unexpected_limit = self.directory.record_of(peer)?.unexpected_limit as usize;
        let Some(best) = modules.ids().find(|&module| reach(modules, module, peer).is_ok()) else {
            let (me, reasons) = (self.directory.rank(), self.explain(modules, peer).reasons());
            let peer = self.directory.label(peer);
            let message = format_args!("no transport leads from rank {me} to {peer} ({reasons})");
            return Err(Error::new(ErrorKind::Unreachable, message));
        };
        let rails = self.peers.entry(peer);
        rails.list.reserve_exact(1);
        rails.rail(best);
        rails.may_fail = !modules[best].cannot_fail();
        rails.omits_spares = !rails.may_fail
            && modules[best].connects_at_once()
            && !modules[best].offers(raw::FEATURE_YIELDS_BULK);
        self.add_lesser_rails(modules, peer);
        note!(Info, "{} is reached by {}", self.directory.label(peer), modules[best].label());
        self.events.push_back(Event::Routed { peer, unexpected_limit });
        Ok(())
    }

    /// Adds the rails through the modules after the best one.
    fn add_lesser_rails(&mut self, modules: &mut Modules, peer: PeerId) {
        let rails = self.peers.entry(peer);
        let best = rails.list[0].module;
        for module in modules.ids().skip_while(|&module| module != best).skip(1) {
            let is_wanted = !rails.omits_spares || modules.share_a_transport(module, best);
            if is_wanted && reach(modules, module, peer).is_ok() {
                rails.rail(module);
            }
        }
    }

    fn choose_lanes(&mut self, modules: &mut Modules, peer: PeerId) {
        let rails = self.peers.entry(peer);
        let (before, lanes) = (rails.control, rails.choose_lanes(modules));
        modules.move_control_lane(before, rails.control);
        self.events.push_back(Event::Lanes { peer, lanes });
        self.stop_awaiting_if_answered(modules, peer);
    }
}

fn reach(modules: &mut Modules, module: ModuleId, peer: PeerId) -> Result<(), String> {
    if modules.is_retired(module) {
        Err("the device has failed".to_owned())
    } else if !modules[module].can_name(peer) {
        Err("it cannot serve the processes of other jobs".to_owned())
    } else {
        modules[module].reach(peer.index())
    }
}
