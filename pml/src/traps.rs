//! Keeps the libraries that Weft loads from raising the program's floating-point traps.
//!
//! UCX and PMIx compute with infinities and overflow freely, which is harmless only while traps
//! are masked. A thread that they start inherits the mask.

use std::{
    ffi::c_int,
    marker::PhantomData,
    mem::MaybeUninit,
    thread::{self, JoinHandle},
};

/// The signals that a thread's own instructions raise. Blocked, they would kill the process, though
/// the program may have a handler that mends the fault, as for a page that it has protected.
const FAULTS: [i32; 3] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGSYS];

/// Room for the C library's `fenv_t` on any processor.
#[repr(C, align(16))]
struct Environment([u8; 64]);

/// A thread's rounding, flushing and traps: the C library's `femode_t`.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(crate) struct FloatMode([u8; 16]);

impl FloatMode {
    pub(crate) fn current() -> Self {
        let mut mode = Self([0; _]);
        fegetmode(&mut mode);
        mode
    }

    /// Makes it this thread's for good, with every trap masked.
    pub(crate) fn adopt_masked(&self) {
        // SAFETY: `fegetmode` saved it.
        unsafe { fesetmode(self) };
        std::mem::forget(Masked::new());
    }
}

unsafe extern "C" {
    safe fn fegetmode(mode: &mut FloatMode) -> c_int;
    fn fesetmode(mode: &FloatMode) -> c_int;
    safe fn feholdexcept(saved: &mut Environment) -> c_int;
    fn fesetenv(saved: &Environment) -> c_int;
}

/// Masks this thread's traps until it is dropped. No exception raised meanwhile is remembered.
pub(crate) struct Masked(Environment, PhantomData<*const ()>);

impl Masked {
    pub(crate) fn new() -> Self {
        let mut saved = Environment([0; _]);
        feholdexcept(&mut saved);
        Self(saved, PhantomData)
    }
}

impl Drop for Masked {
    fn drop(&mut self) {
        // SAFETY: `feholdexcept` saved it, on this thread.
        unsafe { fesetenv(&self.0) };
    }
}

/// Starts a thread that the program does not notice.
///
/// A thread inherits its signal mask and its traps, so both are masked while it is made.
pub(crate) fn spawn_unseen(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> std::io::Result<JoinHandle<()>> {
    let (mut all, mut before, _masked) =
        (MaybeUninit::uninit(), MaybeUninit::uninit(), Masked::new());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        FAULTS.into_iter().for_each(|signal| _ = libc::sigdelset(all.as_mut_ptr(), signal));
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let spawned = thread::Builder::new().name(name.to_owned()).spawn(body);
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        spawned
    }
}

/// Whether the program has enabled a trap in this thread. It is much quicker than masking.
#[inline(always)]
pub(crate) fn are_enabled() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        const EVERY_MASK: u32 = 0x1f80;
        let mut control = MaybeUninit::<u32>::uninit();
        // SAFETY: the instruction writes those four bytes, and nothing else.
        let control = unsafe {
            std::arch::asm!("stmxcsr [{}]", in(reg) control.as_mut_ptr(), options(nostack, preserves_flags));
            control.assume_init()
        };
        !control & EVERY_MASK != 0
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        unsafe extern "C" {
            safe fn fegetexcept() -> c_int;
        }
        fegetexcept() > 0
    }
}
