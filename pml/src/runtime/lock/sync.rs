//! What the lock needs of threads and of the kernel. Its model in `tests/lock.rs` replaces this file.

use rustix::{
    io::Errno,
    thread::{CpuSet, MembarrierCommand, membarrier, sched_getaffinity, sched_setaffinity},
};
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

pub(super) use std::{
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicU32, AtomicUsize},
    },
    thread::yield_now,
};

/// A number that no other living thread has, and that is not 0.
#[inline(always)]
pub(super) fn this_thread() -> usize {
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

/// Says whether [`fence_every_thread`] will be quick. This call itself is quick only while the
/// process has one thread, or once it has been made.
pub(in crate::runtime) fn prepare_to_fence() -> bool {
    membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
}

/// The owner's half of a fence. It costs nothing, and is a full one against [`fence_every_thread`].
#[inline(always)]
pub(super) fn light_fence() {
    compiler_fence(SeqCst);
}

/// Makes every other thread of the process run a full fence.
pub(super) fn fence_every_thread() -> rustix::io::Result<()> {
    // The kernel offered it at the start, but a sandbox may have forbidden it since.
    membarrier(MembarrierCommand::PrivateExpedited).or_else(|_| visit_every_cpu())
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
