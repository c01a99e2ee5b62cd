//! Runs the real biased lock under loom, which tries its interleavings and reorderings. The owner's
//! compiler fence and the others' `membarrier` are modelled as the pair of full fences that they are.
#![allow(dead_code, unreachable_pub)]

#[path = "../src/runtime/lock/biased.rs"]
mod biased;

mod sync {
    use loom::sync::atomic::{Ordering::SeqCst, fence};
    use std::sync::atomic::Ordering::Relaxed;

    pub use loom::{
        sync::{
            Mutex, MutexGuard,
            atomic::{AtomicBool, AtomicU32, AtomicUsize},
        },
        thread::yield_now,
    };

    pub fn this_thread() -> usize {
        static THREADS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(1);
        loom::thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Relaxed));
        NUMBER.with(|number| *number)
    }

    pub fn prepare_to_fence() -> bool {
        true
    }

    pub fn light_fence() {
        fence(SeqCst);
    }

    pub fn fence_every_thread() -> std::io::Result<()> {
        fence(SeqCst);
        Ok(())
    }
}

use loom::{cell::UnsafeCell, sync::Arc, thread};

/// Loom fails the test if two accesses to the cell are not ordered.
type Lock = biased::BiasedLock<UnsafeCell<u32>>;

fn count(cell: &UnsafeCell<u32>) {
    // SAFETY: the caller holds the lock, which is what the model checks.
    cell.with_mut(|value| unsafe { *value += 1 });
}

fn total(lock: &Lock) -> u32 {
    // SAFETY: as above.
    lock.lock().with(|value| unsafe { *value })
}

/// Tries to borrow the lock so many times, and gives the number of loans.
fn service(lock: &Arc<Lock>, tries: u32) -> thread::JoinHandle<u32> {
    let lock = lock.clone();
    thread::spawn(move || {
        (0..tries).filter_map(|_| lock.borrow().map(|cell| count(&cell))).count() as u32
    })
}

fn model(preemptions: usize, check: impl Fn(&Arc<Lock>) + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(move || check(&Arc::new(Lock::new(UnsafeCell::new(0)))));
}

#[test]
fn a_loan_excludes_the_owner_and_leaves_it_the_bias() {
    model(4, |lock| {
        let service = service(lock, 2);
        for _ in 0..2 {
            let cell = lock.lock();
            assert!(!cell.is_shared());
            count(&cell);
        }
        let loans = service.join().unwrap();
        assert!(lock.lock_as_owner().is_some());
        assert_eq!(total(lock), 2 + loans);
    });
}

#[test]
fn a_second_thread_ends_the_bias_for_good_even_during_a_loan() {
    model(3, |lock| {
        let service = service(lock, 1);
        let second = thread::spawn({
            let lock = lock.clone();
            move || count(&lock.lock())
        });
        count(&lock.lock());
        second.join().unwrap();
        let loans = service.join().unwrap();
        assert!(lock.lock_as_owner().is_none());
        assert_eq!(total(lock), 2 + loans);
    });
}
