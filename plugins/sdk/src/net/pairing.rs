//! Which of our modules talks to which of a peer's.
//!
//! Both ranks work the answer out alone, from what both published, and must agree.

use super::address::{Address, Port};
use crate::pair_rails;
use std::net::{IpAddr, SocketAddr};

/// The way from one module to a peer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Path {
    pub(crate) from: IpAddr,
    pub(crate) to: SocketAddr,
    /// The index of the peer's module.
    pub(crate) rail: u16,
    /// Both ends are in one network stack, so the path cannot fall silent.
    pub(crate) local: bool,
}

/// Why two addresses of different hosts may be joined, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    OneSubnet,
    Gateways,
    /// It counts only where no two have a better one.
    Hope,
}

/// The path from `ours[index]` to the peer, if that module is one of the peer's rails.
pub(crate) fn path(
    ours: &[Address],
    index: usize,
    theirs: &[Address],
    we_are_lower: bool,
) -> Option<Path> {
    let local = ours.first()?.stack == theirs.first()?.stack;
    let (rail, (lower, higher)) = if local {
        // Within one stack every interface is the same path, so one pair is enough.
        let cost = |a: Port, b: Port| Some((!a.ip().is_loopback(), a.ip() != b.ip()));
        let pairs = pair_rails(ours, theirs, we_are_lower, |a, b| cheapest_ports(a, b, cost));
        pairs.first().filter(|pair| pair.ours == index).map(|pair| (pair.theirs, pair.cost.1))?
    } else {
        // An address that both hosts have, as docker0's, leads each of them back to itself.
        let has = |modules: &[Address], ip| {
            modules.iter().flat_map(|it| &it.ports).any(|it| it.ip() == ip)
        };
        let is_usable = |ip: IpAddr| !(ip.is_loopback() || has(ours, ip) && has(theirs, ip));
        let pairs = pair_rails(ours, theirs, we_are_lower, |lower, higher| {
            cheapest_ports(lower, higher, |a, b| {
                match a.net.contains(&b.ip()) && b.net.contains(&a.ip()) {
                    _ if !is_usable(a.ip()) || !is_usable(b.ip()) => None,
                    true => Some(Reason::OneSubnet),
                    false if lower.has_gateway && higher.has_gateway => Some(Reason::Gateways),
                    false => Some(Reason::Hope),
                }
            })
        });
        let worst = pairs.first()?.cost.0.max(Reason::Gateways);
        let pair = pairs.iter().find(|pair| pair.ours == index && pair.cost.0 <= worst)?;
        (pair.theirs, pair.cost.1)
    };
    let (our, their) = if we_are_lower { (lower, higher) } else { (higher, lower) };
    let (from, to) = (ours[index].ports[our].ip(), theirs[rail].ports[their].socket_address());
    Some(Path { from, to, rail: rail as u16, local })
}

/// Of two modules' ports that are of one family, and both loopback or neither, the cost and the
/// places of the cheapest two.
fn cheapest_ports<C: Ord>(
    lower: &Address,
    higher: &Address,
    cost: impl Fn(Port, Port) -> Option<C>,
) -> Option<(C, (usize, usize))> {
    let kind = |port: Port| (port.ip().is_ipv4(), port.ip().is_loopback());
    let all = (0..lower.ports.len()).flat_map(|a| (0..higher.ports.len()).map(move |b| (a, b)));
    let alike = all.filter(|&(a, b)| kind(lower.ports[a]) == kind(higher.ports[b]));
    alike.filter_map(|(a, b)| Some((cost(lower.ports[a], higher.ports[b])?, (a, b)))).min()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, test_runner::RngSeed};

    /// A module is its addresses, with `gw` among them if it has a gateway.
    fn host(stack: u8, modules: &[impl AsRef<str>]) -> Vec<Address> {
        let module = |text: &str| Address {
            stack: [stack; 8],
            has_gateway: text.contains("gw"),
            encrypts: false,
            ports: (text.split(' ').filter_map(|net| net.parse().ok()))
                .map(|net| Port { net, number: 1 })
                .collect(),
        };
        modules.iter().map(|text| module(text.as_ref())).collect()
    }

    fn targets(ours: &[Address], theirs: &[Address]) -> Vec<String> {
        let paths = (0..ours.len()).filter_map(|index| path(ours, index, theirs, true));
        paths.map(|path| path.to.ip().to_string()).collect()
    }

    #[test]
    fn two_links_are_two_rails_whatever_their_order() {
        let a = host(1, &["127.0.0.1/8", "10.1.0.1/24", "10.2.0.1/24"]);
        let b = host(2, &["127.0.0.1/8", "10.2.0.2/24", "10.1.0.2/24"]);
        assert_eq!(targets(&a, &b), ["10.1.0.2", "10.2.0.2"]);
    }

    #[test]
    fn twin_bridges_and_dead_ends_are_no_rails() {
        let a = host(1, &["172.17.0.1/16", "10.8.0.1/24", "10.7.0.1/24 10.1.0.1/24"]);
        let b = host(2, &["172.17.0.1/16", "10.9.0.1/24", "10.1.0.2/24 10.1.0.3/24"]);
        assert_eq!(targets(&a, &b), ["10.1.0.2"]);
    }

    #[test]
    fn hosts_in_different_subnets_meet_through_their_gateways() {
        let a = host(1, &["10.8.0.1/24", "10.1.0.1/24 gw"]);
        let b = host(2, &["10.9.0.1/24", "10.2.0.1/24 gw"]);
        assert_eq!(targets(&a, &b), ["10.2.0.1"]);
    }

    #[test]
    fn loopback_reaches_only_the_same_network_stack() {
        let modules = ["127.0.0.1/8", "10.1.0.1/24"];
        assert_eq!(targets(&host(1, &modules), &host(1, &modules)), ["127.0.0.1"]);
        assert!(targets(&host(1, &modules), &host(2, &modules)).is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn both_ranks_choose_the_same_pairs(
            hosts in prop::array::uniform2(prop::collection::vec(
                "((10\\.[0-2]\\.0\\.[1-3]/(8|24)|fd0[01]::[1-3]/64) ){1,3}(gw)?", 1..5)),
            stack in 1..3u8,
        ) {
            let (a, b) = (host(1, &hosts[0]), host(stack, &hosts[1]));
            for (ours, theirs, lower) in [(&a, &b, true), (&b, &a, false)] {
                for index in 0..ours.len() {
                    let Some(out) = path(ours, index, theirs, lower) else { continue };
                    let back = path(theirs, out.rail.into(), ours, !lower).unwrap();
                    prop_assert_eq!((back.rail as usize, back.to.ip()), (index, out.from));
                }
            }
        }
    }
}
