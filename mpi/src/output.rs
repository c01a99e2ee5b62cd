//! Keeps what a program has printed when its job ends early. Its last words often say what went wrong.

use std::{
    ffi::{CStr, c_int, c_void},
    io,
    os::fd::{AsFd, BorrowedFd},
    ptr,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use libc::FILE;
use rustix::fs::{FileType, fstat};

/// How long C++ and Fortran may take to flush.
const FLUSH_LIMIT: Duration = Duration::from_secs(2);
/// A thread that keeps a stream locked for longer is taken to be blocked.
const LOCK_LIMIT: Duration = Duration::from_millis(100);
/// How long the launcher may take to read.
const READ_LIMIT: Duration = Duration::from_secs(1);

/// `std::ostream::flush` and `std::wostream::flush`, each with the standard streams that may have buffers.
const CXX_STREAMS: [(&CStr, [&CStr; 2]); 2] = [
    (c"_ZNSo5flushEv", [c"_ZSt4cout", c"_ZSt4clog"]),
    (c"_ZNSt13basic_ostreamIwSt11char_traitsIwEE5flushEv", [c"_ZSt5wcout", c"_ZSt5wclog"]),
];

const FSETLOCKING_BYCALLER: c_int = 2;

// glibc's, which the libc crate does not declare.
unsafe extern "C" {
    static stdout: *mut FILE;
    fn ftrylockfile(stream: *mut FILE) -> c_int;
    fn __fsetlocking(stream: *mut FILE, kind: c_int) -> c_int;
    fn __fpending(stream: *mut FILE) -> usize;
    fn __fpurge(stream: *mut FILE);
    fn _IO_list_lock();
    fn _IO_iter_begin() -> *mut c_void;
    fn _IO_iter_end() -> *mut c_void;
    fn _IO_iter_next(place: *mut c_void) -> *mut c_void;
    fn _IO_iter_file(place: *mut c_void) -> *mut FILE;
}

/// As MPICH does: a rank that crashes or is killed has no chance to flush. C++'s streams write through `stdout`.
pub(crate) fn unbuffer() {
    // SAFETY: glibc lets the mode change at any time, and first writes what is buffered.
    unsafe { libc::setvbuf(stdout, ptr::null_mut(), libc::_IONBF, 0) };
}

/// Flushes what `exit` would, without running the program's exit handlers, which may call MPI.
///
/// Other threads cannot use stdio afterwards. It blocks if a stream's file does, so the caller needs a time limit.
pub(crate) fn flush_for_abort() {
    flush_aside(&[flush_cxx, flush_fortran]);
    flush_c();
    // Hydra drops what it has not read when it hears of an abort.
    wait_until(Instant::now() + READ_LIMIT, || {
        !has_unread(io::stdout().as_fd()) && !has_unread(io::stderr().as_fd())
    });
}

/// These wait for locks that cannot be tried, and that even the calling thread may hold.
fn flush_aside(flushes: &[fn()]) {
    let (running, all_done) = mpsc::channel::<()>();
    for &flush in flushes {
        let running = running.clone();
        _ = thread::Builder::new().spawn(move || {
            flush();
            drop(running);
        });
    }
    drop(running);
    _ = all_done.recv_timeout(FLUSH_LIMIT);
}

/// Calls `function`, which takes one pointer, if the program has loaded it.
///
/// # Safety
/// `argument` is valid for the function.
unsafe fn call_if_loaded(function: &CStr, argument: *mut c_void) {
    // SAFETY: the caller's promise. A null address is `None`.
    unsafe {
        let function: Option<unsafe extern "C" fn(*mut c_void)> =
            std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, function.as_ptr()));
        if let Some(function) = function {
            function(argument);
        }
    }
}

fn flush_cxx() {
    for (flush, streams) in CXX_STREAMS {
        for name in streams {
            // SAFETY: the symbol is a stream of the type that `flush` takes. It is all zeros until it is constructed.
            unsafe {
                let stream = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
                if stream.cast::<usize>().as_ref().is_some_and(|&vtable| vtable != 0) {
                    call_if_loaded(flush, stream);
                }
            }
        }
    }
}

fn flush_fortran() {
    // SAFETY: a null unit means all of them.
    unsafe { call_if_loaded(c"_gfortran_flush_i4", ptr::null_mut()) }
}

/// Flushing all streams takes each one's lock, and would wait for ever behind a thread that is blocked in a read.
/// So this first takes the locks that are to be had, for good, and has the other streams passed over.
fn flush_c() {
    let deadline = Instant::now() + LOCK_LIMIT;
    // SAFETY: the list's lock keeps its streams open. The owner of a stream that is passed over is blocked, and the
    // process ends before the loss of its buffer can matter.
    unsafe {
        _IO_list_lock();
        let mut place = _IO_iter_begin();
        while place != _IO_iter_end() {
            let stream = _IO_iter_file(place);
            if !wait_until(deadline, || ftrylockfile(stream) == 0) {
                __fsetlocking(stream, FSETLOCKING_BYCALLER);
                if __fpending(stream) != 0 {
                    __fpurge(stream);
                }
            }
            place = _IO_iter_next(place);
        }
        libc::fflush(ptr::null_mut());
    }
}

fn has_unread(stream: BorrowedFd) -> bool {
    fstat(stream).is_ok_and(|file| FileType::from_raw_mode(file.st_mode) == FileType::Fifo)
        && rustix::io::ioctl_fionread(stream).is_ok_and(|unread| unread > 0)
}

/// Whether `holds` came true in time. It is asked at least once.
fn wait_until(deadline: Instant, mut holds: impl FnMut() -> bool) -> bool {
    while !holds() {
        if Instant::now() >= deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(1));
    }
    true
}
