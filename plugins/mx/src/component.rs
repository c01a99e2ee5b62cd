//! The parameters, and the UCX settings that follow from them.

use crate::{
    module::Port,
    tagged::RENDEZVOUS_FROM,
    ucx::{self, Setting},
};
use std::{env, ffi::CStr};
use weft_sdk::{
    Component, Host, Level, Param,
    raw::{MIN_FRAGMENT, PARAM_LIST, PARAM_SIZE},
};

pub(crate) struct Mx;

impl Component for Mx {
    type Module = Port;
    const NAME: &'static CStr = c"mx";
    const VERSION: &'static CStr = weft_sdk::package_version!();
    const PARAMS: &'static [Param] = &[
        Param::new(c"paths", PARAM_LIST, c"", c"UCX's transports, as in UCX_TLS, such as sm,tcp or rc. Empty leaves the choice to UCX."),
        Param::new(c"devices", PARAM_LIST, c"", c"UCX's network devices, as in UCX_NET_DEVICES, such as mlx5_0:1. Empty means all."),
        Param::new(c"fragment_size", PARAM_SIZE, c"1 MiB", c"In fragment mode, the largest payload of a frame.").range(MIN_FRAGMENT as i64, MAX_FRAGMENT as i64),
        Param::new(c"rendezvous_min", PARAM_SIZE, c"16 KiB", c"In fragment mode, the smallest bulk frame that UCX moves straight into the user's buffer.").range(1, i64::MAX),
    ];

    fn open(host: Host) -> Result<Vec<Port>, String> {
        ucx::adopt_process();
        let opened = Port::open(&host, &settings(&host));
        // What UCX logged says more than the status that it returned.
        opened.map(|port| vec![port]).map_err(|reason| {
            ucx::take_log().into_iter().fold(reason, |reason, line| format!("{reason}; {line}"))
        })
    }
}

/// The greatest `fragment_size`, and so the most that a peer may send at once.
pub(crate) const MAX_FRAGMENT: usize = 64 << 20;

/// Names and values for UCX. They win over its variables, so those that are only our defaults
/// are left out where the user has set one.
fn settings(host: &Host) -> Vec<Setting> {
    let required = |name, value| Setting { name, value, optional: false };
    let mut settings = Vec::new();
    let (paths, devices) = (host.list("paths").join(","), host.list("devices").join(","));
    if !paths.is_empty() {
        settings.push(required("TLS", paths));
    } else if host.job().loopback_only && env::var_os("UCX_TLS").is_none() {
        // UCX fills each such segment before it unlinks the file, which a kill then leaves. The
        // ranks of one launcher can share System V segments, which UCX prefers anyway.
        settings.push(required("TLS", "^posix".to_owned()));
    }
    if host.job().loopback_only {
        // A site's choice among its networks does not apply to a job that uses none of them.
        if !["", "lo"].contains(&&*devices) {
            host.log(
                Level::Info,
                format_args!("every rank is on this host: using lo in place of {devices}"),
            );
        }
        settings.push(required("NET_DEVICES", "lo".to_owned()));
    } else if !devices.is_empty() {
        settings.push(required("NET_DEVICES", devices));
    }
    let mut defaults = vec![
        // Without this, UCX drops shared memory from endpoints that report failures.
        ("MM_ERROR_HANDLING", "y".to_owned()),
        ("KEEPALIVE_INTERVAL", format!("{}ms", Port::watch_period(host).as_millis())),
        // A blocking connect that is refused while UCX takes over the socket of a dead caller
        // makes it free an endpoint that is in use. Older releases know it without its prefix.
        ("TCP_CONN_NB", "y".to_owned()),
        ("CONN_NB", "y".to_owned()),
    ];
    if host.job().native_matching {
        // This keeps single copy on such endpoints, but UCX only pretends to invalidate: a peer
        // can still read a buffer that `disconnect` gave back. Fragment mode reconnects, and so
        // cannot allow that. Older releases know the setting without its prefix.
        let names = ["CMA_MEMORY_INVALIDATE", "MEMORY_INVALIDATE"];
        defaults.extend(names.map(|name| (name, "y".to_owned())));
        // A receive that has matched part of an eager message never ends if the sender dies.
        defaults.push(("RNDV_THRESH", RENDEZVOUS_FROM.to_string()));
    }
    let user_has_set = |name: &str| {
        env::vars_os().any(|(variable, _)| {
            let variable = variable.to_string_lossy();
            variable.starts_with("UCX_") && variable.ends_with(name)
        })
    };
    let defaults = defaults.into_iter().filter(|(name, _)| !user_has_set(name));
    settings.extend(defaults.map(|(name, value)| Setting { name, value, optional: true }));
    settings
}
