//! The choice of ports.

use crate::{
    card::{Device, Port, device_names},
    component::explain,
};
use std::io;
use weft_sdk::{Host, raw::MAX_MODULES};

/// The ports that can be used, and why each other one is left out.
#[derive(Default)]
pub(crate) struct Selection {
    pub(crate) ports: Vec<(String, Port)>,
    /// Ports that are down, as unplugged ones are.
    pub(crate) inactive: Vec<String>,
    /// Cards and ports that work, but not for us.
    pub(crate) passed_over: Vec<String>,
}

/// Looks at the ports that the user allows.
pub(crate) fn select(host: &Host) -> Result<Selection, String> {
    let present = match device_names() {
        Ok(names) if names.is_empty() => return Err("no RDMA device".to_owned()),
        Ok(names) => names,
        Err(error) if error.kind() == io::ErrorKind::Unsupported => {
            return Err("no RDMA device (the kernel's ib_uverbs module is not loaded)".to_owned());
        }
        Err(error) => return Err(format!("no RDMA device (ibv_get_device_list: {error})")),
    };
    let named = host.list("devices");
    let gid_index = u8::try_from(host.integer("gid_index")).ok();
    let partition_index = u16::try_from(host.integer("partition_index")).ok();
    let mtu = host.size("mtu").ilog2() as u8 - 7;
    let mut found = Selection::default();
    for choice in if named.is_empty() { &present } else { &named } {
        let (name, number) = parse_choice(choice, &present)?;
        let device = match Device::open(name) {
            Ok(device) => device,
            Err(error) => {
                found.passed_over.push(format!("{name}: {}", explain(&error)));
                continue;
            }
        };
        let all = number.map_or(1..=device.limits.phys_port_cnt, |number| number..=number);
        let active: Vec<_> = all.filter(|&number| device.port_is_active(number)).collect();
        if active.is_empty() {
            found.inactive.push(format!("{choice}: the port is not active"));
        }
        for number in active {
            match device.port(number, gid_index, partition_index) {
                Ok(port) => {
                    found.ports.push((name.to_owned(), Port { mtu: port.mtu.min(mtu), ..port }))
                }
                Err(error) => found.passed_over.push(format!("{name}:{number}: {error}")),
            }
        }
    }
    found.ports.sort_by(|(a, x), (b, y)| (a, x.number).cmp(&(b, y.number)));
    found.ports.dedup_by(|(a, x), (b, y)| a == b && x.number == y.number);
    found.ports.truncate(MAX_MODULES);
    Ok(found)
}

/// One item of `devices`.
fn parse_choice<'a>(choice: &str, present: &'a [String]) -> Result<(&'a str, Option<u8>), String> {
    let (name, port) =
        choice.split_once(':').map_or((choice, None), |(name, port)| (name, Some(port)));
    let complain = |what: String| format!("transport.verbs.devices names {choice:?}, but {what}");
    let name = present
        .iter()
        .find(|device| device.eq_ignore_ascii_case(name))
        .ok_or_else(|| complain(format!("the devices here are {}", present.join(", "))))?;
    let port = port.map(str::parse::<std::num::NonZeroU8>).transpose();
    let port = port.map_err(|_| complain("a port is a number from 1 to 255".to_owned()))?;
    Ok((name, port.map(u8::from)))
}

/// An item of `devices`.
#[cfg(fuzzing)]
pub fn fuzz(data: &[u8]) {
    let _ = parse_choice(&String::from_utf8_lossy(data), &["mlx5_0".to_owned()]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_is_named_with_or_without_its_port_and_a_wrong_one_is_explained() {
        let present = ["mlx5_0".to_owned()];
        assert_eq!(parse_choice("mlx5_0", &present), Ok(("mlx5_0", None)));
        assert_eq!(parse_choice("MLX5_0:2", &present), Ok(("mlx5_0", Some(2))));
        assert!(parse_choice("mlx4_0", &present).unwrap_err().contains("here are mlx5_0"));
        assert!(parse_choice("mlx5_0:0", &present).unwrap_err().contains("from 1 to 255"));
    }
}
