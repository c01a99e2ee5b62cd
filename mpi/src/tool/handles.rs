//! The handles of `MPI_T`, which are as wide as pointers in every ABI.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::error::{Error, Result};

/// Above every predefined handle. None is used twice, so a stale one is always known.
static NEXT: AtomicUsize = AtomicUsize::new(0x1000);

/// The live objects of one kind.
pub(super) struct Handles<T> {
    objects: BTreeMap<usize, T>,
    /// The error of a bad handle.
    class: i32,
}

impl<T> Handles<T> {
    pub(super) const fn new(class: i32) -> Self {
        Self { objects: BTreeMap::new(), class }
    }

    pub(super) fn insert(&mut self, object: T) -> usize {
        let handle = NEXT.fetch_add(1, Relaxed);
        self.objects.insert(handle, object);
        handle
    }

    pub(super) fn get(&mut self, handle: usize) -> Result<&mut T> {
        let class = self.class;
        self.objects.get_mut(&handle).ok_or_else(|| Error::new(class, "the handle is not valid"))
    }

    pub(super) fn remove(&mut self, handle: usize) -> Result<()> {
        self.get(handle)?;
        self.objects.remove(&handle);
        Ok(())
    }

    pub(super) fn all(&mut self) -> impl Iterator<Item = &mut T> {
        self.objects.values_mut()
    }

    pub(super) fn clear(&mut self) {
        self.objects.clear();
    }
}
