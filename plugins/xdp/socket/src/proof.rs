//! Whether a socket shows that its holder owns a UDP port of this host.

use rustix::net::{self, SocketType, ipproto, sockopt};
use std::{
    io,
    net::SocketAddr,
    os::fd::{AsRawFd, OwnedFd},
};

const SO_BINDTOIFINDEX: i32 = 62;
const SO_NETNS_COOKIE: i32 = 71;

/// The interface and the address of a port that nobody else can have while `socket` is open. `own`
/// is any socket of this process.
pub(crate) fn port_of(socket: &OwnedFd, own: &OwnedFd) -> io::Result<(String, SocketAddr)> {
    let require = |holds: bool, fault| if holds { Ok(()) } else { Err(io::Error::other(fault)) };
    let kind = (sockopt::socket_type(socket)?, sockopt::socket_protocol(socket)?);
    require(kind == (SocketType::DGRAM, Some(ipproto::UDP)), "it is not a UDP socket")?;
    let is_here = option(socket, SO_NETNS_COOKIE)? == option(own, SO_NETNS_COOKIE)?;
    require(is_here, "it is of another network namespace")?;
    let is_shared = sockopt::socket_reuseaddr(socket)?
        || sockopt::socket_reuseport(socket)?
        || option(socket, SO_BINDTOIFINDEX)? != 0;
    require(!is_shared, "others may bind its port too")?;
    // This frees a port that the kernel chose. Its holder could do that later, and keep the redirect.
    net::connect_unspec(socket)?;
    let address = SocketAddr::try_from(net::getsockname(socket)?)?;
    require(address.port() != 0, "it was not bound to a port by number")?;
    // Anyone can bind to a foreign address, with IP_FREEBIND.
    let found = if_addrs::get_if_addrs()?.into_iter().find(|it| it.ip() == address.ip());
    let interface =
        found.ok_or_else(|| io::Error::other("its address is not one of this host's"))?;
    // "eth0:1" labels a further address of eth0.
    Ok((interface.name.split(':').next().unwrap_or_default().to_owned(), address))
}

fn option(socket: &OwnedFd, name: i32) -> io::Result<u64> {
    let (mut value, mut len) = (0u64, 8);
    // SAFETY: there is room for `len` bytes.
    match unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            name,
            (&raw mut value).cast(),
            &mut len,
        )
    } {
        0 => Ok(value),
        _ => Err(io::Error::last_os_error()),
    }
}
