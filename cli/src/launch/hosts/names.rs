//! Hosts' names: Slurm's ranges, and which names mean this machine.

use anyhow::{Context, Result, ensure};
use std::net::IpAddr;

/// The most names that a list may stand for.
const MAX_NAMES: usize = 1 << 16;

/// Spells out a list such as `login,rack[1-2]-n[01-03,07]`.
pub(super) fn expand(list: &str) -> Result<Vec<String>> {
    let mut in_brackets = false;
    let ends_item = |c| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        c == ',' && !in_brackets
    };
    let mut all = Vec::new();
    for mut rest in list.split(ends_item).map(str::trim).filter(|item| !item.is_empty()) {
        let mut names = vec![String::new()];
        while let Some((stem, after)) = rest.split_once('[') {
            let (ranges, after) = after.split_once(']').context("a `[` has no `]`")?;
            let numbers = numbers(ranges)?;
            check_count(names.len() * numbers.len())?;
            let longer = |name| numbers.iter().map(move |number| format!("{name}{stem}{number}"));
            (names, rest) = (names.iter().flat_map(longer).collect(), after);
        }
        all.extend(names.into_iter().map(|name| name + rest));
        check_count(all.len())?;
    }
    Ok(all)
}

fn numbers(ranges: &str) -> Result<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let ends = low.parse::<u32>().ok().zip(high.parse::<u32>().ok());
        let (first, last) = (ends.filter(|(first, last)| first <= last && low.len() <= 32))
            .with_context(|| format!("brackets hold numbers, as in [01-16,20], not {range:?}"))?;
        check_count(numbers.len() + (last - first) as usize)?;
        numbers.extend((first..=last).map(|number| format!("{number:00$}", low.len())));
    }
    Ok(numbers)
}

fn check_count(names: usize) -> Result<()> {
    ensure!(names <= MAX_NAMES, "a list names {MAX_NAMES} hosts at most");
    Ok(())
}

/// This machine's name, as Slurm has it if Slurm started this process.
pub(in crate::launch) fn this_host() -> String {
    std::env::var("SLURMD_NODENAME").ok().filter(|name| !name.is_empty()).unwrap_or_else(node_name)
}

fn node_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Whether `name` means whichever machine uses it.
pub(super) fn is_loopback(name: &str) -> bool {
    is_same(name, "localhost") || name.parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
}

/// Whether `name` is known to mean this machine. No name server is asked.
pub(in crate::launch) fn is_this_host(name: &str) -> bool {
    is_loopback(name)
        || match name.parse::<IpAddr>() {
            Ok(address) => if_addrs::get_if_addrs().iter().flatten().any(|it| it.ip() == address),
            Err(_) => is_same(name, &this_host()) || is_same(name, &node_name()),
        }
}

/// A name without a domain equals itself with any.
fn is_same(one: &str, other: &str) -> bool {
    let abbreviates = |short: &str, full: &str| {
        full.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(short))
    };
    one.eq_ignore_ascii_case(other) || abbreviates(one, other) || abbreviates(other, one)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_order_and_their_zeroes() {
        let names = expand("login, n[08-10,3],r[1-2]x[5,7]:2,").unwrap().join(" ");
        assert_eq!(names, "login n08 n09 n10 n3 r1x5:2 r1x7:2 r2x5:2 r2x7:2");
    }

    #[test]
    fn malformed_and_huge_ranges_are_refused() {
        for list in ["n[1", "n[]", "n[3-1]", "n[a-c]", "n[0-4000000000]", "n[1-999][1-999]"] {
            assert!(expand(list).is_err(), "{list}");
        }
    }

    #[test]
    fn a_domain_counts_only_if_both_names_have_one() {
        assert!(is_same("Node1", "node1.example") && is_same("node1.example", "NODE1"));
        assert!(!is_same("node1.a", "node1.b") && !is_same("node1", "node10"));
    }
}
