//! The parameters, and opening a module per port.

use crate::{
    card::{ForkSafety, Tuning},
    module::Rail,
    plan::{FEWEST_BUFFERS, Plan},
    selection::{Selection, select},
};
use rustix::process::{Resource, getrlimit};
use std::{ffi::CStr, io};
use weft_sdk::{
    Component, Host, Level, Param,
    raw::{MIN_FRAGMENT, PARAM_INTEGER, PARAM_LIST, PARAM_SIZE},
};

pub(crate) struct Verbs;

impl Component for Verbs {
    type Module = Rail;
    const NAME: &'static CStr = c"verbs";
    const VERSION: &'static CStr = weft_sdk::package_version!();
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
            c"-1",
            c"The index in the port's table of partition keys. -1 picks one with full membership.",
        )
        .range(-1, 65535),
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
        Param::new(
            c"registration_cache",
            PARAM_SIZE,
            c"1 GiB",
            c"The most of the program's memory that a port keeps registered between transfers.",
        ),
    ];

    fn open(host: Host) -> Result<Vec<Rail>, String> {
        let named = !host.list("devices").is_empty();
        if host.is_on_one_host() && !named && !host.is_named() {
            return Err(
                "every rank is on this host; to use it anyway, name it in \"transports\"".into()
            );
        }
        let Selection { ports, inactive, mut passed_over } = select(&host)?;
        // Once per job is enough for what every rank would say.
        let warning = if host.job().rank == 0 { Level::Warn } else { Level::Info };
        let memlock =
            getrlimit(Resource::Memlock).current.map_or(usize::MAX, |limit| limit as usize);
        let wanted = Plan {
            fragment: host.size("fragment_size"),
            receive_buffers: host.size("receive_buffers"),
            send_buffers: host.size("send_buffers"),
            send_depth: host.size("send_depth"),
            max_transfer: host.size("max_transfer"),
            cache: host.size("registration_cache"),
        };
        let wanted = match ports.first().map(|_| ForkSafety::ensure()) {
            None | Some(ForkSafety::Kernel) => wanted,
            Some(ForkSafety::Library) => Plan { cache: 0, ..wanted },
            Some(ForkSafety::None) => {
                host.log(
                    warning,
                    format_args!("no zero copy: this kernel could corrupt it at a fork"),
                );
                Plan { cache: 0, max_transfer: 0, ..wanted }
            }
        };
        let plan = wanted.within(memlock, ports.len().max(1));
        if (Plan { cache: wanted.cache, ..plan }) != wanted && !ports.is_empty() {
            let level = if plan.max_transfer == 0 { warning } else { Level::Info };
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
            link_timeout: host.link_timeout(),
        };
        let mut rails = Vec::new();
        for (device, port) in ports {
            match Rail::open(&host, &device, port, plan, tuning, rails.len()) {
                Ok(rail) => rails.push(rail),
                Err(error) => {
                    passed_over.push(format!("{device}:{}: {}", port.number, explain(&error)))
                }
            }
        }
        let reasons = [&passed_over[..], &inactive].concat().join("; ");
        // The host reports a failure of what the user has asked for.
        let is_failure = named || (rails.is_empty() && host.is_named());
        if !passed_over.is_empty() && !is_failure {
            host.log(warning, format_args!("not using {}", passed_over.join("; ")));
        }
        if rails.is_empty() || (named && !reasons.is_empty()) {
            return Err(reasons);
        }
        inactive
            .iter()
            .for_each(|reason| host.log(Level::Info, format_args!("not using {reason}")));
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
