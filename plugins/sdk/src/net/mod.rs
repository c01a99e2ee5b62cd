//! TCP connections between ranks: for a transport over sockets, or beside one.
//!
//! A [`Connector`] serves one interface. Its `dialer` and `listener` speak `handshake`, and give a
//! [`Stream`] once the other end has proved the secret.

mod address;
mod connector;
mod dialer;
mod handshake;
mod interface;
mod listener;
mod listening;
mod pairing;
mod rail;
mod silence;
mod socket;
mod stream;

pub use connector::Connector;
pub use interface::Interface;
pub use silence::Health;
pub use socket::explain;
pub use stream::Stream;

pub(crate) use address::Address;
pub(crate) use listening::{Listening, listen_for_pulses};
pub(crate) use pairing::{Path, path};
pub(crate) use socket::send_pulse;

#[cfg(fuzzing)]
pub(crate) mod fuzz {
    pub use super::{handshake::fuzz as handshake, interface::fuzz as interfaces};

    /// What an interface publishes.
    pub fn interface_address(data: &[u8]) {
        if let Some(address) = crate::address::fuzz::<super::Address>(data) {
            let modules = [address];
            super::path(&modules, 0, &modules, true);
        }
    }
}
