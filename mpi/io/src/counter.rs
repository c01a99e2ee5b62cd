//! A number that any rank of a communicator can add to.

use std::sync::Mutex;

use weft_pml::{Comm, Lock, Rank, Window};

use crate::{Result, error::fail, lock};

const HOME: Rank = Rank(0);

/// A process may hold one lock on a part of a window, so its threads take turns.
pub(crate) struct Counter(Mutex<Option<Window<u64>>>);

impl Counter {
    /// Collective.
    pub(crate) fn new(comm: &Comm) -> Result<Self> {
        Ok(Self(Mutex::new(Some(Window::allocate(comm, usize::from(comm.rank() == HOME))?))))
    }

    pub(crate) fn fetch_add(&self, amount: u64) -> Result<u64> {
        let window = lock(&self.0);
        let Some(window) = &*window else { fail!(Unsupported, "the file has been closed") };
        let epoch = window.lock(HOME, Lock::Shared)?;
        let before = epoch.fetch_add(0, amount)?;
        epoch.unlock()?;
        Ok(before)
    }

    /// Collective.
    pub(crate) fn free(&self) -> Result<()> {
        Ok(lock(&self.0).take().map_or(Ok(()), Window::free)?)
    }
}
