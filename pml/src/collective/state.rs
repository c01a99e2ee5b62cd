//! What a communicator's collectives keep between calls.

use super::{choice::Recent, hosts::Hosts, shared::SharedSegment, tags::Tags};
use crate::{Comm, Context, Group, Rank};
use std::sync::{Arc, OnceLock};

/// A communicator's clones share it. It holds no [`Comm`], since the world's is part of the `Weft`.
#[derive(Default)]
pub(crate) struct State {
    pub(super) tags: Tags,
    pub(super) hosts: OnceLock<Hosts>,
    pub(super) choices: Recent,
    pub(super) segment: SharedSegment,
    /// An intercommunicator's views.
    pub(super) local_group: OnceLock<View>,
    pub(super) both_groups: OnceLock<View>,
}

/// The derived contexts of views. Each collective has its own tag, and uses each kind of view for
/// one set of members, so views never meet.
#[derive(Clone, Copy)]
pub(super) enum Scope {
    Group = 1,
    Host = 3,
    AcrossHosts = 5,
}

/// Some members of a communicator, this one included. [`Comm::view`] makes them a communicator.
pub(crate) struct View {
    scope: Scope,
    group: Group,
    rank: Rank,
    state: Arc<State>,
}

impl View {
    /// The members of `comm` with these `ranks`, which lie on `hosts`.
    pub(super) fn new(
        comm: &Comm,
        scope: Scope,
        ranks: impl Iterator<Item = u32>,
        hosts: Hosts,
    ) -> Self {
        let member = |rank| comm.group().world_rank(Rank(rank)).expect("it is a member");
        let view = Self::of_group(comm, Group::from_world_ranks(ranks.map(member).collect()));
        view.state.hosts.get_or_init(|| hosts);
        Self { scope, ..view }
    }

    /// One group of an intercommunicator, or both.
    pub(super) fn of_group(comm: &Comm, group: Group) -> Self {
        let group = comm.weft().runtime().directory().later().pin(group);
        let rank = group.rank_of(comm.weft().rank().0).expect("a rank is in its own view");
        Self { scope: Scope::Group, group, rank, state: Arc::default() }
    }

    pub(crate) fn context(&self, whole: Context) -> Context {
        Context(whole.family().0 | self.scope as u64)
    }

    pub(crate) fn group(&self) -> &Group {
        &self.group
    }

    pub(crate) fn rank(&self) -> Rank {
        self.rank
    }

    pub(crate) fn state(&self) -> &Arc<State> {
        &self.state
    }
}
