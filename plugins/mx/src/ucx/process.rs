//! What UCX keeps for the whole process: its log and its signal handlers.

use std::{
    env,
    ffi::{CStr, c_char, c_int, c_uint, c_void},
    sync::{
        Mutex, Once, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};
use weft_ucx_sys as sys;

/// UCX logs from threads of its own, and the host's logger may be used only inside its calls.
static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());
static HAS_LOG: AtomicBool = AtomicBool::new(false);
const MOST_LINES: usize = 64;

unsafe extern "C" {
    // On every 64-bit Linux a `va_list` is passed as one pointer.
    fn vsnprintf(out: *mut c_char, room: usize, format: *const c_char, list: *mut c_void) -> c_int;
}

unsafe extern "C" fn keep_line(
    _file: *const c_char,
    _line: c_uint,
    _function: *const c_char,
    level: sys::ucs_log_level_t,
    _component: *const c_void,
    format: *const c_char,
    arguments: *mut c_void,
) -> sys::ucs_log_func_rc_t {
    if !(sys::UCS_LOG_LEVEL_ERROR..=sys::UCS_LOG_LEVEL_WARN).contains(&level) {
        return sys::UCS_LOG_FUNC_RC_CONTINUE;
    }
    let mut text = [0; 512];
    // SAFETY: the format and its arguments are UCX's, and the text is cut to fit with its NUL.
    let text = unsafe {
        vsnprintf(text.as_mut_ptr(), text.len(), format, arguments);
        CStr::from_ptr(text.as_ptr()).to_string_lossy()
    };
    let mut lines = LOG.lock().unwrap_or_else(PoisonError::into_inner);
    // That warning is about our optional settings. The user's variables have one of their own.
    if lines.len() < MOST_LINES && !text.starts_with("invalid configuration") {
        lines.push(format!("UCX: {}", text.trim_end()));
    }
    HAS_LOG.store(true, Relaxed);
    sys::UCS_LOG_FUNC_RC_STOP
}

/// Keeps UCX's complaints off the program's standard output, and gives SIGHUP, which UCX takes
/// for debugging, back to the program. A user who sets UCX's own variables gets its own ways.
pub(crate) fn adopt_process() {
    static ONCE: Once = Once::new();
    let unset = |name| env::var_os(name).is_none();
    // SAFETY: the handler has the ABI that UCX expects, and this library is never unloaded.
    ONCE.call_once(|| unsafe {
        if unset("UCX_LOG_LEVEL") && unset("UCX_LOG_FILE") {
            sys::ucs_log_push_handler(std::mem::transmute::<*const (), sys::ucs_log_func_t>(
                keep_line as *const (),
            ));
        }
        if unset("UCX_DEBUG_SIGNO") {
            sys::ucs_debug_disable_signal(libc::SIGHUP);
            take_log();
        }
    });
}

#[inline]
pub(crate) fn has_log() -> bool {
    HAS_LOG.load(Relaxed)
}

/// UCX's errors and warnings since the last call.
pub(crate) fn take_log() -> Vec<String> {
    HAS_LOG.store(false, Relaxed);
    std::mem::take(&mut LOG.lock().unwrap_or_else(PoisonError::into_inner))
}

/// That of the library that is loaded.
pub(crate) fn version() -> String {
    // SAFETY: it is a static string.
    unsafe { CStr::from_ptr(sys::ucp_get_version_string()) }.to_string_lossy().into_owned()
}
