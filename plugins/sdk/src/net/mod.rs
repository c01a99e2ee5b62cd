//! TCP connections between ranks: for a transport over sockets, or beside one.
//!
//! A [`Connector`] serves one [`Network`], which is usually an interface. Its `dialer` and
//! `listener` speak `handshake`, and give a [`Stream`] once the other end has proved the secret.

mod address;
mod cipher;
mod connector;
mod dialer;
mod direct;
mod handshake;
mod interface;
mod listener;
mod listening;
mod network;
mod pairing;
mod rail;
mod silence;
mod socket;
mod stream;

pub use cipher::Cipher;
pub use connector::Connector;
pub use direct::Direct;
pub use handshake::{Reader, send_whole};
pub use interface::Interface;
pub use network::{Network, Way};
pub use silence::Health;
pub use socket::{connect_to, explain, is_out_of_descriptors, tune_for_network};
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
