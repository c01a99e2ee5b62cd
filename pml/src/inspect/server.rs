//! Answers `weft inspect` on an abstract Unix socket, from the slow part of progress.
//!
//! A caller sends one line of JSON: for each rank that it wants, the ranks on the way there from
//! this one. It gets a line for each as the answers come, and then the socket is closed.

use super::Inquiry;
use crate::{logging::note, process::Directory};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::{SendFlags, send, sockopt::socket_peercred},
};
use std::{
    collections::VecDeque,
    io::{self, Read},
    os::{
        fd::{AsFd, AsRawFd, RawFd},
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
    time::{Duration, Instant},
};

const PREFIX: &str = "weft-inspect-2-";
/// The longest that a caller who does not write or read holds a rank up.
const PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_REQUEST: usize = 4 << 20;
/// One more caller displaces the one that has waited longest.
const MOST_CALLERS: usize = 8;

/// Where a rank listens. The name alone tells its job, so a rank that never answers is known too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InspectAddress {
    /// A number that sets the job apart from others.
    pub job: u32,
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
        let Self { job, launcher, size, rank, pid } = self;
        format!("{PREFIX}{job}-{launcher}-{size}-{rank}-{pid}")
    }

    /// The reverse of [`name`](Self::name).
    pub fn parse(name: &str) -> Option<Self> {
        let mut numbers = name.strip_prefix(PREFIX)?.splitn(5, '-').map(|it| it.parse().ok());
        let mut next = || numbers.next().flatten();
        Some(Self { job: next()?, launcher: next()?, size: next()?, rank: next()?, pid: next()? })
    }
}

pub(crate) struct Server {
    listener: UnixListener,
    rank: u32,
    callers: VecDeque<Caller>,
    next_ticket: u64,
}

struct Caller {
    stream: UnixStream,
    ticket: u64,
    unanswered: usize,
}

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
            let name =
                InspectAddress { job: directory.job_id() as u32, launcher, size, rank, pid }.name();
            let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
            listener.set_nonblocking(true)?;
            io::Result::Ok(Self { listener, rank, callers: VecDeque::new(), next_ticket: 0 })
        };
        listen()
            .inspect_err(|error| note!(Info, "weft inspect will not reach this rank: {error}"))
            .ok()
    }

    /// The questions of the next caller, if one waits and is the job's owner.
    pub(crate) fn accept(&mut self) -> io::Result<Vec<Inquiry>> {
        // After its request, a caller is readable only once it has hung up.
        self.callers.retain(|caller| !is_readable(&caller.stream));
        let stream = match self.listener.accept() {
            Ok((stream, _)) => stream,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(Vec::new()),
            // The kernel reports a want of descriptors even if no one is calling.
            Err(_) if !is_readable(&self.listener) => return Ok(Vec::new()),
            Err(error) => return Err(error),
        };
        let is_owner =
            socket_peercred(&stream).is_ok_and(|caller| caller.uid == rustix::process::geteuid());
        let paths = if is_owner { read_request(&stream) } else { Ok(Vec::new()) };
        let paths = paths.inspect_err(|error| note!(Debug, "weft inspect asked badly: {error}"));
        let (paths, ticket) = (paths.unwrap_or_default(), self.next_ticket);
        if !paths.is_empty() {
            if self.callers.len() == MOST_CALLERS {
                self.callers.pop_front();
            }
            self.callers.push_back(Caller { stream, ticket, unanswered: paths.len() });
            self.next_ticket += 1;
        }
        let question =
            |path: Vec<u32>| Inquiry::question(ticket, [&[self.rank], &path[..]].concat());
        Ok(paths.into_iter().map(question).collect())
    }

    /// Gives an answer to the caller that asked for it, if that is still there.
    pub(crate) fn hand_over(&mut self, inquiry: Inquiry) {
        let (ticket, mut line) = inquiry.into_answer();
        let Some(at) = self.callers.iter().position(|it| it.ticket == ticket) else { return };
        let caller = &mut self.callers[at];
        line.push(b'\n');
        caller.unanswered -= 1;
        let written = write_patiently(&caller.stream, &line)
            .inspect_err(|error| note!(Debug, "could not answer weft inspect: {error}"));
        if written.is_err() || caller.unanswered == 0 {
            self.callers.remove(at);
        }
    }
}

impl AsRawFd for Server {
    fn as_raw_fd(&self) -> RawFd {
        self.listener.as_raw_fd()
    }
}

fn is_readable(socket: &impl AsFd) -> bool {
    let polled = poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&Timespec::default()));
    polled.is_ok_and(|ready| ready != 0)
}

fn read_request(mut stream: &UnixStream) -> io::Result<Vec<Vec<u32>>> {
    let (start, mut line, mut piece) = (Instant::now(), Vec::new(), [0; 4096]);
    while !line.ends_with(b"\n") && line.len() < LONGEST_REQUEST {
        let left = PATIENCE.checked_sub(start.elapsed()).ok_or(io::ErrorKind::TimedOut)?;
        stream.set_read_timeout(Some(left))?;
        match stream.read(&mut piece) {
            Ok(0) => break,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            read => line.extend(&piece[..read?]),
        }
    }
    // The rank was stopped or busy, and the caller has given up: no other rank need be troubled.
    if is_readable(stream) {
        return Err(io::ErrorKind::ConnectionAborted.into());
    }
    Ok(serde_json::from_slice(&line)?)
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
