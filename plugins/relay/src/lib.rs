//! Weft's relay transport: tcp's encrypted connections, each through a gateway.
//!
//! Read `network` first. It gets its sockets from the `agent`, a thread that runs an `errand` at
//! the `gateways` for each, so that a rank can be called while it computes. From there on, the
//! handshake is the SDK's and the module is tcp's.

// It claims `FEATURE_INTEGER_ONLY`.
#![deny(clippy::float_arithmetic)]

mod agent;
mod component;
mod errand;
mod gateways;
mod mailbox;
mod meeting;
mod network;

weft_sdk::export!(component::Relay);
