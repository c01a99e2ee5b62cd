//! The harness of Weft's multi-process tests.
//!
//! Read [`Job`] first. It runs a closure on several ranks, by starting the test's own binary
//! again under `weft run`, once for each [`Setup`]. So `cargo build` must come before
//! `cargo test`.

mod artifacts;
mod job;
mod payload;
mod process;
mod setup;

pub use artifacts::{artifact, compile_c, repository, scratch_dir, weft_command};
pub use job::Job;
pub use payload::{assert_payload, payload};
pub use process::{Outcome, run_command};
pub use setup::{Setup, repeats, scaled, skip};
