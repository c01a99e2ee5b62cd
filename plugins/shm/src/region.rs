//! Registered memory. Registering pins nothing: it only records what a peer may touch.

use bytemuck::{Pod, Zeroable};
use slab::Slab;
use std::ptr::NonNull;

/// A region, as both its owner and the peer know it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Key {
    handle: u64,
    start: u64,
    len: u64,
    access: u32,
    /// The rank that may use it.
    peer: u32,
}

impl Key {
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        bytemuck::try_pod_read_unaligned(bytes).ok()
    }

    pub(crate) fn handle(&self) -> u64 {
        self.handle
    }

    /// Whether a range lies in the region, and the region allows `rank` this `access`.
    pub(crate) fn admits(&self, rank: u32, access: u32, address: u64, len: u64) -> bool {
        let end = address.checked_sub(self.start).and_then(|skipped| skipped.checked_add(len));
        end.is_some_and(|end| end <= self.len) && self.peer == rank && self.access & access != 0
    }
}

/// This process's regions. A handle's low half is an index. Its high half is a serial number, so
/// that a stale handle does not name the next region at that index.
#[derive(Default)]
pub(crate) struct Regions {
    keys: Slab<Key>,
    serial: u32,
}

impl Regions {
    pub(crate) fn insert(&mut self, peer: u32, access: u32, memory: NonNull<[u8]>) -> Key {
        let slot = self.keys.vacant_entry();
        self.serial = self.serial.wrapping_add(1);
        let handle = u64::from(self.serial) << 32 | slot.key() as u64;
        let (start, len) = (memory.cast::<u8>().as_ptr() as u64, memory.len() as u64);
        *slot.insert(Key { handle, start, len, access, peer })
    }

    pub(crate) fn get(&self, handle: u64) -> Option<&Key> {
        self.keys.get(handle as u32 as usize).filter(|key| key.handle == handle)
    }

    pub(crate) fn remove(&mut self, handle: u64) {
        if self.get(handle).is_some() {
            self.keys.remove(handle as u32 as usize);
        }
    }
}
