//! Says what a job is waiting for when `--timeout` is to end it.

use super::{ask, jobs, text};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, PidfdFlags, WaitOptions, getpid, pidfd_open, waitpid},
};
use std::{
    io::{self, Write},
    time::{Duration, SystemTime},
};

/// How long a rank has to answer.
const WAIT: Duration = Duration::from_secs(1);
/// Another launcher ends its job without notice, so the ranks are asked this long before.
const AHEAD: Duration = Duration::from_secs(5);

/// What the jobs that `process` has started, or is a rank of, are waiting for.
pub(crate) fn describe_jobs_of(process: Pid) -> Option<String> {
    let describe = |addresses: Vec<_>| {
        let (ranks, mut text) = (ask::ask_all(&addresses, WAIT), Vec::new());
        text::write_job(&mut text, &addresses[0], &ranks, text::Detail::USUAL).ok()?;
        String::from_utf8(text).ok()
    };
    let jobs = jobs::of(process.as_raw_nonzero().get() as u32).ok()?;
    let text = Vec::from_iter(jobs.into_iter().filter_map(describe)).join("\n");
    Some(text.trim_end().to_owned()).filter(|text| !text.is_empty())
}

/// When to ask a job that is handed over now, and has this time limit.
pub(crate) fn time_to_ask(limit: Duration) -> Option<SystemTime> {
    SystemTime::now().checked_add(limit - AHEAD.min(limit / 2))
}

/// Leaves a process behind that describes this one's job at the time `when`, unless this one has
/// ended by then. It is no child of this one, which is to become a program that may wait for all of
/// its own.
///
/// # Safety
/// The process must have one thread.
pub(crate) unsafe fn describe_own_job_at(when: SystemTime) -> io::Result<()> {
    let rank = getpid();
    // SAFETY: the caller's. The copies end without returning, so nothing uses the closed descriptors.
    unsafe {
        match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                if libc::fork() == 0 {
                    // A launcher learns of a rank's end by its descriptors.
                    libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
                    watch(rank, when);
                }
                libc::_exit(0)
            }
            child => {
                // It fails only if children are reaped unasked.
                let _ = waitpid(Pid::from_raw(child), WaitOptions::empty());
                Ok(())
            }
        }
    }
}

fn watch(rank: Pid, when: SystemTime) {
    let Ok(exit) = pidfd_open(rank, PidfdFlags::empty()) else { return };
    let left = Timespec::try_from(when.duration_since(SystemTime::now()).unwrap_or_default()).ok();
    if poll(&mut [PollFd::new(&exit, PollFlags::IN)], left.as_ref()) == Ok(0)
        && let Some(text) = describe_jobs_of(rank)
    {
        let text = format!("weft: the job is about to reach its time limit\n{text}\n");
        let _ = io::stderr().write_all(text.as_bytes());
    }
}
