//! Keeps providers from caching registrations.
//!
//! By default they learn of unmapped memory by patching the C library. That misses what the C library
//! does within itself, and a plain system call, and the card then reads the old pages. A monitor that
//! agrees to watch nothing replaces theirs, and the SDK's cache keeps registrations instead.

use super::{Fid, checked, library};
use std::{
    ffi::{c_int, c_void},
    ptr::null_mut,
    sync::OnceLock,
};
use weft_ofi_sys as sys;

static CALLS: sys::fi_ops_mem_monitor = sys::fi_ops_mem_monitor {
    size: size_of::<sys::fi_ops_mem_monitor>(),
    start: Some(start),
    stop: Some(stop),
    subscribe: Some(subscribe),
    unsubscribe: Some(unsubscribe),
    valid: Some(valid),
};

/// Call it after `fi_getinfo`, which sets libfabric's own choice, and before `fi_domain`. The monitor
/// stays for good, since a domain that another library opens later calls it too.
pub(super) fn install() -> Result<(), String> {
    static INSTALLED: OnceLock<Result<(), String>> = OnceLock::new();
    INSTALLED.get_or_init(import).clone()
}

fn import() -> Result<(), String> {
    let library = library::load()?;
    let monitor = Box::into_raw(Box::new(sys::fid_mem_monitor {
        fid: sys::fid { fclass: sys::FI_CLASS_MEM_MONITOR as usize, ..Default::default() },
        export_ops: (&raw const CALLS).cast_mut(),
        import_ops: null_mut(),
    }));
    let (mut caches, version) = (Fid::<sys::fid>::NONE, (library.version)());
    // SAFETY: `caches` is used once it has opened. The monitor is never freed, nor the plugin unloaded.
    unsafe {
        let name = c"mr_cache".as_ptr();
        checked(
            "fi_open",
            (library.open)(version, name, null_mut(), 0, 0, &mut caches.0, null_mut()),
        )?;
        let bind = (*(*caches.0).ops).bind.unwrap_unchecked();
        checked("fi_import_fid", bind(caches.0, monitor.cast(), 0))
    }
    .map_err(|why| {
        format!("{why}: another library of this process uses libfabric's registration cache")
    })
}

extern "C" fn start(_: *mut sys::fid_mem_monitor) -> c_int {
    0
}

extern "C" fn stop(_: *mut sys::fid_mem_monitor) {}

/// A provider does not keep what cannot be watched.
extern "C" fn subscribe(_: *mut sys::fid_mem_monitor, _: *const c_void, _: usize) -> c_int {
    -libc::EFAULT
}

extern "C" fn unsubscribe(_: *mut sys::fid_mem_monitor, _: *const c_void, _: usize) {}

extern "C" fn valid(_: *mut sys::fid_mem_monitor, _: *const c_void, _: usize) -> bool {
    false
}
