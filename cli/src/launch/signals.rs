//! The signals that the launcher passes on, read from a descriptor while a job runs.

use rustix::process::Signal;
use std::{
    io,
    mem::zeroed,
    os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd},
    ptr::{null, null_mut},
};

/// These end the job.
pub(super) const ENDING: [Signal; 4] = [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT];
const OTHERS: [Signal; 4] = [Signal::USR1, Signal::USR2, Signal::TSTP, Signal::CONT];

/// While it lives, this thread and those that it starts have the signals blocked.
pub(super) struct Signals {
    queue: OwnedFd,
    earlier_mask: libc::sigset_t,
}

impl Signals {
    pub(super) fn catch() -> io::Result<Self> {
        // SAFETY: zeroes are a valid set and a valid action, and the new descriptor is ours.
        unsafe {
            // If it were ignored, the kernel would discard the ranks' exit statuses.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            let (mut set, mut earlier_mask) = (zeroed(), zeroed());
            for signal in ENDING.into_iter().chain(OTHERS) {
                libc::sigaddset(&mut set, signal.as_raw());
            }
            let mut on_hangup: libc::sigaction = zeroed();
            libc::sigaction(libc::SIGHUP, null(), &mut on_hangup);
            if on_hangup.sa_sigaction == libc::SIG_IGN {
                // Under `nohup`.
                libc::sigdelset(&mut set, libc::SIGHUP);
            }
            let queue = libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK);
            if queue < 0 {
                return Err(io::Error::last_os_error());
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, &mut earlier_mask);
            Ok(Self { queue: OwnedFd::from_raw_fd(queue), earlier_mask })
        }
    }

    pub(super) fn next(&self) -> Option<Signal> {
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.queue, &mut record).ok()?;
        Signal::from_named_raw(i32::from_ne_bytes(*record.first_chunk()?))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        // SAFETY: the mask is the one that `catch` saved.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.earlier_mask, null_mut()) };
    }
}

/// Gives a new rank the signals that it will be sent. Safe between `fork` and `exec`.
pub(super) fn restore_in_child() {
    // SAFETY: zeroes are the empty set, and the default action is always valid.
    unsafe {
        libc::signal(libc::SIGINT, libc::SIG_DFL);
        libc::signal(libc::SIGQUIT, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_SETMASK, &zeroed(), null_mut());
    }
}

/// With `--keep-going`, Hydra tells every rank of a death by a signal that would kill it too.
pub(super) fn ignore_hydras_notice() {
    // SAFETY: ignoring a signal is always valid. The program inherits that.
    unsafe { libc::signal(libc::SIGUSR1, libc::SIG_IGN) };
}

/// Makes this thread's reading of a terminal fail in the background, and not stop the launcher.
pub(super) fn block_background_stop() {
    // SAFETY: zeroes are the empty set.
    unsafe {
        let mut set = zeroed();
        libc::sigaddset(&mut set, libc::SIGTTIN);
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, null_mut());
    }
}
