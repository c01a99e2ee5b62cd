//! Looks up the addresses that ranks have published, and says which of them shm can reach.

use crate::address::Address;
use weft_sdk::{Address as _, Host};

/// A peer on this host.
#[derive(Clone, Copy)]
pub(crate) struct Neighbour {
    pub(crate) address: Address,
    /// Its number for this process.
    pub(crate) alias: u32,
    /// It is a rank of this job, and has its inbox in the same host segment.
    pub(crate) shares_inboxes: bool,
}

#[derive(Clone)]
pub(crate) struct Directory {
    host: Host,
    own: Address,
}

impl Directory {
    pub(crate) fn new(host: Host, own: Address) -> Self {
        Self { host, own }
    }

    pub(crate) fn own(&self) -> &Address {
        &self.own
    }

    /// What `peer` has published, or why it cannot be reached.
    pub(crate) fn look_up(&self, peer: u32) -> Result<Neighbour, String> {
        if self.host.peer(peer).is_some_and(|published| !published.same_host) {
            return Err("it is on another host, or in another network or PID namespace".to_owned());
        }
        let published = Address::look_up(&self.host, peer)?;
        let address = published.modules[0];
        if address.user != self.own.user {
            return Err(format!("it runs as user {}, not {}", address.user, self.own.user));
        }
        let is_same_segment = address.segment.is_some() && address.segment == self.own.segment;
        let shares_inboxes = is_same_segment && peer < self.host.job().size;
        Ok(Neighbour { address, alias: published.alias, shares_inboxes })
    }

    /// The same, if `peer` has published this `pid`.
    pub(crate) fn authenticate(&self, peer: u32, pid: i32) -> Option<Neighbour> {
        self.look_up(peer).ok().filter(|neighbour| neighbour.address.pid == pid)
    }
}
