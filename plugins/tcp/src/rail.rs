//! What the parts of one module share.

use crate::{
    address::Address,
    handshake::Key,
    pairing::{self, Path},
    poller::Poller,
    socket::Options,
};
use std::{io, sync::Arc};
use weft_abi::{Host, raw::MAX_MODULES};

/// One interface's place in the job.
pub(crate) struct Rail {
    pub(crate) host: Host,
    pub(crate) name: String,
    /// Our index in `addresses`.
    pub(crate) index: usize,
    pub(crate) options: Options,
    pub(crate) poller: Poller,
    /// The number of our latest attempt to connect, to any peer.
    pub(crate) serial: u64,
    /// What each module of this rank published.
    addresses: Arc<[Address]>,
}

impl Rail {
    pub(crate) fn new(
        host: Host,
        name: String,
        addresses: Arc<[Address]>,
        index: usize,
        options: Options,
    ) -> io::Result<Self> {
        Ok(Self { host, name, index, options, poller: Poller::new()?, serial: 0, addresses })
    }

    pub(crate) fn rank(&self) -> u32 {
        self.host.job().rank
    }

    pub(crate) fn address(&self) -> &Address {
        &self.addresses[self.index]
    }

    pub(crate) fn key(&self) -> Option<Key> {
        self.host.secret().map(Key::new)
    }

    /// The way to `peer`, or why this module is not one of its rails.
    pub(crate) fn path(&self, peer: u32) -> Result<Path, String> {
        let published =
            self.host.peer(peer).ok_or_else(|| format!("rank {peer}'s address is unknown"))?;
        if published.addresses.is_empty() {
            return Err(format!("rank {peer} has not opened tcp"));
        }
        let theirs = published.addresses.iter().take(MAX_MODULES);
        let theirs: Option<Vec<_>> = theirs.map(|bytes| Address::decode(bytes)).collect();
        let theirs = theirs.ok_or_else(|| {
            format!("rank {peer} published a tcp address that is malformed or of another version")
        })?;
        pairing::path(&self.addresses, self.index, &theirs, self.rank() < peer).ok_or_else(|| {
            let nets = theirs.iter().flat_map(|module| &module.ports).map(|port| port.net);
            let nets: Vec<_> = nets.collect();
            format!("{} is paired with none of rank {peer}'s addresses {nets:?}", self.name)
        })
    }
}
