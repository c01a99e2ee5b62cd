//! The kernel's reports of memory that is unmapped, moved or discarded.
//!
//! Whoever changes watched memory waits until the report has been read, perhaps inside the
//! allocator or the engine. So the reader is a thread that takes no lock and never allocates or
//! frees. A mapping can have only one watcher, and stays watched, so the process has one reader,
//! for good.
//!
//! Memory is watched for writes to protected pages, and no page is ever protected. So no fault
//! comes here, and a system call that touches a missing page works as ever.

use crate::spawn_quietly;
use linux_raw_sys::{general as sys, ioctl};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
    mm::{MapFlags, ProtFlags, UserfaultfdFlags, mmap_anonymous, userfaultfd},
    param::page_size,
};
use std::{
    ops::Range,
    os::fd::{AsRawFd, OwnedFd},
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

/// The changes that a subscriber may fall behind by, before it must take all memory as changed.
const RING: usize = 1024;

struct Monitor {
    fd: OwnedFd,
    /// A forked child has the descriptor, but not the thread.
    pid: u32,
    /// A watched page that holds nothing.
    sentinel: Range<usize>,
    /// The reader may have a report that is not in the ring yet.
    is_reading: AtomicBool,
    written: AtomicUsize,
    ring: [[AtomicUsize; 2]; RING],
}

impl Monitor {
    fn start() -> Option<&'static Self> {
        // All that an ordinary user may ask for.
        let user_mode = UserfaultfdFlags::from_bits_retain(sys::UFFD_USER_MODE_ONLY);
        // SAFETY: no fault is ever handled through it, and the page is new.
        let (fd, page) = unsafe {
            let fd =
                userfaultfd(user_mode | UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::NONBLOCK)
                    .ok()?;
            (
                fd,
                mmap_anonymous(
                    std::ptr::null_mut(),
                    page_size(),
                    ProtFlags::READ,
                    MapFlags::PRIVATE,
                )
                .ok()?,
            )
        };
        let this: &Self = Box::leak(Box::new(Self {
            fd,
            pid: std::process::id(),
            sentinel: page.addr()..page.addr() + page_size(),
            is_reading: AtomicBool::new(true),
            written: AtomicUsize::new(0),
            ring: [const { [const { AtomicUsize::new(0) }; 2] }; RING],
        }));
        let events = sys::UFFD_FEATURE_EVENT_UNMAP
            | sys::UFFD_FEATURE_EVENT_REMOVE
            | sys::UFFD_FEATURE_EVENT_REMAP;
        let mut api = sys::uffdio_api { api: 0xaa, features: events.into(), ioctls: 0 };
        // SAFETY: that request takes this struct.
        (unsafe { this.request(ioctl::UFFDIO_API, &mut api) } && this.watch(&this.sentinel))
            .then_some(())?;
        // A thread allocates as it starts. `settle` waits for that, before anything else is watched.
        spawn_quietly("weft-unmaps", || this.read_reports()).ok().map(|()| this)
    }

    /// # Safety
    /// `argument` must be of the request's own type.
    unsafe fn request<T>(&self, request: u32, argument: &mut T) -> bool {
        // SAFETY: the caller vouches for the argument.
        unsafe { libc::ioctl(self.fd.as_raw_fd(), request as _, std::ptr::from_mut(argument)) == 0 }
    }

    fn watch(&self, range: &Range<usize>) -> bool {
        const WRITE_PROTECT_MODE: u64 = 2;
        let mut register =
            sys::uffdio_register { range: span(range), mode: WRITE_PROTECT_MODE, ioctls: 0 };
        // SAFETY: that request takes this struct.
        unsafe { self.request(ioctl::UFFDIO_REGISTER, &mut register) }
    }

    fn read_reports(&self) {
        let mut bytes = [0; size_of::<sys::uffd_msg>()];
        loop {
            self.is_reading.store(false, SeqCst);
            let _ = poll(&mut [PollFd::new(&self.fd, PollFlags::IN)], None);
            self.is_reading.store(true, SeqCst);
            match rustix::io::read(&self.fd, &mut bytes) {
                Ok(_) => {}
                Err(Errno::AGAIN | Errno::INTR) => continue,
                // The program has closed the descriptor, so `settle` fails from now on.
                Err(_) => return self.is_reading.store(false, SeqCst),
            }
            // After the event's code come a start and an end or, for a move, a start, the new
            // start and a length.
            let [_, start, end, len]: [u64; 4] = bytemuck::pod_read_unaligned(&bytes);
            let end = if u32::from(bytes[0]) == sys::UFFD_EVENT_REMAP { start + len } else { end };
            let written = self.written.load(SeqCst);
            self.ring[written % RING][0].store(start as usize, SeqCst);
            self.ring[written % RING][1].store(end as usize, SeqCst);
            self.written.store(written + 1, SeqCst);
        }
    }
}

fn span(range: &Range<usize>) -> sys::uffdio_range {
    sys::uffdio_range { start: range.start as u64, len: range.len() as u64 }
}

/// One cache's place in the reports.
pub(super) struct Changes {
    monitor: &'static Monitor,
    taken: usize,
}

impl Changes {
    pub(super) fn subscribe() -> Option<Self> {
        static MONITOR: OnceLock<Option<&Monitor>> = OnceLock::new();
        let monitor =
            MONITOR.get_or_init(Monitor::start).filter(|it| it.pid == std::process::id())?;
        Some(Self { monitor, taken: monitor.written.load(SeqCst) })
    }

    /// Has changes to these whole pages reported.
    pub(super) fn watch(&self, range: &Range<usize>) -> bool {
        self.monitor.watch(range)
    }

    /// Whether `take` will give every change so far. It will not while another thread is in the
    /// middle of one: its addresses can be mapped anew before its report is out.
    pub(super) fn settle(&self) -> bool {
        // The kernel refuses this while a change is waiting for its report to be read.
        let mut unprotect =
            sys::uffdio_writeprotect { range: span(&self.monitor.sentinel), mode: 0 };
        // SAFETY: that request takes this struct.
        let is_quiet = unsafe { self.monitor.request(ioctl::UFFDIO_WRITEPROTECT, &mut unprotect) };
        while is_quiet && self.monitor.is_reading.load(SeqCst) {
            thread::yield_now();
        }
        is_quiet
    }

    /// The addresses of the next change.
    pub(super) fn take(&mut self) -> Option<Range<usize>> {
        let Monitor { written, ring, .. } = self.monitor;
        if written.load(SeqCst) == self.taken {
            return None;
        }
        let [start, end] = ring[self.taken % RING].each_ref().map(|word| word.load(SeqCst));
        let latest = written.load(SeqCst);
        let was_overwritten = latest - self.taken >= RING;
        self.taken = if was_overwritten { latest } else { self.taken + 1 };
        Some(if was_overwritten { 0..usize::MAX } else { start..end })
    }
}
