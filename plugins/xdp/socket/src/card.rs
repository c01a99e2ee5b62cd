//! What the kernel says of an interface.

use crate::{
    Hindrance,
    netlink::{self, find, find_number},
};
use libc::{IFLA_ADDRESS, IFLA_IFNAME, IFLA_INFO_KIND, IFLA_LINKINFO, IFLA_MTU, IFLA_XDP};

const IFLA_XDP_PROG_ID: u16 = 4;
/// The length of an `ifinfomsg`.
const FIXED: usize = 16;

/// A network interface, at one moment.
pub(crate) struct Card {
    pub(crate) name: String,
    pub(crate) index: u32,
    pub(crate) mtu: u32,
    /// It has none unless it is Ethernet.
    pub(crate) address: Option<[u8; 6]>,
    is_bridge: bool,
    /// The id of its XDP program.
    pub(crate) program: Option<u32>,
}

impl Card {
    /// The interface of this name.
    pub(crate) fn named(name: &str) -> Result<Self, String> {
        let key = [name.as_bytes(), &[0]].concat();
        let answer = netlink::ask(libc::RTM_GETLINK, &[0; FIXED], &[(IFLA_IFNAME, &key)])
            .map_err(|error| format!("cannot ask the kernel about {name}: {error}"))?;
        let (fixed, rest) = answer.split_at(FIXED);
        let is_ethernet = fixed[2..4] == libc::ARPHRD_ETHER.to_ne_bytes();
        let address = find(rest, &[IFLA_ADDRESS]).and_then(|bytes| bytes.try_into().ok());
        Ok(Self {
            name: name.to_owned(),
            index: bytemuck::pod_read_unaligned(&fixed[4..8]),
            mtu: find_number(rest, &[IFLA_MTU]).unwrap_or(0),
            address: address.filter(|_| is_ethernet),
            is_bridge: find(rest, &[IFLA_LINKINFO, IFLA_INFO_KIND]) == Some(b"bridge\0"),
            program: find_number(rest, &[IFLA_XDP, IFLA_XDP_PROG_ID]),
        })
    }

    /// On a bridge, the program would only slow the host's other traffic down.
    pub(crate) fn check_kind(&self) -> Result<(), Hindrance> {
        match self.address.is_some() && !self.is_bridge {
            true => Ok(()),
            false => Err(Hindrance::ordinary("it is not an Ethernet card")),
        }
    }
}
