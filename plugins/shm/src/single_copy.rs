//! Copies through the kernel, counts the bytes, and logs once per peer if that is forbidden.

use crate::{endpoints::Endpoints, process::Direction};
use weft_sdk::Host;

pub(crate) struct SingleCopy {
    host: Host,
    bytes: u64,
}

impl SingleCopy {
    pub(crate) fn new(host: Host) -> Self {
        Self { host, bytes: 0 }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Returns whether all was copied.
    ///
    /// # Safety
    /// `local` must be valid for `len` bytes, for writing if the peer is read.
    pub(crate) unsafe fn copy(
        &mut self,
        endpoints: &mut Endpoints,
        peer: u32,
        direction: Direction,
        local: *mut u8,
        remote: u64,
        len: usize,
    ) -> bool {
        let Some(endpoint) = endpoints.get_mut(peer) else { return false };
        let process = endpoint.process_mut();
        let was_forbidden = process.forbids_copy();
        // SAFETY: the caller vouches for the local range.
        let copied = unsafe { process.copy(direction, local, remote, len) };
        if copied {
            self.bytes += len as u64;
        } else if process.forbids_copy() && !was_forbidden {
            let note =
                format_args!("the kernel forbids single copy with rank {peer}; copying twice");
            self.host.log(weft_sdk::Level::Info, note);
        }
        copied
    }
}
