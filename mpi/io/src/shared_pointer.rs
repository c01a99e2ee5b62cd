//! The file pointer that all ranks share.
//!
//! Its counter only grows. Each rank knows what it has added, so a collective call finds the
//! counter's value by a sum, and moves the pointer by changing the origin that it counts from.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use weft_pml::{Comm, Sum};

use crate::{Result, counter::Counter};

pub(crate) struct SharedPointer {
    counter: Counter,
    /// What this rank has added to the counter.
    added: AtomicU64,
    /// The counter's value at position 0. It is the same on every rank. All of these wrap.
    origin: AtomicU64,
}

impl SharedPointer {
    /// Collective.
    pub(crate) fn new(comm: &Comm, position: u64) -> Result<Self> {
        let origin = position.wrapping_neg().into();
        Ok(Self { counter: Counter::new(comm)?, added: 0.into(), origin })
    }

    /// Moves it on by `etypes`, and gives where it was.
    pub(crate) fn advance(&self, etypes: u64) -> Result<u64> {
        let before = self.counter.fetch_add(etypes)?;
        self.added.fetch_add(etypes, Relaxed);
        Ok(before.wrapping_sub(self.origin.load(Relaxed)))
    }

    /// Where it is once every rank has called. Collective.
    pub(crate) fn settle(&self, comm: &Comm) -> Result<u64> {
        let mut counter = [0];
        comm.allreduce(&[self.added.load(Relaxed)], &mut counter, Sum)?;
        Ok(counter[0].wrapping_sub(self.origin.load(Relaxed)))
    }

    /// Moves it from where [`Self::settle`] found it. Every rank must do the same.
    pub(crate) fn shift(&self, from: u64, to: u64) {
        self.origin.fetch_add(from.wrapping_sub(to), Relaxed);
    }

    /// As [`Self::advance`] by each rank in turn. Collective.
    pub(crate) fn advance_in_order(&self, comm: &Comm, etypes: u64) -> Result<u64> {
        let (start, mut through_here, mut total) = (self.settle(comm)?, [0], [0]);
        comm.scan(&[etypes], &mut through_here, Sum)?;
        comm.allreduce(&[etypes], &mut total, Sum)?;
        self.shift(0, total[0]);
        Ok(start.wrapping_add(through_here[0]).wrapping_sub(etypes))
    }

    /// Collective.
    pub(crate) fn free(&self) -> Result<()> {
        self.counter.free()
    }
}
