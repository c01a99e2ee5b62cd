//! A small process that kills every rank's process group if the launcher is killed.
//!
//! The kernel's parent-death signal would miss a program that a rank's shell script started.

use rustix::{
    io::{Errno, read},
    process::{Pid, Signal, WaitOptions, kill_process_group, setpgid, waitpid},
};
use std::{
    io::{self, Write},
    net::Shutdown,
    os::{fd::AsRawFd, unix::net::UnixStream},
};

pub(super) struct Guard {
    pid: Pid,
    orders: UnixStream,
}

impl Guard {
    pub(super) fn start(ranks: u32) -> io::Result<Self> {
        let (orders, theirs) = UnixStream::pair()?;
        let mut groups = vec![None; ranks as usize];
        // SAFETY: the child only makes system calls, and never returns.
        match unsafe { libc::fork() } {
            0 => {
                drop(orders);
                stand_guard(theirs, &mut groups)
            }
            pid => match Pid::from_raw(pid.max(0)) {
                Some(pid) => Ok(Self { pid, orders }),
                None => Err(io::Error::last_os_error()),
            },
        }
    }

    /// Notes the process group of `rank`, or that it has none any more.
    pub(super) fn note(&self, rank: u32, group: Option<Pid>) {
        let order = u64::from(rank) << 32 | Pid::as_raw(group) as u64;
        // If someone has killed the guard, the job is still worth running.
        let _ = (&self.orders).write_all(&order.to_ne_bytes());
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.orders.shutdown(Shutdown::Write);
        let _ = waitpid(Some(self.pid), WaitOptions::empty());
    }
}

fn stand_guard(orders: UnixStream, groups: &mut [Option<Pid>]) -> ! {
    // Out of the launcher's group, so that a signal to that group spares it.
    let _ = setpgid(None, None);
    let _ = rustix::thread::set_name(c"weft-guard");
    let kept = orders.as_raw_fd() as u32;
    // SAFETY: this process uses no other descriptor again.
    unsafe {
        libc::syscall(libc::SYS_close_range, 0, kept - 1, 0);
        libc::syscall(libc::SYS_close_range, kept + 1, u32::MAX, 0);
    }
    let mut order = [0; 8];
    loop {
        match read(&orders, &mut order) {
            Ok(8) => {
                let order = u64::from_ne_bytes(order);
                if let Some(group) = groups.get_mut((order >> 32) as usize) {
                    *group = Pid::from_raw(order as i32);
                }
            }
            Err(Errno::INTR) => {}
            _ => break,
        }
    }
    for &group in groups.iter().flatten() {
        let _ = kill_process_group(group, Signal::KILL);
    }
    // SAFETY: always sound. The launcher's exit handlers are not this process's to run.
    unsafe { libc::_exit(0) }
}
