//! What the engine knows of communicators: their members, for telling whom a failure affects.

use super::{Group, PeerId};
use crate::Context;
use hashbrown::HashSet;
use std::collections::{BTreeMap, BTreeSet};

/// Who takes part in a communicator.
pub(crate) struct Members {
    local: Group,
    senders: Group,
}

impl Members {
    /// `senders` is the remote group of an intercommunicator, or else the local one.
    pub(crate) fn new(local: Group, senders: Group) -> Self {
        Self { local, senders }
    }

    pub(crate) fn includes(&self, peer: PeerId) -> bool {
        self.local.contains(peer) || self.senders.contains(peer)
    }

    pub(crate) fn local(&self) -> &Group {
        &self.local
    }

    pub(crate) fn senders(&self) -> &Group {
        &self.senders
    }

    /// Every member, at least once.
    pub(crate) fn peers(&self) -> impl Iterator<Item = PeerId> {
        self.local.peers().chain(self.senders.peers())
    }
}

#[derive(Default)]
pub(crate) struct Communicators {
    members: BTreeMap<Context, Members>,
    /// Those that have members of other jobs.
    among_jobs: BTreeSet<Context>,
    /// Those that are gone, though receives on them may still be posted, each with its holders.
    freed: Vec<(Context, u32)>,
    sweep_at: usize,
}

impl Communicators {
    pub(crate) fn insert(&mut self, context: Context, members: Members) {
        if members.local.has_later_peers() || members.senders.has_later_peers() {
            self.among_jobs.insert(context);
        }
        self.members.insert(context, members);
    }

    /// Those that have members of other jobs.
    pub(crate) fn among_jobs(&self) -> impl Iterator<Item = (Context, &Members)> {
        self.among_jobs.iter().map(|context| (*context, &self.members[context]))
    }

    /// The members of the communicator to which `context` belongs.
    pub(crate) fn members(&self, context: Context) -> Option<&Members> {
        self.members.get(&context.family())
    }

    /// The contexts of those whose members are wanted.
    pub(crate) fn select(&self, is_wanted: impl Fn(&Members) -> bool) -> Vec<Context> {
        self.members
            .iter()
            .filter(|(_, members)| is_wanted(members))
            .map(|(&context, _)| context)
            .collect()
    }

    /// Notes that a communicator is gone, and gives those in which no receive is `posted` any more.
    /// That takes a walk over all requests, so `batch` of them share one, unless it frees later peers.
    pub(crate) fn free(
        &mut self,
        (context, holders): (Context, u32),
        batch: usize,
        posted: impl Iterator<Item = Context>,
    ) -> Vec<(Context, u32)> {
        self.freed.push((context, holders));
        if self.freed.len() < self.sweep_at && !self.among_jobs.contains(&context) {
            return Vec::new();
        }
        let used: HashSet<_> = posted.map(Context::family).collect();
        let unused: Vec<_> =
            self.freed.extract_if(.., |(freed, _)| !used.contains(freed)).collect();
        for (context, _) in &unused {
            self.members.remove(context);
            self.among_jobs.remove(context);
        }
        self.sweep_at = self.freed.len() + batch;
        unused
    }
}
