//! What the parts of one connector share.

use super::cipher::Exchange;
use crate::{PollSet, Seal};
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
    /// The network's own descriptor.
    Network,
}

impl Source {
    pub(crate) fn key(self) -> u64 {
        match self {
            Self::Listener(index) => index.into(),
            Self::Caller(fd) => 1 << 32 | u64::from(fd),
            Self::Dialer(peer) => 2 << 32 | u64::from(peer),
            Self::Network => 3 << 32,
        }
    }

    pub(crate) fn of(key: u64) -> Self {
        match key >> 32 {
            0 => Self::Listener(key as u32),
            1 => Self::Caller(key as u32),
            2 => Self::Dialer(key as u32),
            _ => Self::Network,
        }
    }
}

/// One network's place in the job.
pub(crate) struct Rail<N> {
    pub(crate) host: Host,
    pub(crate) network: N,
    pub(crate) encrypts: bool,
    pub(crate) poll_set: PollSet,
    /// The number of our latest attempt to connect, to any peer.
    pub(crate) serial: u64,
}

impl<N> Rail<N> {
    /// The seal of a new handshake with `peer`, and the peer's number for this process.
    pub(crate) fn begin(&self, peer: u32) -> Option<(Seal, u32)> {
        let suffix = if self.encrypts { ", encrypted" } else { "" };
        let purpose = format!("{}{suffix}", self.host.transport());
        self.host.introduce(peer).map(|it| (Seal::new(&it.secret, &purpose), it.alias))
    }

    /// The bytes that the key exchange adds to the proof and to the verdict.
    pub(crate) fn exchange_len(&self) -> usize {
        if self.encrypts { Exchange::LEN } else { 0 }
    }
}
