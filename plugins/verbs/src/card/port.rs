//! A port's facts, and the choice of its GID.

use super::{Device, checked};
use ibverbs_sys as sys;
use std::{io, net::Ipv6Addr};

/// `IBV_QPF_GRH_REQUIRED`, which the bindings leave out.
const GRH_REQUIRED: u8 = 1;

/// The kinds of network. Ports of different kinds cannot talk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    InfiniBand = 0,
    RoceV1 = 1,
    RoceV2 = 2,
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
    pub(crate) megabytes_a_second: u64,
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

    /// An active port, with the GID at `gid_index` or else its best.
    pub(crate) fn port(&self, number: u8, gid_index: Option<u8>) -> io::Result<Port> {
        let attributes = self.port_attributes(number)?;
        if attributes.state != sys::ibv_port_state::IBV_PORT_ACTIVE {
            return Err(io::Error::other("the port is not active"));
        }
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
            megabytes_a_second: speed(attributes.active_width, attributes.active_speed),
        })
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
        1 => 2_000,
        2 => 4_000,
        4 => 8_000,
        8 => 10_000,
        16 => 14_000,
        32 => 25_000,
        64 => 50_000,
        _ => 100_000,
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
