//! A rank's way past the kernel's network stack.

use crate::{
    Card, Hindrance, Receiver, Transmitter,
    claim::{Claim, Request},
    handover::{self, Grant},
    require_linux, rings,
    socket::Socket,
    steering::Steering,
};
use std::{
    net::UdpSocket,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
    sync::Arc,
    time::Instant,
};

/// An AF_XDP socket that gets the packets of some UDP sockets. Drop it before those.
pub struct Bypass {
    /// What comes on its queue for those sockets.
    pub receiver: Receiver,
    /// It sends any Ethernet frame.
    pub transmitter: Transmitter,
    /// Its queue and its mode, for people.
    pub description: String,
    tenure: Tenure,
}

enum Tenure {
    Own { _claim: Claim },
    Served(OwnedFd),
}

impl Bypass {
    /// One for at most [`MOST_PORTS`](crate::MOST_PORTS) sockets on the interface `name`.
    /// It comes from the server, or is made here if none listens.
    pub fn open(name: &str, sockets: &[UdpSocket], server: &Path) -> Result<Self, Hindrance> {
        let card = Card::named(name)?;
        card.check_kind()?;
        require_linux([5, 9], "the bypass")?;
        let map =
            |socket: &Socket| rings::map(socket).map_err(|it| Hindrance::of("map the rings", it));
        let fds: Vec<_> = sockets.iter().map(AsFd::as_fd).collect();
        if let Some(Grant { connection, socket, description }) = handover::ask(server, &fds)? {
            let (receiver, transmitter) = map(&socket)?;
            receiver.wake();
            return Ok(Self {
                receiver,
                transmitter,
                description,
                tenure: Tenure::Served(connection),
            });
        }
        let socket = Socket::new()?;
        let (receiver, transmitter) = map(&socket)?;
        let ports: Vec<_> = sockets.iter().flat_map(UdpSocket::local_addr).collect();
        let steering = Arc::new(Steering::on(name)?);
        let request =
            Request { ports: &ports, since: Instant::now(), records: None, zero_copy: false };
        let claim = Claim::new(&card, steering, socket, &request)?;
        let description = claim.description.clone();
        Ok(Self { receiver, transmitter, description, tenure: Tenure::Own { _claim: claim } })
    }

    /// If a server gave it: a descriptor that becomes readable when that server has gone.
    pub fn server(&self) -> Option<BorrowedFd<'_>> {
        match &self.tenure {
            Tenure::Own { .. } => None,
            Tenure::Served(connection) => Some(connection.as_fd()),
        }
    }
}
