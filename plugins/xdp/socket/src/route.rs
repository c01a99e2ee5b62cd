//! The way to a peer, from the kernel's route and neighbour tables.

use crate::{
    Card,
    netlink::{self, find, find_number},
    octets,
};
use libc::{NDA_DST, NDA_LLADDR, RTA_DST, RTA_GATEWAY, RTA_METRICS, RTA_OIF, RTA_SRC};
use std::net::IpAddr;

const RTA_VIA: u16 = 18;
const RTAX_MTU: u16 = 2;
/// The length of an `rtmsg`, and of an `ndmsg`.
const FIXED: usize = 12;

/// How packets reach one address, at one moment.
pub struct Route {
    /// The longest IP packet that is known to pass.
    pub mtu: u32,
    /// The Ethernet addresses of the next hop and of the card. There are none if the route leaves
    /// by another interface, or if the kernel has not found that neighbour.
    pub hop: Option<[[u8; 6]; 2]>,
}

impl Route {
    /// The route from an address of the interface `name`.
    pub fn find(name: &str, from: IpAddr, to: IpAddr) -> Result<Self, String> {
        let (card, [from_bytes, to_bytes]) = (Card::named(name)?, [from, to].map(octets));
        let mut question = [0; FIXED];
        let bits = 8 * to_bytes.len() as u8;
        question[..3].copy_from_slice(&[family(&to_bytes), bits, bits]);
        let ends = [(RTA_DST, &to_bytes[..]), (RTA_SRC, &from_bytes)];
        let answer = netlink::ask(libc::RTM_GETROUTE, &question, &ends)
            .map_err(|error| format!("no route leads from {from} to {to}: {error}"))?;
        let (fixed, rest) = answer.split_at(FIXED);
        let uses_card =
            fixed[7] == libc::RTN_UNICAST && find_number(rest, &[RTA_OIF]) == Some(card.index);
        // A gateway of the other family comes after that family's number.
        let gateway = find(rest, &[RTA_GATEWAY]).or_else(|| find(rest, &[RTA_VIA])?.get(2..));
        let next = uses_card.then(|| neighbour(&card, gateway.unwrap_or(&to_bytes))).flatten();
        let learnt = find_number(rest, &[RTA_METRICS, RTAX_MTU]).filter(|&mtu| mtu > 0);
        Ok(Self {
            mtu: learnt.unwrap_or(u32::MAX).min(card.mtu),
            hop: next.zip(card.address).map(Into::into),
        })
    }
}

fn neighbour(card: &Card, address: &[u8]) -> Option<[u8; 6]> {
    let mut question = [0; FIXED];
    question[0] = family(address);
    question[4..8].copy_from_slice(&card.index.to_ne_bytes());
    let answer = netlink::ask(libc::RTM_GETNEIGH, &question, &[(NDA_DST, address)]).ok()?;
    find(&answer[FIXED..], &[NDA_LLADDR])?.try_into().ok()
}

fn family(address: &[u8]) -> u8 {
    (if address.len() == 4 { libc::AF_INET } else { libc::AF_INET6 }) as u8
}
