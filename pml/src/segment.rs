//! Memory that ranks of one host share, for a window or a communicator. It has no name, and goes with its last user.

use crate::{Error, ErrorKind, Result};
use bytemuck::{Pod, Zeroable};
use rustix::{
    fs::{MemfdFlags, fstat, ftruncate, memfd_create},
    mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap},
    param::page_size,
    process::{Resource, getrlimit},
};
use std::{
    fs::File,
    io,
    os::fd::{AsRawFd, OwnedFd},
    ptr::{NonNull, null_mut},
};

/// How a neighbour finds a segment: as a descriptor of the process that made it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Invitation {
    pid: u32,
    descriptor: i32,
    /// `/proc` may be another namespace's, so the file is checked.
    inode: u64,
}

impl Invitation {
    /// Makes the file. Keep it until the neighbours have accepted.
    pub(crate) fn new(len: usize) -> io::Result<(Self, OwnedFd)> {
        // Going past the limit would raise a signal.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < len as u64) {
            return Err(io::Error::other("it is more than `ulimit -f` allows"));
        }
        let file = memfd_create("weft-segment", MemfdFlags::CLOEXEC)?;
        ftruncate(&file, len as u64)?;
        Ok((
            Self {
                pid: std::process::id(),
                descriptor: file.as_raw_fd(),
                inode: fstat(&file)?.st_ino,
            },
            file,
        ))
    }

    pub(crate) fn accept(self) -> io::Result<OwnedFd> {
        let path = format!("/proc/{}/fd/{}", self.pid, self.descriptor);
        let file = File::options().read(true).write(true).open(&path);
        let file =
            file.map_err(|error| io::Error::new(error.kind(), format!("{path}: {error}")))?;
        if fstat(&file)?.st_ino != self.inode {
            return Err(io::Error::other(format!("{path} is another file")));
        }
        Ok(file.into())
    }
}

/// Zeroed memory, of which only the touched pages are backed.
pub(crate) struct Segment {
    start: NonNull<u8>,
    len: usize,
    /// With the room that aligning it took.
    reserved: NonNull<[u8]>,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Segment {}
// SAFETY: a shared segment gives only addresses.
unsafe impl Sync for Segment {}

impl Segment {
    /// Maps `file` or, with none, private memory.
    pub(crate) fn map(file: Option<&OwnedFd>, len: usize, alignment: usize) -> io::Result<Self> {
        let (access, whole) = (
            ProtFlags::READ | ProtFlags::WRITE,
            len.saturating_add(alignment.saturating_sub(page_size())),
        );
        // SAFETY: the first mapping is new, and the second replaces a part of it.
        unsafe {
            // The kernel refuses private memory that could never be backed, but not shared.
            let reserved = mmap_anonymous(null_mut(), whole, access, MapFlags::PRIVATE)?;
            let reserved = NonNull::new(reserved.cast::<u8>()).ok_or(io::ErrorKind::OutOfMemory)?;
            let start = reserved.add(reserved.align_offset(alignment));
            let reserved = NonNull::slice_from_raw_parts(reserved, whole);
            let segment = Self { start, len, reserved };
            if let Some(file) = file {
                mmap(
                    start.as_ptr().cast(),
                    len,
                    access,
                    MapFlags::SHARED | MapFlags::FIXED,
                    file,
                    0,
                )?;
            }
            Ok(segment)
        }
    }

    pub(crate) fn private(len: usize, alignment: usize) -> Result<Self> {
        Self::map(None, len, alignment).map_err(|error| {
            Error::new(
                ErrorKind::Limit,
                format_args!("cannot allocate {len} bytes for a window: {error}; see `ulimit -v`"),
            )
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn at(&self, offset: usize) -> NonNull<u8> {
        assert!(offset <= self.len);
        self.start.map_addr(|start| start.saturating_add(offset))
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: it is this segment's own, and its user is gone.
        let _ = unsafe { munmap(self.reserved.as_ptr().cast(), self.reserved.len()) };
    }
}
