//! Opening a module per interface, and what each can do.

use crate::{
    coding::{Coding, Plain},
    encrypted::Encrypted,
    frame::MAX_PAYLOAD,
    module::TcpModule,
};
use std::ffi::CStr;
use weft_sdk::{
    Capabilities, Component, Host, Param,
    net::{self, Connector, Direct, Interface},
    raw,
};

static ENCRYPTED: raw::Descriptor = weft_sdk::descriptor::<EncryptedTcp>();

pub(crate) struct Tcp;

impl Component for Tcp {
    type Module = TcpModule<Plain, Direct>;
    const NAME: &'static CStr = c"tcp";
    const VERSION: &'static CStr = weft_sdk::package_version!();
    const PARAMS: &'static [Param] = &{
        let [interfaces, congestion, socket_buffer, first_port, last_port] = Connector::PARAMS;
        let help = c"Encrypt and authenticate every connection. All ranks must agree.";
        let encrypt = Param::new(c"encrypt", raw::PARAM_BOOL, c"false", help);
        [interfaces, congestion, socket_buffer, first_port, last_port, encrypt]
    };
    const VARIANT: Option<(&'static CStr, &'static raw::Descriptor)> =
        Some((c"encrypt", &ENCRYPTED));

    fn open(host: Host) -> Result<Vec<Self::Module>, String> {
        if host.flag("encrypt") {
            return Err("transport.tcp.encrypt takes a Weft with ABI 1.1".to_owned());
        }
        modules(&host, Connector::open(&host)?)
    }
}

struct EncryptedTcp;

impl Component for EncryptedTcp {
    type Module = TcpModule<Encrypted, Direct>;
    const NAME: &'static CStr = Tcp::NAME;
    const VERSION: &'static CStr = Tcp::VERSION;
    const PARAMS: &'static [Param] = Tcp::PARAMS;

    fn open(host: Host) -> Result<Vec<Self::Module>, String> {
        modules(&host, Connector::open_encrypting(&host)?)
    }
}

fn modules<C: Coding>(
    host: &Host,
    connectors: Vec<Connector>,
) -> Result<Vec<TcpModule<C, Direct>>, String> {
    let open = |connector: Connector| {
        let capabilities = capabilities(connector.interface());
        TcpModule::new(connector, capabilities, host.link_timeout())
    };
    let modules: Result<_, _> = connectors.into_iter().map(open).collect();
    modules.map_err(|error| format!("cannot open a module: {}", net::explain(&error)))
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
