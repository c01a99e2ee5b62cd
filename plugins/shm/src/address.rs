//! What a module publishes.

use bytemuck::{Pod, Zeroable};
use rustix::{io::Result, net::SocketAddrUnix, process};

/// The version of all that two processes share: addresses, hellos, segments and keys.
pub(crate) const LAYOUT_VERSION: u32 = 3;

/// It is only used on the host that made it, so it is in that host's byte order.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Address {
    version: u32,
    pub(crate) user: u32,
    pub(crate) pid: i32,
    /// Random, so that nobody can take the sockets' names first.
    name: [u8; 12],
}

impl Address {
    pub(crate) fn fresh() -> std::result::Result<Self, String> {
        let mut name = [0; 12];
        getrandom::fill(&mut name).map_err(|error| format!("cannot get random bytes: {error}"))?;
        let (user, pid) = (process::geteuid().as_raw(), process::getpid().as_raw_pid());
        Ok(Self { version: LAYOUT_VERSION, user, pid, name })
    }

    pub(crate) fn parse(bytes: &[u8]) -> std::result::Result<Self, String> {
        let version = bytes.first_chunk().map(|version| u32::from_ne_bytes(*version));
        if let Some(version) = version.filter(|&version| version != LAYOUT_VERSION) {
            return Err(format!("its shm layout is version {version}, ours is {LAYOUT_VERSION}"));
        }
        bytemuck::try_pod_read_unaligned(bytes)
            .ok()
            .filter(|address: &Self| address.pid > 0)
            .ok_or_else(|| "its shm address is malformed".to_owned())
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
