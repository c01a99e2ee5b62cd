//! A lock that costs a job with one thread nothing.
//!
//! It starts out biased to the thread that made it, which enters with plain loads and stores.
//! The first other thread to come ends the bias for good: it clears the owner, has the kernel
//! fence every thread of the process, and waits until the owner is outside. From then on it is
//! a mutex. Where the kernel has no `membarrier`, it is one from the start.

use rustix::{
    io::Errno,
    thread::{
        CpuSet, MembarrierCommand, membarrier, membarrier_query, sched_getaffinity,
        sched_setaffinity,
    },
};
use std::{
    cell::UnsafeCell,
    ops::{Deref, DerefMut},
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::*, compiler_fence},
    },
};

const NO_OWNER: usize = 0;

pub(super) struct BiasedLock<T> {
    owner: AtomicUsize,
    owner_is_inside: AtomicBool,
    contenders: AtomicU32,
    mutex: Mutex<()>,
    /// The holder of the mutex keeps its guard here, so that ours is two words.
    mutex_guard: UnsafeCell<Option<MutexGuard<'static, ()>>>,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time reaches the value, and the mutex's guard never leaves its thread.
unsafe impl<T: Send> Sync for BiasedLock<T> {}
// SAFETY: a lock that can be moved is not held, so it contains no guard.
unsafe impl<T: Send> Send for BiasedLock<T> {}

pub(super) struct Guard<'a, T> {
    lock: &'a BiasedLock<T>,
    shared: bool,
    _stays_on_its_thread: std::marker::PhantomData<*const ()>,
}

/// A number that no other living thread has, and that is not 0.
#[inline(always)]
fn this_thread() -> usize {
    #[cfg(target_arch = "x86_64")]
    {
        let block: usize;
        // SAFETY: on x86-64 Linux, `fs:0` holds the address of the thread's control block.
        unsafe {
            std::arch::asm!("mov {}, fs:0", out(reg) block, options(pure, nomem, nostack, preserves_flags))
        };
        block
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: it has no precondition.
    unsafe {
        libc::pthread_self() as usize
    }
}

/// Makes every other thread of the process run a full fence.
fn fence_every_thread() -> rustix::io::Result<()> {
    membarrier(MembarrierCommand::RegisterPrivateExpedited)
        .and_then(|()| membarrier(MembarrierCommand::PrivateExpedited))
        // The kernel offered it at the start, but a sandbox may have forbidden it since.
        .or_else(|_| visit_every_cpu())
}

/// Runs on each CPU in turn. The thread that was there is switched out, which is a fence.
fn visit_every_cpu() -> rustix::io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let visited = (0..CpuSet::MAX_CPU).try_for_each(|cpu| {
        let mut only = CpuSet::new();
        only.set(cpu);
        match sched_setaffinity(None, &only) {
            // It is missing, or no thread of this process may run there.
            Err(Errno::INVAL) => Ok(()),
            outcome => outcome,
        }
    });
    sched_setaffinity(None, &allowed).and(visited)
}

impl<T> BiasedLock<T> {
    pub(super) fn new(value: T) -> Self {
        let can_revoke = membarrier_query().contains_command(MembarrierCommand::PrivateExpedited);
        Self {
            owner: AtomicUsize::new(if can_revoke { this_thread() } else { NO_OWNER }),
            owner_is_inside: AtomicBool::new(false),
            contenders: AtomicU32::new(0),
            mutex: Mutex::new(()),
            mutex_guard: UnsafeCell::new(None),
            value: UnsafeCell::new(value),
        }
    }

    /// The caller must not hold the lock already: that is why no upcall or job runs under it.
    #[inline(always)]
    pub(super) fn lock(&self) -> Guard<'_, T> {
        self.lock_as_owner().unwrap_or_else(|| {
            self.lock_mutex();
            self.guard(true)
        })
    }

    /// As `lock`, if that is free of charge.
    #[inline(always)]
    pub(super) fn lock_as_owner(&self) -> Option<Guard<'_, T>> {
        let me = this_thread();
        if self.owner.load(Relaxed) != me {
            return None;
        }
        debug_assert!(!self.owner_is_inside.load(Relaxed));
        self.owner_is_inside.store(true, Relaxed);
        let guard = self.guard(false);
        // The revoking thread's membarrier makes this a full fence when it matters.
        compiler_fence(SeqCst);
        (self.owner.load(Relaxed) == me).then_some(guard)
    }

    #[inline(always)]
    fn guard(&self, shared: bool) -> Guard<'_, T> {
        Guard { lock: self, shared, _stays_on_its_thread: std::marker::PhantomData }
    }

    /// Whether a thread waits for the lock. One that polls lets it in.
    pub(super) fn is_wanted(&self) -> bool {
        self.contenders.load(Relaxed) != 0
    }

    #[cold]
    fn lock_mutex(&self) {
        let guard = self.mutex.try_lock().unwrap_or_else(|error| {
            drop(error);
            self.contenders.fetch_add(1, Relaxed);
            let guard = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
            self.contenders.fetch_sub(1, Relaxed);
            guard
        });
        let owner = self.owner.load(Relaxed);
        if owner != NO_OWNER {
            self.revoke_bias(owner);
        }
        // SAFETY: we hold the mutex, so the cell is ours; our guard takes this one out again
        // before the borrow of the lock ends.
        unsafe {
            *self.mutex_guard.get() =
                Some(std::mem::transmute::<MutexGuard<'_, ()>, MutexGuard<'static, ()>>(guard))
        };
    }

    /// The caller holds the mutex.
    fn revoke_bias(&self, owner: usize) {
        self.owner.store(NO_OWNER, SeqCst);
        if owner != this_thread()
            && let Err(error) = fence_every_thread()
        {
            // The owner may be inside unseen, so the next thread to come must try again.
            self.owner.store(owner, SeqCst);
            panic!(
                "a second thread cannot call Weft where both membarrier and sched_setaffinity \
                 are forbidden: {error}"
            );
        }
        while self.owner_is_inside.load(Acquire) {
            std::thread::yield_now();
        }
    }

    #[cold]
    fn unlock_mutex(&self) {
        // SAFETY: we hold the mutex until the guard, which has left the cell by then, is dropped.
        drop(unsafe { (*self.mutex_guard.get()).take() });
    }
}

impl<T> Guard<'_, T> {
    /// Whether other threads use the lock too.
    #[inline(always)]
    pub(super) fn is_shared(&self) -> bool {
        self.shared
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.shared {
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

#[cfg(test)]
mod tests {
    use super::BiasedLock;
    use std::hint::black_box;

    #[test]
    fn no_update_is_lost_while_the_bias_ends() {
        for _ in 0..20 {
            let lock = BiasedLock::new(0u32);
            let count = || {
                for _ in 0..50_000 {
                    let mut value = lock.lock();
                    *value = black_box(*value) + 1;
                }
            };
            std::thread::scope(|scope| {
                scope.spawn(count);
                count();
            });
            assert_eq!(*lock.lock(), 100_000);
        }
    }
}
