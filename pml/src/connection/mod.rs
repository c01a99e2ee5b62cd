//! Communicators between groups that share none: through a port, a socket, a launch or a bridge.
//!
//! Two leaders first get a [`Bridge`] to each other: messages on a communicator, or else an
//! encrypted `line` that is made through a `port`. Over that they hold a `meeting`, in which each
//! member learns the other group's addresses and a secret for this connection alone. The links
//! between members are then made on first use, as within a job.

mod api;
mod bridge;
mod caller;
mod keepers;
mod line;
mod meeting;
mod name;
mod port;

pub use keepers::{ParentLine, Verdict};
pub use port::Port;

use crate::{Error, ErrorKind, Result};
use bridge::Bridge;
use hmac::{Hmac, KeyInit, Mac};
use weft_abi::raw::SECRET_LEN;

type Secret = [u8; SECRET_LEN];

fn random() -> Result<Secret> {
    let mut bytes = Secret::default();
    getrandom::fill(&mut bytes).map_err(|error| {
        Error::new(ErrorKind::Other, format_args!("cannot get random bytes: {error}"))
    })?;
    Ok(bytes)
}

/// A secret for one `purpose`, which gives away neither `secret` nor any other that is made of it.
fn derive(secret: &Secret, purpose: &str, nonce: &[u8]) -> Secret {
    let hash = Hmac::<sha2::Sha256>::new_from_slice(secret).expect("HMAC takes any key");
    hash.chain_update(purpose).chain_update([0]).chain_update(nonce).finalize().into_bytes().into()
}

fn port_error(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Port, message)
}
