//! The memory of one object, and the count of its holds.
//!
//! An entry is used again but never deallocated. So a thread that finds one just as it is freed can still try to hold
//! it, and needs no lock.

use std::{
    cell::UnsafeCell,
    mem::MaybeUninit,
    ptr::NonNull,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use super::{
    hold::{Holdable, Ref},
    lock,
};

#[repr(C)]
pub(super) struct Entry<T: 'static> {
    /// Valid while there is a hold.
    content: UnsafeCell<MaybeUninit<T>>,
    holds: AtomicUsize,
    pool: &'static Pool<T>,
}

// SAFETY: the content is shared while it is held, and only its last holder drops it.
unsafe impl<T: Send + Sync> Sync for Entry<T> {}

/// The entries that are empty.
pub(super) struct Pool<T: 'static>(Mutex<Vec<&'static Entry<T>>>);

impl<T: Send + Sync> Pool<T> {
    pub(super) fn new() -> &'static Self {
        Box::leak(Box::new(Self(Mutex::default())))
    }

    /// An entry with one hold, which is the caller's.
    pub(super) fn fill(&'static self, content: T) -> &'static Entry<T> {
        let entry = lock(&self.0).pop().unwrap_or_else(|| {
            let content = UnsafeCell::new(MaybeUninit::uninit());
            Box::leak(Box::new(Entry { content, holds: AtomicUsize::new(0), pool: self }))
        });
        // SAFETY: nothing reads an entry that has no hold, and only this thread has taken it from the pool.
        unsafe { entry.content().write(content) };
        entry.holds.store(1, Ordering::Release);
        entry
    }
}

impl<T: Send + Sync> Entry<T> {
    #[inline(always)]
    pub(super) fn content(&self) -> NonNull<T> {
        NonNull::from(&self.content).cast()
    }

    /// Whatever the entry has now, unless it is empty.
    pub(super) fn hold(&'static self) -> Option<Ref<T>> {
        let one_more = |holds| (holds != 0).then_some(holds + 1);
        self.holds.fetch_update(Ordering::Acquire, Ordering::Relaxed, one_more).ok()?;
        // SAFETY: the hold has just been counted.
        Some(unsafe { Ref::held(self.content(), self) })
    }
}

impl<T: Send + Sync> Holdable for Entry<T> {
    unsafe fn release(&'static self) {
        if self.holds.fetch_sub(1, Ordering::AcqRel) == 1 {
            // SAFETY: that was the last hold, and an entry with none cannot be held.
            unsafe { self.content().drop_in_place() };
            lock(&self.pool.0).push(self);
        }
    }
}
