//! Whether a process on this host has ended.

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fd::OwnedFd,
    io::Errno,
    process::{Pid, PidfdFlags, pidfd_open, test_kill_process},
};

/// A descriptor that becomes readable when the process `pid` ends.
pub fn open_process(pid: Pid) -> Result<OwnedFd, Errno> {
    // Older versions lack the call, and print a warning each time.
    if weft_valgrind::is_running() {
        return Err(Errno::NOSYS);
    }
    pidfd_open(pid, PidfdFlags::empty())
}

/// Whether the process `pid` has ended, even if its parent has not reaped it.
pub fn has_exited(pid: u32) -> bool {
    let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) else { return false };
    let Ok(process) = open_process(pid) else {
        // It is gone, descriptors have run out, or the kernel is older than 5.3.
        return test_kill_process(pid) == Err(Errno::SRCH);
    };
    poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustix::process::{WaitId, WaitIdOptions, waitid};
    use std::process::{Command, Stdio};

    #[test]
    fn a_process_has_exited_whether_or_not_it_is_reaped() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        assert!(!has_exited(child.id()));
        drop(child.stdin.take());
        let unreaped = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&child)), unreaped).unwrap();
        assert!(has_exited(child.id()));
        child.wait().unwrap();
        assert!(has_exited(child.id()));
    }
}
