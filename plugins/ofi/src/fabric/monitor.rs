//! Keeps providers from caching registrations.
//!
//! By default they learn of unmapped memory by patching the C library. That misses what the C library
//! does within itself, and a plain system call, and the card then reads the old pages. A monitor that
//! agrees to watch nothing replaces theirs, and the SDK's cache keeps registrations instead.

use super::{Fid, checked, library};
use std::{
    ffi::{c_int, c_void},
    ptr::null_mut,
    sync::{Arc, Mutex, PoisonError, Weak},
};
use weft_ofi_sys as sys;

/// The process has one, for as long as any domain is open.
pub(super) struct Monitor {
    _imported: Fid<sys::fid_mem_monitor>,
    _memory: Memory,
}

/// What libfabric points to, and writes.
struct Memory(*mut sys::fid_mem_monitor);

// SAFETY: after the import, only the last owner touches it, to close it.
unsafe impl Send for Monitor {}
// SAFETY: it has no method that takes a reference.
unsafe impl Sync for Monitor {}

static CALLS: sys::fi_ops_mem_monitor = sys::fi_ops_mem_monitor {
    size: size_of::<sys::fi_ops_mem_monitor>(),
    start: Some(start),
    stop: Some(stop),
    subscribe: Some(subscribe),
    unsubscribe: Some(unsubscribe),
    valid: Some(valid),
};

impl Monitor {
    /// Call it after `fi_getinfo`, which sets libfabric's own choice, and before `fi_domain`.
    pub(super) fn install() -> Result<Arc<Self>, String> {
        static INSTALLED: Mutex<Weak<Monitor>> = Mutex::new(Weak::new());
        let mut installed = INSTALLED.lock().unwrap_or_else(PoisonError::into_inner);
        let monitor = installed.upgrade().map_or_else(|| Self::import().map(Arc::new), Ok)?;
        *installed = Arc::downgrade(&monitor);
        Ok(monitor)
    }

    fn import() -> Result<Self, String> {
        let library = library::load()?;
        let memory = Memory(Box::into_raw(Box::new(sys::fid_mem_monitor {
            fid: sys::fid { fclass: sys::FI_CLASS_MEM_MONITOR as usize, ..Default::default() },
            export_ops: (&raw const CALLS).cast_mut(),
            import_ops: null_mut(),
        })));
        let (mut caches, version) = (Fid::<sys::fid>::NONE, (library.version)());
        // SAFETY: `caches` is used once it has opened. The monitor stays in place until it is closed.
        unsafe {
            let name = c"mr_cache".as_ptr();
            let opened = (library.open)(version, name, null_mut(), 0, 0, &mut caches.0, null_mut());
            checked("fi_open", opened)?;
            let bind = (*(*caches.0).ops).bind.unwrap_unchecked();
            checked("fi_import_fid", bind(caches.0, memory.0.cast(), 0)).map_err(|why| {
                format!(
                    "{why}: another library of this process uses libfabric's registration cache"
                )
            })?;
        }
        Ok(Self { _imported: Fid(memory.0), _memory: memory })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and libfabric has let go of it.
        drop(unsafe { Box::from_raw(self.0) });
    }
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
