//! Which rails lead to each peer, and what happens when they fail.

mod death;
mod failover;
mod notices;
mod select;
mod timers;
mod tree;

pub(crate) use death::peer_failed;
pub use select::{Candidate, Route};
pub(crate) use timers::Timers;
pub(crate) use tree::Tree;

use crate::{
    Error,
    engine::{Core, Engine},
    protocol::{Account, Assembly, Outbound, Pull, Replay},
    transport::Direct,
    wire::WireId,
};
use std::{collections::VecDeque, time::Instant};

pub(crate) const NO_MODULE: u8 = u8::MAX;

/// All that this rank knows of another. It exists only once the two have talked.
#[derive(Default)]
pub(crate) struct Peer {
    /// It takes no message unless the control rail is reliable.
    pub(crate) direct: Direct,
    /// The number of the next control frame to it, and of the next one from it.
    pub(crate) sent: u64,
    pub(crate) received: u64,
    pub(crate) account: Account,
    pub(crate) outbox: VecDeque<Outbound>,
    pub(crate) failure: Option<Error>,
    pub(crate) rank: u32,
    /// The module that carries the control lane, once one is up.
    pub(crate) control: u8,
    /// Its rails can fail, so control frames are kept until they are acked.
    pub(crate) retains: bool,
    pub(crate) owes_ack: bool,
    /// It is in the list of peers with work.
    listed: bool,
    /// We have begun to connect to it.
    pub(crate) engaged: bool,
    /// More than one rail carries bulk frames.
    pub(crate) stripes: bool,
    pub(crate) eager_limit: usize,
    /// The bytes of the latest messages that went in parts, and `received` at that time.
    pub(crate) parts_sent: (usize, u64),
    pub(crate) assembly: Option<Assembly>,
    /// What it keeps for replay that we have not acked.
    pub(crate) unacked: usize,
    pub(crate) replay: Replay,
    /// Requests whose frame was lost, and the ack that shows that its copy arrived.
    pub(crate) awaiting_replay: VecDeque<(u64, u32)>,
    pub(crate) outflows: VecDeque<WireId>,
    pub(crate) pulls: VecDeque<Pull>,
    /// Every module that reaches it, best first. Empty until it is routed.
    pub(crate) rails: Vec<Rail>,
    pub(crate) next_rail: usize,
    /// Since when no rail has been up, and the latest cause.
    outage: Option<(Instant, String)>,
    outage_was_extended: bool,
}

pub(crate) struct Rail {
    pub(crate) module: u8,
    pub(crate) link: Link,
    pub(crate) carries_bulk: bool,
    /// Offers on it that the peer has not taken yet.
    pub(crate) offers: u32,
    /// Failures since it last stayed up, which set the pause before the next attempt.
    failures: u32,
    up_since: Option<Instant>,
    /// The start of the last outage in which it was tried.
    tried_in: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    Unused,
    Connecting,
    Up,
    /// It failed, and will be tried again at this time.
    Down(Instant),
    /// It failed for good.
    Gone,
}

/// What an upcall leaves for the engine, since acting on it calls into a plugin.
pub(crate) enum Event {
    Connected { module: u8, rank: u32 },
    Failed { module: u8, rank: u32, failure: u32, cause: String },
    Condemned { rank: u32 },
}

impl Peer {
    /// The rail through `module`. One that the peer began, and that we would not have chosen,
    /// comes last.
    pub(crate) fn rail(&mut self, module: u8) -> &mut Rail {
        let position =
            self.rails.iter().position(|rail| rail.module == module).unwrap_or_else(|| {
                self.rails.push(Rail {
                    module,
                    link: Link::Unused,
                    carries_bulk: false,
                    offers: 0,
                    failures: 0,
                    up_since: None,
                    tried_in: None,
                });
                self.rails.len() - 1
            });
        &mut self.rails[position]
    }
}

impl Core {
    /// `rank` must be one of the job's.
    #[inline(always)]
    pub(crate) fn peer(&mut self, rank: u32) -> &mut Peer {
        if self.peers.get(rank).is_none() {
            self.meet(rank);
        }
        self.peers.get_mut(rank).expect("it was just made")
    }

    #[cold]
    fn meet(&mut self, rank: u32) {
        assert!(rank < self.size);
        let account = self.credit.open_account();
        self.peers.get_or_insert_with(rank, || Peer {
            rank,
            control: NO_MODULE,
            account,
            ..Peer::default()
        });
    }

    pub(crate) fn is_other_rank(&self, rank: u32) -> bool {
        rank < self.size && rank != self.rank
    }

    pub(crate) fn give_work(&mut self, rank: u32) {
        if !std::mem::replace(&mut self.peer(rank).listed, true) {
            self.peers_with_work.push_back(rank);
        }
        self.has_chores = true;
    }

    pub(crate) fn report(&mut self, event: Event) {
        self.events.push_back(event);
        self.has_chores = true;
    }
}

impl Engine {
    /// Does what upcalls and requests have left to do, and says whether anything moved.
    #[inline(always)]
    pub(crate) fn do_chores(&mut self) -> bool {
        self.core.has_chores && self.do_chores_now()
    }

    #[inline(never)]
    fn do_chores_now(&mut self) -> bool {
        let mut moved = !self.core.events.is_empty() || !self.core.spent_regions.is_empty();
        while let Some(event) = self.core.events.pop_front() {
            match event {
                Event::Connected { module, rank } => self.rail_connected(module, rank),
                Event::Failed { module, rank, failure, cause } => {
                    self.rail_failed(module, rank, failure, &cause)
                }
                Event::Condemned { rank } => self.bury(rank),
            }
        }
        self.deregister_spent();
        for _ in 0..self.core.peers_with_work.len() {
            let Some(rank) = self.core.peers_with_work.pop_front() else { break };
            self.core.peer(rank).listed = false;
            moved |= self.serve(rank);
        }
        let core = &mut self.core;
        core.has_chores = !(core.events.is_empty()
            && core.spent_regions.is_empty()
            && core.peers_with_work.is_empty());
        moved
    }

    /// Sends what waits for one peer. One that has no rail yet costs nothing until it gets one.
    fn serve(&mut self, rank: u32) -> bool {
        let engaging = !self.core.peer(rank).engaged;
        if engaging {
            self.engage(rank);
        }
        let peer = self.core.peer(rank);
        if peer.control == NO_MODULE || peer.failure.is_some() {
            return engaging;
        }
        let lanes = [self.drain_outbox(rank), self.drain_pulls(rank), self.drain_outflows(rank)];
        if lanes.iter().any(|&(_, waits)| waits) {
            self.core.give_work(rank);
        }
        lanes.iter().any(|&(moved, _)| moved)
    }
}
