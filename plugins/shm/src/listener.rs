//! Connection requests, which pass a new ring to its consumer.
//!
//! The sender connects to the peer's abstract socket, sends a hello with two files, and hangs
//! up. The kernel keeps all that until the peer looks, even if the sender has exited by then.

use crate::{
    address::{Address, LAYOUT_VERSION},
    doorbell::socket,
    poller::{LISTENER, Poller},
};
use bytemuck::{Pod, Zeroable};
use rustix::{
    cmsg_space,
    fd::{AsRawFd, BorrowedFd, OwnedFd},
    io::{Errno, IoSlice, IoSliceMut, Result},
    net::{
        self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
        SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, SocketFlags, SocketType,
    },
};
use std::{collections::VecDeque, mem::MaybeUninit};

const BACKLOG: i32 = 4096;
/// The most connections kept while their hello has not come.
const MAX_SILENT: usize = 16;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Hello {
    version: u32,
    rank: u32,
    follows_inbox: u32,
}

impl Hello {
    /// From the process that its peer calls `rank`.
    pub(crate) fn new(rank: u32, follows_inbox: bool) -> Self {
        Self { version: LAYOUT_VERSION.into(), rank, follows_inbox: follows_inbox.into() }
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let hello: Self = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        (hello.version == LAYOUT_VERSION.into()).then_some(hello)
    }
}

/// What a process of our own user has sent.
pub(crate) struct ConnectionRequest {
    /// The rank that it claims to be.
    pub(crate) rank: u32,
    /// Its process id, as the kernel reports it.
    pub(crate) pid: i32,
    /// The connection's first frames went through the inbox.
    pub(crate) follows_inbox: bool,
    /// Its ring and its heap.
    pub(crate) files: [OwnedFd; 2],
}

/// Sends `peer` a ring and a heap. `PERM` means that another process holds its socket.
pub(crate) fn send_request(peer: &Address, hello: Hello, files: [BorrowedFd<'_>; 2]) -> Result<()> {
    let connection = socket(SocketType::SEQPACKET)?;
    net::connect(&connection, &peer.socket()?)?;
    if credentials(&connection)? != (peer.user, peer.pid) {
        return Err(Errno::PERM);
    }
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    let hello = [IoSlice::new(bytemuck::bytes_of(&hello))];
    net::sendmsg(&connection, &hello, &mut control, SendFlags::NOSIGNAL).map(drop)
}

/// The user and the process at the other end. The process is 0 if it is in a foreign namespace,
/// which rustix cannot express.
pub(crate) fn credentials(connection: &OwnedFd) -> Result<(u32, i32)> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (fd, mut len) = (connection.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes to `peer`.
    let failed = unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    };
    if failed == 0 { Ok((peer.uid, peer.pid)) } else { Err(Errno::NOTCONN) }
}

/// An accepted connection whose hello has not been read.
struct Caller {
    connection: OwnedFd,
    pid: i32,
}

impl Caller {
    /// Its request, or `None` if it sent something else. It only peeks, so that no file is lost
    /// when there is no descriptor for it.
    fn read(&self) -> Result<Option<ConnectionRequest>> {
        let mut bytes = [0; size_of::<Hello>() + 1];
        let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(2))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::PEEK | RecvFlags::CMSG_CLOEXEC;
        let got = net::recvmsg(
            &self.connection,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut control,
            flags,
        )?;
        let mut files = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                files.extend(rights);
            }
        }
        let Some(hello) = Hello::parse(&bytes[..got.bytes]) else { return Ok(None) };
        if got.flags.contains(ReturnFlags::CTRUNC) && files.len() < 2 {
            return Err(Errno::MFILE);
        }
        let (rank, pid, follows_inbox) = (hello.rank, self.pid, hello.follows_inbox != 0);
        Ok(files.try_into().ok().map(|files| ConnectionRequest { rank, pid, follows_inbox, files }))
    }
}

pub(crate) struct Listener {
    socket: OwnedFd,
    poller: Poller,
    user: u32,
    silent: VecDeque<Caller>,
}

impl Listener {
    pub(crate) fn open(address: &Address, poller: Poller) -> Result<Self> {
        let socket = socket(SocketType::SEQPACKET)?;
        net::bind(&socket, &address.socket()?)?;
        net::listen(&socket, BACKLOG)?;
        poller.add(&socket, LISTENER)?;
        Ok(Self { socket, poller, user: address.user, silent: VecDeque::new() })
    }

    /// The next request. After an error, nothing is lost and a later call may succeed.
    pub(crate) fn next(&mut self) -> Result<Option<ConnectionRequest>> {
        for _ in 0..=BACKLOG {
            if let Some(request) = self.read_callers()? {
                return Ok(Some(request));
            }
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let connection = match net::accept_with(&self.socket, flags) {
                Ok(connection) => connection,
                Err(Errno::AGAIN) => break,
                Err(error) => return Err(error),
            };
            if let Ok((user, pid)) = credentials(&connection)
                && user == self.user
            {
                // If this fails, the connection is still read when the next request comes.
                let _ = self.poller.add(&connection, LISTENER);
                self.silent.push_back(Caller { connection, pid });
            }
            if self.silent.len() > MAX_SILENT {
                // A hello sent before this is still read. One sent later fails, and is sent again.
                let _ = net::shutdown(&self.silent[0].connection, Shutdown::Read);
            }
        }
        Ok(None)
    }

    fn read_callers(&mut self) -> Result<Option<ConnectionRequest>> {
        for index in (0..self.silent.len()).rev() {
            let request = match self.silent[index].read() {
                Err(Errno::AGAIN) if index > 0 || self.silent.len() <= MAX_SILENT => continue,
                Err(Errno::MFILE) => return Err(Errno::MFILE),
                request => request.ok().flatten(),
            };
            if let Some(caller) = self.silent.remove(index) {
                self.poller.remove(caller.connection);
            }
            if request.is_some() {
                return Ok(request);
            }
        }
        Ok(None)
    }
}
