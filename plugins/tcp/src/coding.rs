//! How a connection's stream of frames lies on its socket.

use crate::inbox::{Arrival, Inbox};
use rustix::{
    io::{Errno, Result},
    net::{RecvFlags, SendAncillaryBuffer, SendFlags},
};
use socket2::Socket;
use std::io::{self, IoSlice, IoSliceMut};
use weft_sdk::{Upcalls, net::Stream};

/// One connection's coding.
pub(crate) trait Coding: Send + 'static {
    /// What the connections of a module share.
    type Buffers: Default + Send;

    fn of(stream: &mut Stream) -> Self;

    fn output<'a>(&'a mut self, socket: &'a Socket, buffers: &'a mut Self::Buffers) -> impl Output;

    /// Reads once, and passes on all that it can: only the socket ends the host's sleep.
    fn read(
        &mut self,
        stream: &Stream,
        buffers: &mut Self::Buffers,
        inbox: &mut Inbox,
        upcalls: &mut Upcalls<'_>,
    ) -> io::Result<Arrival>;
}

/// Takes bytes as a socket does: those that it counts are with the kernel. The others must be
/// offered again, before any new ones.
pub(crate) trait Output {
    fn send(&mut self, bytes: &[u8]) -> Result<usize>;
    fn send_vectored(&mut self, vectors: &[IoSlice<'_>]) -> Result<usize>;
}

/// Gives bytes as a socket does.
pub(crate) trait Input {
    fn receive(self, room: &mut [u8]) -> Result<usize>;
    fn receive_into_both(self, first: &mut [u8], second: &mut [u8]) -> Result<usize>;
}

/// The frames as they are.
pub(crate) struct Plain;

impl Coding for Plain {
    type Buffers = ();

    fn of(_: &mut Stream) -> Self {
        Self
    }

    #[inline(always)]
    fn output<'a>(&'a mut self, socket: &'a Socket, (): &'a mut ()) -> impl Output {
        socket
    }

    #[inline(always)]
    fn read(
        &mut self,
        stream: &Stream,
        (): &mut (),
        inbox: &mut Inbox,
        upcalls: &mut Upcalls<'_>,
    ) -> io::Result<Arrival> {
        inbox.read(stream.socket(), stream.peer(), upcalls)
    }
}

impl Output for &Socket {
    #[inline(always)]
    fn send(&mut self, bytes: &[u8]) -> Result<usize> {
        rustix::net::send(*self, bytes, SendFlags::NOSIGNAL)
    }

    #[inline(always)]
    fn send_vectored(&mut self, vectors: &[IoSlice<'_>]) -> Result<usize> {
        let mut control = SendAncillaryBuffer::default();
        rustix::net::sendmsg(*self, vectors, &mut control, SendFlags::NOSIGNAL)
    }
}

impl Input for &Socket {
    #[inline(always)]
    fn receive(self, room: &mut [u8]) -> Result<usize> {
        rustix::net::recv(self, room, RecvFlags::empty()).map(|(count, _)| count)
    }

    #[inline(always)]
    fn receive_into_both(self, first: &mut [u8], second: &mut [u8]) -> Result<usize> {
        rustix::io::readv(self, &mut [IoSliceMut::new(first), IoSliceMut::new(second)])
    }
}

impl Input for &mut &[u8] {
    fn receive(self, room: &mut [u8]) -> Result<usize> {
        io::Read::read(self, room).or(Err(Errno::IO))
    }

    fn receive_into_both(self, first: &mut [u8], second: &mut [u8]) -> Result<usize> {
        Ok(self.receive(first)? + self.receive(second)?)
    }
}
