//! What the `weft` command, the MPI library and Weft's own tests need. It is not part of the
//! stable interface.
#![doc(hidden)]

// Starting a job.
#[cfg(fuzzing)]
pub use crate::process::fuzz as fuzz_bootstrap;
pub use crate::process::{AddressRecord, Directory, Event, Launcher, Placement, PmiLine};
pub use crate::process::{Rating, Ratings, RecordTable};

// Spawning one.
pub use crate::connection::{ParentLine, Verdict};
pub use crate::process::{FoundProgram, Seat, SpawnChannel, SpawnOrders, Spawned};
pub use crate::process::{is_host_name, is_runnable};

// Loading and configuration.
pub use crate::loader::{Component, Fault, Loaded, Plugin, Selection, Settings, load, survey};

// Opened transports.
pub use crate::transport::{
    Module, Transports, longest_eager, open, open_component, suspect_settings, tag_matcher,
};

// A running job.
pub use crate::api::routes::{RouteGroup, Routes, name_ranks};
pub use crate::clock::set_clock;
pub use crate::collective::Algorithms;
pub use crate::inspect::{Answer, InspectAddress};
pub use crate::process::abort_status;
#[cfg(fuzzing)]
pub use crate::wire::fuzz as fuzz_frame;

// Writing results.
pub use crate::report::{check_writable, escape_html};
