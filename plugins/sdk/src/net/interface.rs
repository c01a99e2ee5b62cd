//! This host's interfaces, and the user's choice among them.

use ipnet::IpNet;
use sha2::{Digest, Sha256};
use std::{fs, net::IpAddr, os::unix::fs::MetadataExt};

/// An interface that is up, with its usable addresses, IPv4 first.
#[derive(Clone, Debug)]
pub struct Interface {
    /// Such as `eth0`.
    pub name: String,
    pub(crate) nets: Vec<IpNet>,
}

impl Interface {
    /// Whether it leads only to this host.
    pub fn is_loopback(&self) -> bool {
        self.nets.iter().all(|net| net.addr().is_loopback())
    }

    /// The link's speed in megabytes a second, if its driver states one.
    pub fn speed(&self) -> Option<u64> {
        let megabits = fs::read_to_string(format!("/sys/class/net/{}/speed", self.name)).ok()?;
        megabits.trim().parse::<u64>().ok().map(|megabits| megabits.div_ceil(8)).filter(|&n| n > 0)
    }

    /// Whether some route leaves through this interface by a gateway.
    pub(crate) fn has_gateway(&self) -> bool {
        // Each table, with its columns for the interface and the gateway.
        [("/proc/net/route", 0, 2), ("/proc/net/ipv6_route", 9, 4)].into_iter().any(
            |(table, name, gateway)| {
                fs::read_to_string(table).unwrap_or_default().lines().any(|route| {
                    let column = |index| route.split_whitespace().nth(index).unwrap_or_default();
                    column(name) == self.name && column(gateway).bytes().any(|digit| digit != b'0')
                })
            },
        )
    }
}

/// The interfaces that are up, loopback first.
pub(crate) fn list() -> Result<Vec<Interface>, String> {
    let found =
        if_addrs::get_if_addrs().map_err(|error| format!("cannot list the interfaces: {error}"))?;
    let mut interfaces: Vec<Interface> = Vec::new();
    for entry in found.iter().filter(|entry| entry.is_oper_up()) {
        let prefix = match &entry.addr {
            if_addrs::IfAddr::V4(address) => address.prefixlen,
            // A link-local address means nothing without the peer's name for the link.
            if_addrs::IfAddr::V6(address) if address.ip.is_unicast_link_local() => continue,
            if_addrs::IfAddr::V6(address) => address.prefixlen,
        };
        let Ok(net) = IpNet::new(entry.ip(), prefix) else { continue };
        // "eth0:1" labels a further address of eth0.
        let name = entry.name.split(':').next().unwrap_or_default();
        let same = |known: &&mut Interface| {
            known.name == name && known.is_loopback() == entry.ip().is_loopback()
        };
        match interfaces.iter_mut().find(same) {
            Some(known) => known.nets.push(net),
            None => interfaces.push(Interface { name: name.to_owned(), nets: vec![net] }),
        }
    }
    for interface in &mut interfaces {
        interface.nets.sort_by_key(|net| net.addr().is_ipv6());
    }
    interfaces.sort_by_key(|interface| !interface.is_loopback());
    Ok(interfaces)
}

/// Names this kernel's network namespace, or failing that this host.
pub(crate) fn stack_identity(host_id: &[u8; 16]) -> [u8; 8] {
    let boot = fs::read("/proc/sys/kernel/random/boot_id");
    let digest = match (boot, fs::metadata("/proc/thread-self/ns/net")) {
        (Ok(boot), Ok(net)) => Sha256::digest([&boot[..], &net.ino().to_le_bytes()].concat()),
        _ => Sha256::digest(host_id),
    };
    std::array::from_fn(|index| digest[index])
}

enum Pattern {
    Name(String),
    Prefix(String),
    Subnet(IpNet),
}

impl Pattern {
    fn parse(text: &str) -> Result<Self, String> {
        if let Ok(net) = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            return Ok(Self::Subnet(net));
        }
        if text.contains(['/', ':', ' ']) || text.chars().all(|c| c.is_ascii_digit() || c == '.') {
            return Err(format!(
                "{text:?} is not an interface, an address or a subnet such as 10.1.0.0/16"
            ));
        }
        let text = text.to_ascii_lowercase();
        Ok(text.strip_suffix('*').map(str::to_owned).map_or(Self::Name(text), Self::Prefix))
    }

    fn matches(&self, name: &str, ip: IpAddr) -> bool {
        match self {
            Self::Name(wanted) => name.eq_ignore_ascii_case(wanted),
            Self::Prefix(prefix) => name.to_ascii_lowercase().starts_with(prefix),
            Self::Subnet(net) => net.contains(&ip),
        }
    }
}

/// The addresses that `choice` allows: those that it names, or all if it names none, less those
/// that it names after a `^`.
pub(crate) fn select(all: &[Interface], choice: &[String]) -> Result<Vec<Interface>, String> {
    let (mut included, mut excluded) = (Vec::new(), Vec::new());
    for item in choice {
        match item.strip_prefix('^') {
            Some(item) => excluded.push(Pattern::parse(item)?),
            None => included.push(Pattern::parse(item)?),
        }
    }
    let mut chosen = all.to_vec();
    chosen.retain_mut(|Interface { name, nets }| {
        nets.retain(|net| {
            let matches = |pattern: &Pattern| pattern.matches(name, net.addr());
            (included.is_empty() || included.iter().any(matches)) && !excluded.iter().any(matches)
        });
        !nets.is_empty()
    });
    Ok(chosen)
}

/// An item of `interfaces`.
#[cfg(fuzzing)]
pub fn fuzz(data: &[u8]) {
    let pattern = Pattern::parse(&String::from_utf8_lossy(data));
    let _ = pattern.map(|pattern| pattern.matches("eth0", [10, 1, 2, 3].into()));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(choice: &str) -> Result<String, String> {
        let all =
            [("eth0", "10.1.0.1/16 fd00::1/64"), ("ib0", "10.2.0.1/16")].map(|(name, nets)| {
                let nets = nets.split(' ').map(|net| net.parse().unwrap()).collect();
                Interface { name: name.into(), nets }
            });
        let choice: Vec<_> = choice.split_terminator(',').map(String::from).collect();
        let nets = select(&all, &choice)?.into_iter().flat_map(|interface| interface.nets);
        Ok(nets.map(|net| net.addr().to_string()).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn interfaces_are_chosen_by_name_address_or_subnet() {
        for (choice, expected) in [
            ("", "10.1.0.1 fd00::1 10.2.0.1"),
            ("ETH0", "10.1.0.1 fd00::1"),
            ("ib*,fd00::1", "fd00::1 10.2.0.1"),
            ("10.0.0.0/8,^ib0", "10.1.0.1"),
            ("^0.0.0.0/0", "fd00::1"),
            ("eth1", ""),
        ] {
            assert_eq!(chosen(choice).unwrap(), expected, "{choice}");
        }
    }

    #[test]
    fn a_malformed_subnet_is_an_error_that_quotes_it() {
        for bad in ["10.1.0.0/33", "10.1.0", "fd00:::1"] {
            assert!(chosen(bad).unwrap_err().contains(bad));
        }
    }
}
