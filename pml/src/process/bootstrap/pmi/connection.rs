//! The socket to a PMI-1 server: one command at a time, and events in between.

use super::line::PmiLine;
use crate::{
    Error, Result,
    process::bootstrap::{Event, launcher_error},
};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
    },
};
use std::{
    io::{IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{BorrowedFd, OwnedFd},
};

pub(super) struct Connection {
    pub(super) socket: OwnedFd,
    pub(super) events: Vec<Event>,
    /// `barrier_out` is an event from now on, and no longer a reply.
    pub(super) in_final_barrier: bool,
    /// The descriptor that the launcher has passed last.
    pub(super) passed: Option<OwnedFd>,
    received: Vec<u8>,
    lost: Option<Error>,
}

impl Connection {
    pub(super) fn new(socket: OwnedFd) -> Self {
        Self {
            socket,
            events: vec![],
            in_final_barrier: false,
            passed: None,
            received: vec![],
            lost: None,
        }
    }

    pub(super) fn send(&mut self, command: &str) -> Result<()> {
        self.write(&format!("cmd={command}\n"), &[])
    }

    /// Sends `text`, with a copy of the `descriptor` if there is one.
    pub(super) fn write(&mut self, text: &str, descriptor: &[BorrowedFd]) -> Result<()> {
        self.check()?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptor.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(descriptor));
        }
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            match sendmsg(&self.socket, &[IoSlice::new(rest)], &mut control, SendFlags::NOSIGNAL) {
                Ok(sent) => {
                    rest = &rest[sent..];
                    control.clear();
                }
                Err(Errno::AGAIN | Errno::INTR) => self.wait(PollFlags::OUT),
                Err(error) => return Err(self.lose(error)),
            }
        }
        Ok(())
    }

    /// Sends `command` and waits for its reply, which must be named `expected`.
    pub(super) fn ask(&mut self, command: &str, expected: &str) -> Result<PmiLine> {
        self.send(command)?;
        self.reply(expected)
    }

    /// Waits for a reply, which must be named `expected`.
    pub(super) fn reply(&mut self, expected: &str) -> Result<PmiLine> {
        let reply = self.next_reply()?;
        if reply.command() != expected {
            let got = reply.command();
            return Err(self.lose(format!("it sent `{got}` in place of `{expected}`")));
        }
        // Events that came with the reply no longer show on the socket.
        let _ = self.take_events();
        Ok(reply)
    }

    fn next_reply(&mut self) -> Result<PmiLine> {
        loop {
            if let Some(reply) = self.take_reply()? {
                return Ok(reply);
            }
            if !self.receive(RecvFlags::empty())? {
                self.wait(PollFlags::IN);
            }
        }
    }

    /// Drops replies until one is named `last`, or the launcher is lost.
    pub(super) fn skip_to(&mut self, last: &str) {
        while self.next_reply().is_ok_and(|reply| reply.command() != last) {}
    }

    /// Queues the events that have arrived, the loss of the launcher among them.
    pub(super) fn poll(&mut self) {
        while self.receive(RecvFlags::DONTWAIT) == Ok(true) && self.take_events().is_ok() {}
    }

    /// Ends the conversation, so that the launcher's closing its end is no event.
    pub(super) fn finish(&mut self) {
        self.lost = Some(launcher_error("this rank has left its job"));
    }

    fn take_events(&mut self) -> Result<()> {
        match self.take_reply()? {
            None => Ok(()),
            Some(line) => Err(self.lose(format!("it sent `{}` unasked", line.command()))),
        }
    }

    /// Queues the events received so far, up to the first line that is none.
    fn take_reply(&mut self) -> Result<Option<PmiLine>> {
        while let Some(line) = PmiLine::take(&mut self.received).map_err(|why| self.lose(why))? {
            let event = match (line.command(), line.number("rank")) {
                ("weft_ended", Some(rank)) => {
                    Event::RankEnded { rank, cause: line.message().to_owned() }
                }
                ("barrier_out", _) if self.in_final_barrier => Event::FinalBarrierDone,
                _ => return Ok(Some(line)),
            };
            self.events.push(event);
        }
        Ok(None)
    }

    /// Reads once, and tells whether anything came.
    fn receive(&mut self, flags: RecvFlags) -> Result<bool> {
        self.check()?;
        let mut buffer = [0; 2048];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = flags | RecvFlags::CMSG_CLOEXEC;
        let read = recvmsg(&self.socket, &mut [IoSliceMut::new(&mut buffer)], &mut control, flags);
        if let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = control.drain().next() {
            self.passed = descriptors.next();
        }
        match read.map(|message| message.bytes) {
            Ok(0) => Err(self.lose("it closed the connection")),
            Ok(length) => {
                self.received.extend(&buffer[..length]);
                Ok(true)
            }
            Err(Errno::AGAIN | Errno::INTR) => Ok(false),
            Err(error) => Err(self.lose(error)),
        }
    }

    fn wait(&self, flags: PollFlags) {
        // The call that follows meets any lasting error.
        let _ = poll(&mut [PollFd::new(&self.socket, flags)], None);
    }

    fn check(&self) -> Result<()> {
        self.lost.clone().map_or(Ok(()), Err)
    }

    fn lose(&mut self, why: impl std::fmt::Display) -> Error {
        let error = launcher_error(format!("lost the launcher: {why}"));
        self.events.push(Event::LauncherLost(error.to_string()));
        self.lost.insert(error).clone()
    }
}
