//! The harness of Weft's multi-process tests.
//!
//! Read [`Job`] first. It runs a closure on several ranks, by starting the test's own binary
//! again under `weft run`, once for each [`Setup`]. So `cargo build` must come before
//! `cargo test`.

mod artifacts;
mod cluster;
mod flag;
mod job;
pub mod loggp;
mod payload;
mod process;
pub mod program;
mod setup;
pub mod simulation;
pub mod traffic;

pub use artifacts::{artifact, compile_c, repository, scratch_dir, weft_command};
pub use cluster::Cluster;
pub use flag::Flag;
pub use job::Job;
pub use payload::{assert_payload, payload};
pub use process::{Outcome, run_command};
pub use setup::{Setup, repeats, scaled, skip};
