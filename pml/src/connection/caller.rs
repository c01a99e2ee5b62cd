//! The calling side of a port. It tries this host, then every address at once, then the gateways.

use super::{
    line::{Call, Handshake, Records, pause},
    name::PortName,
    port::watch_for_silence,
    port_error,
};
use crate::{Result, Weft};
use socket2::{SockAddr, Socket, Type};
use std::{
    io,
    time::{Duration, Instant},
};

/// An address that has not answered by then may never, so the gateways are tried too.
const HEAD_START: Duration = Duration::from_millis(250);

/// The ways to a port that may still work, and why each other did not.
struct Attempts<'a> {
    weft: &'a Weft,
    name: PortName,
    open: Vec<(String, Handshake)>,
    failures: Vec<String>,
}

/// Calls the port of that name, and waits at most `timeout` for it to accept.
pub(super) fn call(weft: &Weft, name: &str, timeout: Duration) -> Result<Call> {
    let (name, start) = (PortName::decode(name)?, Instant::now());
    let is_late = || match start.elapsed() > timeout {
        true => Err(port_error(format_args!("the port has not accepted within {timeout:?}"))),
        false => Ok(()),
    };
    let mut attempts = Attempts { weft, name, open: Vec::new(), failures: Vec::new() };
    attempts.dial_directly();
    let mut has_tried_gateways = false;
    loop {
        if let Some(proven) = attempts.advance() {
            drop(attempts);
            return Call::make(weft, proven.finish(), is_late);
        }
        let is_connected = attempts.open.iter().any(|(_, it)| it.records().is_flushed());
        let is_stuck = attempts.open.is_empty() || (!is_connected && start.elapsed() > HEAD_START);
        if is_stuck && !std::mem::replace(&mut has_tried_gateways, true) {
            attempts.ask_gateways();
        } else if attempts.open.is_empty() {
            return Err(attempts.failure());
        }
        is_late()?;
        pause(weft, attempts.open.iter().map(|(_, it)| it.records().interest()))?;
    }
}

impl Attempts<'_> {
    fn add(&mut self, way: String, socket: io::Result<impl Into<std::os::fd::OwnedFd>>) {
        match socket.map(|socket| Records::new(socket.into())) {
            Ok(records) => self.open.push((way, Handshake::new(records, &self.name.secret, true))),
            Err(error) => self.failures.push(format!("{way}: {error}")),
        }
    }

    fn dial_directly(&mut self) {
        let timeout = self.weft.peer_timeout();
        self.add("this host".into(), self.name.local_address().and_then(|it| dial(&it, timeout)));
        if self.open.is_empty() {
            for address in self.name.addresses.clone() {
                self.add(address.to_string(), dial(&address.into(), timeout));
            }
        }
    }

    fn ask_gateways(&mut self) {
        for socket in self.weft.runtime().with(|worker| worker.meet(&self.name.token(), true)) {
            self.add("the gateways".into(), Ok(socket));
        }
    }

    /// Gives the first handshake that ends well.
    fn advance(&mut self) -> Option<Handshake> {
        for (way, mut handshake) in std::mem::take(&mut self.open) {
            match handshake.advance() {
                Ok(true) => return Some(handshake),
                Ok(false) => self.open.push((way, handshake)),
                Err(error) => self.failures.push(format!("{way}: {error}")),
            }
        }
        None
    }

    fn failure(&self) -> crate::Error {
        let advice = match self.name.addresses.is_empty() {
            true => ". If it is on another host, start its job with `weft run --beyond-loopback`",
            false => "",
        };
        let causes = self.failures.join("; ");
        port_error(format_args!("the port is closed, or cannot be reached ({causes}){advice}"))
    }
}

fn dial(address: &SockAddr, timeout: Duration) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
    if !address.is_unix() {
        watch_for_silence(&socket, timeout)?;
    }
    match socket.connect(address) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}
