//! Holds, which keep an object alive after its handle is freed.
//!
//! A program may free an object that a call is using: from another thread, or from a callback.

use std::{
    cell::{Cell, RefCell},
    ops::Deref,
    ptr::NonNull,
};

/// What counts the holds on an object.
pub(super) trait Holdable: Sync {
    /// # Safety
    /// The caller gives up a hold that it has.
    unsafe fn release(&'static self);
}

struct Hold(&'static dyn Holdable);

impl Drop for Hold {
    fn drop(&mut self) {
        // SAFETY: `Ref::held` took this hold over, and it is given up once.
        unsafe { self.0.release() }
    }
}

/// An object, or a part of one, which lives at least as long as this does.
pub(crate) struct Ref<T> {
    value: NonNull<T>,
    /// A predefined object needs none.
    hold: Option<Hold>,
}

// SAFETY: it lends only `&T`, and a registry's objects may be dropped on any thread.
unsafe impl<T: Sync> Send for Ref<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Ref<T> {}

impl<T> Ref<T> {
    #[inline(always)]
    pub(crate) fn permanent(value: &'static T) -> Self {
        Self { value: value.into(), hold: None }
    }

    /// # Safety
    /// The caller hands over a hold on `owner`, and `value` is valid while `owner` has one.
    pub(super) unsafe fn held(value: NonNull<T>, owner: &'static dyn Holdable) -> Self {
        Self { value, hold: Some(Hold(owner)) }
    }

    /// Narrows it to a part of the object.
    #[inline(always)]
    pub(crate) fn map<U>(self, part: impl FnOnce(&T) -> &U) -> Ref<U> {
        Ref { value: part(&self).into(), hold: self.hold }
    }

    /// Narrows it to a part that the object may lack.
    #[inline(always)]
    pub(crate) fn try_map<U, E>(self, part: impl FnOnce(&T) -> Result<&U, E>) -> Result<Ref<U>, E> {
        Ok(Ref { value: part(&self)?.into(), hold: self.hold })
    }
}

impl<T> Deref for Ref<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the object is held or permanent.
        unsafe { self.value.as_ref() }
    }
}

/// The holds of a call that uses any number of objects. The first two need no allocation.
#[derive(Default)]
pub(crate) struct Holds {
    latest: [Cell<Option<Hold>>; 2],
    earlier: RefCell<Vec<Hold>>,
}

impl Holds {
    #[inline(always)]
    pub(crate) fn keep<T>(&self, object: Ref<T>) -> &T {
        if let Some(hold) = object.hold {
            self.add(hold);
        }
        // SAFETY: the object is permanent, or held until `self` is dropped.
        unsafe { object.value.as_ref() }
    }

    fn add(&self, hold: Hold) {
        let [last, before] = &self.latest;
        self.earlier.borrow_mut().extend(before.replace(last.replace(Some(hold))));
    }
}
