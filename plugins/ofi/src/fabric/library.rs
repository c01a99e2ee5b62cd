//! Loads libfabric, without what its drivers do to the program as they load.

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use std::{
    error::Error,
    ffi::{c_char, c_int, c_void},
    mem::ManuallyDrop,
    ptr::{null, null_mut},
    sync::OnceLock,
};
use weft_ofi_sys::{fi_fabric_attr, fi_info, fid, fid_fabric};

/// Some builds bring in a driver that takes these over, on hosts without its card too.
const SIGNALS: [c_int; 6] =
    [libc::SIGINT, libc::SIGTERM, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGABRT];

type GetInfo = unsafe extern "C" fn(
    u32,
    *const c_char,
    *const c_char,
    u64,
    *const fi_info,
    *mut *mut fi_info,
) -> c_int;

type Open = unsafe extern "C" fn(
    u32,
    *const c_char,
    *mut c_void,
    usize,
    u64,
    *mut *mut fid,
    *mut c_void,
) -> c_int;

/// The functions that belong to no object.
pub(super) struct Functions {
    pub(super) version: extern "C" fn() -> u32,
    pub(super) getinfo: GetInfo,
    pub(super) dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub(super) freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub(super) fabric:
        unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
    pub(super) open: Open,
    pub(super) strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

/// Loads it once, for good.
pub(super) fn load() -> Result<&'static Functions, String> {
    static LOADED: OnceLock<Result<Functions, String>> = OnceLock::new();
    let explain = |error: libloading::Error| {
        format!(
            "cannot load libfabric: {}",
            error.source().map_or_else(|| error.to_string(), ToString::to_string)
        )
    };
    LOADED.get_or_init(|| keeping_signals(open).map_err(explain)).as_ref().map_err(Clone::clone)
}

fn open() -> Result<Functions, libloading::Error> {
    // SAFETY: it is the library of that name, whose headers give these types. It is never unloaded.
    unsafe {
        let library =
            ManuallyDrop::new(Library::open(Some("libfabric.so.1"), RTLD_NOW | RTLD_LOCAL)?);
        Ok(Functions {
            version: *library.get(c"fi_version")?,
            getinfo: *library.get(c"fi_getinfo")?,
            dupinfo: *library.get(c"fi_dupinfo")?,
            freeinfo: *library.get(c"fi_freeinfo")?,
            fabric: *library.get(c"fi_fabric")?,
            open: *library.get(c"fi_open")?,
            strerror: *library.get(c"fi_strerror")?,
        })
    }
}

fn keeping_signals<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: each action is read from the kernel, and given back unchanged.
    unsafe {
        let mut actions = [std::mem::zeroed(); SIGNALS.len()];
        for (signal, action) in SIGNALS.into_iter().zip(&mut actions) {
            libc::sigaction(signal, null(), action);
        }
        let result = work();
        for (signal, action) in SIGNALS.into_iter().zip(&actions) {
            libc::sigaction(signal, action, null_mut());
        }
        result
    }
}
