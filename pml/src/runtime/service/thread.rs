//! Starting and stopping the service thread, so that the program never notices it: it takes no
//! signal but for its own faults, raises no floating-point trap, and keeps out of the way of `fork` and `exit`.

use super::Runtime;
use crate::{Error, ErrorKind, Result, traps::spawn_unseen};
use std::{
    cell::Cell,
    sync::{
        Arc, Mutex, Once, PoisonError, RwLock, RwLockWriteGuard,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Release},
        },
        mpsc,
    },
    thread::{self, JoinHandle},
    time::Duration,
};

/// The shortest time slice that Linux grants. A thread that asks for it gets the core as it wakes.
const SLICE_NANOSECONDS: u64 = 100_000;

/// Each look holds it for reading. It says whether the process is exiting.
static LOOKS: RwLock<bool> = RwLock::new(false);

/// The thread of one runtime. It ends when this is dropped.
pub(crate) struct Service {
    runtime: Arc<Runtime>,
    flags: Arc<Flags>,
    /// With the process that it runs in: a forked child has a copy of this, but no thread.
    thread: Mutex<Option<(JoinHandle<()>, u32)>>,
}

#[derive(Default)]
struct Flags {
    must_end: AtomicBool,
    /// The program has asked for a thread, so this one takes the lock as any other would.
    has_threads: AtomicBool,
}

impl Service {
    pub(crate) fn new(runtime: &Arc<Runtime>) -> Self {
        Self { runtime: runtime.clone(), flags: Arc::default(), thread: Mutex::new(None) }
    }

    /// As `start`, for a program that has asked for a thread.
    pub(crate) fn start_on_request(&self) -> Result<()> {
        self.flags.has_threads.store(true, Release);
        self.start()
    }

    /// Starts the thread, unless it runs.
    pub(crate) fn start(&self) -> Result<()> {
        let mut thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
        if thread.is_some() {
            return Ok(());
        }
        guard_fork_and_exit();
        let (runtime, flags) = (self.runtime.clone(), self.flags.clone());
        let (started, has_started) = mpsc::channel();
        let spawned = spawn_unseen("weft-service", move || {
            ask_for_short_slices();
            _ = started.send(());
            let may_look = || {
                let is_exiting = LOOKS.read().unwrap_or_else(PoisonError::into_inner);
                (!*is_exiting && !flags.must_end.load(Acquire)).then_some(is_exiting)
            };
            runtime.serve(may_look, || flags.has_threads.load(Acquire));
        });
        let refused = |error| {
            Error::new(
                ErrorKind::Limit,
                format_args!("cannot start the service thread: {error}; raise `ulimit -u`"),
            )
        };
        *thread = Some((spawned.map_err(refused)?, std::process::id()));
        // It maps memory as it starts, which a limit that the program sets next could forbid.
        _ = has_started.recv();
        Ok(())
    }

    pub(crate) fn stop(&self) {
        self.flags.must_end.store(true, Release);
        let thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take();
        match thread {
            Some((handle, process)) if process != std::process::id() => std::mem::forget(handle),
            Some((handle, _)) if handle.thread().id() != thread::current().id() => {
                self.runtime.bells.ring_service(Duration::ZERO);
                // Its panic has been printed, and there is nothing left for it to do.
                let _ = handle.join();
            }
            _ => {}
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A pinned rank shares its core with this thread. Before Linux 6.12 this changes nothing.
fn ask_for_short_slices() {
    let size = size_of::<libc::sched_attr>();
    // SAFETY: all zeroes is a valid `sched_attr`, and the kernel touches only that many bytes.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0
            && attributes.sched_policy == libc::SCHED_OTHER as u32
        {
            attributes.sched_runtime = SLICE_NANOSECONDS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

/// A child must not inherit a lock that is on loan. And once `exit` has begun, libraries are torn
/// down, and the buffers on `main`'s stack are gone.
fn guard_fork_and_exit() {
    thread_local! {
        static FORKING: Cell<Option<RwLockWriteGuard<'static, bool>>> = const { Cell::new(None) };
    }
    fn stop_looks() -> RwLockWriteGuard<'static, bool> {
        LOOKS.write().unwrap_or_else(PoisonError::into_inner)
    }
    // A thread that forks while its variables are being destroyed only goes unguarded.
    extern "C" fn before_fork() {
        let _ = FORKING.try_with(|forking| forking.set(Some(stop_looks())));
    }
    extern "C" fn after_fork() {
        let _ = FORKING.try_with(Cell::take);
    }
    extern "C" fn at_exit() {
        *stop_looks() = true;
    }
    static ONCE: Once = Once::new();
    // SAFETY: the handlers take only a lock that no look holds while it waits for the program.
    ONCE.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork));
        libc::atexit(at_exit);
    });
}
