//! The gateway that `weft relay serve` runs, and the way to talk to it.
//!
//! Read [`Request`] first, then [`Server`]. A [`Client`] connects, proves that it holds the
//! gateway's [`Key`] and an [`Identity`], and makes one request. Once two requests fit together,
//! the gateway copies bytes between their connections, and looks at none of them. It never dials.

mod client;
mod handshake;
mod key;
mod message;
mod server;

pub use client::Client;
pub use handshake::Identity;
pub use key::Key;
pub use message::{Name, Notice, Request};
pub use server::Server;

/// The parsers of foreign bytes.
#[cfg(fuzzing)]
pub mod fuzz {
    pub use crate::{handshake::fuzz as admission, key::fuzz as key, message::fuzz as messages};
}
