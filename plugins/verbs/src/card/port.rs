//! A port's facts, and the choice of its GID and its partition.

use super::{Device, checked};
use ibverbs_sys as sys;
use serde::{Deserialize, Serialize};
use std::{io, net::Ipv6Addr};

/// `IBV_QPF_GRH_REQUIRED`, which the bindings leave out.
const GRH_REQUIRED: u8 = 1;
/// The bit of a partition key. Two limited members cannot talk.
pub(crate) const FULL_MEMBER: u16 = 0x8000;
/// The vendor that Soft-RoCE claims.
const SOFTWARE: u32 = 0xff_ffff;

/// The kinds of network. Ports of different kinds cannot talk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Link {
    InfiniBand,
    RoceV1,
    RoceV2,
}

#[derive(Clone, Copy)]
pub(crate) struct Port {
    pub(crate) number: u8,
    pub(crate) link: Link,
    pub(crate) lid: u16,
    pub(crate) gid: Ipv6Addr,
    pub(crate) gid_index: u8,
    /// Its packets need a global route header.
    pub(crate) global: bool,
    /// As libibverbs counts it: 1 for 256 bytes, up to 5 for 4096.
    pub(crate) mtu: u8,
    pub(crate) max_message: usize,
    pub(crate) partition_index: u16,
    pub(crate) partition_key: u16,
    pub(crate) megabytes_a_second: u64,
    /// The kernel does the card's work, and more slowly than it does TCP's.
    pub(crate) is_emulated: bool,
}

impl Port {
    /// A small frame's time: that of the kind of network, and that of 256 bytes on the wire.
    pub(crate) fn latency_ns(&self) -> u32 {
        let fixed = match self.link {
            _ if self.is_emulated => 20_000,
            Link::InfiniBand => 1_000,
            Link::RoceV1 | Link::RoceV2 => 2_000,
        };
        fixed + (256_000 / self.megabytes_a_second) as u32
    }
}

impl Device {
    fn port_attributes(&self, number: u8) -> io::Result<sys::ibv_port_attr> {
        let mut attributes = sys::ibv_port_attr::default();
        // SAFETY: the call fills the older struct with which this one begins.
        let code =
            unsafe { sys::ibv_query_port(self.context(), number, (&raw mut attributes).cast()) };
        checked("ibv_query_port", code).map(|()| attributes)
    }

    pub(crate) fn port_is_active(&self, number: u8) -> bool {
        self.port_attributes(number).is_ok_and(|a| a.state == sys::ibv_port_state::IBV_PORT_ACTIVE)
    }

    /// An active port, with the GID and the partition key at those indexes, or else its best.
    pub(crate) fn port(
        &self,
        number: u8,
        gid_index: Option<u8>,
        partition_index: Option<u16>,
    ) -> io::Result<Port> {
        if let Some(why) = self.unfitness() {
            return Err(io::Error::other(why));
        }
        let attributes = self.port_attributes(number)?;
        let (partition_index, partition_key) =
            self.partition(number, partition_index, attributes.pkey_tbl_len)?;
        let ethernet = u32::from(attributes.link_layer) == sys::IBV_LINK_LAYER_ETHERNET;
        let indexes = match gid_index {
            Some(index) => index..=index,
            None if ethernet => 0..=(attributes.gid_tbl_len - 1).clamp(0, 255) as u8,
            None => 0..=0,
        };
        let (gid_index, gid, link) = indexes
            .filter_map(|index| self.gid(number, index, ethernet))
            .min_by_key(|&(_, gid, link)| gid_demerit(gid, link))
            .ok_or_else(|| match gid_index {
                Some(index) => io::Error::other(format!("the port has no GID at index {index}")),
                None => io::Error::other("the port has no GID"),
            })?;
        Ok(Port {
            number,
            link,
            lid: attributes.lid,
            gid,
            gid_index,
            global: link != Link::InfiniBand || attributes.flags & GRH_REQUIRED != 0,
            mtu: attributes.active_mtu as u8,
            max_message: attributes.max_msg_sz as usize,
            partition_index,
            partition_key,
            megabytes_a_second: speed(attributes.active_width, attributes.active_speed),
            is_emulated: self.limits.vendor_id == SOFTWARE,
        })
    }

    /// Every host makes the same choice, whatever the order of its table: the highest key with full
    /// membership, which is the default partition's if that has it.
    fn partition(&self, port: u8, chosen: Option<u16>, table_len: u16) -> io::Result<(u16, u16)> {
        let entry = |index: u16| {
            let mut key = 0;
            // SAFETY: the context is open, and `key` is writable.
            let code = unsafe { sys::ibv_query_pkey(self.context(), port, index.into(), &mut key) };
            Some((index, u16::from_be(key))).filter(|(_, key)| code == 0 && key & !FULL_MEMBER != 0)
        };
        match chosen {
            Some(index) => entry(index)
                .ok_or_else(|| format!("the port has no partition key at index {index}")),
            None => (entry(0).filter(|&(_, key)| key == u16::MAX))
                .or_else(|| (0..table_len).filter_map(entry).max_by_key(|&(_, key)| key))
                .filter(|(_, key)| key & FULL_MEMBER != 0)
                .ok_or_else(|| "the port is a full member of no partition".to_owned()),
        }
        .map_err(io::Error::other)
    }

    fn gid(&self, port: u8, index: u8, ethernet: bool) -> Option<(u8, Ipv6Addr, Link)> {
        let mut entry = sys::ibv_gid_entry::default();
        // SAFETY: the entry is writable and of the stated size, and any bytes are a GID.
        let gid = unsafe {
            let size = size_of_val(&entry);
            let code = sys::_ibv_query_gid_ex(
                self.context(),
                port.into(),
                index.into(),
                &mut entry,
                0,
                size,
            );
            (code == 0).then_some(Ipv6Addr::from(entry.gid.raw))?
        };
        let link = match entry.gid_type {
            sys::IBV_GID_TYPE_ROCE_V2 => Link::RoceV2,
            _ if ethernet => Link::RoceV1,
            _ => Link::InfiniBand,
        };
        (!gid.is_unspecified()).then_some((index, gid, link))
    }
}

/// RoCE v2 comes first, and of its addresses those that a router forwards.
fn gid_demerit(gid: Ipv6Addr, link: Link) -> (bool, bool, bool) {
    let v4 = gid.to_ipv4_mapped();
    let link_local = v4.map_or(gid.is_unicast_link_local(), |v4| v4.is_link_local());
    (link != Link::RoceV2, link_local, v4.is_none())
}

/// Megabytes a second, from a port's coded width and speed.
fn speed(width: u8, lane_speed: u8) -> u64 {
    let lanes = match width {
        2 => 4,
        4 => 8,
        8 => 12,
        16 => 2,
        _ => 1,
    };
    let megabits = match lane_speed {
        2 => 4_000,
        4 => 8_000,
        8 => 10_000,
        16 => 14_000,
        32 => 25_000,
        64 => 50_000,
        128 => 100_000,
        _ => 2_000,
    };
    lanes * megabits / 8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routable_roce_v2_gids_are_preferred() {
        let best_first = [
            ("::ffff:10.0.0.1", Link::RoceV2),
            ("2001:db8::1", Link::RoceV2),
            ("fe80::1", Link::RoceV2),
            ("::ffff:10.0.0.1", Link::RoceV1),
        ];
        let demerits = best_first.map(|(gid, link)| gid_demerit(gid.parse().unwrap(), link));
        assert!(demerits.is_sorted_by(|a, b| a < b));
    }
}
