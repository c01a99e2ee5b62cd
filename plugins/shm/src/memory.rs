//! Memory files and their mappings.
//!
//! A file cannot shrink, and its maker backs each page before using it, so no access to a
//! mapping raises `SIGBUS`.

use rustix::{
    fd::{AsFd, BorrowedFd, OwnedFd},
    fs::{self, FallocateFlags, MemfdFlags, SealFlags},
    io::{Errno, Result, retry_on_intr},
    mm::{self, MapFlags, MremapFlags, ProtFlags},
    param::page_size,
    process::{Resource, getrlimit},
};
use std::ptr::{NonNull, null_mut};

/// The longest file that may be made. A longer one would raise `SIGXFSZ`.
pub(crate) fn longest_file() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

/// A sealed file in memory, which has no name and vanishes with its last user.
pub(crate) struct File {
    fd: OwnedFd,
    len: u64,
}

impl File {
    /// A file of holes.
    pub(crate) fn create(label: &str, len: u64) -> Result<Self> {
        if len > longest_file() {
            return Err(Errno::FBIG);
        }
        let fd = fs::memfd_create(label, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&fd, len)?;
        fs::fcntl_add_seals(&fd, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(Self { fd, len })
    }

    /// A peer's file, if it is sealed.
    pub(crate) fn adopt(fd: OwnedFd) -> Result<Self> {
        if !fs::fcntl_get_seals(&fd)?.contains(SealFlags::SHRINK) {
            return Err(Errno::INVAL);
        }
        Ok(Self { len: fs::fstat(&fd)?.st_size as u64, fd })
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// Puts memory behind a range.
    pub(crate) fn back(&self, offset: u64, len: usize) -> Result<()> {
        retry_on_intr(|| fs::fallocate(&self.fd, FallocateFlags::empty(), offset, len as u64))
    }

    pub(crate) fn map(&self, offset: u64, len: usize, flags: MapFlags) -> Result<Mapping> {
        if offset.checked_add(len as u64).is_none_or(|end| end > self.len) {
            return Err(Errno::FBIG);
        }
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, flags | MapFlags::SHARED);
        // SAFETY: the kernel picks an unused address.
        let base = unsafe { mm::mmap(null_mut(), len, access, flags, &self.fd, offset) }?;
        Ok(Mapping { base: NonNull::new(base.cast()).ok_or(Errno::NOMEM)?, len })
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Part of a [`File`], unmapped on drop.
pub(crate) struct Mapping {
    base: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Mapping {}
// SAFETY: a shared mapping gives only its address and its length.
unsafe impl Sync for Mapping {}

impl Mapping {
    #[inline]
    pub(crate) fn base(&self) -> *mut u8 {
        self.base.as_ptr()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// For memory that is mostly other processes'.
    pub(crate) fn keep_out_of_core_dumps(&self) {
        // SAFETY: this advice changes nothing that the process can see.
        let _ = unsafe { mm::madvise(self.base().cast(), self.len, mm::Advice::LinuxDontDump) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this value's own.
        let _ = unsafe { mm::munmap(self.base().cast(), self.len) };
    }
}

/// A mapping of the start of a peer's heap. It grows on demand, with no need for a descriptor.
pub(crate) struct PeerHeap {
    mapping: Mapping,
    file_len: u64,
}

impl PeerHeap {
    pub(crate) fn open(file: &File) -> Result<Self> {
        let mapping = file.map(0, page_size(), MapFlags::empty())?;
        mapping.keep_out_of_core_dumps();
        Ok(Self { mapping, file_len: file.len })
    }

    /// A range, if it is mapped already.
    #[inline]
    pub(crate) fn get(&self, offset: u64, len: usize) -> Option<*mut u8> {
        let inside = offset.checked_add(len as u64)? <= self.mapping.len as u64;
        inside.then(|| self.mapping.base().wrapping_add(offset as usize))
    }

    /// A range, which is mapped if need be. Mapping more invalidates all earlier pointers.
    pub(crate) fn get_or_map(&mut self, offset: u64, len: usize) -> Result<*mut u8> {
        if let Some(data) = self.get(offset, len) {
            return Ok(data);
        }
        let end = offset.checked_add(len as u64).filter(|&end| end <= self.file_len);
        let wider = end.ok_or(Errno::RANGE)?.next_multiple_of(1 << 20).min(self.file_len) as usize;
        let Mapping { base, len: narrower } = self.mapping;
        // SAFETY: the range is the mapping's own, and the file is at least as long as the new one.
        let base =
            unsafe { mm::mremap(base.as_ptr().cast(), narrower, wider, MremapFlags::MAYMOVE) }?;
        self.mapping.base = NonNull::new(base.cast()).ok_or(Errno::NOMEM)?;
        self.mapping.len = wider;
        Ok(self.mapping.base().wrapping_add(offset as usize))
    }
}
