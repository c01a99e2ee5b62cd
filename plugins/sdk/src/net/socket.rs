//! Making and tuning sockets.

use super::{pairing::Path, silence};
use rustix::process::{Resource, getrlimit};
use socket2::{Domain, Socket, Type};
use std::{
    fs,
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
    os::fd::AsRawFd,
    time::Duration,
};

/// The most that the kernel holds unsent between hosts. What it has taken can be neither
/// overtaken by a control frame nor given to a faster rail.
const UNSENT_LIMIT: u32 = 256 << 10;

#[derive(Clone, Default)]
pub(crate) struct Options {
    /// The user's choice of congestion control.
    pub(crate) congestion: Option<String>,
    /// The size of the kernel's buffers, or 0 to leave them to it.
    pub(crate) buffer: usize,
    pub(crate) link_timeout: Duration,
    pub(crate) encrypts: bool,
}

/// Checks the `congestion` parameter. `None` stands for `auto`.
pub(crate) fn congestion(name: &str) -> Result<Option<String>, String> {
    let name = name.to_ascii_lowercase();
    if name == "auto" {
        return Ok(None);
    }
    Socket::new(Domain::IPV4, Type::STREAM, None)
        .and_then(|probe| probe.set_tcp_congestion(name.as_bytes()))
        .map_err(|error| {
            let allowed = fs::read_to_string("/proc/sys/net/ipv4/tcp_allowed_congestion_control");
            format!(
                "the kernel refuses {name:?} ({error}); choose from: auto {}",
                allowed.unwrap_or_default().trim()
            )
        })?;
    Ok(Some(name))
}

/// A socket with the options that must be set before it connects. Accepted ones inherit them.
fn create(ip: IpAddr, options: &Options, local: bool) -> io::Result<Socket> {
    let domain = if ip.is_ipv4() { Domain::IPV4 } else { Domain::IPV6 };
    let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    match &options.congestion {
        Some(name) => socket.set_tcp_congestion(name.as_bytes())?,
        // Nothing congests within a host, and an algorithm that paces, as bbr does, only costs.
        None if local => drop(socket.set_tcp_congestion(b"reno")),
        None => {}
    }
    if options.buffer > 0 {
        socket.set_send_buffer_size(options.buffer)?;
        socket.set_recv_buffer_size(options.buffer)?;
    }
    Ok(socket)
}

/// Listens on the first free one of `ports`, and says which it is.
pub(crate) fn listen(
    ip: IpAddr,
    ports: RangeInclusive<u16>,
    options: &Options,
    local: bool,
) -> io::Result<(Socket, u16)> {
    for port in ports {
        let socket = create(ip, options, local)?;
        // An earlier job's closed connections must not use a narrow range up.
        socket.set_reuse_address(port != 0)?;
        match socket.bind(&SocketAddr::new(ip, port).into()).and_then(|()| socket.listen(i32::MAX))
        {
            Err(error) if error.kind() == ErrorKind::AddrInUse => continue,
            result => result?,
        }
        let port = socket.local_addr()?.as_socket().map_or(port, |address| address.port());
        return Ok((socket, port));
    }
    Err(ErrorKind::AddrInUse.into())
}

/// Starts to connect.
pub(crate) fn connect(path: &Path, options: &Options) -> io::Result<Socket> {
    let socket = create(path.from, options, path.local)?;
    if !path.local {
        tune_for_network(&socket, options.link_timeout)?;
    }
    dial(socket, path)
}

/// Starts a connection that only shows whether the peer's kernel answers. Closing it leaves no
/// state on either side.
pub(crate) fn send_pulse(path: &Path) -> io::Result<Socket> {
    let socket = create(path.from, &Options::default(), path.local)?;
    socket.set_linger(Some(Duration::ZERO))?;
    dial(socket, path)
}

fn dial(socket: Socket, path: &Path) -> io::Result<Socket> {
    if !path.local {
        // The source address keeps the answers on this rail. Leaving its port to `connect` lets
        // connections to different peers share one.
        let _ = set_option(&socket, libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, 1);
        socket.bind(&SocketAddr::new(path.from, 0).into())?;
    }
    start_connecting(socket, path.to)
}

/// Starts to connect to what is no rank, by any interface.
pub fn connect_to(to: SocketAddr, link_timeout: Duration) -> io::Result<Socket> {
    let socket = create(to.ip(), &Options::default(), to.ip().is_loopback())?;
    tune_for_network(&socket, link_timeout)?;
    start_connecting(socket, to)
}

fn start_connecting(socket: Socket, to: SocketAddr) -> io::Result<Socket> {
    match socket.connect(&to.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

/// Sets the options of a connection between hosts.
pub fn tune_for_network(socket: &Socket, link_timeout: Duration) -> io::Result<()> {
    // Sandboxed kernels lack it, and it affects only speed.
    let _ = socket.set_tcp_notsent_lowat(UNSENT_LIMIT);
    silence::keep_probing(socket, link_timeout)
}

/// Sets an integer option that `socket2` does not offer.
pub(crate) fn set_option(socket: &Socket, level: i32, name: i32, value: i32) -> io::Result<()> {
    let len = size_of_val(&value) as libc::socklen_t;
    // SAFETY: the kernel reads `len` bytes, which is the size of `value`.
    let result = unsafe {
        libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), len)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Whether closing a descriptor could help.
pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// An error in words, with the limit to raise if it is one.
pub fn explain(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::EMFILE) => format!(
            "out of file descriptors: raise `ulimit -n` (RLIMIT_NOFILE), now {}",
            getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
        ),
        Some(libc::ENFILE) => "the system is out of file descriptors: raise fs.file-max".into(),
        Some(libc::ENOSPC) => "out of epoll watches: raise fs.epoll.max_user_watches".into(),
        _ => error.to_string(),
    }
}
