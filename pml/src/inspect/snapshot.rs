//! The waits, the live requests and the unexpected messages of one rank.
//!
//! A peer is a rank of the world or, from the job's size up, a process of another job.

use crate::{Context, Group};
use serde::{Deserialize, Serialize};

/// What a rank holds at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// Its rank in the world.
    pub rank: u32,
    /// The job's size.
    pub size: u32,
    /// Its host's name.
    pub host: String,
    /// Its process there.
    pub pid: u32,
    /// It waits for the others in finalize.
    pub finalizing: bool,
    /// The program has made no progress call for a while, and the service thread gave this.
    pub away: bool,
    /// The threads that have waited for 20 ms or more.
    pub waits: Vec<Wait>,
    /// What a non-blocking probe has just looked for, and not found.
    pub probe: Option<Pending>,
    /// The first 10,000 sends and receives that have not completed.
    pub pending: Vec<Pending>,
    /// How many there are.
    pub pending_count: usize,
    /// The first 10,000 messages that no receive has matched, in order of arrival.
    pub unexpected: Vec<Waiting>,
    /// How many there are.
    pub unexpected_count: usize,
    /// The part of `pml.unexpected_limit` that they fill.
    pub unexpected_bytes: usize,
    /// The locks on its parts of windows that someone waits for, but for those in shared memory.
    pub locks: Vec<Contention>,
    /// Those that the other fields name, by ascending context.
    pub communicators: Vec<Communicator>,
    /// Why each dead peer is dead.
    pub failures: Vec<String>,
    /// Each module's counters.
    pub counters: Vec<Counters>,
}

impl Snapshot {
    /// The communicator to which `context` belongs, unless this rank has not made it or has freed it.
    pub fn communicator(&self, context: u64) -> Option<&Communicator> {
        let family = Context(context).family().0;
        let at = self.communicators.binary_search_by_key(&family, |it| it.context);
        at.ok().map(|at| &self.communicators[at])
    }
}

/// A thread that waits.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Wait {
    /// The MPI function that it is in.
    pub function: Option<String>,
    /// What it waits for besides messages, such as `a job to connect`.
    pub label: Option<String>,
    /// How long it has waited, at least.
    pub seconds: f64,
    /// What for, if that is one thing.
    pub awaited: Option<Awaited>,
}

/// What a thread waits for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Awaited {
    /// A send, a receive or a probe.
    Message(Pending),
    /// The other members' parts of a collective.
    Collective {
        /// Its communicator's.
        context: u64,
        /// Such as `broadcast`, or `non-blocking collective`.
        name: String,
        /// A rank of the communicator.
        root: Option<u32>,
    },
    /// The end of accesses to a window, or the grant of a lock by its target.
    Access {
        /// The window's.
        context: u64,
        /// The peer whose part it is.
        target: u32,
    },
    /// A lock in shared memory.
    Lock {
        /// The window's.
        context: u64,
        /// The peer whose part it is.
        target: u32,
        /// The other peers that hold it or wait for it.
        claimants: Vec<u32>,
    },
}

impl Awaited {
    /// That of its communicator or window.
    pub fn context(&self) -> u64 {
        match *self {
            Self::Message(Pending { context, .. })
            | Self::Collective { context, .. }
            | Self::Access { context, .. }
            | Self::Lock { context, .. } => context,
        }
    }
}

/// A lock on this rank's part of a window.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Contention {
    /// The window's.
    pub context: u64,
    /// The peers that hold it.
    pub holders: Vec<u32>,
    /// The peers that wait for it, in turn.
    pub waiters: Vec<u32>,
}

/// What a communicator serves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Purpose {
    /// The program's own messages.
    #[default]
    Communicator,
    /// A window.
    Window,
    /// An open file.
    File,
}

/// A communicator, a window or a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Communicator {
    /// Its context. The parts of a split share one.
    pub context: u64,
    /// Which of the three it is.
    pub purpose: Purpose,
    /// What this rank has named it, if anything.
    pub name: String,
    /// The size of its local group.
    pub size: u32,
    /// That group's peers in order, as up to 1,024 runs.
    pub members: Vec<RankRun>,
    /// The same for the remote group of an intercommunicator.
    pub remote_members: Vec<RankRun>,
}

/// Peers at an even distance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RankRun {
    /// The first.
    pub first: u32,
    /// From each to the next.
    pub step: i64,
    /// How many there are.
    pub count: u32,
}

impl RankRun {
    const MOST: usize = 1024;

    pub(crate) fn of(group: &Group) -> Vec<Self> {
        let mut runs: Vec<Self> = Vec::new();
        for peer in group.iter() {
            let is_full = runs.len() == Self::MOST;
            match runs.last_mut().map(|run| (i64::from(peer) - i64::from(run.first), run)) {
                Some((step, run)) if run.count == 1 => (run.step, run.count) = (step, 2),
                Some((offset, run)) if offset == run.step * i64::from(run.count) => run.count += 1,
                _ if is_full => break,
                _ => runs.push(Self { first: peer, step: 1, count: 1 }),
            }
        }
        runs
    }

    /// Each of them.
    pub fn peers(self) -> impl Iterator<Item = u32> {
        (0..i64::from(self.count)).map(move |at| (i64::from(self.first) + at * self.step) as u32)
    }
}

/// Which way a message goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Operation {
    /// From this rank.
    Send,
    /// To this rank.
    Receive,
    /// To this rank, which only looks for it.
    Probe,
}

/// A send, a receive or a probe that has not completed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pending {
    /// Which of them it is.
    pub operation: Operation,
    /// What it waits for, in words.
    pub state: String,
    /// It has found its partner.
    pub matched: bool,
    /// Its communicator's context.
    pub context: u64,
    /// The other side's rank in the world, or `None` for any.
    pub peer: Option<u32>,
    /// The other side's rank in the communicator, if that is known.
    pub peer_rank: Option<u32>,
    /// Its tag, or `None` for any. Negative tags belong to collectives.
    pub tag: Option<i32>,
    /// Its buffer's length.
    pub bytes: usize,
}

/// A message that waits for a receive.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Waiting {
    /// Its communicator's context.
    pub context: u64,
    /// The sender's rank in the world.
    pub peer: u32,
    /// The sender's rank in the communicator, if that is known.
    pub peer_rank: Option<u32>,
    /// Its tag.
    pub tag: i32,
    /// Its length.
    pub bytes: usize,
}

/// What one module has counted.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counters {
    /// The transport's name.
    pub transport: String,
    /// Its device or interface.
    pub module: String,
    /// Each counter's name and value.
    pub values: Vec<(String, u64)>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_give_a_group_back_in_its_order() {
        for (ranks, runs) in [
            ((0..5000).collect(), 1),
            ((0..5000).rev().step_by(3).collect(), 1),
            (vec![7, 0, 1, 2, 9], 3),
        ] {
            let found = RankRun::of(&Group::from_world_ranks(Vec::clone(&ranks)));
            assert_eq!(found.len(), runs);
            assert_eq!(Vec::from_iter(found.into_iter().flat_map(RankRun::peers)), ranks);
        }
    }
}
