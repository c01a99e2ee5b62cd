//! A running rank: its process and its PMI socket.

use rustix::{
    event::epoll::{self, EventData, EventFlags},
    io::Errno,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, send, sendmsg,
    },
    process::{Pid, PidfdFlags, Signal, kill_process, kill_process_group, pidfd_open},
};
use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::{Child, ExitStatus},
};
use weft_pml::tools::PmiLine;

/// Added to a rank's number in the events of its socket. The number alone means its exit.
pub(super) const SOCKET: u64 = 1 << 32;
/// The most replies held for a rank that does not read them.
const MAX_UNSENT: usize = 4 << 20;

pub(super) struct Rank {
    number: u32,
    child: Child,
    exit: OwnedFd,
    socket: UnixStream,
    received: Vec<u8>,
    unsent: Vec<u8>,
    /// The descriptor that came with the last read.
    pub(super) passed: Option<OwnedFd>,
}

impl Rank {
    pub(super) fn watch(
        epoll: &OwnedFd,
        number: u32,
        child: Child,
        socket: UnixStream,
    ) -> io::Result<Self> {
        let exit = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
        epoll::add(epoll, &exit, EventData::new_u64(number.into()), EventFlags::IN)?;
        let rank = Self {
            number,
            child,
            exit,
            socket,
            received: Vec::new(),
            unsent: Vec::new(),
            passed: None,
        };
        epoll::add(epoll, &rank.socket, rank.socket_data(), EventFlags::IN)?;
        Ok(rank)
    }

    fn socket_data(&self) -> EventData {
        EventData::new_u64(SOCKET + u64::from(self.number))
    }

    pub(super) fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.child);
        let _ = kill_process_group(pid, signal);
        if signal == Signal::KILL {
            // It may have left its group.
            let _ = kill_process(pid, signal);
        }
    }

    /// Collects the exit status, and kills what the rank has left running.
    pub(super) fn reap(mut self, epoll: &OwnedFd) -> io::Result<ExitStatus> {
        // A child of another thread may share these descriptors, and keep them in the set.
        let _ = (epoll::delete(epoll, &self.exit), epoll::delete(epoll, &self.socket));
        self.signal(Signal::KILL);
        self.child.wait()
    }

    /// Reads once, and returns the commands that are complete.
    pub(super) fn receive(&mut self, epoll: &OwnedFd) -> Result<Vec<PmiLine>, &'static str> {
        let mut buffer = [0; PmiLine::MAX_LEN];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let read = recvmsg(&self.socket, &mut [IoSliceMut::new(&mut buffer)], &mut control, flags);
        self.passed = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        match read.map(|message| message.bytes) {
            Ok(length @ 1..) => self.received.extend(&buffer[..length]),
            Err(Errno::AGAIN | Errno::INTR) => {}
            _ => drop(epoll::delete(epoll, &self.socket)),
        }
        if self.unsent.len() > MAX_UNSENT {
            return Err("it does not read its replies");
        }
        std::iter::from_fn(|| PmiLine::take(&mut self.received).transpose()).collect()
    }

    /// Tries to send `text` with a copy of `file`, and returns how many bytes have left.
    pub(super) fn pass(&self, file: impl AsFd, text: &[u8]) -> usize {
        if !self.unsent.is_empty() {
            return 0;
        }
        let files = [file.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        sendmsg(&self.socket, &[IoSlice::new(text)], &mut control, flags).unwrap_or(0)
    }

    /// Sends `text` after what is still unsent, and keeps what the socket has no room for.
    pub(super) fn send(&mut self, epoll: &OwnedFd, text: &[u8]) {
        let was_full = !self.unsent.is_empty();
        self.unsent.extend(text);
        if self.unsent.is_empty() {
            return;
        }
        match send(&self.socket, &self.unsent, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
            Ok(sent) => drop(self.unsent.drain(..sent)),
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(_) => self.unsent.clear(),
        }
        if was_full == self.unsent.is_empty() {
            let flags = if was_full { EventFlags::IN } else { EventFlags::IN | EventFlags::OUT };
            let _ = epoll::modify(epoll, &self.socket, self.socket_data(), flags);
        }
    }
}
