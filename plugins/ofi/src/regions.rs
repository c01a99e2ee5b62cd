//! The host's registered memory, and the keys by which peers read it. The provider caches
//! registrations itself.

use crate::fabric::{Local, Nic, Registration, Remote};
use bytemuck::{Pod, Zeroable};
use slab::Slab;
use std::ptr::{NonNull, null_mut};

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

/// By handle, the registration for reading into, and the one for peers. A provider may need neither.
#[derive(Default)]
pub(crate) struct Regions(Slab<[Option<Registration>; 2]>);

impl Regions {
    /// Gives a handle and, with `for_peers`, a key that admits something.
    ///
    /// # Safety
    /// The memory must stay mapped until `deregister`.
    pub(crate) unsafe fn register(
        &mut self,
        nic: &mut Nic,
        memory: NonNull<[u8]>,
        for_reading: bool,
        for_peers: bool,
    ) -> Result<(usize, Key), String> {
        let wanted = [for_reading && nic.needs_local_registration(), for_peers];
        let [local, remote] = [0, 1].map(|kind| {
            // SAFETY: the caller vouches for the memory.
            wanted[kind].then(|| unsafe { nic.register(memory, kind == 1) }).transpose()
        });
        let (local, remote) = (local?, remote?);
        let key = remote.as_ref().map_or(Key::zeroed(), |it| Key {
            start: (memory.addr().get() as u64).to_le(),
            len: (memory.len() as u64).to_le(),
            address: it.remote.address.to_le(),
            key: it.remote.key.to_le(),
        });
        Ok((self.0.insert([local, remote]), key))
    }

    pub(crate) fn deregister(&mut self, handle: usize) {
        self.0.try_remove(handle);
    }

    /// Ends every registration. The handles stay taken.
    pub(crate) fn deregister_all(&mut self) {
        self.0.iter_mut().for_each(|(_, both)| *both = [None, None]);
    }

    /// A part of the region `handle`, to read into.
    pub(crate) fn local(&self, handle: usize, data: *mut u8, len: usize) -> Option<Local> {
        let descriptor = self.0.get(handle)?[0].as_ref().map_or(null_mut(), |it| it.descriptor);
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
