//! The parameters, and a module for each interface.

use crate::{module::Rail, wire::Wire};
use std::ffi::CStr;
use weft_sdk::{
    Capabilities, Component, Host, Param,
    net::{Connector, Interface},
    raw,
};

pub(crate) const MAX_FRAGMENT: usize = 96 << 10;
/// Each packet costs a core about a microsecond, however fast the link is.
const MOST_MBPS: u64 = 1_400;

pub(crate) struct Xdp;

impl Component for Xdp {
    type Module = Rail;
    const NAME: &'static CStr = c"xdp";
    const VERSION: &'static CStr = weft_sdk::package_version!();
    const PARAMS: &'static [Param] = &{
        let [interfaces, first_port, last_port] = Connector::PLACES;
        let help = c"The socket of `weft xdp serve`. If none listens there, a rank sets itself up.";
        [
            interfaces,
            first_port,
            last_port,
            Param::new(c"server", raw::PARAM_PATH, weft_xdp_socket::DEFAULT_SERVER, help),
        ]
    };

    fn open(host: Host) -> Result<Vec<Rail>, String> {
        let open = |connector: Connector| {
            let wire = Wire::open(&host, &connector)?;
            let capabilities = capabilities(connector.interface(), wire.has_bypass());
            Rail::new(&host, connector, wire, capabilities)
        };
        Connector::open_untuned(&host)?.into_iter().map(open).collect()
    }
}

fn capabilities(interface: &Interface, has_bypass: bool) -> Capabilities {
    let latency_ns = if has_bypass { 1_000 } else { 3_000 };
    // Rated a little below the link, so that tcp, which a card helps, gets the longest messages.
    let link_mbps = interface.speed().unwrap_or(1_250) * 9 / 10;
    Capabilities {
        features: raw::FEATURE_COALESCE
            | raw::FEATURE_INTEGER_ONLY
            | raw::FEATURE_LATER_PEERS
            | raw::FEATURE_RETRANSMITS
            | raw::FEATURE_YIELDS_BULK,
        priority: 20,
        // Of two links, the faster is taken to be the quicker too.
        latency_ns: latency_ns + (100_000 / link_mbps.max(1)) as u32,
        bandwidth_mbps: link_mbps.min(MOST_MBPS),
        max_fragment: MAX_FRAGMENT,
        inline_size: 1024,
        eager_limit: MAX_FRAGMENT,
        zero_copy_min: usize::MAX,
        max_transfer: MAX_FRAGMENT,
    }
}
