//! A peer as a process: whether it lives, and copying to and from its memory.

use crate::{limit, poller::Poller};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fd::{AsRawFd, OwnedFd},
    io::Errno,
    process::{Pid, test_kill_process},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

/// How the end of a process is found out.
enum Liveness {
    /// It is not, until `watch` is called.
    Unwatched,
    /// The poller reports it through this pidfd.
    Watched(OwnedFd),
    /// By asking, where the kernel has no pidfd to give or descriptors are scarce.
    Probed,
    Ended,
}

pub(crate) struct Process {
    pid: i32,
    liveness: Liveness,
    /// The kernel has refused us its memory.
    forbidden: bool,
}

impl Process {
    pub(crate) fn new(pid: i32) -> Self {
        Self { pid, liveness: Liveness::Unwatched, forbidden: false }
    }

    /// Makes `poller` report the end of `rank`'s process, if it can. Returns whether this is the
    /// first call.
    pub(crate) fn watch(&mut self, rank: u32, poller: &Poller) -> bool {
        if !matches!(self.liveness, Liveness::Unwatched) {
            return false;
        }
        let pidfd = Pid::from_raw(self.pid).and_then(|pid| weft_sdk::open_process(pid).ok());
        // Rings cannot do without descriptors, so the upper half is left to them and the program.
        let pidfd = pidfd.filter(|pidfd| (pidfd.as_raw_fd() as u64) < limit::descriptors() / 2);
        let pidfd = pidfd.filter(|pidfd| poller.add(pidfd, rank.into()).is_ok());
        self.liveness = pidfd.map_or(Liveness::Probed, Liveness::Watched);
        true
    }

    pub(crate) fn unwatch(self, poller: &Poller) {
        if let Liveness::Watched(pidfd) = self.liveness {
            poller.remove(pidfd);
        }
    }

    /// Records its end, which `poller` then reports no more.
    pub(crate) fn note_end(&mut self, poller: &Poller) {
        if let Liveness::Watched(pidfd) = std::mem::replace(&mut self.liveness, Liveness::Ended) {
            poller.remove(pidfd);
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        match &self.liveness {
            Liveness::Watched(pidfd) => {
                poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
            }
            Liveness::Unwatched | Liveness::Probed => weft_sdk::has_exited(self.pid as u32),
            Liveness::Ended => true,
        }
    }

    /// Whether it has ended and been reaped. This is far cheaper to ask than `has_ended`.
    pub(crate) fn is_gone(&self) -> bool {
        Pid::from_raw(self.pid).is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
    }

    /// Whether it has ended and the poller will not say so.
    pub(crate) fn has_ended_unwatched(&self) -> bool {
        matches!(self.liveness, Liveness::Probed) && self.has_ended()
    }

    pub(crate) fn forbids_copy(&self) -> bool {
        self.forbidden
    }

    /// Copies between `local` and the process's memory, and returns whether all was copied.
    ///
    /// # Safety
    /// `local` must be valid for `len` bytes, for writing if the process is read.
    pub(crate) unsafe fn copy(
        &mut self,
        direction: Direction,
        local: *mut u8,
        remote: u64,
        len: usize,
    ) -> bool {
        let call = match direction {
            Direction::Read => libc::process_vm_readv,
            Direction::Write => libc::process_vm_writev,
        };
        let mut done = 0;
        while done < len && !self.forbidden {
            let rest = |start: *mut u8| libc::iovec {
                iov_base: start.wrapping_add(done).cast(),
                iov_len: len - done,
            };
            // SAFETY: the caller vouches for the local range, and the kernel checks the other.
            let copied = unsafe { call(self.pid, &rest(local), 1, &rest(remote as *mut u8), 1, 0) };
            if copied <= 0 {
                let error = std::io::Error::last_os_error().raw_os_error();
                self.forbidden = matches!(error, Some(libc::EPERM | libc::EACCES | libc::ENOSYS));
                break;
            }
            done += copied as usize;
        }
        done == len
    }
}
