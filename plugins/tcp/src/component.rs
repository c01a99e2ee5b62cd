//! The parameters, and opening a module per interface.

use crate::{
    TcpModule,
    address::{Address, MAX_PORTS, Port},
    frame::MAX_PAYLOAD,
    interface::{self, Interface},
    rail::Rail,
    socket::{self, Options},
};
use log::Level;
use socket2::Socket;
use std::{ffi::CStr, io::ErrorKind, sync::Arc, time::Duration};
use weft_abi::{Capabilities, Component, Host, Param, raw};

/// The TCP transport.
pub struct Tcp;

impl Component for Tcp {
    type Module = TcpModule;
    const NAME: &'static CStr = c"tcp";
    const VERSION: &'static CStr = weft_abi::package_version!();
    const PARAMS: &'static [Param] = &[
        Param::new(
            c"interfaces",
            raw::PARAM_LIST,
            c"",
            c"Interfaces to use, by name (eth1, ib*), address or subnet; ^ excludes one. Empty: all.",
        ),
        Param::new(
            c"congestion",
            raw::PARAM_TEXT,
            c"auto",
            c"The congestion control. auto: reno within a host, the system's between hosts.",
        ),
        Param::new(
            c"socket_buffer",
            raw::PARAM_SIZE,
            c"0",
            c"The kernel's send and receive buffer of each socket. 0: the kernel tunes them.",
        )
        .range(0, 1 << 30),
        Param::new(c"first_port", raw::PARAM_INTEGER, c"0", c"The lowest port to listen on. 0: any.")
            .range(0, 65535),
        Param::new(
            c"last_port",
            raw::PARAM_INTEGER,
            c"65535",
            c"The highest port to listen on, if first_port is set.",
        )
        .range(1, 65535),
    ];

    fn open(host: Host) -> Result<Vec<TcpModule>, String> {
        let options = Options {
            congestion: socket::congestion(&host.text("congestion"))?,
            buffer: host.size("socket_buffer"),
            link_timeout: Duration::from_millis(host.job().link_timeout_ms.max(1).into()),
        };
        let stack = interface::stack_identity(&host.job().host_id);
        let (mut opened, mut addresses) = (Vec::new(), Vec::new());
        for interface in chosen_interfaces(&host)?.into_iter().take(raw::MAX_MODULES) {
            let (sockets, ports) = listen(&host, &interface, &options)?;
            if !ports.is_empty() {
                let has_gateway = !interface.is_loopback() && interface.has_gateway();
                addresses.push(Address { stack, has_gateway, ports });
                opened.push((interface, sockets));
            }
        }
        if opened.is_empty() {
            return Err("no address of the chosen interfaces is ready for use".into());
        }
        let addresses: Arc<[Address]> = addresses.into();
        let open = |(index, (interface, sockets)): (usize, (Interface, _))| {
            let capabilities = capabilities(&interface);
            let rail = Rail::new(host, interface.name, addresses.clone(), index, options.clone())?;
            TcpModule::new(rail, sockets, capabilities)
        };
        let modules: Result<_, _> = opened.into_iter().enumerate().map(open).collect();
        modules.map_err(|error| format!("cannot open a module: {}", socket::explain(&error)))
    }
}

fn chosen_interfaces(host: &Host) -> Result<Vec<Interface>, String> {
    let all = interface::list()?;
    let choice = host.list("interfaces");
    let mut chosen = interface::select(&all, &choice)?;
    if host.job().loopback_only {
        // A site's choice among its networks does not apply to a job that uses none of them.
        let loopback = chosen.iter().chain(&all).find(|interface| interface.is_loopback());
        let mut loopback = loopback.ok_or("the loopback interface is down")?.clone();
        loopback.nets.truncate(1);
        let ip = loopback.nets[0].addr();
        host.log(Level::Info, format_args!("every rank is on this host: listening on {ip} only"));
        chosen = vec![loopback];
    }
    if chosen.is_empty() {
        let up: Vec<_> = all.iter().map(|up| format!("{} {:?}", up.name, up.nets)).collect();
        return Err(format!(
            "no interface that is up matches transport.tcp.interfaces = {choice:?}; this host has {}",
            if up.is_empty() { "none".into() } else { up.join(", ") }
        ));
    }
    Ok(chosen)
}

fn listen(
    host: &Host,
    interface: &Interface,
    options: &Options,
) -> Result<(Vec<Socket>, Vec<Port>), String> {
    let range = match (host.integer("first_port") as u16, host.integer("last_port") as u16) {
        (0, _) => 0..=0,
        (first, last) if first <= last => first..=last,
        (first, last) => {
            return Err(format!("transport.tcp.first_port ({first}) is above last_port ({last})"));
        }
    };
    let (mut sockets, mut ports) = (Vec::new(), Vec::new());
    for &net in interface.nets.iter().take(MAX_PORTS) {
        match socket::listen(net.addr(), range.clone(), options, interface.is_loopback()) {
            Ok((socket, number)) => {
                sockets.push(socket);
                ports.push(Port { net, number });
            }
            // An IPv6 address that is still tentative, or a duplicate.
            Err(error) if error.kind() == ErrorKind::AddrNotAvailable => {
                host.log(Level::Info, format_args!("leaving out {net}: {error}"));
            }
            Err(error) if error.kind() == ErrorKind::AddrInUse && *range.start() > 0 => {
                return Err(format!(
                    "every port of {} in {range:?} is taken; widen transport.tcp.first_port and \
                     last_port",
                    net.addr()
                ));
            }
            Err(error) => {
                return Err(format!(
                    "cannot listen on {}: {}",
                    net.addr(),
                    socket::explain(&error)
                ));
            }
        }
    }
    Ok((sockets, ports))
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
        features: raw::FEATURE_COALESCE | raw::FEATURE_INTEGER_ONLY,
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
