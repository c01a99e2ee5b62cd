//! Registered memory. Registering pins nothing: it only records what a peer may touch.

use bytemuck::{Pod, Zeroable};

/// A region, as both its owner and the peer know it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Key {
    pub(crate) handle: u64,
    pub(crate) start: u64,
    pub(crate) len: u64,
    pub(crate) access: u32,
    /// The rank that may use it.
    pub(crate) peer: u32,
}

impl Key {
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        bytemuck::try_pod_read_unaligned(bytes).ok()
    }

    /// Whether a range lies in the region, and the region allows `access`.
    pub(crate) fn admits(&self, access: u32, address: u64, len: u64) -> bool {
        let end = address.checked_sub(self.start).and_then(|skipped| skipped.checked_add(len));
        self.access & access != 0 && end.is_some_and(|end| end <= self.len)
    }
}

/// This process's regions. A handle is an index, below a count of that index's uses.
#[derive(Default)]
pub(crate) struct Regions {
    keys: Vec<Key>,
    free: Vec<u32>,
}

impl Regions {
    /// Records a region, and returns its key with the handle filled in.
    pub(crate) fn insert(&mut self, key: Key) -> Key {
        let index = self.free.pop().unwrap_or_else(|| {
            let index = self.keys.len() as u32;
            self.keys.push(Key { handle: index.into(), ..Key::zeroed() });
            index
        });
        let slot = &mut self.keys[index as usize];
        *slot = Key { handle: slot.handle, ..key };
        *slot
    }

    pub(crate) fn get(&self, handle: u64) -> Option<&Key> {
        self.keys.get(handle as u32 as usize).filter(|key| key.handle == handle)
    }

    pub(crate) fn remove(&mut self, handle: u64) {
        if self.get(handle).is_some() {
            let index = handle as u32;
            self.keys[index as usize] =
                Key { handle: handle.wrapping_add(1 << 32), ..Key::zeroed() };
            self.free.push(index);
        }
    }
}
