//! Mapped and registered memory.

use super::{Device, created};
use ibverbs_sys as sys;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};
use std::{io, ptr::NonNull, sync::Arc};
use weft_sdk::raw::{ACCESS_LOCAL, ACCESS_REMOTE_READ, ACCESS_REMOTE_WRITE};

/// Local memory as a work request names it.
pub(crate) type Span = sys::ibv_sge;

/// `IBV_ACCESS_RELAXED_ORDERING`, which a kernel or a card that lacks it ignores.
const RELAXED_ORDERING: i32 = 1 << 20;

/// What keeps pinned pages with this process when it forks. Without that, its next write would
/// move it off the pages that the card uses.
pub(crate) enum ForkSafety {
    /// The kernel copies them for the child, as it does since Linux 5.12.
    Kernel,
    /// libibverbs keeps them from the child for as long as they are registered.
    Library,
    /// It is too late for that: another library has registered memory.
    None,
}

impl ForkSafety {
    /// Call it before anything is registered.
    pub(crate) fn ensure() -> Self {
        const UNNEEDED: u32 = 2;
        unsafe extern "C" {
            safe fn ibv_is_fork_initialized() -> u32;
            safe fn ibv_fork_init() -> i32;
        }
        match ibv_is_fork_initialized() {
            UNNEEDED => Self::Kernel,
            _ if ibv_fork_init() == 0 => Self::Library,
            _ => Self::None,
        }
    }
}

/// Zeroed pages of our own.
pub(crate) struct Mapping(NonNull<[u8]>);

// SAFETY: plain memory, with one owner.
unsafe impl Send for Mapping {}

impl Mapping {
    pub(crate) fn new(len: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses an unused address.
        let start =
            unsafe { mmap_anonymous(std::ptr::null_mut(), len, access, MapFlags::PRIVATE) }?;
        Ok(Self(NonNull::slice_from_raw_parts(created("mmap", start)?.cast(), len)))
    }

    /// A forked child has no use for pinned buffers, so they need not be copied for it.
    pub(crate) fn keep_from_children(&self) -> io::Result<()> {
        // SAFETY: the pages are ours, and the advice changes nothing in this process.
        Ok(unsafe { madvise(self.0.as_ptr().cast(), self.0.len(), Advice::LinuxDontFork) }?)
    }

    #[inline]
    pub(crate) fn memory(&self) -> NonNull<[u8]> {
        self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the pages are ours, and whatever borrowed them is gone.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}

/// Pinned memory that the card may reach.
pub(crate) struct Registration {
    region: NonNull<sys::ibv_mr>,
    pub(crate) local_key: u32,
    pub(crate) remote_key: u32,
    _device: Arc<Device>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Registration {}

impl Registration {
    /// Registers `memory` for the `ACCESS_` flags and no more.
    ///
    /// # Safety
    /// Until this is dropped, the memory must be the card's to use in those ways.
    pub(crate) unsafe fn new(
        device: &Arc<Device>,
        memory: NonNull<[u8]>,
        access: u32,
    ) -> io::Result<Self> {
        use sys::ibv_access_flags as Flags;
        let flags = [
            (ACCESS_LOCAL | ACCESS_REMOTE_WRITE, Flags::IBV_ACCESS_LOCAL_WRITE),
            (ACCESS_REMOTE_READ, Flags::IBV_ACCESS_REMOTE_READ),
            (ACCESS_REMOTE_WRITE, Flags::IBV_ACCESS_REMOTE_WRITE),
        ]
        .iter()
        .filter(|(wanted, _)| access & wanted != 0)
        .fold(0, |flags, (_, flag)| flags | flag.0 as i32);
        // Bytes may land in any order where only a completion says that they have. A peer's write
        // has none.
        let flags =
            if access & ACCESS_REMOTE_WRITE == 0 { flags | RELAXED_ORDERING } else { flags };
        // SAFETY: the domain is live, and the kernel checks the range.
        let region = unsafe {
            sys::ibv_reg_mr(device.domain(), memory.as_ptr().cast(), memory.len(), flags)
        };
        let region = created("ibv_reg_mr", region)?;
        // SAFETY: it was just made.
        let sys::ibv_mr { lkey, rkey, .. } = unsafe { region.read() };
        Ok(Self { region, local_key: lkey, remote_key: rkey, _device: device.clone() })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: the region is ours, and no memory window is bound to it.
        unsafe { sys::ibv_dereg_mr(self.region.as_ptr()) };
    }
}
