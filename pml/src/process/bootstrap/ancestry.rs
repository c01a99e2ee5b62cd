//! Which launcher is nearer, when the variables of two have been inherited.

use std::{
    fs,
    mem::MaybeUninit,
    os::{fd::RawFd, unix::process::parent_id},
};

/// The process that made the socket `fd` (0 if it is out of sight), if `fd` is a socket.
pub(super) fn socket_maker(fd: RawFd) -> Option<u32> {
    socket_option::<libc::ucred>(fd, libc::SO_PEERCRED).map(|peer| peer.pid as u32)
}

/// Whether `fd` leads to a launcher above this process, and nothing below that launcher has set
/// the variable `name` to its `value`.
pub(super) fn is_nearest_launcher(fd: RawFd, name: &str, value: &str) -> bool {
    let is_local = socket_option(fd, libc::SO_DOMAIN) == Some(libc::AF_UNIX);
    let Some(launcher) = socket_maker(fd).filter(|_| is_local) else { return false };
    // From inside a PID namespace there is no telling, and the socket is the stronger sign.
    if launcher == 0 {
        return true;
    }
    let setting = format!("{name}={value}");
    let passed_it_on = |pid| {
        let environment = fs::read(format!("/proc/{pid}/environ"));
        environment.is_ok_and(|all| all.split(|&byte| byte == 0).any(|it| it == setting.as_bytes()))
    };
    let mut ancestors = std::iter::successors(Some(parent_id()), |&pid| parent_of(pid));
    ancestors.find(|&pid| pid == launcher || !passed_it_on(pid)) == Some(launcher)
}

fn parent_of(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

/// A type of which any bytes are a value.
trait Plain {}
impl Plain for libc::c_int {}
impl Plain for libc::ucred {}

/// Unlike rustix's calls, this takes a descriptor that may be closed, and can give a pid of 0.
fn socket_option<T: Plain>(fd: RawFd, option: libc::c_int) -> Option<T> {
    let mut value = MaybeUninit::<T>::zeroed();
    let mut length = size_of::<T>() as libc::socklen_t;
    // SAFETY: `value` has `length` bytes, which are valid whatever they hold; a bad descriptor is
    // an error.
    unsafe {
        let place = value.as_mut_ptr().cast();
        let status = libc::getsockopt(fd, libc::SOL_SOCKET, option, place, &mut length);
        (status == 0).then(|| value.assume_init())
    }
}
