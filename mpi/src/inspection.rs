//! Tells `weft inspect` which MPI function a thread is in.
//!
//! No call records its name, which would cost each one a store. A thread that has waited long walks
//! its own stack instead, as far as the nearest entry point.

use std::ffi::{c_int, c_void};

use crate::entry::function_at;

const GO_ON: c_int = 0;
const STOP: c_int = 4;

type Visitor = extern "C" fn(frame: *mut c_void, found: *mut c_void) -> c_int;

// The system's unwinder, which Rust's panics use too.
unsafe extern "C" {
    fn _Unwind_Backtrace(visit: Visitor, found: *mut c_void) -> c_int;
    fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
}

pub(crate) fn calling_function() -> Option<&'static str> {
    extern "C" fn visit(frame: *mut c_void, found: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes a frame of its own, and the pointer that it was given below.
        let (start, found) =
            unsafe { (_Unwind_GetRegionStart(frame), &mut *found.cast::<Option<&'static str>>()) };
        *found = function_at(start);
        if found.is_some() { STOP } else { GO_ON }
    }
    let mut found: Option<&'static str> = None;
    // SAFETY: it only reads this thread's stack, and `found` outlives the call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut found).cast()) };
    found
}
