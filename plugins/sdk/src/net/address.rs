//! What an interface publishes.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use std::net::{IpAddr, SocketAddr};

/// The most addresses of one interface that are listened on.
pub(crate) const MAX_PORTS: usize = 8;

/// Where a module listens on one of its interface's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Address {
    /// Equal for processes in one network namespace of one running kernel.
    pub(crate) stack: [u8; 8],
    /// The interface leads beyond its own subnets.
    pub(crate) has_gateway: bool,
    pub(crate) encrypts: bool,
    pub(crate) ports: Vec<Port>,
}

impl crate::Address for Address {
    const VERSION: u8 = 3;

    fn is_valid(&self) -> bool {
        let is_reachable = |port: &Port| {
            !port.ip().is_unspecified() && !port.ip().is_multicast() && port.number != 0
        };
        (1..=MAX_PORTS).contains(&self.ports.len()) && self.ports.iter().all(is_reachable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Address as _;

    #[test]
    fn a_senseless_address_is_refused() {
        let survives = |nets: &[&str]| {
            let ports = nets.iter().map(|net| Port { net: net.parse().unwrap(), number: 4000 });
            let address = Address {
                stack: [7; 8],
                has_gateway: true,
                encrypts: false,
                ports: ports.collect(),
            };
            Address::decode(&address.encode()) == Ok(address)
        };
        assert!(survives(&["10.1.2.3/16", "fd00::5/64"]));
        assert!(
            !survives(&[])
                && !survives(&["0.0.0.0/0"])
                && !survives(&["10.0.0.1/8"; MAX_PORTS + 1])
        );
    }
}
