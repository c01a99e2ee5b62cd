//! Deals the ranks out to the hosts.

use super::{Hosts, names};
use crate::launch::MAX_RANKS;
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

/// How ranks fill the hosts.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spread {
    /// Every host has this many slots, whatever its list says.
    pub per_host: Option<u32>,
    /// Each rank goes to the next host that has a free slot, and not to the next slot.
    pub by_host: bool,
    /// More ranks than slots is an error. Otherwise they go round again.
    pub is_strict: bool,
}

/// The host of each rank.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Layout {
    hosts: Vec<String>,
    host_of_rank: Vec<u16>,
}

/// What a host has room for.
pub(crate) struct Slots {
    pub host: String,
    pub all: u32,
    /// By the job's own ranks, which may be more.
    pub taken: u32,
}

impl Slots {
    pub(crate) fn is_elsewhere(&self) -> bool {
        !names::is_this_host(&self.host)
    }
}

/// A host, with all its entries taken together.
struct Host<'a> {
    name: &'a str,
    slots: u32,
    max_slots: Option<u32>,
}

impl Layout {
    /// Places the programs in order. Each has a number of ranks and hosts of its own, or else goes
    /// on in the `common` hosts where the one before stopped.
    pub(crate) fn new(
        programs: &[(u32, Option<&Hosts>)],
        common: &Hosts,
        spread: Spread,
    ) -> Result<Self> {
        let total: u64 = programs.iter().map(|program| u64::from(program.0)).sum();
        ensure!(total <= MAX_RANKS.into(), "a job has {MAX_RANKS} ranks at most, not {total}");
        let sharing = programs.iter().filter(|it| it.1.is_none()).map(|it| it.0).sum();
        let mut shared = common.deal(sharing, spread)?.into_iter();
        let mut all = Vec::new();
        for &(ranks, own) in programs {
            match own {
                Some(hosts) => all.extend(hosts.deal(ranks, spread)?),
                None => all.extend(shared.by_ref().take(ranks as usize)),
            }
        }
        let (mut layout, mut numbers, mut here) = (Self::default(), HashMap::new(), None);
        for name in all {
            let number = numbers.entry(name.to_lowercase()).or_insert_with(|| {
                let next = layout.hosts.len() as u16;
                let number =
                    if names::is_this_host(name) { *here.get_or_insert(next) } else { next };
                if number == next {
                    layout.hosts.push(absolute(name));
                }
                number
            });
            layout.host_of_rank.push(*number);
        }
        Ok(layout)
    }

    /// A host that has ranks and is not this machine, if there is one.
    pub(crate) fn other_host(&self) -> Option<&str> {
        self.hosts.iter().map(String::as_str).find(|name| !names::is_this_host(name))
    }

    pub(crate) fn hosts(&self) -> &[String] {
        &self.hosts
    }

    /// The number of each rank's host.
    pub(crate) fn numbers(&self) -> impl ExactSizeIterator<Item = usize> {
        self.host_of_rank.iter().map(|&host| host.into())
    }

    /// The name of each rank's host.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.numbers().map(|host| self.hosts[host].as_str())
    }

    /// The number of `rank`'s host, how many ranks come before it there, and how many there are.
    pub(crate) fn place(&self, rank: u32) -> Option<(usize, u32, u32)> {
        let host = self.host_of_rank.get(rank as usize)?;
        let count = |ranks: &[u16]| ranks.iter().filter(|it| *it == host).count() as u32;
        let (before, all) = (count(&self.host_of_rank[..rank as usize]), count(&self.host_of_rank));
        Some((usize::from(*host), before, all))
    }

    /// The slots of each of `hosts`, and how many of them this layout takes.
    pub(crate) fn slots_on(&self, hosts: &Hosts, spread: Spread) -> Vec<Slots> {
        let key = |name: &str| (!names::is_this_host(name)).then(|| name.to_lowercase());
        let mut counts = vec![0; self.hosts.len()];
        self.numbers().for_each(|host| counts[host] += 1);
        let taken: HashMap<_, _> = self.hosts.iter().map(|name| key(name)).zip(counts).collect();
        let slots = |Host { name, slots, .. }| Slots {
            host: absolute(name),
            all: slots,
            taken: taken.get(&key(name)).copied().unwrap_or(0),
        };
        hosts.merged(spread).0.into_iter().map(slots).collect()
    }

    /// Hosts with so many ranks each, in the order of the ranks.
    pub(crate) fn runs(&self) -> Vec<(&str, usize)> {
        let runs = self.host_of_rank.chunk_by(|a, b| a == b);
        runs.map(|run| (self.hosts[usize::from(run[0])].as_str(), run.len())).collect()
    }

    /// Hosts with so many ranks each, which give this layout if they are filled round and round.
    pub(crate) fn rounds(&self) -> Vec<(&str, usize)> {
        let runs = self.runs();
        let round = &runs[..self.hosts.len()];
        let repeated = round.iter().flat_map(|&(host, ranks)| std::iter::repeat_n(host, ranks));
        let repeats = repeated.cycle().take(self.host_of_rank.len()).eq(self.names());
        if repeats { round.into() } else { runs }
    }
}

/// Seen from another host, `localhost` would be that one.
fn absolute(name: &str) -> String {
    if names::is_loopback(name) { names::this_host() } else { name.into() }
}

impl Hosts {
    /// How many ranks fill every slot.
    pub(crate) fn slots(&self, spread: Spread) -> u32 {
        let hosts = self.merged(spread).0;
        hosts.iter().fold(0, |sum, host| sum.saturating_add(host.slots))
    }

    /// The hosts, and which of them each entry is.
    fn merged(&self, spread: Spread) -> (Vec<Host<'_>>, Vec<usize>) {
        let (mut hosts, mut numbers, mut of_entry) = (Vec::new(), HashMap::new(), Vec::new());
        for entry in &self.0 {
            let number = *numbers.entry(entry.name.to_lowercase()).or_insert(hosts.len());
            if number == hosts.len() {
                hosts.push(Host { name: &entry.name, slots: 0, max_slots: Some(0) });
            }
            let host = &mut hosts[number];
            host.slots = spread.per_host.unwrap_or(host.slots.saturating_add(entry.slots));
            host.max_slots = host.max_slots.zip(entry.max_slots).map(|(a, b)| a.saturating_add(b));
            of_entry.push(number);
        }
        (hosts, of_entry)
    }

    /// The host of each of so many ranks.
    fn deal(&self, ranks: u32, spread: Spread) -> Result<Vec<&str>> {
        let (slots, wanted) = (self.slots(spread), ranks as usize);
        ensure!(
            ranks <= slots || !spread.is_strict,
            "{ranks} ranks do not fit in {slots} slots, unless they may oversubscribe them"
        );
        let (hosts, of_entry) = self.merged(spread);
        let repeat = |(host, slots): (usize, u32)| std::iter::repeat_n(host, slots as usize);
        let mut round: Vec<usize> = Vec::new();
        if spread.by_host {
            let (mut open, mut turn) = (Vec::from_iter(0..hosts.len()), 0);
            while round.len() < wanted && !open.is_empty() {
                round.extend(&open);
                turn += 1;
                open.retain(|&host| hosts[host].slots > turn);
            }
        } else if spread.per_host.is_some() {
            round.extend(hosts.iter().map(|it| it.slots).enumerate().flat_map(repeat).take(wanted));
        } else {
            let entries = of_entry.into_iter().zip(self.0.iter().map(|entry| entry.slots));
            round.extend(entries.flat_map(repeat).take(wanted));
        }
        let (mut dealt, mut taken) = (Vec::new(), vec![0; hosts.len()]);
        while dealt.len() < wanted {
            ensure!(!round.is_empty(), "{ranks} ranks are more than the hosts' max_slots allow");
            round.retain(|&host| {
                let has_room = hosts[host].max_slots.is_none_or(|most| taken[host] < most);
                taken[host] += 1;
                dealt.extend(has_room.then_some(hosts[host].name));
                has_room
            });
        }
        dealt.truncate(wanted);
        Ok(dealt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BY_SLOT: Spread = Spread { per_host: None, by_host: false, is_strict: false };
    const BY_HOST: Spread = Spread { by_host: true, ..BY_SLOT };

    fn layout(hosts: &str, ranks: u32, spread: Spread) -> Layout {
        Layout::new(&[(ranks, None)], &hosts.parse().unwrap(), spread).unwrap()
    }

    #[test]
    fn ranks_fill_the_slots_in_order_and_go_round_again() {
        for (hosts, spread, expected) in [
            ("a:2,b:3", BY_SLOT, "aabbbaa"),
            ("a,b,A", BY_SLOT, "abaaba"),
            ("a:3,b", BY_HOST, "abaaab"),
            ("a,a,a,b", Spread { per_host: Some(2), ..BY_SLOT }, "aabba"),
            ("a,b", Spread { per_host: Some(2), ..BY_HOST }, "abab"),
        ] {
            let layout = layout(hosts, expected.len() as u32, spread);
            assert_eq!(String::from_iter(layout.names()), expected, "{hosts}");
        }
    }

    #[test]
    fn programs_without_hosts_go_on_where_the_last_one_stopped() {
        let [common, own] = ["a:2,b:2", "c"].map(|list| list.parse::<Hosts>().unwrap());
        let layout =
            Layout::new(&[(1, None), (2, Some(&own)), (2, None)], &common, BY_SLOT).unwrap();
        assert_eq!(String::from_iter(layout.names()), "accab");
        assert_eq!(layout.place(3), Some((0, 1, 2)));
    }

    #[test]
    fn limits_on_slots_hold() {
        let mut hosts: Hosts = "a,b".parse().unwrap();
        assert!(hosts.deal(3, Spread { is_strict: true, ..BY_SLOT }).is_err());
        hosts.0[0].max_slots = Some(1);
        assert_eq!(hosts.deal(4, BY_SLOT).unwrap().concat(), "abbb");
        hosts.0[1].max_slots = Some(2);
        assert!(hosts.deal(4, BY_SLOT).is_err());
    }

    #[test]
    fn a_layout_that_repeats_is_one_round() {
        assert_eq!(layout("a:4,b:4", 7, BY_HOST).rounds(), [("a", 1), ("b", 1)]);
        assert_eq!(layout("a:3,b", 4, BY_HOST).rounds(), [("a", 1), ("b", 1), ("a", 2)]);
    }

    #[test]
    fn the_names_of_this_machine_are_one_host() {
        let hosts = format!("localhost,127.0.0.1,{}", names::this_host().to_uppercase());
        let layout = layout(&hosts, 3, BY_SLOT);
        assert!(layout.other_host().is_none() && layout.hosts().len() == 1);
    }
}
