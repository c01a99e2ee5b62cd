//! The bootstrap.
