//! Receiving and sending through the four rings of an AF_XDP socket.

use crate::socket::{FRAME, MEMORY, Mapping, RECEIVE_FRAMES, SEND_FRAMES, Socket};
use rustix::{
    io::Result,
    net::{
        self, RecvFlags, SendFlags, sockopt,
        xdp::{self, XdpDesc, XdpDescOptions, XdpRingFlags, XdpRingOffset},
    },
};
use std::{
    marker::PhantomData,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::atomic::{AtomicU32, Ordering},
};

/// A ring of `LEN` entries, with the kernel at its other end.
struct Ring<T, const LEN: u32> {
    mapping: Mapping,
    offsets: XdpRingOffset,
    /// How many entries we have put or taken.
    position: u32,
    entries: PhantomData<T>,
}

impl<T: Copy, const LEN: u32> Ring<T, LEN> {
    fn map(socket: &Socket, page: u64, offsets: XdpRingOffset) -> Result<Self> {
        let len = offsets.desc as usize + LEN as usize * size_of::<T>();
        let mapping = Mapping::new(&socket.fd, page, len)?;
        Ok(Self { mapping, offsets, position: 0, entries: PhantomData })
    }

    #[inline]
    fn word(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: the kernel has given the offset of an aligned word within the mapping.
        unsafe { AtomicU32::from_ptr(self.mapping.start.add(offset as usize).cast()) }
    }

    /// The entry at our position, which then moves on.
    #[inline]
    fn step(&mut self) -> *mut T {
        let entries = self.mapping.start.wrapping_add(self.offsets.desc as usize).cast::<T>();
        let entry = entries.wrapping_add((self.position % LEN) as usize);
        self.position = self.position.wrapping_add(1);
        entry
    }

    /// There is always room, since a ring can hold all of its frames.
    #[inline]
    fn put(&mut self, entry: T) {
        // SAFETY: the entry lies in the mapping, and the kernel has read it or not been shown it.
        unsafe { self.step().write(entry) };
        self.word(self.offsets.producer).store(self.position, Ordering::Release);
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.word(self.offsets.producer).load(Ordering::Acquire) == self.position
    }

    #[inline]
    fn take(&mut self) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        // SAFETY: the kernel has written the entry, and leaves it until the store below.
        let entry = unsafe { self.step().read() };
        self.word(self.offsets.consumer).store(self.position, Ordering::Release);
        Some(entry)
    }

    /// How many of the entries that we have put the kernel has not taken.
    #[inline]
    fn untaken(&self) -> u32 {
        self.position.wrapping_sub(self.word(self.offsets.consumer).load(Ordering::Acquire))
    }

    #[inline]
    fn needs_wakeup(&self) -> bool {
        let flags = self.offsets.flags.map(|offset| self.word(offset).load(Ordering::Relaxed));
        flags.is_none_or(|flags| flags & XdpRingFlags::XDP_RING_NEED_WAKEUP.bits() != 0)
    }
}

pub(crate) fn map(socket: &Socket) -> Result<(Receiver, Transmitter)> {
    let offsets = sockopt::xdp_mmap_offsets(&socket.fd)?;
    let duplicate = || rustix::io::fcntl_dupfd_cloexec(&socket.fd, 0);
    let mut receiver = Receiver {
        arrived: Ring::map(socket, xdp::XDP_PGOFF_RX_RING, offsets.rx)?,
        spare: Ring::map(socket, xdp::XDP_UMEM_PGOFF_FILL_RING, offsets.fr)?,
        memory: Mapping::new(&socket.memory, 0, MEMORY)?,
        fd: duplicate()?,
    };
    let mut frames = (0..MEMORY as u64).step_by(FRAME);
    frames.by_ref().take(RECEIVE_FRAMES as usize).for_each(|frame| receiver.spare.put(frame));
    let transmitter = Transmitter {
        outgoing: Ring::map(socket, xdp::XDP_PGOFF_TX_RING, offsets.tx)?,
        finished: Ring::map(socket, xdp::XDP_UMEM_PGOFF_COMPLETION_RING, offsets.cr)?,
        spare: frames.collect(),
        is_flushed: true,
        memory: Mapping::new(&socket.memory, 0, MEMORY)?,
        fd: duplicate()?,
    };
    Ok((receiver, transmitter))
}

/// The receiving half of a socket. Its descriptor is readable while a packet waits.
pub struct Receiver {
    arrived: Ring<XdpDesc, RECEIVE_FRAMES>,
    spare: Ring<u64, RECEIVE_FRAMES>,
    memory: Mapping,
    fd: OwnedFd,
}

impl Receiver {
    /// Shows the next Ethernet frame to `read`, if one has come.
    #[inline]
    pub fn receive(&mut self, read: impl FnOnce(&[u8])) -> bool {
        let Some(XdpDesc { addr, len, .. }) = self.arrived.take() else { return false };
        // SAFETY: the kernel names bytes within the memory, and leaves them until they are spare.
        read(unsafe {
            std::slice::from_raw_parts(self.memory.start.add(addr as usize), len as usize)
        });
        self.spare.put(addr & !(FRAME as u64 - 1));
        if self.spare.needs_wakeup() {
            self.wake();
        }
        true
    }

    /// A zero-copy driver that has run out of frames waits to be told of more.
    #[cold]
    pub fn wake(&self) {
        if self.spare.needs_wakeup() {
            // It only ever says that there is nothing to read.
            let _ = net::recv(&self.fd, &mut [0u8; 0], RecvFlags::DONTWAIT);
        }
    }
}

impl AsFd for Receiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// The sending half of a socket.
pub struct Transmitter {
    outgoing: Ring<XdpDesc, SEND_FRAMES>,
    finished: Ring<u64, SEND_FRAMES>,
    spare: Vec<u64>,
    is_flushed: bool,
    memory: Mapping,
    fd: OwnedFd,
}

impl Transmitter {
    /// Queues the Ethernet frame that `write` makes and gives the length of, if there is room.
    #[inline]
    pub fn push(&mut self, write: impl FnOnce(&mut [u8; FRAME]) -> usize) -> bool {
        if self.spare.is_empty() {
            self.is_flushed = false;
            self.flush();
        }
        let Some(addr) = self.spare.pop() else { return false };
        // SAFETY: a spare frame lies within the memory, and the kernel does not use it.
        let len = write(unsafe { &mut *self.memory.start.add(addr as usize).cast() });
        self.outgoing.put(XdpDesc { addr, len: len as u32, options: XdpDescOptions::empty() });
        self.is_flushed = false;
        true
    }

    /// Has the kernel send what is queued. What it does not take waits for the next call.
    #[inline]
    pub fn flush(&mut self) {
        if self.is_flushed {
            return;
        }
        let mut untaken = u32::MAX;
        // In copy mode a call takes only so many.
        while self.outgoing.needs_wakeup() && (1..untaken).contains(&self.outgoing.untaken()) {
            untaken = self.outgoing.untaken();
            // A packet that the card drops is a loss like any other.
            let _ = net::send(&self.fd, &[], SendFlags::DONTWAIT);
        }
        self.is_flushed = self.outgoing.untaken() == 0;
        while let Some(frame) = self.finished.take() {
            self.spare.push(frame);
        }
    }
}
