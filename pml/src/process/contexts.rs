//! Gives each communicator a context that no other of its members' has.
//!
//! From the top, a context holds the number of the job that made it, a count, and the rank that led
//! its making. So making one needs no agreement, even with the processes of another job. Offloaded
//! matching has no room for the job, and little for the count.
//!
//! When the counts run out, contexts are used again: each process that was told of one tells the
//! leader when it is done with it. That is spared for the first eighth of the counts, which is all
//! that most jobs need.

use super::{Directory, PeerId};
use crate::{Context, Error, ErrorKind, Result};
use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Mutex, MutexGuard, PoisonError},
};

const JOB_BITS: u32 = 24;

/// The contexts that this rank leads.
pub(crate) struct Contexts {
    /// The job's number, in its place.
    job: u64,
    rank: u32,
    rank_bits: u32,
    /// How many counts there are.
    capacity: u64,
    ledger: Mutex<Ledger>,
}

struct Ledger {
    next_count: u64,
    /// How many holders of a context are done with it, while others are not.
    released: BTreeMap<Context, u64>,
    free: VecDeque<Context>,
}

impl Contexts {
    /// `match_bits` are those that a transport which matches has for a context.
    pub(crate) fn new(directory: &Directory, match_bits: Option<u32>) -> Self {
        let bits = match_bits.unwrap_or(u64::BITS - JOB_BITS);
        let job = if match_bits.is_some() { 0 } else { directory.job_id() << bits };
        let rank_bits = directory.size().next_power_of_two().ilog2();
        // The first two are the world's and each rank's own, which never leave the job.
        let ledger = Ledger { next_count: 2, released: BTreeMap::new(), free: VecDeque::new() };
        let capacity = 1 << (bits - Context::DERIVED_BITS - rank_bits);
        Self { job, rank: directory.rank(), rank_bits, capacity, ledger: Mutex::new(ledger) }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_reused(&self, count: u64) -> bool {
        count >= self.capacity / 8
    }

    /// Whether other processes may have sent word that they are done with a context.
    pub(crate) fn expects_releases(&self) -> bool {
        self.is_reused(self.ledger().next_count)
    }

    /// How many freed contexts a process may leave unreported, without starving their leader.
    pub(crate) fn most_unreported(&self) -> usize {
        (self.capacity / 16) as usize
    }

    /// A context that no process holds.
    pub(crate) fn take(&self) -> Result<Context> {
        let mut ledger = self.ledger();
        if ledger.next_count < self.capacity {
            let number = ledger.next_count << self.rank_bits | u64::from(self.rank);
            ledger.next_count += 1;
            return Ok(Context(self.job | number << Context::DERIVED_BITS));
        }
        ledger.free.pop_front().ok_or_else(|| {
            let message = format_args!(
                "this rank leads {} live communicators, which is all that the match bits hold; \
                 free some on all their members",
                self.capacity - self.capacity / 8
            );
            Error::new(ErrorKind::Limit, message)
        })
    }

    /// Whether two jobs' contexts could be the same.
    pub(crate) fn may_clash(job: u64, other: u64) -> bool {
        job != other && (job ^ other).trailing_zeros() >= JOB_BITS
    }

    /// The leader of a context, if it is of this job and wants the context back.
    pub(crate) fn owner(&self, context: Context) -> Option<PeerId> {
        let number = (context.0 ^ self.job) >> Context::DERIVED_BITS;
        let leader = number & ((1 << self.rank_bits) - 1);
        let count = number >> self.rank_bits;
        (count < self.capacity && self.is_reused(count))
            .then_some(PeerId::from_index(leader as u32))
    }

    /// One of the `holders` of a context of ours is done with it.
    pub(crate) fn note_release(&self, context: Context, holders: u64) {
        let mut ledger = self.ledger();
        let released = ledger.released.entry(context).or_default();
        *released += 1;
        if *released == holders {
            ledger.released.remove(&context);
            ledger.free.push_back(context);
        }
    }
}
