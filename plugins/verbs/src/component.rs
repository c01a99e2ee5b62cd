//! The parameters, and the choice of ports.

use crate::{
    card::{Device, Port, Tuning, device_names},
    module::Rail,
    plan::{FEWEST_BUFFERS, Plan},
};
use rustix::process::{Resource, getrlimit};
use std::{ffi::CStr, io, time::Duration};
use weft_abi::{
    Component, Host, Param,
    raw::{MAX_MODULES, MIN_FRAGMENT, PARAM_INTEGER, PARAM_LIST, PARAM_SIZE},
};

pub(crate) struct Verbs;

impl Component for Verbs {
    type Module = Rail;
    const NAME: &'static CStr = c"verbs";
    const VERSION: &'static CStr = weft_abi::package_version!();
    const PARAMS: &'static [Param] = &[
        Param::new(
            c"devices",
            PARAM_LIST,
            c"",
            c"The devices to use, as NAME or NAME:PORT. Empty means every active port.",
        ),
        Param::new(
            c"gid_index",
            PARAM_INTEGER,
            c"-1",
            c"The GID to send from. -1 picks one: RoCE v2 first, and IPv4 before IPv6.",
        )
        .range(-1, 255),
        Param::new(
            c"service_level",
            PARAM_INTEGER,
            c"0",
            c"The InfiniBand service level, or the Ethernet priority.",
        )
        .range(0, 15),
        Param::new(
            c"traffic_class",
            PARAM_INTEGER,
            c"0",
            c"The traffic class of RoCE packets: DSCP times four.",
        )
        .range(0, 255),
        Param::new(
            c"partition_index",
            PARAM_INTEGER,
            c"0",
            c"The index in the port's table of partition keys.",
        )
        .range(0, 65535),
        Param::new(
            c"mtu",
            PARAM_SIZE,
            c"4 KiB",
            c"The largest path MTU. A connection takes the least of this and both ports'.",
        )
        .range(256, 4096),
        Param::new(
            c"fragment_size",
            PARAM_SIZE,
            c"16 KiB",
            c"The payload of a registered buffer. It must be the same on every rank.",
        )
        .range(MIN_FRAGMENT as i64, 1 << 20),
        Param::new(
            c"receive_buffers",
            PARAM_INTEGER,
            c"512",
            c"The buffers in a port's shared receive queue.",
        )
        .range(FEWEST_BUFFERS as i64, 16384),
        Param::new(
            c"send_buffers",
            PARAM_INTEGER,
            c"128",
            c"The send buffers of a port, for all peers.",
        )
        .range(FEWEST_BUFFERS as i64, 16384),
        Param::new(
            c"send_depth",
            PARAM_INTEGER,
            c"128",
            c"The work requests that may be under way to one peer.",
        )
        .range(4, 4096),
        Param::new(
            c"max_transfer",
            PARAM_SIZE,
            c"1 MiB",
            c"The most of a user's buffer to register and read at once.",
        )
        .range(4096, 1 << 30),
    ];

    fn open(host: Host) -> Result<Vec<Rail>, String> {
        let mut reasons = Vec::new();
        let ports = find_ports(host, &mut reasons)?;
        let memlock =
            getrlimit(Resource::Memlock).current.map_or(usize::MAX, |limit| limit as usize);
        let wanted = Plan {
            fragment: host.size("fragment_size"),
            receive_buffers: host.size("receive_buffers"),
            send_buffers: host.size("send_buffers"),
            send_depth: host.size("send_depth"),
            max_transfer: host.size("max_transfer"),
        };
        let plan = wanted.within(memlock, ports.len().max(1));
        if plan != wanted && !ports.is_empty() {
            let level = if plan.max_transfer == 0 && host.job().rank == 0 {
                log::Level::Warn
            } else {
                log::Level::Info
            };
            let Plan { receive_buffers, fragment, max_transfer, .. } = plan;
            let zero_copy = if max_transfer == 0 { " and no zero copy" } else { "" };
            host.log(
                level,
                format_args!(
                    "{}: using {receive_buffers} receive buffers of {fragment} bytes{zero_copy}",
                    memlock_advice(memlock)
                ),
            );
        }
        let tuning = Tuning {
            service_level: host.integer("service_level") as u8,
            traffic_class: host.integer("traffic_class") as u8,
            partition_index: host.integer("partition_index") as u16,
            patience: Duration::from_millis(host.job().link_timeout_ms.into()) / 2,
        };
        let mut rails = Vec::new();
        for (device, port) in ports {
            match Rail::open(host, &device, port, plan, tuning, rails.len() as u8) {
                Ok(rail) => rails.push(rail),
                Err(error) => {
                    reasons.push(format!("{device}:{}: {}", port.number, explain(&error)))
                }
            }
        }
        let named = !host.list("devices").is_empty();
        if rails.is_empty() || (named && !reasons.is_empty()) {
            return Err(reasons.join("; "));
        }
        for reason in reasons {
            host.log(log::Level::Info, format_args!("not using {reason}"));
        }
        let addresses: Vec<_> = rails.iter().map(|rail| rail.address).collect();
        rails.iter_mut().for_each(|rail| rail.siblings.clone_from(&addresses));
        Ok(rails)
    }
}

fn memlock_advice(limit: usize) -> String {
    format!("the memlock limit is {} KiB (raise it with `ulimit -l`)", limit >> 10)
}

/// `error`, with the limit to raise if that may be its cause.
pub(crate) fn explain(error: &io::Error) -> String {
    let short =
        matches!(error.kind(), io::ErrorKind::OutOfMemory | io::ErrorKind::PermissionDenied);
    match getrlimit(Resource::Memlock).current {
        Some(limit) if short => format!("{error}; {}", memlock_advice(limit as usize)),
        _ => error.to_string(),
    }
}

/// The active ports that the user allows. `reasons` gets why each other one is left out.
fn find_ports(host: Host, reasons: &mut Vec<String>) -> Result<Vec<(String, Port)>, String> {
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
    let mtu = host.size("mtu").ilog2() as u8 - 7;
    let mut ports: Vec<(String, Port)> = Vec::new();
    for choice in if named.is_empty() { &present } else { &named } {
        let (name, number) = parse_choice(choice, &present)?;
        let device = match Device::open(name) {
            Ok(device) => device,
            Err(error) => {
                reasons.push(format!("{name}: {}", explain(&error)));
                continue;
            }
        };
        let (found, mut unusable) = (ports.len(), Vec::new());
        for number in number.map_or(1..=device.limits.phys_port_cnt, |number| number..=number) {
            match device.port(number, gid_index) {
                Ok(port) => ports.push((name.to_owned(), Port { mtu: port.mtu.min(mtu), ..port })),
                Err(error) => unusable.push(format!("{name}:{number}: {error}")),
            }
        }
        if ports.len() == found {
            reasons.append(&mut unusable);
        }
    }
    ports.sort_by(|(a, x), (b, y)| (a, x.number).cmp(&(b, y.number)));
    ports.dedup_by(|(a, x), (b, y)| a == b && x.number == y.number);
    ports.truncate(MAX_MODULES);
    Ok(ports)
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
