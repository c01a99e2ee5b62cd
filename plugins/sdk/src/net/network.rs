//! How a connector's sockets come about.

use socket2::Socket;
use std::{
    io,
    os::fd::{BorrowedFd, OwnedFd},
};
use weft_abi::raw::TOKEN_LEN;

/// The way to one peer.
pub struct Way {
    /// Where it leads, for people.
    pub to: String,
    /// The index of the peer's module.
    pub rail: u16,
    /// Both ends are in one network stack, so it cannot fall silent.
    pub is_local: bool,
}

/// What gives a [`Connector`](super::Connector) TCP sockets that do not block:
/// [`Direct`](super::Direct), or a go-between. The connector finds out who is at the other end.
#[allow(unused_variables)]
pub trait Network: Send + 'static {
    /// Its module's name.
    fn name(&self) -> &str;

    /// What its module publishes.
    fn address(&self) -> Vec<u8>;

    /// Its module's place among the component's.
    fn index(&self) -> usize {
        0
    }

    /// The way to `peer`, or why there is none.
    fn way(&self, peer: u32) -> Result<Way, String>;

    /// A socket to `peer`, which may still be connecting. After `None` the connector asks again
    /// whenever it has called `collect`, unless it calls `abandon`.
    fn connect(&mut self, peer: u32) -> io::Result<Option<Socket>>;

    /// No socket to `peer` is wanted any more.
    fn abandon(&mut self, peer: u32) {}

    /// Readable when `collect` or `connect` has something new.
    fn wait_fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// The sockets of new callers.
    fn collect(&mut self) -> Vec<Socket> {
        Vec::new()
    }

    /// For [`Module::meet`](crate::Module::meet).
    fn meet(&mut self, token: &[u8; TOKEN_LEN], is_caller: bool) -> Option<OwnedFd> {
        None
    }
}
