//! What a module publishes, and which of a peer's modules it pairs with.

use crate::card::Link;
use bytemuck::{Pod, Zeroable};
use std::net::Ipv6Addr;

const VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// Its place among its rank's modules.
    pub(crate) index: u8,
}

/// Little-endian.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Wire {
    version: u8,
    link: u8,
    mtu: u8,
    reads: u8,
    index: u8,
    lid: u16,
    datagram_pair: u32,
    pid: u32,
    fragment: u32,
    id: u64,
    gid: [u8; 16],
}

impl Address {
    pub(crate) fn to_bytes(self) -> Vec<u8> {
        bytemuck::bytes_of(&Wire {
            version: VERSION,
            link: self.link as u8,
            mtu: self.mtu,
            reads: self.reads,
            index: self.index,
            lid: self.lid.to_le(),
            datagram_pair: self.datagram_pair.to_le(),
            pid: self.pid.to_le(),
            fragment: self.fragment.to_le(),
            id: self.id.to_le(),
            gid: self.gid.octets(),
        })
        .to_vec()
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, String> {
        if let Some(version) = bytes.first().filter(|&&version| version != VERSION) {
            return Err(format!(
                "its verbs address is of version {version}, and ours of {VERSION}"
            ));
        }
        let malformed = || "its verbs address is malformed".to_owned();
        let wire: Wire = bytemuck::try_pod_read_unaligned(bytes).map_err(|_| malformed())?;
        let links = [Link::InfiniBand, Link::RoceV1, Link::RoceV2];
        let link = links.into_iter().find(|&link| link as u8 == wire.link);
        Ok(Self {
            id: u64::from_le(wire.id),
            gid: wire.gid.into(),
            lid: u16::from_le(wire.lid),
            link: link.filter(|_| (1..=5).contains(&wire.mtu)).ok_or_else(malformed)?,
            datagram_pair: u32::from_le(wire.datagram_pair),
            pid: u32::from_le(wire.pid),
            fragment: u32::from_le(wire.fragment),
            mtu: wire.mtu,
            reads: wire.reads,
            index: wire.index,
        })
    }

    /// How likely it is that two ports share a network, in leading bits, unless they cannot.
    fn closeness(&self, other: &Self) -> Option<u32> {
        let shared = (self.gid.to_bits() ^ other.gid.to_bits()).leading_zeros();
        let v4 = self.gid.to_ipv4_mapped().is_some();
        let possible = self.link == other.link
            && v4 == other.gid.to_ipv4_mapped().is_some()
            && (self.link != Link::InfiniBand || shared >= 64);
        // The low half of any other GID is a serial number, which says nothing.
        possible.then_some(if v4 || shared == 128 { shared } else { shared.min(64) })
    }
}

/// The one of `theirs` that pairs with `own`, which is among `ours`. The closest ports pair
/// first, and each pairs once. Both ranks come to the same pairs, if one of them is `lower`.
pub(crate) fn partner(
    own: &Address,
    ours: &[Address],
    theirs: &[Address],
    lower: bool,
) -> Option<Address> {
    let mut pairs: Vec<_> = ours
        .iter()
        .flat_map(|a| theirs.iter().filter_map(move |b| Some((a.closeness(b)?, a, b))))
        .collect();
    pairs.sort_by_key(|&(closeness, a, b)| {
        let indexes = if lower { (a.index, b.index) } else { (b.index, a.index) };
        (std::cmp::Reverse(closeness), indexes)
    });
    while let Some(&(_, a, b)) = pairs.first() {
        if a.id == own.id {
            return Some(*b);
        }
        pairs.retain(|(_, x, y)| x.id != a.id && y.id != b.id);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn ports(rank: u64, gids: &[impl AsRef<str>]) -> Vec<Address> {
        let port = |(index, gid): (u8, &str)| Address {
            id: rank << 8 | u64::from(index),
            gid: gid.parse().unwrap(),
            lid: 7,
            link: Link::RoceV2,
            datagram_pair: 0x1234,
            pid: 99,
            fragment: 8192,
            mtu: 3,
            reads: 16,
            index,
        };
        (0..).zip(gids.iter().map(AsRef::as_ref)).map(port).collect()
    }

    #[test]
    fn an_address_survives_the_wire_and_a_cut_one_is_refused() {
        let address = ports(1, &["fe80::1"])[0];
        let bytes = address.to_bytes();
        assert_eq!(Address::parse(&bytes), Ok(address));
        assert!((0..bytes.len()).all(|len| Address::parse(&bytes[..len]).is_err()));
    }

    #[test]
    fn ports_pair_by_subnet_whatever_their_order() {
        let ours = ports(0, &["::ffff:10.0.0.1", "::ffff:10.1.0.1", "fe80::1"]);
        let theirs = ports(1, &["::ffff:10.1.0.2", "::ffff:10.0.0.2", "::ffff:10.2.0.2"]);
        let partners: Vec<_> = ours.iter().map(|own| partner(own, &ours, &theirs, true)).collect();
        assert_eq!(partners, [Some(theirs[1]), Some(theirs[0]), None]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn both_ranks_choose_the_same_pairs(
            [ours, theirs] in prop::array::uniform2(prop::collection::vec("::ffff:10\\.[0-2]\\.0\\.[12]|fe80::[12]", 1..5))
        ) {
            let (ours, theirs) = (ports(0, &ours), ports(1, &theirs));
            for own in &ours {
                if let Some(other) = partner(own, &ours, &theirs, true) {
                    prop_assert_eq!(partner(&other, &theirs, &ours, false), Some(*own));
                }
            }
        }
    }
}
