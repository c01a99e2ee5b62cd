//! The host's registered memory, and the keys by which peers read it.

use crate::fabric::{Local, Nic, Registration, Remote};
use bytemuck::{Pod, Zeroable};
use std::ptr::{NonNull, null_mut};
use weft_sdk::{RegistrationCache, raw::ACCESS_REMOTE_READ};

/// What a peer needs to read a region. Little-endian.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct Key {
    /// The region in its owner's process.
    start: u64,
    len: u64,
    /// The same, for the provider.
    address: u64,
    key: u64,
}

impl Key {
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        bytemuck::try_pod_read_unaligned(bytes).ok()
    }

    pub(crate) fn start(&self) -> u64 {
        u64::from_le(self.start)
    }

    /// The provider's name for `len` bytes at `address`, if they lie in the region.
    pub(crate) fn admit(&self, address: u64, len: usize) -> Option<Remote> {
        let offset = address.checked_sub(self.start())?;
        let remote = Remote {
            address: u64::from_le(self.address).checked_add(offset)?,
            key: u64::from_le(self.key),
        };
        (offset.checked_add(len as u64)? <= u64::from_le(self.len)).then_some(remote)
    }
}

/// A registration and where it starts. A provider may need none for this process's own operations.
type Pinned = Option<(usize, Registration)>;

pub(crate) struct Regions(RegistrationCache<Pinned>);

impl Regions {
    /// Up to `budget` bytes stay registered between transfers.
    pub(crate) fn new(budget: usize) -> Self {
        Self(RegistrationCache::new(budget))
    }

    /// Gives a handle and, with `ACCESS_REMOTE_READ`, a key that admits something.
    ///
    /// # Safety
    /// The memory must stay mapped until `deregister`.
    pub(crate) unsafe fn register(
        &mut self,
        nic: &mut Nic,
        memory: NonNull<[u8]>,
        access: u32,
        count: &mut u64,
    ) -> Result<(usize, Key), String> {
        let (start, for_peers) = (memory.addr().get(), access & ACCESS_REMOTE_READ != 0);
        let handle = self.0.acquire(start..start + memory.len(), access, |access| {
            if !for_peers && !nic.needs_local_registration() {
                return Ok(None);
            }
            *count += 1;
            // SAFETY: the caller vouches for the memory. While it is only cached, nothing uses it.
            unsafe { nic.register(memory, access) }.map(|it| Some((start, it)))
        })?;
        let pinned = self.0.get(handle).and_then(Option::as_ref).filter(|_| for_peers);
        let key = pinned.map_or(Key::zeroed(), |(first, it)| Key {
            start: (start as u64).to_le(),
            len: (memory.len() as u64).to_le(),
            address: (it.remote.address + (start - first) as u64).to_le(),
            key: it.remote.key.to_le(),
        });
        Ok((handle, key))
    }

    pub(crate) fn deregister(&mut self, handle: usize) {
        self.0.release(handle);
    }

    /// Unpins what the program has unmapped.
    pub(crate) fn tidy(&mut self) {
        self.0.tidy();
    }

    /// A part of the region `handle`, to read into.
    pub(crate) fn local(&self, handle: usize, data: *mut u8, len: usize) -> Option<Local> {
        let descriptor = self.0.get(handle)?.as_ref().map_or(null_mut(), |it| it.1.descriptor);
        Some(Local { data, len, descriptor })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_admits_only_its_own_range_and_counts_from_the_providers_address() {
        let [start, len, address, key] = [100u64, 50, 0, 9].map(u64::to_le);
        let admit = |at, wanted| {
            Key { start, len, address, key }.admit(at, wanted).map(|it| (it.address, it.key))
        };
        assert_eq!(admit(110, 40), Some((10, 9)));
        assert_eq!([admit(99, 1), admit(101, 50), admit(u64::MAX, usize::MAX)], [None; 3]);
    }
}
