//! Registrations for zero copy.
//!
//! A user's buffer is registered for one transfer and never cached, so no registration outlives
//! its mapping, and a peer's key covers just the bytes being transferred.

use crate::card::{Device, Registration};
use bytemuck::{Pod, Zeroable};
use slab::Slab;
use std::{io, ptr::NonNull, sync::Arc};
use weft_abi::Region;

/// What a peer needs to reach a region. Little-endian.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct Key {
    module: u64,
    start: u64,
    len: u64,
    remote_key: u32,
}

impl Key {
    /// The card's key in `bytes`, if `module` made it and it covers the range. Anything else
    /// would break the queue pair.
    pub(crate) fn admit(bytes: &[u8], module: u64, address: u64, len: usize) -> Option<u32> {
        let key: Self = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        let end = address.checked_sub(u64::from_le(key.start))?.checked_add(len as u64)?;
        (u64::from_le(key.module) == module && end <= u64::from_le(key.len))
            .then_some(u32::from_le(key.remote_key))
    }
}

pub(crate) struct Regions {
    device: Arc<Device>,
    module: u64,
    /// By handle.
    entries: Slab<Registration>,
    pub(crate) registrations: u64,
}

impl Regions {
    pub(crate) fn new(device: &Arc<Device>, module: u64) -> Self {
        Self { device: device.clone(), module, entries: Slab::new(), registrations: 0 }
    }

    /// # Safety
    /// As for [`Registration::new`], until `deregister`.
    pub(crate) unsafe fn register(
        &mut self,
        access: u32,
        memory: NonNull<[u8]>,
        region: &mut Region,
    ) -> io::Result<()> {
        // SAFETY: the caller vouches for the memory.
        let registration = unsafe { Registration::new(&self.device, memory, access) }?;
        self.registrations += 1;
        region.key_len = size_of::<Key>();
        region.key[..size_of::<Key>()].copy_from_slice(bytemuck::bytes_of(&Key {
            module: self.module.to_le(),
            start: (memory.addr().get() as u64).to_le(),
            len: (memory.len() as u64).to_le(),
            remote_key: registration.remote_key.to_le(),
        }));
        region.handle = self.entries.insert(registration) as u64;
        Ok(())
    }

    pub(crate) fn deregister(&mut self, handle: u64) {
        self.entries.try_remove(handle as usize);
    }

    pub(crate) fn local_key(&self, handle: u64) -> Option<u32> {
        Some(self.entries.get(handle as usize)?.local_key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_serves_only_its_own_module_and_range() {
        let key = Key {
            module: 5u64.to_le(),
            start: 100u64.to_le(),
            len: 50u64.to_le(),
            remote_key: 9u32.to_le(),
        };
        let admit =
            |module, address, len| Key::admit(bytemuck::bytes_of(&key), module, address, len);
        assert_eq!(admit(5, 100, 50), Some(9));
        assert_eq!(
            [admit(6, 100, 50), admit(5, 99, 1), admit(5, 101, 50), admit(5, u64::MAX, usize::MAX)],
            [None; 4]
        );
    }
}
