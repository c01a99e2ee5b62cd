//! An AF_XDP socket with its packet memory.

use crate::Hindrance;
use rustix::{
    fs::{self, MemfdFlags, SealFlags},
    io::{self, Errno},
    mm::{self, Advice, MapFlags, ProtFlags},
    net::{
        self, AddressFamily, SocketFlags, SocketType, sockopt,
        xdp::{SocketAddrXdp, SocketAddrXdpFlags, XdpUmemReg, XdpUmemRegFlags},
    },
    process::{Resource, getrlimit},
};
use std::{
    os::fd::{AsFd, OwnedFd},
    ptr::null_mut,
};

/// The memory is frames of this length: first those to receive into, then those to send from.
pub(crate) const FRAME: usize = 2048;
pub(crate) const RECEIVE_FRAMES: u32 = 1024;
pub(crate) const SEND_FRAMES: u32 = 512;
pub(crate) const MEMORY: usize = (RECEIVE_FRAMES + SEND_FRAMES) as usize * FRAME;

pub(crate) struct Socket {
    pub(crate) fd: OwnedFd,
    /// A file that cannot shrink.
    pub(crate) memory: OwnedFd,
}

impl Socket {
    /// One that is not bound yet.
    pub(crate) fn new() -> Result<Self, Hindrance> {
        let fd = net::socket_with(AddressFamily::XDP, SocketType::RAW, SocketFlags::CLOEXEC, None);
        let fd = fd.map_err(|error| match error {
            Errno::AFNOSUPPORT => {
                "the kernel has no AF_XDP: use one with CONFIG_XDP_SOCKETS".to_owned().into()
            }
            _ => Hindrance::of("open an AF_XDP socket", error),
        })?;
        Self::equip(fd).map_err(|error| match (error, getrlimit(Resource::Memlock).current) {
            (Errno::NOBUFS, Some(limit)) => format!(
                "each AF_XDP socket locks {} KiB, and the memlock limit of {} KiB for all of this \
                 user's is too small: raise `ulimit -l`",
                MEMORY >> 10,
                limit >> 10
            )
            .into(),
            _ => Hindrance::of("give an AF_XDP socket its memory", error),
        })
    }

    fn equip(fd: OwnedFd) -> io::Result<Self> {
        let memory = fs::memfd_create("weft-xdp", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&memory, MEMORY as u64)?;
        fs::fcntl_add_seals(&memory, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        // The kernel keeps the pages, and needs no mapping of them afterwards.
        let mapping = Mapping::new(&memory, 0, MEMORY)?;
        let region = XdpUmemReg {
            addr: mapping.start.addr() as u64,
            len: MEMORY as u64,
            chunk_size: FRAME as u32,
            headroom: 0,
            flags: XdpUmemRegFlags::empty(),
            tx_metadata_len: 0,
        };
        sockopt::set_xdp_umem_reg(&fd, region)?;
        sockopt::set_xdp_umem_fill_ring_size(&fd, RECEIVE_FRAMES)?;
        sockopt::set_xdp_rx_ring_size(&fd, RECEIVE_FRAMES)?;
        sockopt::set_xdp_tx_ring_size(&fd, SEND_FRAMES)?;
        sockopt::set_xdp_umem_completion_ring_size(&fd, SEND_FRAMES)?;
        Ok(Self { fd, memory })
    }

    /// With `zero_copy`, the card writes every packet of the queue into the memory.
    pub(crate) fn bind(&self, interface: u32, queue: u32, zero_copy: bool) -> io::Result<()> {
        use SocketAddrXdpFlags as Flags;
        let mode = if zero_copy { Flags::XDP_ZEROCOPY } else { Flags::XDP_COPY };
        net::bind(
            &self.fd,
            &SocketAddrXdp::new(mode | Flags::XDP_USE_NEED_WAKEUP, interface, queue),
        )
    }
}

/// Shared memory, which a forked child does not get.
pub(crate) struct Mapping {
    pub(crate) start: *mut u8,
    len: usize,
}

// SAFETY: it is only an address range, which any thread may unmap.
unsafe impl Send for Mapping {}

impl Mapping {
    pub(crate) fn new(file: impl AsFd, offset: u64, len: usize) -> io::Result<Self> {
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::POPULATE);
        // SAFETY: the mapping is new, and the advice changes nothing in this process.
        unsafe {
            let mapping =
                Self { start: mm::mmap(null_mut(), len, access, flags, file, offset)?.cast(), len };
            mm::madvise(mapping.start.cast(), len, Advice::LinuxDontFork).map(|()| mapping)
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: it is ours, and nothing refers to it any more.
        let _ = unsafe { mm::munmap(self.start.cast(), self.len) };
    }
}
