//! Sockets straight from one interface to a peer's.

use super::{
    address::Address,
    interface::Interface,
    network::{Network, Way},
    pairing::{self, Path},
    socket::{self, Options},
};
use crate::Address as _;
use socket2::Socket;
use std::{io, sync::Arc};
use weft_abi::Host;

/// The [`Network`] of one interface.
pub struct Direct {
    pub(super) host: Host,
    pub(super) interface: Interface,
    /// What each module of this rank published, and our place among them.
    pub(super) addresses: Arc<[Address]>,
    pub(super) index: usize,
    pub(super) options: Options,
}

impl Direct {
    fn path(&self, peer: u32) -> Result<Path, String> {
        let theirs = Address::look_up(&self.host, peer)?;
        if theirs.modules[0].encrypts != self.options.encrypts {
            let transport = self.host.transport();
            return Err(format!("only one of the two has set transport.{transport}.encrypt"));
        }
        pairing::path(&self.addresses, self.index, &theirs.modules, theirs.alias < peer).ok_or_else(
            || {
                let nets =
                    theirs.modules.iter().flat_map(|module| &module.ports).map(|port| port.net);
                let (name, nets) = (&self.interface.name, nets.collect::<Vec<_>>());
                format!("{name} is paired with none of rank {peer}'s addresses {nets:?}")
            },
        )
    }
}

impl Network for Direct {
    fn name(&self) -> &str {
        &self.interface.name
    }

    fn address(&self) -> Vec<u8> {
        self.addresses[self.index].encode()
    }

    fn index(&self) -> usize {
        self.index
    }

    fn way(&self, peer: u32) -> Result<Way, String> {
        let Path { to, rail, local, .. } = self.path(peer)?;
        Ok(Way { to: to.to_string(), rail, is_local: local })
    }

    fn connect(&mut self, peer: u32) -> io::Result<Option<Socket>> {
        socket::connect(&self.path(peer).map_err(io::Error::other)?, &self.options).map(Some)
    }
}
