//! Answers `weft inspect` on an abstract Unix socket, from the slow part of progress.

use crate::engine::Engine;
use std::{
    io::Write,
    os::{
        fd::{AsRawFd, RawFd},
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
    time::Duration,
};

pub(crate) struct Server(UnixListener);

impl Server {
    /// A job runs just as well without one.
    pub(crate) fn open(rank: u32) -> Option<Self> {
        let address =
            SocketAddr::from_abstract_name(format!("weft-inspect-{}-{rank}", std::process::id()));
        let listener = address.and_then(|address| UnixListener::bind_addr(&address));
        let listener =
            listener.and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
        listener
            .map(Self)
            .inspect_err(|error| log::info!("weft inspect will not reach this rank: {error}"))
            .ok()
    }

    /// The next caller, if it is the job's owner.
    fn accept(&self) -> Option<UnixStream> {
        let (stream, _) = self.0.accept().ok()?;
        (rustix::net::sockopt::socket_peercred(&stream).ok()?.uid == rustix::process::geteuid())
            .then_some(stream)
    }
}

impl AsRawFd for Server {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

impl Engine {
    pub(crate) fn answer_inspectors(&mut self) {
        let Some(mut stream) = self.inspector.as_ref().and_then(Server::accept) else { return };
        let answered =
            serde_json::to_vec(&self.snapshot()).map_err(Into::into).and_then(|answer| {
                stream.set_write_timeout(Some(Duration::from_secs(1)))?;
                stream.write_all(&answer)
            });
        if let Err(error) = answered {
            log::debug!("could not answer weft inspect: {error}");
        }
    }
}
