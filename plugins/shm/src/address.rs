//! What a module publishes.

use rustix::{io::Result, net::SocketAddrUnix, process};
use serde::{Deserialize, Serialize};
use std::num::NonZeroU64;

/// The version of all that two processes share: addresses, hellos, segments and keys.
pub(crate) const LAYOUT_VERSION: u8 = 5;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Address {
    pub(crate) user: u32,
    pub(crate) pid: i32,
    /// Random, so that nobody can take the sockets' names first.
    name: [u8; 12],
    /// The id of the host segment that holds its inbox, if it has one.
    pub(crate) segment: Option<NonZeroU64>,
}

impl weft_sdk::Address for Address {
    const VERSION: u8 = LAYOUT_VERSION;

    fn is_valid(&self) -> bool {
        self.pid > 0
    }
}

impl Address {
    pub(crate) fn fresh() -> std::result::Result<Self, String> {
        let mut name = [0; 12];
        getrandom::fill(&mut name).map_err(|error| format!("cannot get random bytes: {error}"))?;
        let (user, pid) = (process::geteuid().as_raw(), process::getpid().as_raw_pid());
        Ok(Self { user, pid, name, segment: None })
    }

    /// A number that sets this module apart from others.
    pub(crate) fn id(&self) -> NonZeroU64 {
        NonZeroU64::MIN | bytemuck::pod_read_unaligned::<u64>(&self.name[..8])
    }

    /// The abstract name of both its sockets: each type of socket has its own names.
    pub(crate) fn socket(&self) -> Result<SocketAddrUnix> {
        const PREFIX: &[u8] = b"weft-shm-";
        let mut name = [0; PREFIX.len() + 24];
        let digits = self.name.iter().flat_map(|byte| [b'a' + (byte >> 4), b'a' + (byte & 15)]);
        for (slot, byte) in name.iter_mut().zip(PREFIX.iter().copied().chain(digits)) {
            *slot = byte;
        }
        SocketAddrUnix::new_abstract_name(&name)
    }
}
