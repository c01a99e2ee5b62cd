//! Passes a new ring to its consumer.
//!
//! The sender connects to the peer's abstract socket, sends a hello with two files, and hangs
//! up. The kernel keeps all that until the peer looks, even if the sender has exited by then.

use crate::{
    address::{Address, LAYOUT_VERSION},
    doorbell::socket,
};
use bytemuck::{Pod, Zeroable};
use rustix::{
    cmsg_space,
    event::epoll,
    fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    io::{Errno, IoSlice, IoSliceMut, Result},
    net::{
        self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
        SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, SocketFlags, SocketType,
    },
};
use std::{collections::VecDeque, mem::MaybeUninit};

const BACKLOG: i32 = 4096;
/// The most connections kept while their hello has not come.
const MOST_SILENT: usize = 16;
/// The epoll key of the mailbox's sockets.
pub(crate) const MAIL: u64 = u64::MAX;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Hello {
    version: u32,
    rank: u32,
}

impl Hello {
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let hello: Self = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        (hello.version == LAYOUT_VERSION).then_some(hello)
    }
}

/// What a process of our own user has sent.
pub(crate) struct Letter {
    /// The rank that it claims to be.
    pub(crate) rank: u32,
    /// The process that it is, by the kernel's word.
    pub(crate) pid: i32,
    /// Its ring and its heap.
    pub(crate) files: [OwnedFd; 2],
}

/// Sends `peer` a ring and a heap. `PERM` means that another process holds its socket.
pub(crate) fn post(peer: &Address, rank: u32, files: [BorrowedFd<'_>; 2]) -> Result<()> {
    let connection = socket(SocketType::SEQPACKET)?;
    net::connect(&connection, &peer.socket()?)?;
    if credentials(&connection)? != (peer.user, peer.pid) {
        return Err(Errno::PERM);
    }
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    let hello = Hello { version: LAYOUT_VERSION, rank };
    let hello = [IoSlice::new(bytemuck::bytes_of(&hello))];
    net::sendmsg(&connection, &hello, &mut control, SendFlags::NOSIGNAL).map(drop)
}

/// The user and the process at the other end. The process is 0 if it is in a foreign namespace,
/// which rustix cannot express.
fn credentials(connection: &OwnedFd) -> Result<(u32, i32)> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (fd, mut len) = (connection.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes to `peer`.
    let failed = unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    };
    if failed == 0 { Ok((peer.uid, peer.pid)) } else { Err(Errno::NOTCONN) }
}

struct Caller {
    connection: OwnedFd,
    pid: i32,
}

impl Caller {
    /// Its letter, or `None` if it sent something else. It only peeks, so that no file is lost
    /// when there is no descriptor for it.
    fn read(&self) -> Result<Option<Letter>> {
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
        let Some(Hello { rank, .. }) = Hello::parse(&bytes[..got.bytes]) else { return Ok(None) };
        if got.flags.contains(ReturnFlags::CTRUNC) && files.len() < 2 {
            return Err(Errno::MFILE);
        }
        Ok(files.try_into().ok().map(|files| Letter { rank, pid: self.pid, files }))
    }
}

pub(crate) struct Mailbox {
    listener: OwnedFd,
    user: u32,
    silent: VecDeque<Caller>,
}

impl Mailbox {
    pub(crate) fn open(address: &Address, epoll: &OwnedFd) -> Result<Self> {
        let listener = socket(SocketType::SEQPACKET)?;
        net::bind(&listener, &address.socket()?)?;
        net::listen(&listener, BACKLOG)?;
        watch(epoll, &listener, MAIL)?;
        Ok(Self { listener, user: address.user, silent: VecDeque::new() })
    }

    /// The next letter. After an error, nothing is lost and a later call may succeed.
    pub(crate) fn next(&mut self, epoll: &OwnedFd) -> Result<Option<Letter>> {
        for _ in 0..=BACKLOG {
            if let Some(letter) = self.hear_callers(epoll)? {
                return Ok(Some(letter));
            }
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let connection = match net::accept_with(&self.listener, flags) {
                Ok(connection) => connection,
                Err(Errno::AGAIN) => break,
                Err(error) => return Err(error),
            };
            if let Ok((user, pid)) = credentials(&connection)
                && user == self.user
            {
                // Unwatched, it is still heard with the next letter.
                let _ = watch(epoll, &connection, MAIL);
                self.silent.push_back(Caller { connection, pid });
            }
            if self.silent.len() > MOST_SILENT {
                // A hello sent before this is still read. One sent later fails, and is sent again.
                let _ = net::shutdown(&self.silent[0].connection, Shutdown::Read);
            }
        }
        Ok(None)
    }

    fn hear_callers(&mut self, epoll: &OwnedFd) -> Result<Option<Letter>> {
        for index in (0..self.silent.len()).rev() {
            let letter = match self.silent[index].read() {
                Err(Errno::AGAIN) if index > 0 || self.silent.len() <= MOST_SILENT => continue,
                Err(Errno::MFILE) => return Err(Errno::MFILE),
                letter => letter.ok().flatten(),
            };
            if let Some(caller) = self.silent.remove(index) {
                unwatch(epoll, caller.connection);
            }
            if letter.is_some() {
                return Ok(letter);
            }
        }
        Ok(None)
    }
}

/// Makes `epoll` report `key` while `source` is readable.
pub(crate) fn watch(epoll: &OwnedFd, source: impl AsFd, key: u64) -> Result<()> {
    epoll::add(epoll, source, epoll::EventData::new_u64(key), epoll::EventFlags::IN)
}

/// Closing alone would leave `source` watched while a forked child holds a copy.
pub(crate) fn unwatch(epoll: &OwnedFd, source: OwnedFd) {
    let _ = epoll::delete(epoll, source);
}
