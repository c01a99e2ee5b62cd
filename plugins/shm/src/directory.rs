//! Looks up the addresses that ranks have published, and says which of them shm can reach.

use crate::address::Address;
use weft_abi::Host;

#[derive(Clone, Copy)]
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

    /// The address of `peer`, or why it cannot be reached.
    pub(crate) fn look_up(&self, peer: u32) -> Result<Address, String> {
        let published = self.host.peer(peer).ok_or("its address cannot be looked up")?;
        if !published.same_host {
            return Err("it is on another host, or in another network or PID namespace".to_owned());
        }
        let address = Address::parse(published.addresses.first().ok_or("it has not opened shm")?)?;
        if address.user != self.own.user {
            return Err(format!("it runs as user {}, not {}", address.user, self.own.user));
        }
        Ok(address)
    }

    /// The address of `peer`, if that is another rank of the job and has published this `pid`.
    pub(crate) fn authenticate(&self, peer: u32, pid: i32) -> Option<Address> {
        let job = self.host.job();
        let in_job = peer < job.size && peer != job.rank;
        in_job.then(|| self.look_up(peer).ok())?.filter(|address| address.pid == pid)
    }
}
