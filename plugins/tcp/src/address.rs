//! What a module publishes.
//!
//! Version 1: the version, a flag byte, the network stack's identity (8 bytes), then for each
//! listener its family (4 or 6), IP address, prefix length and little-endian port.

use ipnet::IpNet;
use std::net::{IpAddr, SocketAddr};

const VERSION: u8 = 1;
const HAS_GATEWAY: u8 = 1;
/// The most addresses that a module listens on.
pub(crate) const MAX_PORTS: usize = 8;

/// Where a module listens on one of its interface's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Port {
    pub(crate) net: IpNet,
    pub(crate) number: u16,
}

impl Port {
    pub(crate) fn ip(&self) -> IpAddr {
        self.net.addr()
    }

    pub(crate) fn socket_address(&self) -> SocketAddr {
        SocketAddr::new(self.ip(), self.number)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    /// Equal for processes in one network namespace of one running kernel.
    pub(crate) stack: [u8; 8],
    /// The interface leads beyond its own subnets.
    pub(crate) has_gateway: bool,
    pub(crate) ports: Vec<Port>,
}

impl Address {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![VERSION, if self.has_gateway { HAS_GATEWAY } else { 0 }];
        bytes.extend(self.stack);
        for port in &self.ports {
            match port.ip() {
                IpAddr::V4(ip) => bytes.extend([4].into_iter().chain(ip.octets())),
                IpAddr::V6(ip) => bytes.extend([6].into_iter().chain(ip.octets())),
            }
            bytes.push(port.net.prefix_len());
            bytes.extend(port.number.to_le_bytes());
        }
        bytes
    }

    pub(crate) fn decode(mut bytes: &[u8]) -> Option<Self> {
        let [VERSION, flags] = take(&mut bytes)? else { return None };
        let stack = take(&mut bytes)?;
        let mut ports = Vec::new();
        while !bytes.is_empty() && ports.len() < MAX_PORTS {
            let ip = match take(&mut bytes)? {
                [4] => IpAddr::from(take::<4>(&mut bytes)?),
                [6] => IpAddr::from(take::<16>(&mut bytes)?),
                _ => return None,
            };
            let [prefix] = take(&mut bytes)?;
            let number = u16::from_le_bytes(take(&mut bytes)?);
            if ip.is_unspecified() || ip.is_multicast() || number == 0 {
                return None;
            }
            ports.push(Port { net: IpNet::new(ip, prefix).ok()?, number });
        }
        let has_gateway = flags & HAS_GATEWAY != 0;
        (bytes.is_empty() && !ports.is_empty()).then_some(Self { stack, has_gateway, ports })
    }
}

/// Takes the first `N` bytes off `bytes`.
pub(crate) fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

/// Whatever decodes as an address survives a round trip.
#[cfg(fuzzing)]
pub fn fuzz(data: &[u8]) {
    if let Some(address) = Address::decode(data) {
        assert_eq!(Address::decode(&address.encode()), Some(address));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(nets: &[&str]) -> Address {
        let ports = nets.iter().map(|net| Port { net: net.parse().unwrap(), number: 4000 });
        Address { stack: [7; 8], has_gateway: true, ports: ports.collect() }
    }

    #[test]
    fn an_address_survives_a_round_trip() {
        let address = address(&["10.1.2.3/16", "fd00::5/64"]);
        assert_eq!(Address::decode(&address.encode()), Some(address));
    }

    #[test]
    fn a_cut_or_senseless_address_is_refused() {
        let bytes = address(&["fd00::5/64"]).encode();
        assert!((0..bytes.len()).all(|len| Address::decode(&bytes[..len]).is_none()));
        assert_eq!(Address::decode(&address(&["0.0.0.0/0"]).encode()), None);
        assert_eq!(Address::decode(&address(&["10.0.0.1/8"; MAX_PORTS + 1]).encode()), None);
    }
}
