//! What a module publishes, and which of a peer's modules it pairs with.

use crate::card::{FULL_MEMBER, Link};
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, net::Ipv6Addr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Address {
    /// Random: names the module in greetings and keys.
    pub(crate) id: u64,
    pub(crate) gid: Ipv6Addr,
    pub(crate) lid: u16,
    pub(crate) link: Link,
    /// The number of its datagram queue pair.
    pub(crate) datagram_pair: u32,
    pub(crate) pid: u32,
    /// The largest payload that its buffers take.
    pub(crate) fragment: u32,
    pub(crate) mtu: u8,
    /// The RDMA reads that it can have under way on one queue pair, in either role.
    pub(crate) reads: u8,
    pub(crate) partition_key: u16,
}

impl weft_sdk::Address for Address {
    const VERSION: u8 = 2;

    fn is_valid(&self) -> bool {
        (1..=5).contains(&self.mtu)
    }
}

impl Address {
    /// How likely it is that two ports share a network, in leading bits, unless they cannot.
    fn closeness(&self, other: &Self) -> Option<u32> {
        let shared = (self.gid.to_bits() ^ other.gid.to_bits()).leading_zeros();
        let v4 = self.gid.to_ipv4_mapped().is_some();
        let possible = self.link == other.link
            && (self.partition_key ^ other.partition_key) & !FULL_MEMBER == 0
            && (self.partition_key | other.partition_key) & FULL_MEMBER != 0
            && v4 == other.gid.to_ipv4_mapped().is_some()
            && (self.link != Link::InfiniBand || shared >= 64);
        // The low half of any other GID is a serial number, which says nothing.
        possible.then_some(if v4 || shared == 128 { shared } else { shared.min(64) })
    }
}

/// The one of `theirs` that pairs with `ours[index]`. The closest ports pair first.
pub(crate) fn partner(
    index: usize,
    ours: &[Address],
    theirs: &[Address],
    lower: bool,
) -> Option<Address> {
    let pairs = weft_sdk::pair_rails(ours, theirs, lower, |a, b| a.closeness(b).map(Reverse));
    pairs.iter().find(|pair| pair.ours == index).map(|pair| theirs[pair.theirs])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(gid: &str) -> Address {
        let (gid, link, partition_key) = (gid.parse().unwrap(), Link::RoceV2, 0xffff);
        Address {
            id: 1,
            gid,
            lid: 7,
            link,
            datagram_pair: 2,
            pid: 9,
            fragment: 8192,
            mtu: 3,
            reads: 16,
            partition_key,
        }
    }

    #[test]
    fn ports_pair_by_subnet_whatever_their_order() {
        let ours = ["::ffff:10.0.0.1", "::ffff:10.1.0.1", "fe80::1"].map(port);
        let theirs = ["::ffff:10.1.0.2", "::ffff:10.0.0.2", "::ffff:10.2.0.2"].map(port);
        let partners = [0, 1, 2].map(|index| partner(index, &ours, &theirs, true));
        assert_eq!(partners, [Some(theirs[1]), Some(theirs[0]), None]);
    }

    #[test]
    fn ports_pair_only_in_one_partition_of_which_one_is_a_full_member() {
        let pair = |a, b| {
            let [a, b] = [a, b].map(|partition_key| Address { partition_key, ..port("fe80::1") });
            partner(0, &[a], &[b], true).is_some()
        };
        assert!(pair(0x8001, 0x8001) && pair(0x8001, 0x0001));
        assert!(!pair(0x8001, 0x8002) && !pair(0x7fff, 0x7fff));
    }
}
