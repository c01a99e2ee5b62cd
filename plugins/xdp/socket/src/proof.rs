//! A UDP port that a client has shown to be its own.

use rustix::{
    fs::{Uid, fchown, fstat},
    net::{self, SocketFlags, SocketType, ipproto, sockopt},
};
use std::{
    io,
    net::SocketAddr,
    os::fd::{AsRawFd, OwnedFd},
};

const SO_BINDTOIFINDEX: i32 = 62;
const SO_NETNS_COOKIE: i32 = 71;

/// Nobody else can bind the port while this lasts, whatever the client does with its socket.
pub(crate) struct ProvenPort {
    pub(crate) interface: String,
    pub(crate) address: SocketAddr,
    _guard: OwnedFd,
}

impl ProvenPort {
    pub(crate) fn of(socket: &OwnedFd) -> io::Result<Self> {
        let require =
            |holds: bool, fault| if holds { Ok(()) } else { Err(io::Error::other(fault)) };
        let kind = (sockopt::socket_type(socket)?, sockopt::socket_protocol(socket)?);
        require(kind == (SocketType::DGRAM, Some(ipproto::UDP)), "it is not a UDP socket")?;
        let guard =
            net::socket_with(sockopt::socket_domain(socket)?, kind.0, SocketFlags::CLOEXEC, None)?;
        let is_here = option(socket, SO_NETNS_COOKIE)? == option(&guard, SO_NETNS_COOKIE)?;
        require(is_here, "it is of another network namespace")?;
        let is_shared = sockopt::socket_reuseaddr(socket)?
            || sockopt::socket_reuseport(socket)?
            || option(socket, SO_BINDTOIFINDEX)? != 0;
        require(!is_shared, "others may bind its port too")?;
        let address = SocketAddr::try_from(net::getsockname(socket)?)?;
        require(address.port() != 0, "it is not bound")?;
        // Anyone can bind to a foreign address, with IP_FREEBIND.
        let found = if_addrs::get_if_addrs()?.into_iter().find(|it| it.ip() == address.ip());
        let found =
            found.ok_or_else(|| io::Error::other("its address is not one of this host's"))?;
        join(&guard, socket, address)?;
        // "eth0:1" labels a further address of eth0.
        let interface = found.name.split(':').next().unwrap_or_default().to_owned();
        Ok(Self { interface, address, _guard: guard })
    }
}

/// Binds `guard` beside `socket`, and shuts the port behind it. The kernel allows that only if every
/// socket on the port is of the same user. Connected to itself, the guard takes no packet.
fn join(guard: &OwnedFd, socket: &OwnedFd, address: SocketAddr) -> rustix::io::Result<()> {
    fchown(guard, Some(Uid::from_raw(fstat(socket)?.st_uid)), None)?;
    let share =
        |on| [guard, socket].into_iter().try_for_each(|it| sockopt::set_socket_reuseport(it, on));
    share(true)?;
    let joined = net::bind(guard, &address).and_then(|()| net::connect(guard, &address));
    share(false).and(joined)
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
