//! A peer as a process: whether it lives, and copying to and from its memory.

use crate::{
    limit,
    mailbox::{unwatch, watch},
};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fd::{AsRawFd, OwnedFd},
    io::Errno,
    process::{Pid, PidfdFlags, pidfd_open, test_kill_process},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

pub(crate) struct Process {
    pid: i32,
    /// Missing where the kernel has none to give, or descriptors are scarce.
    pidfd: Option<OwnedFd>,
    /// The kernel has refused us its memory.
    pub(crate) forbidden: bool,
}

impl Process {
    /// Makes `epoll` report `key` once the process has ended, if it can.
    pub(crate) fn watch(pid: i32, epoll: &OwnedFd, key: u64) -> Self {
        let pidfd = Pid::from_raw(pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        // Rings cannot do without descriptors, so the upper half is left to them and the program.
        let pidfd = pidfd.filter(|pidfd| (pidfd.as_raw_fd() as u64) < limit::descriptors() / 2);
        let pidfd = pidfd.filter(|pidfd| watch(epoll, pidfd, key).is_ok());
        Self { pid, pidfd, forbidden: false }
    }

    /// If not, only `has_ended` tells.
    pub(crate) fn is_watched(&self) -> bool {
        self.pidfd.is_some()
    }

    pub(crate) fn unwatch(&mut self, epoll: &OwnedFd) {
        if let Some(pidfd) = self.pidfd.take() {
            unwatch(epoll, pidfd);
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        match &self.pidfd {
            Some(pidfd) => {
                poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
            }
            None => {
                Pid::from_raw(self.pid).is_none_or(|pid| test_kill_process(pid) == Err(Errno::SRCH))
            }
        }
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
