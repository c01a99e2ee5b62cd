//! A number that any rank of a communicator can add to.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use weft_pml::Comm;

use crate::{Result, error::fail};

pub(crate) struct Counter(Option<AtomicU64>);

impl Counter {
    pub(crate) fn new(comm: &Comm) -> Result<Self> {
        Ok(Self((comm.size() == 1).then(AtomicU64::default)))
    }

    pub(crate) fn fetch_add(&self, amount: u64) -> Result<u64> {
        let Some(value) = &self.0 else { fail!(Unsupported, "a shared pointer needs a window") };
        Ok(value.fetch_add(amount, Relaxed))
    }

    pub(crate) fn free(&self) -> Result<()> {
        Ok(())
    }
}
