//! A lock that costs a program with one thread nothing.
//!
//! It starts out biased to the thread that made it, which enters with plain loads and stores. Any
//! other thread takes the mutex, clears the owner, has the kernel fence every thread, and then sees
//! for certain whether the owner is inside. A thread of the program's ends the bias so, for good.
//! The service thread only borrows the lock, and puts the owner back. Where the kernel has no
//! `membarrier`, the lock is a mutex from the start.

use super::sync::{
    AtomicBool, AtomicU32, AtomicUsize, Mutex, MutexGuard, fence_every_thread, light_fence,
    prepare_to_fence, this_thread, yield_now,
};
use std::{
    cell::UnsafeCell,
    marker::PhantomData,
    ops::{Deref, DerefMut},
    sync::{
        PoisonError, TryLockError,
        atomic::Ordering::{Acquire, Relaxed, Release, SeqCst},
    },
};

const NO_OWNER: usize = 0;

pub(crate) struct BiasedLock<T> {
    /// It changes only under the mutex.
    owner: AtomicUsize,
    owner_is_inside: AtomicBool,
    contenders: AtomicU32,
    mutex: Mutex<()>,
    /// The holder of the mutex keeps its guard here, so that ours is two words.
    holder: UnsafeCell<Option<Holder>>,
    value: UnsafeCell<T>,
}

struct Holder {
    _guard: MutexGuard<'static, ()>,
    /// The owner to put back.
    lender: usize,
}

// SAFETY: one thread at a time reaches the value, and the mutex's guard never leaves its thread.
unsafe impl<T: Send> Sync for BiasedLock<T> {}
// SAFETY: a lock that can be moved is not held, so it contains no guard.
unsafe impl<T: Send> Send for BiasedLock<T> {}

pub(crate) struct Guard<'a, T> {
    lock: &'a BiasedLock<T>,
    has_mutex: bool,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl<T> BiasedLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            owner: AtomicUsize::new(if prepare_to_fence() { this_thread() } else { NO_OWNER }),
            owner_is_inside: AtomicBool::new(false),
            contenders: AtomicU32::new(0),
            mutex: Mutex::new(()),
            holder: UnsafeCell::new(None),
            value: UnsafeCell::new(value),
        }
    }

    /// The caller must not hold the lock already: that is why no callback runs under it.
    #[inline(always)]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        self.lock_as_owner().unwrap_or_else(|| self.guard(self.lock_through_mutex()))
    }

    /// As `lock`, if it is biased to this thread.
    #[inline(always)]
    pub(crate) fn lock_as_owner(&self) -> Option<Guard<'_, T>> {
        let me = this_thread();
        if self.owner.load(Relaxed) != me {
            return None;
        }
        debug_assert!(!self.owner_is_inside.load(Relaxed));
        self.owner_is_inside.store(true, Relaxed);
        let guard = self.guard(false);
        light_fence();
        (self.owner.load(Acquire) == me).then_some(guard)
    }

    /// Takes the lock if no one has it, and leaves the owner its bias.
    pub(crate) fn borrow(&self) -> Option<Guard<'_, T>> {
        let guard = self.try_mutex()?;
        let owner = self.owner.load(Relaxed);
        if owner != NO_OWNER {
            // Looking first spares a busy owner the fence.
            if self.owner_is_inside.load(Relaxed) {
                return None;
            }
            self.owner.store(NO_OWNER, SeqCst);
            if fence_every_thread().is_err() || self.owner_is_inside.load(Acquire) {
                self.owner.store(owner, Release);
                return None;
            }
        }
        self.keep(guard, owner);
        Some(self.guard(true))
    }

    /// Whether a thread waits for the lock. One that polls lets it in.
    pub(crate) fn is_wanted(&self) -> bool {
        self.contenders.load(Relaxed) != 0
    }

    #[inline(always)]
    fn guard(&self, has_mutex: bool) -> Guard<'_, T> {
        Guard { lock: self, has_mutex, _stays_on_its_thread: PhantomData }
    }

    fn try_mutex(&self) -> Option<MutexGuard<'_, ()>> {
        match self.mutex.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(error)) => Some(error.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Says whether the caller keeps the mutex.
    #[cold]
    fn lock_through_mutex(&self) -> bool {
        let guard = self.try_mutex().unwrap_or_else(|| {
            self.contenders.fetch_add(1, Relaxed);
            let guard = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
            self.contenders.fetch_sub(1, Relaxed);
            guard
        });
        match self.owner.load(Relaxed) {
            NO_OWNER => {}
            // The owner has collided with a loan. The mutex shows the next comer that it is inside.
            owner if owner == this_thread() => {
                self.owner_is_inside.store(true, Relaxed);
                return false;
            }
            owner => self.revoke_bias(owner),
        }
        self.keep(guard, NO_OWNER);
        true
    }

    /// The caller holds the mutex.
    fn revoke_bias(&self, owner: usize) {
        self.owner.store(NO_OWNER, SeqCst);
        if let Err(error) = fence_every_thread() {
            // The owner may be inside unseen, so the next thread to come must try again.
            self.owner.store(owner, Release);
            panic!(
                "a second thread cannot call Weft where both membarrier and sched_setaffinity \
                 are forbidden: {error}"
            );
        }
        while self.owner_is_inside.load(Acquire) {
            yield_now();
        }
    }

    fn keep(&self, guard: MutexGuard<'_, ()>, lender: usize) {
        // SAFETY: we hold the mutex, so the cell is ours; our guard takes this one out again
        // before the borrow of the lock ends.
        unsafe {
            let _guard = std::mem::transmute::<MutexGuard<'_, ()>, MutexGuard<'static, ()>>(guard);
            *self.holder.get() = Some(Holder { _guard, lender });
        }
    }

    #[cold]
    fn unlock_mutex(&self) {
        // SAFETY: we hold the mutex until the holder, which has left the cell by then, is dropped.
        let holder = unsafe { (*self.holder.get()).take() };
        if let Some(Holder { lender, .. }) =
            holder.as_ref().filter(|holder| holder.lender != NO_OWNER)
        {
            self.owner.store(*lender, Release);
        }
    }
}

impl<T> Guard<'_, T> {
    /// Whether other threads use the lock too.
    #[inline(always)]
    pub(crate) fn is_shared(&self) -> bool {
        self.has_mutex
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.has_mutex {
            self.lock.unlock_mutex();
        } else {
            self.lock.owner_is_inside.store(false, Release);
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard is the only way to the value.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard is the only way to the value.
        unsafe { &mut *self.lock.value.get() }
    }
}
