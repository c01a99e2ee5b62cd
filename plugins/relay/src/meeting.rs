//! A byte stream between two processes that share only a token.
//!
//! The host holds one end of a socket pair from the start, so it never notices a gateway's restart.

use socket2::Socket;
use std::{
    cell::Cell,
    io::{self, Read, Write},
    net::{Shutdown, TcpStream},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    sync::Arc,
};
use weft_gateway::Name;
use weft_sdk::{net, spawn_quietly};

/// The waiter's first byte. Without it the waiter has left, or has taken a caller elsewhere.
const WELCOME: [u8; 1] = [1];

/// Our end of the pair. Its descriptor hangs up when the host has closed the other.
pub(crate) struct Meeting {
    token: Name,
    socket: Arc<UnixStream>,
    has_begun: Cell<bool>,
}

impl Meeting {
    pub(crate) fn new(token: Name, socket: UnixStream) -> Self {
        Self { token, socket: Arc::new(socket), has_begun: Cell::new(false) }
    }

    pub(crate) fn token(&self) -> Name {
        self.token
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.has_begun.get()
    }

    /// For a waiter that has been joined to a caller.
    pub(crate) fn welcome(&self, caller: Socket) -> io::Result<()> {
        net::send_whole(&caller, &WELCOME)?;
        self.begin(caller)
    }

    /// For a caller whose socket has become readable.
    pub(crate) fn enter(&self, mut waiter: Socket) -> io::Result<()> {
        waiter.read_exact(&mut WELCOME.clone())?;
        self.begin(waiter)
    }

    /// Copies both ways, until either side closes.
    fn begin(&self, remote: Socket) -> io::Result<()> {
        remote.set_nonblocking(false)?;
        let ends = Arc::new((self.socket.clone(), TcpStream::from(remote)));
        let same = ends.clone();
        self.has_begun.set(true);
        let started = spawn_quietly("weft-meeting", move || {
            copy(&*same.0, &same.1);
            let _ = same.1.shutdown(Shutdown::Write);
        });
        let started = started.and_then(|()| {
            spawn_quietly("weft-meeting", move || {
                copy(&ends.1, &*ends.0);
                // Not both ways, which would look as if the host had closed its end.
                let _ = ends.0.shutdown(Shutdown::Write);
            })
        });
        started.inspect_err(|_| _ = self.socket.shutdown(Shutdown::Both))
    }
}

/// Reads to the end even if writing fails: closing over unread bytes would reset the connection.
fn copy(mut from: impl Read, mut to: impl Write) {
    let _ = io::copy(&mut from, &mut to).or_else(|_| io::copy(&mut from, &mut io::sink()));
}

impl AsFd for Meeting {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
