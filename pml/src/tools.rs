//! What the `weft` command and Weft's own tests need. It is not part of the stable interface.
#![doc(hidden)]

// Starting a job.
#[cfg(fuzzing)]
pub use crate::bootstrap::fuzz as fuzz_bootstrap;
pub use crate::bootstrap::{Card, Directory, Event, Launcher, Placement, PmiLine};

// Loading and configuration.

// Opened transports.

// A running job.
