//! Opening a module per interface, and what each can do.

use crate::{frame::MAX_PAYLOAD, module::TcpModule};
use std::ffi::CStr;
use weft_sdk::{
    Capabilities, Component, Host, Param,
    net::{self, Connector, Interface},
    raw,
};

pub(crate) struct Tcp;

impl Component for Tcp {
    type Module = TcpModule;
    const NAME: &'static CStr = c"tcp";
    const VERSION: &'static CStr = weft_sdk::package_version!();
    const PARAMS: &'static [Param] = &Connector::PARAMS;

    fn open(host: Host) -> Result<Vec<TcpModule>, String> {
        let open = |connector: Connector| {
            let capabilities = capabilities(connector.interface());
            TcpModule::new(connector, capabilities, host.link_timeout())
        };
        let modules: Result<_, _> = Connector::open(&host)?.into_iter().map(open).collect();
        modules.map_err(|error| format!("cannot open a module: {}", net::explain(&error)))
    }
}

fn capabilities(interface: &Interface) -> Capabilities {
    // Between hosts, fragments are small enough for a message of a megabyte to be striped.
    let (latency_ns, bandwidth_mbps, max_fragment) = if interface.is_loopback() {
        (4_000, 6_000, MAX_PAYLOAD)
    } else {
        let speed = interface.speed().unwrap_or(1_250);
        // Of two links, the faster is taken to be the quicker too.
        (10_000 + (2_500_000 / speed) as u32, speed, 256 << 10)
    };
    Capabilities {
        features: raw::FEATURE_COALESCE | raw::FEATURE_INTEGER_ONLY | raw::FEATURE_LATER_PEERS,
        priority: 10,
        latency_ns,
        bandwidth_mbps,
        max_fragment,
        inline_size: 1024,
        eager_limit: 96 << 10,
        zero_copy_min: usize::MAX,
        max_transfer: max_fragment,
    }
}
