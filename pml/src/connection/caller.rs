//! The calling side of a port. It tries this host, then every address at once, then the gateways.

use super::{
    line::{Call, Handshake, Line, Records, pause},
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
struct Attempts {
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
    let mut attempts = Attempts::dial_directly(name, weft.peer_timeout());
    let mut has_tried_gateways = false;
    loop {
        if let Some(proven) = attempts.advance() {
            drop(attempts);
            return Call::make(weft, proven.finish(), is_late);
        }
        let is_connected = attempts.open.iter().any(|(_, it)| it.records().is_flushed());
        let is_stuck = attempts.open.is_empty() || (!is_connected && start.elapsed() > HEAD_START);
        if is_stuck && !std::mem::replace(&mut has_tried_gateways, true) {
            attempts.ask_gateways(weft);
        } else if attempts.open.is_empty() {
            return Err(attempts.failure());
        }
        is_late()?;
        pause(weft, attempts.open.iter().map(|(_, it)| it.records().interest()))?;
    }
}

/// Reaches the port of that name by no gateway, for a process that has not started Weft.
pub(super) fn call_directly(name: &str, timeout: Duration) -> Result<Line> {
    let mut attempts = Attempts::dial_directly(PortName::decode(name)?, timeout);
    loop {
        match attempts.advance() {
            Some(proven) => return Ok(proven.finish()),
            None if attempts.open.is_empty() => return Err(attempts.failure()),
            None => {}
        }
        let sockets = attempts.open.iter().map(|(_, it)| it.records().interest());
        // Whatever ends it early, the loop looks again.
        let _ = rustix::event::poll(&mut Vec::from_iter(sockets), None);
    }
}

impl Attempts {
    fn add(&mut self, way: String, socket: io::Result<impl Into<std::os::fd::OwnedFd>>) {
        match socket.map(|socket| Records::new(socket.into())) {
            Ok(records) => self.open.push((way, Handshake::new(records, &self.name.secret, true))),
            Err(error) => self.failures.push(format!("{way}: {error}")),
        }
    }

    fn dial_directly(name: PortName, timeout: Duration) -> Self {
        let (local, addresses) = (name.local_address(), name.addresses.clone());
        let mut attempts = Self { name, open: Vec::new(), failures: Vec::new() };
        attempts.add("this host".into(), local.and_then(|it| dial(&it, timeout)));
        if attempts.open.is_empty() {
            for address in addresses {
                attempts.add(address.to_string(), dial(&address.into(), timeout));
            }
        }
        attempts
    }

    fn ask_gateways(&mut self, weft: &Weft) {
        for socket in weft.runtime().with(|worker| worker.meet(&self.name.token(), true)) {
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
