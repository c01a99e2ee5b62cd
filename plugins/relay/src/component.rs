//! The parameters, and the one module.

use crate::{gateways::Gateways, network::Relayed};
use std::ffi::CStr;
use weft_sdk::{
    Capabilities, Component, Host, Param,
    net::{self, Connector},
    raw,
};
use weft_tcp::{Encrypted, TcpModule};

const MAX_FRAGMENT: usize = 256 << 10;

const CAPABILITIES: Capabilities = Capabilities {
    features: raw::FEATURE_COALESCE | raw::FEATURE_INTEGER_ONLY | raw::FEATURE_LATER_PEERS,
    // Below every direct route.
    priority: 1,
    latency_ns: 50_000,
    bandwidth_mbps: 500,
    max_fragment: MAX_FRAGMENT,
    inline_size: 1024,
    eager_limit: 96 << 10,
    zero_copy_min: usize::MAX,
    max_transfer: MAX_FRAGMENT,
};

pub(crate) struct Relay;

impl Component for Relay {
    type Module = TcpModule<Encrypted, Relayed>;
    const NAME: &'static CStr = c"relay";
    const VERSION: &'static CStr = weft_sdk::package_version!();
    const PARAMS: &'static [Param] = &[
        Param::new(
            c"gateways",
            raw::PARAM_LIST,
            c"",
            c"Where `weft relay serve` listens, each as HOST:PORT. Empty: nothing is relayed.",
        ),
        Param::new(
            c"key_file",
            raw::PARAM_PATH,
            c"",
            c"The file that holds the gateways' key, from `weft relay keygen`.",
        ),
    ];

    fn open(host: Host) -> Result<Vec<Self::Module>, String> {
        let gateways = Gateways::configured(&host)?;
        let module = Relayed::open(&host, gateways)
            .and_then(|network| Connector::through(&host, network))
            .and_then(|connector| TcpModule::new(connector, CAPABILITIES, host.link_timeout()));
        Ok(vec![module.map_err(|error| format!("cannot open a module: {}", net::explain(&error)))?])
    }
}
