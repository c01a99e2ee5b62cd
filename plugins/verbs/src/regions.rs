//! Registrations for zero copy.

use crate::card::{Device, Registration};
use bytemuck::{Pod, Zeroable};
use std::{io, ptr::NonNull, sync::Arc};
use weft_sdk::{Region, RegistrationCache};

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
    pub(crate) cache: RegistrationCache<Registration>,
    pub(crate) registrations: u64,
}

impl Regions {
    pub(crate) fn new(device: &Arc<Device>, module: u64, budget: usize) -> Self {
        Self {
            device: device.clone(),
            module,
            cache: RegistrationCache::new(budget),
            registrations: 0,
        }
    }

    /// # Safety
    /// As for [`Registration::new`], until the cache releases it.
    pub(crate) unsafe fn register(
        &mut self,
        access: u32,
        memory: NonNull<[u8]>,
        region: &mut Region,
    ) -> io::Result<()> {
        let (start, len) = (memory.addr().get(), memory.len());
        let handle = self.cache.acquire(start..start + len, access, |access| {
            // SAFETY: the caller vouches for the memory. While the registration is only cached,
            // no peer asks for it.
            unsafe { Registration::new(&self.device, memory, access) }
                .inspect(|_| self.registrations += 1)
        })?;
        let key = Key {
            module: self.module.to_le(),
            start: (start as u64).to_le(),
            len: (len as u64).to_le(),
            remote_key: self.cache.get(handle).map_or(0, |it| it.remote_key).to_le(),
        };
        region.set(handle as u64, bytemuck::bytes_of(&key));
        Ok(())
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
