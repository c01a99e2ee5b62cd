//! The hosts that a job may use, and which rank goes to which.

mod allocation;
mod file;
mod layout;
mod names;

pub(super) use allocation::is_in_slurm;
pub(crate) use layout::{Layout, Slots, Spread};
pub(super) use names::{is_this_host, this_host};

use anyhow::{Context, Result, bail, ensure};
use std::{net::IpAddr, str::FromStr};
use weft_pml::tools::is_host_name;

const MAX_SLOTS: u32 = 1 << 20;

/// A host, and how many ranks it takes in its turn.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
    name: String,
    slots: u32,
    /// The host takes no more, even if the job has more ranks than slots.
    max_slots: Option<u32>,
}

impl Entry {
    /// Reads `HOST` or `HOST:SLOTS`.
    fn parse(word: &str) -> Result<Self> {
        let (name, slots) = match word.rsplit_once(':') {
            Some((name, slots)) if word.parse::<IpAddr>().is_err() => (name, count(slots)?),
            _ => (word, 1),
        };
        if name.contains('@') {
            bail!(
                "{name:?} names a user: set that in ssh's configuration, and give the host alone"
            );
        }
        ensure!(is_host_name(name), "{name:?} is not a host's name");
        Ok(Self { name: name.into(), slots, max_slots: None })
    }
}

fn count(text: &str) -> Result<u32> {
    let slots = text.parse().ok().filter(|slots| (1..=MAX_SLOTS).contains(slots));
    slots.with_context(|| format!("a host has 1 to {MAX_SLOTS} slots, not {text:?}"))
}

/// Hosts in the order in which they take ranks. One may come several times, and there is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hosts(Vec<Entry>);

impl Hosts {
    /// This machine alone.
    pub(crate) fn here(slots: u32) -> Self {
        Self(vec![Entry { name: "localhost".into(), slots: slots.max(1), max_slots: None }])
    }

    /// Reads a host file.
    pub(crate) fn read(path: &std::path::Path) -> Result<Self> {
        file::parse(path, &weft_conf::read_stream(path)?).map(Self)
    }

    /// The hosts of the batch job that this process is part of, if it is.
    pub(crate) fn allocated() -> Result<Option<Self>> {
        allocation::hosts(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
    }

    /// Joins lists, if there are any.
    pub(crate) fn join(lists: impl IntoIterator<Item = Self>) -> Option<Self> {
        let entries: Vec<_> = lists.into_iter().flat_map(|list| list.0).collect();
        (!entries.is_empty()).then_some(Self(entries))
    }
}

impl FromStr for Hosts {
    type Err = anyhow::Error;

    /// Reads `HOST[:SLOTS],...`, where a host may be a range such as `node[01-04]`.
    fn from_str(list: &str) -> Result<Self> {
        let entries = names::expand(list)?.into_iter().map(|word| Entry::parse(&word));
        let entries = entries.collect::<Result<Vec<_>>>().context("write it as HOST:SLOTS,...")?;
        ensure!(!entries.is_empty(), "the list names no host");
        Ok(Self(entries))
    }
}
