//! The gateways that the configuration names, and what it takes to be admitted there.

use std::{
    io,
    net::{SocketAddr, ToSocketAddrs},
    path::Path,
    time::Duration,
};
use weft_gateway::{Client, Identity, Key, Name, Request};
use weft_sdk::{Host, Level};

struct Gateway {
    /// As the user wrote it.
    label: String,
    /// All that its name stands for, with the one to try first.
    addresses: Vec<SocketAddr>,
    /// Whether this rank listens there, once that has been tried.
    is_up: Option<bool>,
}

pub(crate) struct Gateways {
    list: Vec<Gateway>,
    key: Key,
    identity: Identity,
    link_timeout: Duration,
}

impl Gateways {
    pub(crate) fn configured(host: &Host) -> Result<Self, String> {
        let (labels, key_file) = (host.list("gateways"), host.text("key_file"));
        if host.job().loopback_only && !host.is_named() {
            return Err("every rank is on this host".to_owned());
        }
        if labels.is_empty() {
            return Err("transport.relay.gateways names no gateway".to_owned());
        }
        if key_file.is_empty() {
            return Err("transport.relay.key_file is not set".to_owned());
        }
        let key = Key::read(Path::new(&key_file))
            .map_err(|why| format!("transport.relay.key_file: {why}"))?;
        let (mut list, mut faults) = (Vec::new(), Vec::new());
        for label in labels {
            let fault = |why: &str| format!("transport.relay.gateways: {label:?} {why}");
            if label.rsplit_once(':').is_none_or(|(_, port)| !matches!(port.parse(), Ok(1u16..))) {
                return Err(fault("is not HOST:PORT"));
            }
            match label.to_socket_addrs() {
                Ok(found) => list.push(Gateway { addresses: found.collect(), label, is_up: None }),
                Err(error) => faults.push(fault(&format!("cannot be looked up: {error}"))),
            }
        }
        if list.is_empty() {
            return Err(faults.join("; "));
        }
        faults.iter().for_each(|fault| host.log(level_of_faults(host), format_args!("{fault}")));
        let identity = Identity::generate().ok_or("cannot make a key pair")?;
        Ok(Self { list, key, identity, link_timeout: host.link_timeout() })
    }

    pub(crate) fn count(&self) -> usize {
        self.list.len()
    }

    pub(crate) fn label(&self, index: usize) -> &str {
        &self.list[index].label
    }

    /// This rank's name at all of them.
    pub(crate) fn own_name(&self) -> Name {
        self.identity.name()
    }

    pub(crate) fn link_timeout(&self) -> Duration {
        self.link_timeout
    }

    /// Whether this rank listens there.
    pub(crate) fn is_up(&self, index: usize) -> bool {
        self.list[index].is_up == Some(true)
    }

    /// The one to try first for `name`: pairs are spread over those that are up.
    pub(crate) fn first_for(&self, name: &Name) -> usize {
        let start = usize::from(name[0] ^ self.own_name()[0]);
        let mut turns = (start..start + self.count()).map(|turn| turn % self.count());
        turns.find(|&index| self.is_up(index)).unwrap_or(start % self.count())
    }

    pub(crate) fn ask(&self, index: usize, request: Request) -> io::Result<Client> {
        let address = *self.list[index].addresses.first().ok_or(io::ErrorKind::AddrNotAvailable)?;
        Client::new(address, (&self.key, &self.identity), request, self.link_timeout)
    }

    /// Notes whether this rank listens there, and says whether that is news.
    pub(crate) fn note(&mut self, index: usize, is_up: bool) -> bool {
        let gateway = &mut self.list[index];
        if !is_up && gateway.addresses.len() > 1 {
            gateway.addresses.rotate_left(1);
        }
        gateway.is_up.replace(is_up) != Some(is_up)
    }
}

/// Once per job is enough for what every rank would say.
pub(crate) fn level_of_faults(host: &Host) -> Level {
    if host.job().rank == 0 { Level::Warn } else { Level::Info }
}
