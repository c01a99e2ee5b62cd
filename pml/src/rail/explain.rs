//! Which way to a peer wins, and why each other one loses.

use super::{Rails, peer::Link, reach, split::Split};
use crate::{
    process::PeerId,
    transport::{ModuleId, Modules},
};
use serde::{Deserialize, Serialize};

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
    /// If it is used only for messages of more than so many bytes, that number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_above: Option<usize>,
    /// By the addresses it leads to the peer, whether or not it is used.
    #[serde(skip)]
    pub reaches: bool,
}

impl Route {
    /// The transport that won.
    pub fn transport(&self) -> Option<&str> {
        self.candidates
            .iter()
            .find(|candidate| candidate.lost_because.is_none())
            .map(|candidate| &*candidate.transport)
    }

    /// Why no transport won, in one line.
    pub(super) fn reasons(self) -> String {
        let reason = |lost: Candidate| {
            format!("{}: {}", lost.transport, lost.lost_because.unwrap_or_default())
        };
        let mut reasons: Vec<_> = self.candidates.into_iter().map(reason).collect();
        reasons.dedup();
        if reasons.is_empty() { "none is selected".to_owned() } else { reasons.join("; ") }
    }
}

impl Rails {
    /// The first module that leads to `peer`, by the addresses.
    pub(crate) fn best(modules: &mut Modules, peer: PeerId) -> Option<ModuleId> {
        modules.ids().find(|&module| reach(modules, module, peer).is_ok())
    }

    pub(crate) fn explain(&self, modules: &mut Modules, peer: PeerId) -> Route {
        let mut candidates = Vec::new();
        if !self.directory.is_peer(peer) {
            return Route { candidates };
        }
        let rails = self.peers.get(peer).map_or(&[][..], |rails| &rails.list);
        let ids = modules.ids();
        let reaches: Vec<_> = ids.map(|id| (id, reach(modules, id, peer))).collect();
        let trouble = |id| {
            let place = rails.iter().position(|rail| rail.module == id)?;
            let is_another = |used| !modules.share_a_transport(used, id);
            let is_passed_over =
                rails[place..].iter().any(|it| Some(it.module) == self.control(peer))
                    && self.control(peer).is_some_and(is_another);
            match rails[place].link {
                _ if rails[place].is_out_of_order() => Some("its link is down".to_owned()),
                Link::Connecting if is_passed_over => Some("it gets no answer".to_owned()),
                _ => None,
            }
        };
        let faults: Vec<_> = reaches
            .iter()
            .map(|(id, it)| (*id, it.clone().err().or_else(|| trouble(*id))))
            .collect();
        let usable = faults.iter().filter(|(_, fault)| fault.is_none()).map(|&(id, _)| id);
        let winner = usable.clone().next();
        let split = winner.and_then(|winner| Split::of(modules, winner, usable));
        for ((id, fault), (_, reach)) in faults.into_iter().zip(reaches) {
            let module = &modules[id];
            let split =
                split.filter(|it| fault.is_none() && modules.share_a_transport(it.wide, id));
            let lost_because = fault.map(|it| self.directory.relabel(&it)).or_else(|| {
                let best = &modules[winner.filter(|_| split.is_none())?];
                let (ours, theirs) = (module.capabilities.priority, best.capabilities.priority);
                (best.transport != module.transport).then(|| {
                    format!("{} comes first, with priority {theirs} to its {ours}", best.transport)
                })
            });
            let (transport, module) = (module.transport.clone(), module.name.clone());
            let only_above = split.map(|split| split.short_limit);
            let reaches = reach.is_ok();
            candidates.push(Candidate { transport, module, lost_because, only_above, reaches });
        }
        candidates.extend(modules.unusable().iter().map(|(name, why)| Candidate {
            transport: name.clone(),
            module: String::new(),
            lost_because: Some(why.clone()),
            only_above: None,
            reaches: false,
        }));
        Route { candidates }
    }
}
