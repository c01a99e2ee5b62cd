//! Spreads the news of deaths, where the launcher does not.
//!
//! A collective fails on the ranks that see a member die, and those that wait for them in it would
//! wait for ever. So ranks that wait long pass each death on along the [`Tree`]. The news may only
//! mean that a link has failed elsewhere, so it counts only against a collective that waits long.

use super::Tree;
use crate::{
    Context, ErrorKind, Mode, Rank, Result, Tag, buffer::Buffer, engine::Engine,
    protocol::Addressed,
};
use std::collections::{BTreeMap, BTreeSet};

/// Each death that this rank has seen or heard of, and the ranks that it has told.
#[derive(Default)]
pub(super) struct Notices(BTreeMap<u32, BTreeSet<u32>>);

/// A notice is an empty message with the dead rank as its source.
fn notice(dead: Rank, peer: u32) -> Addressed {
    Addressed::among_all(dead, Tag::DEATH, peer)
}

impl Notices {
    /// Takes in the notices that have come, and sends those that are owed.
    pub(super) fn exchange(&mut self, engine: &mut Engine) -> Result<()> {
        while let Some((status, Some(message))) =
            engine.probe(notice(Rank::ANY, Rank::ANY.0), true)?
        {
            let slot = engine.receive_claimed(message, Buffer::empty())?;
            engine.core.discard(slot);
            if engine.core.is_other_rank(status.source.0) {
                self.0.entry(status.source.0).or_default();
            }
        }
        let core = &engine.core;
        let mut tree = Tree::new(core.rank, core.size);
        for &rank in &core.dead {
            tree.lose(rank);
            let failure = core.peers.get(rank).and_then(|peer| peer.failure.as_ref());
            if failure.is_some_and(|failure| failure.kind() == ErrorKind::PeerFailed) {
                self.0.entry(rank).or_default();
            }
        }
        for neighbour in tree.above().into_iter().chain(tree.below()) {
            for (&dead, told) in &mut self.0 {
                if told.insert(neighbour) {
                    let to = notice(Rank(dead), neighbour);
                    let slot = engine.start_send(to, Buffer::empty(), Mode::Standard, false)?;
                    engine.core.discard(slot);
                }
            }
        }
        Ok(())
    }

    /// A member of the communicator of `context` that is said to be dead.
    pub(super) fn dead_member(&self, engine: &Engine, context: Context) -> Option<u32> {
        let members = engine.core.members.get(&context.family())?;
        self.0.keys().copied().find(|&rank| members.includes(rank))
    }
}
