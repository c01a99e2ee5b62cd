//! The link between every two ranks of a job, and which of them are slow.

mod page;
mod report;
mod schedule;
mod survey;

pub(super) use survey::Survey;

use super::{
    Test, quantile,
    results::{Member, Row},
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Serialize, Deserialize)]
pub(super) struct Links {
    slow_factor: f64,
    /// Links that are alike stand together.
    pub rows: Vec<Link>,
    pub failed: Vec<Failed>,
}

/// One test at one size, between two ranks.
#[derive(Serialize, Deserialize)]
pub(super) struct Link {
    /// The sender, if the test has a direction.
    pub from: u32,
    pub to: u32,
    /// The transport that carried it.
    pub over: String,
    within_host: bool,
    /// How many pairs of the same hosts were measured together.
    at_once: usize,
    #[serde(flatten)]
    pub row: Row,
    /// The figure of a healthy link of its kind.
    pub typical: f64,
    pub slow: bool,
    /// It would be slow, but for the noise that may explain it.
    unclear: bool,
}

/// A link that carried nothing, or broke.
#[derive(Serialize, Deserialize)]
pub(super) struct Failed {
    transport: String,
    ranks: [u32; 2],
    why: String,
}

impl Link {
    /// Equal for the links of one map.
    fn case(&self) -> (Test, usize, &str) {
        (self.row.test, self.row.size, &self.row.transport)
    }

    /// Equal for links that should be equally fast. What carried them plays no part: a pair that
    /// fell back to a slower transport is one to be found.
    fn kind(&self) -> ((Test, usize, &str), bool, usize) {
        (self.case(), self.within_host, self.at_once)
    }

    fn pair(&self) -> [u32; 2] {
        [self.from.min(self.to), self.from.max(self.to)]
    }

    /// How many times worse than typical `figure` is.
    fn slowness_of(&self, figure: f64) -> f64 {
        match self.row.test {
            // It is a share, and empty messages have no bandwidth: neither is a speed.
            test if test == Test::Overlap || self.typical == 0.0 => 1.0,
            test if test.lower_is_better() => figure / self.typical,
            _ => self.typical / figure,
        }
    }

    fn slowness(&self) -> f64 {
        self.slowness_of(self.row.median)
    }

    /// How many times its passes differ.
    fn noise(&self) -> f64 {
        let [low, high] = [0.0, 1.0].map(|share| quantile(&self.row.passes, share));
        if low > 0.0 { high / low } else { 1.0 }
    }
}

impl Links {
    /// Holds each link against its like.
    fn judge(mut rows: Vec<Link>, failed: Vec<Failed>, slow_factor: f64) -> Self {
        rows.sort_by(|one, other| one.kind().cmp(&other.kind()));
        for alike in rows.chunk_by_mut(|one, other| one.kind() == other.kind()) {
            // Not the median: among four hosts, one bad cable slows half of the links.
            let better_quartile = if alike[0].row.test.lower_is_better() { 0.25 } else { 0.75 };
            let medians = Vec::from_iter(alike.iter().map(|link| link.row.median));
            let typical = quantile(&medians, better_quartile);
            let usual_noise = quantile(&Vec::from_iter(alike.iter().map(Link::noise)), 0.5);
            for link in alike {
                link.typical = typical;
                // A fault hits every pass. Noise may too, so the link must stand clear of it.
                let is_worse_by =
                    |factor| link.row.passes.iter().all(|&it| link.slowness_of(it) >= factor);
                let is_slow = is_worse_by(slow_factor * usual_noise.max(link.noise()));
                (link.slow, link.unclear) = (is_slow, !is_slow && is_worse_by(slow_factor));
            }
        }
        Self { slow_factor, rows, failed }
    }

    /// The slow rows, worst first.
    fn slow(&self) -> Vec<&Link> {
        let mut slow = Vec::from_iter(self.rows.iter().filter(|link| link.slow));
        slow.sort_by(|one, other| other.slowness().total_cmp(&one.slowness()));
        slow
    }

    /// Whether each pair that was measured is slow in any test.
    fn pairs(&self) -> BTreeMap<[u32; 2], bool> {
        let mut pairs = BTreeMap::new();
        self.rows.iter().for_each(|link| *pairs.entry(link.pair()).or_default() |= link.slow);
        pairs
    }

    /// A rank of each host whose links to all other hosts are slow, if there are several others.
    fn suspects(&self, members: &[Member]) -> Vec<u32> {
        let host = |rank: u32| members[rank as usize].host_number;
        let mut hosts = BTreeMap::new();
        for (ranks, is_slow) in self.pairs().into_iter().filter(|([a, b], _)| host(*a) != host(*b))
        {
            for rank in ranks {
                hosts.entry(host(rank)).or_insert((rank, true)).1 &= is_slow;
            }
        }
        let suspects = hosts.values().filter(|(_, all_slow)| *all_slow && hosts.len() > 2);
        suspects.map(|&(rank, _)| rank).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::{Case, results::Machine};

    /// Judges the bandwidths that `passes` gives from one rank to another.
    fn judged(hosts: &[usize], passes: impl Fn(u32, u32) -> [f64; 3]) -> (Links, Vec<Member>) {
        let link = |at_once, [from, to]: [u32; 2]| {
            let case = Case { test: Test::Bandwidth, size: 8 };
            let row = Row::new("default", case, &passes(from, to).map(|it| vec![it]));
            let (over, within_host) = ("tcp".into(), hosts[from as usize] == hosts[to as usize]);
            Link {
                from,
                to,
                over,
                within_host,
                at_once,
                row,
                typical: 0.0,
                slow: false,
                unclear: false,
            }
        };
        let both_ways = |schedule::Pair { ranks: [a, b], at_once }| {
            [link(at_once, [a, b]), link(at_once, [b, a])]
        };
        let rows = schedule::rounds(hosts).into_iter().flatten().flat_map(both_ways).collect();
        let member = |&host_number: &usize| {
            let mut machine = Machine::this();
            machine.host = format!("<n{host_number}>");
            Member { host_number, machine }
        };
        (Links::judge(rows, Vec::new(), 2.0), hosts.iter().map(member).collect())
    }

    fn slow(links: &Links) -> Vec<[u32; 2]> {
        links.slow().iter().map(|link| [link.from, link.to]).collect()
    }

    #[test]
    fn a_link_is_slow_only_if_every_pass_is() {
        let (links, members) = judged(&[0, 1, 2, 3], |from, to| match [from, to] {
            [3, 1] => [4.0, 4.2, 4.0],
            [0, 2] => [1.0, 9.0, 1.0],
            [1, 2] => [6.0; 3],
            _ => [10.0; 3],
        });
        assert_eq!(slow(&links), [[3, 1]]);
        let text = links.text(&members);
        assert!(text.contains("1 of 6 links is slow") && !text.contains("Every link"), "{text}");
    }

    #[test]
    fn a_link_is_slow_only_by_more_than_noise_explains() {
        let (links, members) = judged(&[0, 1, 2, 3], |from, to| match [from, to] {
            [0, 2] => [0.8, 2.0, 1.3],
            [2, 3] => [2.0; 3],
            [3, 1] => [0.1; 3],
            _ => [3.0, 6.0, 7.0],
        });
        assert_eq!(slow(&links), [[3, 1]]);
        let text = links.text(&members);
        assert!(text.contains("No verdict on 2 figures"), "{text}");
    }

    #[test]
    fn a_link_is_held_only_against_its_like() {
        // Memory is faster than the network, and two pairs on one card get half of it each.
        let hosts = [0, 0, 1, 1, 2, 2, 3];
        let healthy = |from: u32, to: u32| match [from, to].map(|rank| hosts[rank as usize]) {
            [one, other] if one == other => [100.0; 3],
            [3, _] | [_, 3] => [10.0; 3],
            _ => [5.0; 3],
        };
        assert!(slow(&judged(&hosts, healthy).0).is_empty());
        let one_is_slow =
            |from, to| if [from, to] == [2, 3] { [20.0; 3] } else { healthy(from, to) };
        assert_eq!(slow(&judged(&hosts, one_is_slow).0), [[2, 3]]);
    }

    #[test]
    fn a_bad_cable_is_found_though_it_slows_most_links_and_its_hosts_name_stays_text() {
        let bad_cable = |from, to| [if from == 1 || to == 1 { 1.0 } else { 10.0 }; 3];
        let (links, members) = judged(&[0, 1, 2], bad_cable);
        assert_eq!((slow(&links).len(), links.suspects(&members)), (4, vec![1]));
        let page = links.html(&members).unwrap();
        assert!(page.contains("Every link of &lt;n1&gt;") && !page.contains("<n1>"), "{page}");
    }
}
