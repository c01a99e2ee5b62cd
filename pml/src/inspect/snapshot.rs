//! The live requests and the unexpected messages of one rank.

use serde::{Deserialize, Serialize};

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
    /// The program has made no progress call for a while, and the service thread gave this.
    #[serde(default)]
    pub away: bool,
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
