//! Asks hwloc 2 for the machine's parts. It is loaded at run time, so Weft builds without it.

use super::Unit;
use anyhow::{Context, Result, ensure};
use libloading::Library;
use std::{
    ffi::{c_int, c_uint, c_void},
    ptr::null_mut,
};

const LIBRARY: &str = "libhwloc.so.15";

type Handle = *mut c_void;

/// The start of `struct hwloc_obj`, as it is in every release of this library.
#[repr(C)]
struct Object {
    _kind: c_int,
    _subtype: Handle,
    _os_index: c_uint,
    _name: Handle,
    _total_memory: u64,
    _attributes: Handle,
    _depth: c_int,
    _logical_index: c_uint,
    _cousins_and_parent: [Handle; 3],
    _sibling_rank: c_uint,
    _siblings: [Handle; 2],
    _arity: c_uint,
    _children: [Handle; 3],
    _symmetric_subtree: c_int,
    _memory_arity: c_uint,
    _memory_first_child: Handle,
    _io_arity: c_uint,
    _io_first_child: Handle,
    _misc_arity: c_uint,
    _misc_first_child: Handle,
    cpuset: Handle,
}

/// A loaded topology.
pub(super) struct Hwloc {
    topology: Handle,
    destroy: unsafe extern "C" fn(Handle),
    is_this_system: unsafe extern "C" fn(Handle) -> c_int,
    depth_of: unsafe extern "C" fn(Handle, c_int) -> c_int,
    object_at: unsafe extern "C" fn(Handle, c_int, c_uint) -> *const Object,
    next_bit: unsafe extern "C" fn(Handle, c_int) -> c_int,
    _library: Library,
}

impl Hwloc {
    /// Reads this machine, or the one that `HWLOC_SYNTHETIC` or `HWLOC_XMLFILE` describes.
    pub(super) fn load() -> Result<Self> {
        // SAFETY: loading hwloc runs nothing with a precondition. Each function has the type that
        // `hwloc.h` gives it, and is kept beside the library. `load` gets the handle from `init`.
        unsafe {
            let library = Library::new(LIBRARY).with_context(|| {
                format!("cannot load {LIBRARY} (Debian's libhwloc15, Fedora's hwloc-libs)")
            })?;
            let init: unsafe extern "C" fn(*mut Handle) -> c_int =
                *library.get("hwloc_topology_init")?;
            let load: unsafe extern "C" fn(Handle) -> c_int =
                *library.get("hwloc_topology_load")?;
            let mut hwloc = Self {
                topology: null_mut(),
                destroy: *library.get("hwloc_topology_destroy")?,
                is_this_system: *library.get("hwloc_topology_is_thissystem")?,
                depth_of: *library.get("hwloc_get_type_depth")?,
                object_at: *library.get("hwloc_get_obj_by_depth")?,
                next_bit: *library.get("hwloc_bitmap_next")?,
                _library: library,
            };
            ensure!(
                init(&mut hwloc.topology) == 0 && load(hwloc.topology) == 0,
                "hwloc cannot read the machine's topology: {}",
                std::io::Error::last_os_error()
            );
            Ok(hwloc)
        }
    }

    pub(super) fn is_this_system(&self) -> bool {
        // SAFETY: the topology is loaded.
        unsafe { (self.is_this_system)(self.topology) != 0 }
    }

    /// The CPUs of each such unit, in hwloc's logical order.
    pub(super) fn units(&self, unit: Unit) -> Vec<Vec<usize>> {
        // The values of `hwloc_obj_type_t`.
        let kind = match unit {
            Unit::Machine => 0,
            Unit::Socket => 1,
            Unit::Core => 2,
            Unit::Hwthread => 3,
            Unit::L1Cache => 4,
            Unit::L2Cache => 5,
            Unit::L3Cache => 6,
            Unit::Numa => 13,
        };
        // SAFETY: the topology is loaded, and owns the objects. hwloc gives null past the last one
        // and for a depth that the machine lacks. Objects of these kinds have a finite set of CPUs.
        unsafe {
            let depth = (self.depth_of)(self.topology, kind);
            let objects = (0..).map_while(|n| (self.object_at)(self.topology, depth, n).as_ref());
            let cpus = |object: &Object| {
                let after = |cpu: c_int| usize::try_from((self.next_bit)(object.cpuset, cpu)).ok();
                std::iter::successors(after(-1), |&cpu| after(cpu as c_int)).collect()
            };
            objects.map(cpus).collect()
        }
    }
}

impl Drop for Hwloc {
    fn drop(&mut self) {
        if !self.topology.is_null() {
            // SAFETY: the handle came from `init`, and is not used again.
            unsafe { (self.destroy)(self.topology) };
        }
    }
}
