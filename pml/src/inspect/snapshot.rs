//! The live requests and the unexpected messages of one rank.

use crate::{
    Rank, Tag,
    engine::{Engine, Stage},
    envelope::Envelope,
    request::{State, flag},
};
use serde::{Deserialize, Serialize};

/// A list longer than this is cut, and the rest only counted.
const LISTED: usize = 10_000;

/// What a rank holds at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// Its rank in the world.
    pub rank: u32,
    /// The job's size.
    pub size: u32,
    /// It waits for the others in finalize.
    pub finalizing: bool,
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
    /// Why each dead peer is dead.
    pub failures: Vec<String>,
    /// Each module's counters.
    pub counters: Vec<Counters>,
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
}

/// A send or a receive that has not completed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pending {
    /// Which of the two it is.
    pub operation: Operation,
    /// What it waits for, in words.
    pub state: String,
    /// It has found its partner.
    pub matched: bool,
    /// Its communicator's context.
    pub context: u64,
    /// The other side's rank in the world, or `None` for any.
    pub peer: Option<u32>,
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

/// What a request in `state` waits for, and whether it is matched.
fn awaited(state: State) -> Option<(&'static str, bool)> {
    Some(match state {
        State::Queued => ("waits for the transport", false),
        State::Announced => ("waits for a receive", false),
        State::Posted => ("waits for a message", false),
        State::Native => ("is with the transport", false),
        State::Sending | State::Receiving | State::Assembling => ("is moving its data", true),
        State::Settled => ("waits for a last frame or answer", true),
        _ => return None,
    })
}

impl Engine {
    pub(crate) fn snapshot(&mut self) -> Snapshot {
        let core = &self.core;
        let is_shown = |envelope: &Envelope| !matches!(envelope.tag, Tag::FINALIZE | Tag::DEATH);
        let arrived = || core.unexpected.iter().filter(|(envelope, ..)| is_shown(envelope));
        let live = || {
            core.requests.slots().filter_map(|slot| {
                let request = &core.requests[slot];
                Some((request, awaited(request.state).filter(|_| is_shown(&request.envelope))?))
            })
        };
        let pending = live().take(LISTED).map(|(request, (state, matched))| Pending {
            operation: if request.has(flag::SEND) { Operation::Send } else { Operation::Receive },
            state: state.to_owned(),
            matched,
            context: request.envelope.context.0,
            peer: (request.peer != Rank::ANY.0).then_some(request.peer),
            tag: (request.envelope.tag != Tag::ANY).then_some(request.envelope.tag.0),
            bytes: request.len,
        });
        let unexpected =
            arrived().take(LISTED).map(|(Envelope { context, tag, .. }, peer, arrival)| Waiting {
                context: context.0,
                peer,
                tag: tag.0,
                bytes: arrival.message_len(),
            });
        let counters = self.modules.iter_mut().map(|module| Counters {
            values: module.counters(),
            transport: module.transport.clone(),
            module: module.name.clone(),
        });
        Snapshot {
            rank: core.rank,
            size: core.size,
            finalizing: self.stage != Stage::Running,
            pending: pending.collect(),
            pending_count: live().count(),
            unexpected: unexpected.collect(),
            unexpected_count: arrived().count(),
            unexpected_bytes: core.peers.iter().map(|(_, peer)| peer.account.filled()).sum(),
            failures: core
                .peers
                .iter()
                .filter_map(|(_, peer)| Some(peer.failure.as_ref()?.to_string()))
                .collect(),
            counters: counters.collect(),
        }
    }
}
