//! Answers `weft inspect` on an abstract Unix socket, from the slow part of progress.

use super::Snapshot;
use crate::{logging::note, process::Directory};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::{SendFlags, send, sockopt::socket_peercred},
};
use std::{
    io,
    os::{
        fd::{AsRawFd, RawFd},
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
    time::{Duration, Instant},
};

const PREFIX: &str = "weft-inspect-1-";
/// The longest that a caller who does not read holds a rank up.
const PATIENCE: Duration = Duration::from_secs(1);

/// Where a rank listens. The name alone tells its job, so a rank that never answers is known too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InspectAddress {
    /// The process that started this host's ranks.
    pub launcher: u32,
    /// The job's size.
    pub size: u32,
    /// The rank that listens.
    pub rank: u32,
    /// Its process.
    pub pid: u32,
}

impl InspectAddress {
    /// The abstract socket's name.
    pub fn name(&self) -> String {
        format!("{PREFIX}{}-{}-{}-{}", self.launcher, self.size, self.rank, self.pid)
    }

    /// The reverse of [`name`](Self::name).
    pub fn parse(name: &str) -> Option<Self> {
        let mut numbers = name.strip_prefix(PREFIX)?.splitn(4, '-').map(|it| it.parse().ok());
        let mut next = || numbers.next().flatten();
        Some(Self { launcher: next()?, size: next()?, rank: next()?, pid: next()? })
    }
}

pub(crate) struct Server(UnixListener);

impl Server {
    /// A job runs just as well without one.
    pub(crate) fn open(directory: &Directory) -> Option<Self> {
        let (rank, size, pid) = (directory.rank(), directory.size(), std::process::id());
        let launcher = match directory.launcher_pid() {
            0 if size == 1 => pid,
            0 => std::os::unix::process::parent_id(),
            known => known,
        };
        let listen = || {
            let name = InspectAddress { launcher, size, rank, pid }.name();
            let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
            listener.set_nonblocking(true).map(|()| Self(listener))
        };
        listen()
            .inspect_err(|error| note!(Info, "weft inspect will not reach this rank: {error}"))
            .ok()
    }

    /// The next caller, if one waits and is the job's owner.
    pub(crate) fn accept(&self) -> io::Result<Option<Caller>> {
        let stream = match self.0.accept() {
            Ok((stream, _)) => stream,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            // The kernel reports a want of descriptors even if no one is calling.
            Err(_) if !has_caller(&self.0) => return Ok(None),
            Err(error) => return Err(error),
        };
        let is_owner =
            socket_peercred(&stream).is_ok_and(|caller| caller.uid == rustix::process::geteuid());
        Ok(is_owner.then_some(Caller(stream)))
    }
}

impl AsRawFd for Server {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

pub(crate) struct Caller(UnixStream);

impl Caller {
    pub(crate) fn answer(self, snapshot: &Snapshot) {
        let answer = serde_json::to_vec(snapshot).map_err(io::Error::from);
        if let Err(error) = answer.and_then(|answer| write_patiently(&self.0, &answer)) {
            note!(Debug, "could not answer weft inspect: {error}");
        }
    }
}

fn has_caller(listener: &UnixListener) -> bool {
    poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
}

fn write_patiently(stream: &UnixStream, mut rest: &[u8]) -> io::Result<()> {
    let start = Instant::now();
    while !rest.is_empty() {
        let left = PATIENCE.checked_sub(start.elapsed()).ok_or(io::ErrorKind::TimedOut)?;
        stream.set_write_timeout(Some(left))?;
        // The caller may have given up long ago, and SIGPIPE would end a C program.
        match send(stream, rest, SendFlags::NOSIGNAL) {
            Err(rustix::io::Errno::INTR) => {}
            sent => rest = &rest[sent?..],
        }
    }
    Ok(())
}
