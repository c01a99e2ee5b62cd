//! The words of `--bind`, `--map` and `--cpu-set`, which are Hydra's and Open MPI's.

use anyhow::{Context, Error, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

const UNITS: &str = "hwthread, core, l1cache, l2cache, l3cache, numa, socket";
/// The highest number in a list of CPUs.
const MAX_CPU: usize = 65_535;

/// A part of the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Unit {
    Hwthread,
    Core,
    L1Cache,
    L2Cache,
    L3Cache,
    Numa,
    Socket,
    Machine,
}

impl Unit {
    fn named(word: &str) -> Option<Self> {
        Some(match word {
            "hwthread" | "hwt" => Self::Hwthread,
            "core" => Self::Core,
            "l1cache" | "l1dcache" | "l1" => Self::L1Cache,
            "l2cache" | "l2ucache" | "l2" => Self::L2Cache,
            "l3cache" | "l3ucache" | "l3" => Self::L3Cache,
            "numa" => Self::Numa,
            "socket" | "package" => Self::Socket,
            "machine" | "board" => Self::Machine,
            _ => return None,
        })
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// So many neighbouring units, as in Hydra's `core:2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Span {
    pub unit: Unit,
    pub count: usize,
}

impl From<Unit> for Span {
    fn from(unit: Unit) -> Self {
        Self { unit, count: 1 }
    }
}

/// What each rank is bound to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Bind {
    /// An equal part of all cores, which leaves room for a rank's threads.
    Share,
    None,
    /// The span that it is placed on.
    To(Span),
    /// The next of these sets of CPUs, which have the kernel's numbers.
    User(Vec<Vec<usize>>),
}

impl FromStr for Bind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_lowercase();
        if let Some(sets) = text.strip_prefix("user:") {
            let sets = sets.split(',').map(|set| Ok(set.replace('+', ",").parse::<CpuList>()?.0));
            return sets.collect::<Result<_>>().map(Self::User);
        }
        let mut words = text.split(':');
        let mut bind = match words.next().unwrap_or_default() {
            "share" => Self::Share,
            "none" => Self::None,
            // Open MPI's name for a core each, from the list that another flag gives.
            "cpu-list" | "cpulist" => Self::To(Unit::Core.into()),
            word => Self::To(Span::from(Unit::named(word).with_context(|| {
                format!("ranks are bound to {UNITS}, share, none or user:LIST, not {word:?}")
            })?)),
        };
        for word in words {
            match (word, &mut bind) {
                ("overload-allowed" | "overload" | "if-supported" | "ordered", _) => {}
                (_, Self::To(span)) => span.count = count(word)? as usize,
                _ => bail!("{text:?} takes no count"),
            }
        }
        Ok(bind)
    }
}

/// Where each rank is placed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Map {
    /// Each rank goes to the next of these; by default, to the next of what it is bound to.
    pub(super) span: Option<Span>,
    /// `ppr`: a span takes this many ranks before the next has any.
    pub(super) ranks_per_span: Option<u32>,
    /// `PE`: each rank has this many cores to itself.
    pub(super) width: Option<usize>,
    /// `PE` and the list of CPUs count hardware threads, and not cores.
    pub(super) counts_hwthreads: bool,
    /// Only these are used, in this order.
    pub(super) cpus: Option<CpuList>,
    /// The ranks are numbered in the order of the CPUs that they were given.
    pub(super) ranks_by_cpu: bool,
    /// Each rank goes to the next host.
    pub by_host: bool,
    /// Whether ranks may outnumber what they are placed on, if the user has said.
    pub oversubscribes: Option<bool>,
}

impl Map {
    /// Applies one of the words that may follow the unit, such as `PE=2`.
    pub(crate) fn modify(&mut self, word: &str) -> Result<()> {
        let word = word.trim().to_lowercase();
        match word.split_once('=') {
            Some(("pe", width)) => self.width = Some(count(width)? as usize),
            Some(("pe-list", list)) => self.cpus = Some(list.parse()?),
            _ => match word.as_str() {
                "oversubscribe" => self.oversubscribes = Some(true),
                "nooversubscribe" => self.oversubscribes = Some(false),
                "hwtcpus" => self.counts_hwthreads = true,
                "corecpus" => self.counts_hwthreads = false,
                "ordered" => self.width = self.width.or(Some(1)),
                _ => bail!(
                    "the modifiers are PE=N, PE-LIST=LIST, ORDERED, HWTCPUS, CORECPUS, \
                     OVERSUBSCRIBE and NOOVERSUBSCRIBE, not {word:?}"
                ),
            },
        }
        Ok(())
    }

    /// Applies Open MPI's `--rank-by`.
    pub(crate) fn rank_by(&mut self, order: &str) -> Result<()> {
        (self.by_host, self.ranks_by_cpu) = match order.to_lowercase().as_str() {
            "slot" => (false, false),
            "node" => (true, false),
            "core" | "hwthread" | "fill" => (false, true),
            _ => bail!("ranks are numbered by slot, node, core, hwthread or fill"),
        };
        Ok(())
    }
}

impl FromStr for Map {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (mut map, text) = (Self::default(), text.trim().to_lowercase());
        // Open MPI 4 also takes a comma between modifiers.
        let text = if text.contains("pe-list=") { text } else { text.replace(',', ":") };
        let mut words = text.split(':');
        let unit = |word: &str| {
            let unit = Unit::named(if word == "node" { "machine" } else { word });
            unit.map(Span::from).with_context(|| {
                format!("ranks are mapped by {UNITS}, slot, node or ppr:N:UNIT, not {word:?}")
            })
        };
        match words.next().unwrap_or_default() {
            "" | "slot" => {}
            "node" => map.by_host = true,
            "ppr" => {
                let (ranks, word) =
                    words.next().zip(words.next()).context("write it as ppr:N:UNIT")?;
                (map.ranks_per_span, map.span) = (Some(count(ranks)?), Some(unit(word)?));
            }
            word if word.starts_with("pe-list=") => map.modify(word)?,
            word => map.span = Some(unit(word)?),
        }
        for word in words {
            match &mut map.span {
                Some(span) if word.starts_with(|c: char| c.is_ascii_digit()) => {
                    span.count = count(word)? as usize;
                }
                _ => map.modify(word)?,
            }
        }
        Ok(map)
    }
}

/// Numbers and ranges, as in `0-3,8`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct CpuList(pub(super) Vec<usize>);

impl FromStr for CpuList {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut numbers = Vec::new();
        for item in text.split(',') {
            let (low, high) = item.split_once('-').unwrap_or((item, item));
            let ends = low.trim().parse().ok().zip(high.trim().parse().ok());
            let (low, high): (usize, usize) = ends
                .filter(|&(low, high)| low <= high && high <= MAX_CPU)
                .with_context(|| format!("a list of CPUs is written as 0-3,8, not {item:?}"))?;
            numbers.extend(low..=high);
            ensure!(numbers.len() <= MAX_CPU + 1, "a list holds {} CPUs at most", MAX_CPU + 1);
        }
        Ok(Self(numbers))
    }
}

impl fmt::Display for CpuList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sorted = self.0.clone();
        sorted.sort_unstable();
        sorted.dedup();
        let ranges = sorted.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&Vec::from_iter(ranges).join(","))
    }
}

fn count(word: &str) -> Result<u32> {
    let count = word.trim().parse().ok().filter(|&count| count > 0);
    count.with_context(|| format!("expected a count from 1 up, not {word:?}"))
}
