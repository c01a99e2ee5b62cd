//! The report that `pml.report` asks for: what each rank sent, how long it waited, which rails failed.
//!
//! Each rank keeps a `tally`. In finalize rank 0 gathers their parts, and writes them to the
//! `destination` as JSON and as a `page`. The types here are the JSON's fields.

mod destination;
mod page;
mod tally;

pub(crate) use destination::Destination;
pub use destination::check_writable;
pub use page::escape_html;
pub(crate) use tally::{Tally, Way};

use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, ops::AddAssign};

/// Raised only when a field of the JSON changes its meaning or goes away.
const FORMAT: u32 = 1;
/// The heat map has at most so many rows and columns, each for a block of neighbouring ranks.
const MOST_BLOCKS: u32 = 64;

fn ranks_per_block(size: u32) -> u32 {
    size.div_ceil(MOST_BLOCKS)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Count {
    messages: u64,
    bytes: u64,
}

impl AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
    }
}

impl std::iter::Sum for Count {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        let mut sum = Self::default();
        counts.for_each(|count| sum += count);
        sum
    }
}

/// The messages over one transport that are at most `up_to` bytes long, and more than half that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Class {
    transport: String,
    up_to: u64,
    messages: u64,
    bytes: u64,
}

impl Class {
    fn count(&self) -> Count {
        Count { messages: self.messages, bytes: self.bytes }
    }

    /// Adds up those of the same transport and size, and sorts them by those.
    fn merge<'a>(classes: impl Iterator<Item = &'a Self>) -> Vec<Self> {
        let mut sums = BTreeMap::<_, Count>::new();
        for class in classes {
            *sums.entry((&class.transport, class.up_to)).or_default() += class.count();
        }
        let class = |((transport, up_to), Count { messages, bytes }): ((&String, _), _)| Self {
            transport: transport.clone(),
            up_to,
            messages,
            bytes,
        };
        sums.into_iter().map(class).collect()
    }
}

/// What one rank has sent to another.
#[derive(Serialize, Deserialize)]
struct Pair {
    /// `None` for the processes of other jobs, all together.
    to: Option<u32>,
    messages: u64,
    bytes: u64,
    sizes: Vec<Class>,
}

/// A rail that was up, and failed.
#[derive(Serialize, Deserialize)]
struct Failover {
    seconds: f64,
    to: Option<u32>,
    lost: String,
    /// The rail that the traffic took next, if there was one.
    continued_on: Option<String>,
}

/// One rank's part.
#[derive(Serialize, Deserialize)]
pub(crate) struct RankReport {
    rank: u32,
    host: String,
    /// From its init to its finalize.
    seconds: f64,
    waiting_seconds: f64,
    sent: Count,
    sizes: Vec<Class>,
    /// To each block of ranks.
    blocks: Vec<Count>,
    /// In a large job, only those with the most bytes.
    pairs: Vec<Pair>,
    pair_count: usize,
    /// The first hundred.
    failovers: Vec<Failover>,
    failover_count: usize,
}

#[derive(Serialize)]
pub(crate) struct Report {
    format: u32,
    program: String,
    size: u32,
    ranks_per_block: u32,
    /// The ranks whose parts did not reach rank 0.
    missing: Vec<u32>,
    sent: Count,
    sizes: Vec<Class>,
    ranks: Vec<RankReport>,
}

impl Report {
    pub(crate) fn new(size: u32, mut ranks: Vec<RankReport>) -> Self {
        ranks.retain(|part| part.rank < size);
        ranks.sort_by_key(|part| part.rank);
        let is_missing = |rank: &u32| ranks.binary_search_by_key(rank, |part| part.rank).is_err();
        let program = std::env::current_exe().unwrap_or_default();
        Self {
            format: FORMAT,
            program: program.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            size,
            ranks_per_block: ranks_per_block(size),
            missing: (0..size).filter(is_missing).collect(),
            sent: ranks.iter().map(|part| part.sent).sum(),
            sizes: Class::merge(ranks.iter().flat_map(|part| &part.sizes)),
            ranks,
        }
    }
}

#[cfg(test)]
mod tests;
