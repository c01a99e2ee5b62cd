//! What a rank and the server say to each other: one message each, with descriptors.
//!
//! The rank sends `VERSION` and its UDP sockets. The answer is a verdict and a text, and with
//! `GRANTED` the AF_XDP socket and its memory. The grant lasts until either side hangs up.

use crate::{Hindrance, MOST_PORTS, socket::Socket};
use rustix::{
    io::{self, Errno, IoSlice, IoSliceMut},
    net::{
        self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
        SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags,
        SocketType,
        sockopt::{self, Timeout},
    },
};
use std::{
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
    time::Duration,
};

/// Raise it with any change to the messages, or to the layout of the memory.
pub(crate) const VERSION: u8 = 1;
const GRANTED: u8 = 0;
const REFUSED: u8 = 1;
const REFUSED_AS_EVER: u8 = 2;
/// The server may first attach the program, which resets some cards, and serve other ranks.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub(crate) fn unix_socket() -> io::Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
}

fn send(connection: &OwnedFd, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_PORTS))];
    let mut control = SendAncillaryBuffer::new(&mut room);
    if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
        return Err(Errno::TOOBIG);
    }
    let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
    net::sendmsg(connection, &[IoSlice::new(bytes)], &mut control, flags).map(drop)
}

/// No bytes mean that the other side has hung up.
pub(crate) fn receive(connection: &OwnedFd) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_PORTS))];
    let (mut control, mut bytes) = (RecvAncillaryBuffer::new(&mut room), vec![0; 1024]);
    let message = io::retry_on_intr(|| {
        net::recvmsg(
            connection,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    })?;
    let mut fds = Vec::new();
    for part in control.drain() {
        if let RecvAncillaryMessage::ScmRights(passed) = part {
            fds.extend(passed);
        }
    }
    bytes.truncate(message.bytes);
    if message.flags.contains(ReturnFlags::CTRUNC) { Err(Errno::MFILE) } else { Ok((bytes, fds)) }
}

pub(crate) fn answer(
    connection: &OwnedFd,
    verdict: Result<(&Socket, &str), &Hindrance>,
) -> io::Result<()> {
    let (kind, text, fds) = match verdict {
        Ok((socket, text)) => (GRANTED, text, vec![socket.fd.as_fd(), socket.memory.as_fd()]),
        Err(Hindrance { text, is_ordinary: true }) => (REFUSED_AS_EVER, &**text, Vec::new()),
        Err(Hindrance { text, .. }) => (REFUSED, &**text, Vec::new()),
    };
    send(connection, &[&[kind], text.as_bytes()].concat(), &fds)
}

/// What the server has given.
pub(crate) struct Grant {
    pub(crate) connection: OwnedFd,
    pub(crate) socket: Socket,
    pub(crate) description: String,
}

/// Asks the server at `path`, if there is one.
pub(crate) fn ask(path: &Path, ports: &[BorrowedFd<'_>]) -> Result<Option<Grant>, Hindrance> {
    let converse = || {
        let connection = unix_socket()?;
        for side in [Timeout::Send, Timeout::Recv] {
            sockopt::set_socket_timeout(&connection, side, Some(LONGEST_WAIT))?;
        }
        net::connect(&connection, &SocketAddrUnix::new(path)?)?;
        send(&connection, &[VERSION], ports)?;
        receive(&connection).map(|answer| (connection, answer))
    };
    let server = format!("`weft xdp serve` at {}", path.display());
    let (connection, (bytes, fds)) = match converse() {
        Ok(answered) => answered,
        Err(Errno::NOENT | Errno::CONNREFUSED) => return Ok(None),
        Err(Errno::ACCESS) => {
            return Err(format!(
                "{server} does not serve this user: join the group that owns that socket"
            )
            .into());
        }
        Err(Errno::AGAIN) => return Err(format!("{server} does not answer: restart it").into()),
        Err(error) => return Err(format!("cannot ask {server}: {error}").into()),
    };
    let text = String::from_utf8_lossy(bytes.get(1..).unwrap_or_default()).into_owned();
    match (bytes.first(), <[OwnedFd; 2]>::try_from(fds)) {
        (Some(&GRANTED), Ok([fd, memory])) => {
            Ok(Some(Grant { connection, socket: Socket { fd, memory }, description: text }))
        }
        (Some(&REFUSED_AS_EVER), _) => Err(Hindrance::ordinary(text)),
        (Some(&REFUSED), _) => Err(format!("{server} says: {text}").into()),
        _ => Err(format!("{server} has hung up: see its log").into()),
    }
}
