//! Choosing interfaces, and listening on their addresses.

use super::{
    address::{Address, MAX_PORTS, Port},
    interface::{self, Interface},
    socket::{self, Options},
};
use socket2::Socket;
use std::{io::ErrorKind, ops::RangeInclusive};
use weft_abi::{Host, Level, raw::MAX_MODULES};

/// One interface, with a socket for each port of its address.
pub(crate) struct Listening {
    pub(crate) interface: Interface,
    pub(crate) sockets: Vec<Socket>,
    pub(crate) address: Address,
}

/// Listens where the parameters of a [`Connector`](super::Connector) say.
pub(super) fn listen_as_configured(
    host: &Host,
    options: &Options,
) -> Result<Vec<Listening>, String> {
    let ports = match (host.integer("first_port") as u16, host.integer("last_port") as u16) {
        (0, _) => 0..=0,
        (first, last) if first <= last => first..=last,
        (first, last) => {
            let name = host.transport();
            return Err(format!(
                "transport.{name}.first_port ({first}) is above last_port ({last})"
            ));
        }
    };
    let listening = listen(host, chosen_interfaces(host)?, ports, options)?;
    if listening.is_empty() {
        return Err("no address of the chosen interfaces is ready for use".into());
    }
    Ok(listening)
}

/// Listens so that the kernel answers callers by itself, and keeps none that sends nothing.
pub(crate) fn listen_for_pulses(
    host: &Host,
    uses: impl Fn(&str) -> bool,
) -> Result<Vec<Listening>, String> {
    let mut interfaces = interface::list()?;
    interfaces.retain(|interface| !interface.is_loopback() && uses(&interface.name));
    let listening = listen(host, interfaces, 0..=0, &Options::default())?;
    for socket in listening.iter().flat_map(|it| &it.sockets) {
        let seconds = host.link_timeout().as_secs().clamp(1, 600) as i32;
        socket::set_option(socket, libc::IPPROTO_TCP, libc::TCP_DEFER_ACCEPT, seconds)
            .map_err(|error| format!("cannot set TCP_DEFER_ACCEPT: {error}"))?;
    }
    Ok(listening)
}

fn chosen_interfaces(host: &Host) -> Result<Vec<Interface>, String> {
    let (all, choice) = (interface::list()?, host.list("interfaces"));
    let key = format!("transport.{}.interfaces", host.transport());
    let mut chosen = interface::select(&all, &choice).map_err(|why| format!("{key}: {why}"))?;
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
            "no interface that is up matches {key} = {choice:?}; this host has {}",
            if up.is_empty() { "none".into() } else { up.join(", ") }
        ));
    }
    Ok(chosen)
}

fn listen(
    host: &Host,
    interfaces: Vec<Interface>,
    range: RangeInclusive<u16>,
    options: &Options,
) -> Result<Vec<Listening>, String> {
    let (stack, mut listening) = (interface::stack_identity(&host.job().host_id), Vec::new());
    for interface in interfaces.into_iter().take(MAX_MODULES) {
        let (mut sockets, mut ports) = (Vec::new(), Vec::new());
        for &net in interface.nets.iter().take(MAX_PORTS) {
            let ip = net.addr();
            match socket::listen(ip, range.clone(), options, interface.is_loopback()) {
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
                        "every port of {ip} in {range:?} is taken; widen transport.{}.first_port and last_port",
                        host.transport()
                    ));
                }
                Err(error) => {
                    return Err(format!("cannot listen on {ip}: {}", socket::explain(&error)));
                }
            }
        }
        if !ports.is_empty() {
            let has_gateway = !interface.is_loopback() && interface.has_gateway();
            listening.push(Listening {
                interface,
                sockets,
                address: Address { stack, has_gateway, encrypts: options.encrypts, ports },
            });
        }
    }
    Ok(listening)
}
