//! Choosing a peer's rails.

use super::{Link, NO_MODULE};
use crate::{Error, ErrorKind, Result, engine::Engine, logging::note, protocol::CreditPool};
use serde::{Deserialize, Serialize};
use weft_abi::raw;

/// How this rank reaches another.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Route {
    /// Every module, best first, then the transports that have none. Empty for this rank itself.
    pub candidates: Vec<Candidate>,
}

/// One way that was considered.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Candidate {
    /// The transport's name.
    pub transport: String,
    /// Its device or interface, or nothing if the transport did not open.
    pub module: String,
    /// Why it is not used, or `None` if it is.
    pub lost_because: Option<String>,
}

impl Route {
    /// The transport that won.
    pub fn transport(&self) -> Option<&str> {
        self.candidates
            .iter()
            .find(|candidate| candidate.lost_because.is_none())
            .map(|candidate| &*candidate.transport)
    }
}

impl Engine {
    fn reach(&mut self, module: usize, rank: u32) -> Result<(), String> {
        if self.pace.is_retired(module) {
            Err("the device has failed".to_owned())
        } else {
            self.modules[module].reach(rank)
        }
    }

    pub(crate) fn explain(&mut self, rank: u32) -> Route {
        let mut candidates: Vec<Candidate> = Vec::new();
        if rank == self.core.rank {
            return Route { candidates };
        }
        let mut winner: Option<usize> = None;
        for index in 0..self.modules.len() {
            let rails = self.core.peers.get(rank).map_or(&[][..], |peer| &peer.rails);
            let down = rails.iter().any(|rail| {
                usize::from(rail.module) == index && rail.failures != 0 && rail.link != Link::Up
            });
            let reached = self
                .reach(index, rank)
                .and_then(|()| if down { Err("its link is down".to_owned()) } else { Ok(()) });
            let module = &self.modules[index];
            let lost_because = reached.err().or_else(|| {
                let best = &self.modules[*winner.get_or_insert(index)];
                let (ours, theirs) = (module.capabilities.priority, best.capabilities.priority);
                (best.transport != module.transport).then(|| {
                    format!("{} comes first, with priority {theirs} to its {ours}", best.transport)
                })
            });
            candidates.push(Candidate {
                transport: module.transport.clone(),
                module: module.name.clone(),
                lost_because,
            });
        }
        let unopened = |(name, why): &(String, String)| Candidate {
            transport: name.clone(),
            module: String::new(),
            lost_because: Some(why.clone()),
        };
        candidates.extend(self.unusable.iter().map(unopened));
        Route { candidates }
    }

    /// Finds a peer's rails, without connecting any. Says whether it has one.
    pub(super) fn route(&mut self, rank: u32) -> bool {
        let peer = self.core.peer(rank);
        if peer.rails.is_empty()
            && peer.failure.is_none()
            && let Err(error) = self.find_rails(rank)
        {
            self.core.peer(rank).failure = Some(error);
            self.bury(rank);
        }
        self.core.peer(rank).failure.is_none()
    }

    fn find_rails(&mut self, rank: u32) -> Result<()> {
        let limit = self.directory.card(rank)?.unexpected_limit;
        let reaching: Vec<u8> = (0..self.modules.len() as u8)
            .filter(|&module| self.reach(module.into(), rank).is_ok())
            .collect();
        let Some(&best) = reaching.first() else { return Err(self.unreachable(rank)) };
        let (retains, share) =
            (!self.is_reliable(best), CreditPool::even_share(limit as usize, self.core.size));
        let peer = self.core.peer(rank);
        reaching.iter().for_each(|&module| _ = peer.rail(module));
        peer.retains = retains;
        peer.account.credit = peer.account.credit.saturating_add(share);
        note!(Info, "rank {rank} is reached by {}", self.rail_name(best));
        Ok(())
    }

    fn unreachable(&mut self, rank: u32) -> Error {
        let mut reasons: Vec<String> = Vec::new();
        for Candidate { transport, lost_because, .. } in self.explain(rank).candidates {
            reasons.push(format!("{transport}: {}", lost_because.unwrap_or_default()));
        }
        reasons.dedup();
        let reasons =
            if reasons.is_empty() { "none is selected".to_owned() } else { reasons.join("; ") };
        let message = format_args!(
            "no transport leads from rank {} to rank {rank} ({reasons})",
            self.core.rank
        );
        Error::new(ErrorKind::Unreachable, message)
    }

    /// Connects every rail of the best transport. The first that comes up is used at once, so
    /// an interface that leads nowhere costs no time.
    pub(crate) fn engage(&mut self, rank: u32) {
        if std::mem::replace(&mut self.core.peer(rank).engaged, true) || !self.route(rank) {
            return;
        }
        let modules: Vec<u8> = self.core.peer(rank).rails.iter().map(|rail| rail.module).collect();
        for &module in &modules {
            if self.same_transport(module, modules[0])
                && self.core.peer(rank).rail(module).link == Link::Unused
            {
                self.connect(module, rank);
            }
        }
        self.choose_rails(rank);
    }

    pub(super) fn connect(&mut self, module: u8, rank: u32) {
        self.modules[usize::from(module)].connect(rank);
        self.pace.activate(&self.modules, module);
        self.core.peer(rank).rail(module).link =
            if self.is_reliable(module) { Link::Up } else { Link::Connecting };
    }

    /// Puts the control lane on the best rail that is up, and the bulk lane on all of its kind.
    pub(super) fn choose_rails(&mut self, rank: u32) {
        let Some(peer) = self.core.peers.get_mut(rank) else { return };
        let mut up = peer.rails.iter().filter(|rail| rail.link == Link::Up).map(|rail| rail.module);
        // What is not kept cannot be moved to another rail.
        let best = if peer.retains {
            up.next()
        } else {
            up.next().filter(|&module| module == peer.rails[0].module)
        };
        let chosen = best.map(|module| &self.modules[usize::from(module)]);
        for rail in &mut peer.rails {
            rail.carries_bulk = chosen.is_some_and(|chosen| {
                chosen.transport == self.modules[usize::from(rail.module)].transport
            });
        }
        peer.stripes =
            peer.rails.iter().filter(|rail| rail.carries_bulk && rail.link == Link::Up).count() > 1;
        if peer.control != best.unwrap_or(NO_MODULE) {
            peer.control = best.unwrap_or(NO_MODULE);
            peer.replay.rewind();
        }
        peer.direct = Default::default();
        let Some(chosen) = chosen else { return };
        let limits = chosen.capabilities;
        peer.eager_limit = limits.eager_limit;
        if peer.retains {
            // A kept frame must fit whichever rail replays it.
            let fragments = peer
                .rails
                .iter()
                .map(|rail| self.modules[usize::from(rail.module)].capabilities.max_fragment);
            peer.eager_limit = fragments.fold(limits.eager_limit, usize::min);
        } else if limits.features & raw::FEATURE_COALESCE == 0 && self.core.native.is_none() {
            peer.direct = chosen.direct(limits.eager_limit.min(limits.max_fragment) + 1);
        }
        peer.outage = None;
        self.core.give_work(rank);
    }

    pub(super) fn same_transport(&self, one: u8, other: u8) -> bool {
        self.modules[usize::from(one)].transport == self.modules[usize::from(other)].transport
    }

    pub(crate) fn rail_name(&self, module: u8) -> String {
        let module = &self.modules[usize::from(module)];
        if module.name == module.transport {
            module.name.clone()
        } else {
            format!("{} ({})", module.transport, module.name)
        }
    }
}
