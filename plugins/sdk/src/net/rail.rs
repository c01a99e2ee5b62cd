//! What the parts of one connector share.

use super::{
    address::Address,
    interface::Interface,
    pairing::{self, Path},
    socket::Options,
};
use crate::{Address as _, PollSet};
use std::sync::Arc;
use weft_abi::Host;

/// Whose socket is ready.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// The listening socket with this index.
    Listener(u32),
    /// The accepted socket with this descriptor.
    Caller(u32),
    /// That of our attempt to reach this peer.
    Dialer(u32),
}

impl Source {
    pub(crate) fn key(self) -> u64 {
        match self {
            Self::Listener(index) => index.into(),
            Self::Caller(fd) => 1 << 32 | u64::from(fd),
            Self::Dialer(peer) => 2 << 32 | u64::from(peer),
        }
    }

    pub(crate) fn of(key: u64) -> Self {
        [Self::Listener, Self::Caller, Self::Dialer][(key >> 32) as usize](key as u32)
    }
}

/// One interface's place in the job.
pub(crate) struct Rail {
    pub(crate) host: Host,
    pub(crate) interface: Interface,
    /// What each module of this rank published, and our place among them.
    pub(crate) addresses: Arc<[Address]>,
    pub(crate) index: usize,
    pub(crate) options: Options,
    pub(crate) poll_set: PollSet,
    /// The number of our latest attempt to connect, to any peer.
    pub(crate) serial: u64,
}

impl Rail {
    /// The way to `peer`, or why this module is not one of its rails.
    pub(crate) fn path(&self, peer: u32) -> Result<Path, String> {
        let theirs = Address::look_up(&self.host, peer)?;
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
