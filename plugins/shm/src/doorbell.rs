//! Wakes sleeping peers. One datagram socket rings them all, and a datagram means nothing more
//! than "look at your rings", so it does not matter who sent it.

use crate::address::Address;
use rustix::{
    fd::{AsFd, BorrowedFd, OwnedFd},
    io::{Errno, Result},
    net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType},
};

/// A Unix socket that never blocks.
pub(crate) fn socket(kind: SocketType) -> Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
}

/// Gives a test of whether a peer has closed its doorbell, with its module or by ending. The test
/// does not ring it.
pub(crate) fn probe() -> impl Fn(&Address) -> bool {
    let from = socket(SocketType::DGRAM);
    move |peer| {
        let call = |from| net::connect(from, &peer.socket()?);
        from.as_ref().is_ok_and(|from| call(from) == Err(Errno::CONNREFUSED))
    }
}

pub(crate) struct Doorbell {
    socket: OwnedFd,
    /// How often this process has rung another.
    rung: u64,
}

impl Doorbell {
    pub(crate) fn open(address: &Address) -> Result<Self> {
        let socket = socket(SocketType::DGRAM)?;
        net::bind(&socket, &address.socket()?)?;
        Ok(Self { socket, rung: 0 })
    }

    /// Rings a peer. If that fails, the peer is gone or wakes at the end of its bounded sleep.
    #[cold]
    pub(crate) fn ring(&mut self, peer: &Address) {
        self.rung += 1;
        let ring = |from: &OwnedFd| net::sendto(from, &[0], SendFlags::NOSIGNAL, &peer.socket()?);
        // Either the peer's queue is full, which wakes it anyway, or our send buffer is full of
        // datagrams that other peers have not read. A fresh socket has an empty buffer.
        if ring(&self.socket) == Err(Errno::AGAIN) {
            let _ = socket(SocketType::DGRAM).and_then(|fresh| ring(&fresh));
        }
    }

    pub(crate) fn times_rung(&self) -> u64 {
        self.rung
    }

    /// Discards the datagrams that have come, up to a bound.
    pub(crate) fn drain(&self) {
        for _ in 0..64 {
            if net::recv(&self.socket, &mut [0], RecvFlags::empty()).is_err() {
                break;
            }
        }
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
