//! Registered memory. Registering pins nothing: it only records what a peer may touch.

use bytemuck::{Pod, Zeroable};

const NOT_IN_HEAP: u64 = u64::MAX;

/// Where bytes are in a process, and in its heap if they are there.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Place {
    pub(crate) address: u64,
    heap_offset: u64,
}

impl Place {
    pub(crate) fn new(data: *const u8, heap_offset: Option<u64>) -> Self {
        Self { address: data as u64, heap_offset: heap_offset.unwrap_or(NOT_IN_HEAP) }
    }

    pub(crate) fn heap_offset(self) -> Option<u64> {
        (self.heap_offset != NOT_IN_HEAP).then_some(self.heap_offset)
    }

    pub(crate) fn after(self, bytes: u64) -> Self {
        Self {
            address: self.address.saturating_add(bytes),
            heap_offset: self.heap_offset.saturating_add(bytes),
        }
    }
}

/// A region, as both its owner and the peer know it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Key {
    pub(crate) handle: u64,
    pub(crate) start: Place,
    pub(crate) len: u64,
    pub(crate) access: u32,
    /// The rank that may use it.
    pub(crate) peer: u32,
}

impl Key {
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        bytemuck::try_pod_read_unaligned(bytes).ok()
    }

    /// The place of a range, if it lies in the region and the region allows `access`.
    pub(crate) fn locate(&self, access: u32, address: u64, len: u64) -> Option<Place> {
        let skipped = address.checked_sub(self.start.address)?;
        let allowed = self.access & access != 0 && skipped.checked_add(len)? <= self.len;
        allowed.then(|| self.start.after(skipped))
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
