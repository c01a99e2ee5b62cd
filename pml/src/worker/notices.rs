//! Spreads the news of deaths, where the launcher does not.
//!
//! A collective fails on the ranks that see a member die, and those that wait for them in it would
//! wait for ever. So ranks that wait long pass each death on along the [`Tree`]. The news may only
//! mean that a link has failed elsewhere, so it counts only against a collective that waits long.

use super::Worker;
use crate::{
    Context, ErrorKind, Rank, Result, Tag,
    logging::note,
    process::{Addressed, PeerId, Tree},
};
use std::collections::{BTreeMap, BTreeSet};

/// Each death that this rank has seen or heard of, and the ranks that it has told.
#[derive(Default)]
pub(super) struct Notices(BTreeMap<PeerId, BTreeSet<u32>>);

/// A notice is an empty message with the dead rank as its source.
fn notice(dead: Rank, peer: PeerId) -> Addressed {
    Addressed::among_all(dead, Tag::DEATH, peer)
}

impl Notices {
    /// Passes the news on, and fails the waiting `collectives` that it concerns.
    pub(super) fn spread(&mut self, worker: &mut Worker, collectives: BTreeSet<Context>) {
        if let Err(error) = self.exchange(worker) {
            note!(Warn, "cannot pass on the news of deaths: {error}");
        }
        for context in collectives {
            let members = worker.communicators.members(context);
            let is_member = |&peer: &PeerId| members.is_some_and(|members| members.includes(peer));
            if let Some(dead) = self.0.keys().copied().find(is_member) {
                worker.fail_peer(dead, dead.failed("another rank has lost it"));
            }
        }
    }

    /// Takes in the notices that have come, and sends those that are owed.
    fn exchange(&mut self, worker: &mut Worker) -> Result<()> {
        while let Some((status, message)) = worker.claim(notice(Rank::ANY, PeerId::ANY))? {
            worker.discard_claimed(message);
            let dead = PeerId::of_rank(status.source.0);
            if worker.directory.roster().is_other(dead) {
                self.0.entry(dead).or_default();
            }
        }
        let mut tree = Tree::new(worker.directory.rank(), worker.directory.size());
        let roster = worker.directory.roster();
        for (peer, error) in worker.failures().iter().filter(|it| !roster.is_later(it.0)) {
            tree.lose(peer.world_rank());
            if error.kind() == ErrorKind::PeerFailed {
                self.0.entry(peer).or_default();
            }
        }
        for neighbour in tree.above().into_iter().chain(tree.below()) {
            for (dead, told) in &mut self.0 {
                if told.insert(neighbour) {
                    worker.send_notice(
                        notice(Rank(dead.world_rank()), PeerId::of_rank(neighbour)),
                        Vec::new(),
                    )?;
                }
            }
        }
        Ok(())
    }
}
