//! Which of our modules talks to which of a peer's.
//!
//! Both ranks work the answer out alone, from what both published, and must agree.

use crate::address::{Address, Port};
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

/// One end of a pair: a module's index and one of its ports.
type End = (usize, Port);

/// The path from `ours[index]` to the peer, if that module is one of the peer's rails.
pub(crate) fn path(
    ours: &[Address],
    index: usize,
    theirs: &[Address],
    we_are_lower: bool,
) -> Option<Path> {
    let local = ours.first()?.stack == theirs.first()?.stack;
    let (lower, higher) = if we_are_lower { (ours, theirs) } else { (theirs, ours) };
    let pairs = if local { local_pair(lower, higher) } else { remote_pairs(lower, higher) };
    let (our, their) = pairs
        .into_iter()
        .map(|(lower, higher)| if we_are_lower { (lower, higher) } else { (higher, lower) })
        .find(|(our, _)| our.0 == index)?;
    Some(Path { from: our.1.ip(), to: their.1.socket_address(), rail: their.0 as u16, local })
}

fn ends(modules: &[Address]) -> impl Iterator<Item = End> {
    let numbered = modules.iter().enumerate();
    numbered.flat_map(|(index, module)| module.ports.iter().map(move |&port| (index, port)))
}

/// Every two ends that could be joined: of one family, and both loopback or neither.
fn candidates(lower: &[Address], higher: &[Address]) -> impl Iterator<Item = (End, End)> {
    let kind = |end: &End| (end.1.ip().is_ipv4(), end.1.ip().is_loopback());
    let all = ends(lower).flat_map(|a| ends(higher).map(move |b| (a, b)));
    all.filter(move |(a, b)| kind(a) == kind(b))
}

/// Within one stack every interface is the same path, so one pair is enough.
fn local_pair(lower: &[Address], higher: &[Address]) -> Vec<(End, End)> {
    candidates(lower, higher)
        .min_by_key(|(a, b)| (!a.1.ip().is_loopback(), a.1.ip() != b.1.ip()))
        .into_iter()
        .collect()
}

fn remote_pairs(lower: &[Address], higher: &[Address]) -> Vec<(End, End)> {
    // An address that both hosts have, as docker0's, leads each of them back to itself.
    let has = |modules, ip| ends(modules).any(|end| end.1.ip() == ip);
    let usable: Vec<_> = candidates(lower, higher)
        .filter(|(a, b)| !a.1.ip().is_loopback() && !has(higher, a.1.ip()) && !has(lower, b.1.ip()))
        .collect();
    let mut pairs: Vec<(End, End)> = Vec::new();
    let mut join = |fits: &dyn Fn(End, End) -> bool| {
        for &(a, b) in &usable {
            if fits(a, b) && pairs.iter().all(|(x, y)| x.0 != a.0 && y.0 != b.0) {
                pairs.push((a, b));
            }
        }
        !pairs.is_empty()
    };
    join(&|a, b| a.1.net.contains(&b.1.ip()) && b.1.net.contains(&a.1.ip()));
    if !join(&|a, b| lower[a.0].has_gateway && higher[b.0].has_gateway) {
        join(&|_, _| true);
    }
    pairs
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
