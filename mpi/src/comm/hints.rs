//! The standard's hints for a communicator. They are kept only to be returned: matching takes constant time whatever
//! a program promises.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::{abi::InfoHandle, argument::Out, error::Result, info};

const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

/// Which of the assertions the program has made.
#[derive(Default)]
pub(super) struct Hints([AtomicBool; ASSERTIONS.len()]);

impl Hints {
    pub(super) fn new(given: InfoHandle) -> Result<Self> {
        let hints = Self::default();
        hints.update(given).map(|()| hints)
    }

    /// Changes those that `given` has a truth value for.
    pub(super) fn update(&self, given: InfoHandle) -> Result<()> {
        for (key, made) in ASSERTIONS.into_iter().zip(&self.0) {
            info::truth(given, key)?.into_iter().for_each(|is_made| made.store(is_made, Relaxed));
        }
        Ok(())
    }

    pub(super) fn give(&self, out: Out<InfoHandle>) -> Result<()> {
        let values = self.0.iter().map(|made| if made.load(Relaxed) { "true" } else { "false" });
        info::give(ASSERTIONS.into_iter().zip(values).chain([info::MEMORY_KINDS]), out)
    }
}
