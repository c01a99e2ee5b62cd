//! What the engine knows of communicators: their members, for telling whom a death affects.

use crate::{
    Context, Group,
    request::{Requests, State},
};
use hashbrown::{HashMap, HashSet};

/// Who takes part in a communicator.
pub(crate) struct Members {
    pub(crate) local: Group,
    /// The remote group of an intercommunicator, or else the local one.
    pub(crate) senders: Group,
}

impl Members {
    pub(crate) fn includes(&self, world_rank: u32) -> bool {
        self.local.rank_of(world_rank).or_else(|| self.senders.rank_of(world_rank)).is_some()
    }
}

#[derive(Default)]
pub(crate) struct Communicators {
    members: HashMap<Context, Members>,
    /// Those that are gone, though receives on them may still be posted, each with its holders.
    freed: Vec<(Context, u32)>,
    sweep_at: usize,
}

impl Communicators {
    pub(crate) fn insert(&mut self, context: Context, members: Members) {
        self.members.insert(context, members);
    }

    /// The members of the communicator to which `context` belongs.
    pub(crate) fn members(&self, context: Context) -> Option<&Members> {
        self.members.get(&context.family())
    }

    /// Notes that a communicator is gone, and gives those that no request needs any more. Finding
    /// them takes a walk over all requests, so up to `most_waiting` share one.
    pub(crate) fn free(
        &mut self,
        context: Context,
        holders: u32,
        most_waiting: u64,
        requests: &Requests,
    ) -> Vec<(Context, u32)> {
        self.freed.push((context, holders));
        if self.freed.len() < self.sweep_at {
            return Vec::new();
        }
        let live = requests.slots().map(|slot| &requests[slot]);
        let unmatched =
            live.filter(|request| matches!(request.state, State::Posted | State::Native));
        let used: HashSet<_> = unmatched.map(|request| request.envelope.context.family()).collect();
        let unused: Vec<_> =
            self.freed.extract_if(.., |(freed, _)| !used.contains(freed)).collect();
        unused.iter().for_each(|(context, _)| _ = self.members.remove(context));
        let batch = (requests.slots().len() / 64).min(most_waiting as usize);
        self.sweep_at = self.freed.len() + batch;
        unused
    }
}
