//! Which CPUs each rank of a host may use.
//!
//! The [`Map`] gives each rank a place, and the [`Bind`] widens the place to a set of CPUs.

mod hwloc;
mod policy;
mod topology;

pub(crate) use policy::{Bind, Map};

use anyhow::{Context, Result, bail, ensure};
use policy::{CpuList, Span, Unit};
use rustix::thread::CpuSet;
use serde::{Deserialize, Serialize};
use topology::{Cpu, Topology, group, numbers};

/// How the ranks of a host are placed and bound. By default they share out all cores.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Binding {
    bind: Option<Bind>,
    map: Map,
    /// Each rank's CPUs are printed.
    pub is_reported: bool,
}

/// The CPUs of each rank of this host.
pub(super) struct Plan {
    topology: Topology,
    /// Empty if no rank is bound.
    sets: Vec<Vec<Cpu>>,
    /// As [`Binding::slots`].
    pub(super) slots: u32,
    is_reported: bool,
}

impl Binding {
    pub(crate) fn new(bind: Option<Bind>, map: Map) -> Result<Self> {
        let has_unit = map.span.is_some_and(|span| span.unit != Unit::Machine);
        match &bind {
            Some(Bind::Share | Bind::User(_)) if has_unit || map.width.is_some() => {
                bail!("that --bind places the ranks itself: leave out --map, or bind to a core")
            }
            Some(Bind::To(span)) if map.width.is_some() => ensure!(
                matches!(span, Span { unit: Unit::Core | Unit::Hwthread, count: 1 }),
                "PE=N binds a rank to N cores: bind to core or hwthread, or leave out the binding"
            ),
            _ => {}
        }
        Ok(Self { bind, map, is_reported: false })
    }

    pub(crate) fn map(&self) -> &Map {
        &self.map
    }

    /// For a spawned job: every rank may use all of this job's CPUs.
    pub(super) fn loosened(&self) -> Self {
        let counts_hwthreads = self.counted_unit() == Unit::Hwthread;
        let map = Map { cpus: self.map.cpus.clone(), counts_hwthreads, ..Map::default() };
        Self { bind: Some(Bind::None), map, is_reported: self.is_reported }
    }

    /// How many ranks `ppr` puts on a host like this one.
    pub(crate) fn ranks_per_host(&self) -> Result<Option<u32>> {
        let Some((ranks, span)) = self.map.ranks_per_span.zip(self.map.span) else {
            return Ok(None);
        };
        Ok(Some(ranks.saturating_mul(self.topology()?.spans(span)?.len() as u32)))
    }

    /// How many cores the job may use here, or hardware threads if those are counted.
    pub(crate) fn slots(&self) -> Result<u32> {
        Ok(group(&self.topology()?.cpus, self.counted_unit()).len() as u32)
    }

    pub(super) fn plan(&self, ranks: u32) -> Result<Plan> {
        let (topology, ranks) = (self.topology()?, ranks as usize);
        let mut sets = match self.bind() {
            Bind::User(sets) => listed(&topology, &sets, ranks)?,
            Bind::To(span) => self.place(&topology, span, ranks)?,
            Bind::Share if ranks <= topology.cpus.len() => share(&topology.cpus, ranks),
            Bind::Share | Bind::None => Vec::new(),
        };
        if self.map.ranks_by_cpu {
            sets.sort_by_key(|set| set[0].number(Unit::Hwthread));
        }
        if sets.is_empty() && self.map.cpus.is_some() {
            sets = vec![topology.cpus.clone(); ranks];
        }
        let slots = group(&topology.cpus, self.counted_unit()).len() as u32;
        Ok(Plan { topology, sets, slots, is_reported: self.is_reported })
    }

    fn counted_unit(&self) -> Unit {
        let is_to_threads = matches!(self.bind, Some(Bind::To(it)) if it.unit == Unit::Hwthread);
        let counts_threads = self.map.counts_hwthreads || is_to_threads && self.map.width.is_some();
        if counts_threads { Unit::Hwthread } else { Unit::Core }
    }

    /// What was asked for, or else what the map implies.
    fn bind(&self) -> Bind {
        match (&self.bind, self.map.width, self.map.span) {
            (None | Some(Bind::To(_)), Some(count), _) => {
                Bind::To(Span { unit: self.counted_unit(), count })
            }
            (Some(bind), ..) => bind.clone(),
            _ if self.map.counts_hwthreads => Bind::To(Unit::Hwthread.into()),
            (.., Some(span)) if span.unit != Unit::Machine => Bind::To(span),
            _ => Bind::Share,
        }
    }

    fn topology(&self) -> Result<Topology> {
        let bound = if let Bind::To(span) = self.bind() { Some(span) } else { None };
        let spans = [bound, self.map.span];
        let in_sysfs = [Unit::Hwthread, Unit::Core, Unit::Socket, Unit::Machine];
        let needs_hwloc = self.map.cpus.is_some()
            || spans.iter().flatten().any(|span| !in_sysfs.contains(&span.unit))
            || std::env::var_os("HWLOC_SYNTHETIC").is_some();
        let mut topology = if needs_hwloc {
            Topology::from_hwloc().context("this binding needs hwloc")?
        } else if spans == [None; 2] {
            // Loading hwloc would slow the start of every job.
            Topology::from_sysfs()
        } else {
            Topology::from_hwloc().unwrap_or_else(|_| Topology::from_sysfs())
        };
        if let Some(list) = &self.map.cpus {
            topology.keep(self.counted_unit(), list)?;
        }
        Ok(topology)
    }

    fn place(&self, topology: &Topology, mut bound: Span, ranks: usize) -> Result<Vec<Vec<Cpu>>> {
        if self.map.width.is_some() {
            return self.place_apart(topology, bound, ranks);
        }
        let mapped = topology.spans(self.map.span.unwrap_or(bound))?;
        if bound == Unit::Core.into() && ranks > group(&topology.cpus, Unit::Core).len() {
            bound.unit = Unit::Hwthread;
        }
        let spans = topology.spans(bound)?;
        if ranks > topology.cpus.len() {
            return Ok(Vec::new());
        }
        let around = |cpu: Cpu| spans.iter().find(|span| span.contains(&cpu)).cloned();
        let offers = mapped.iter().map(|cpus| match cut(cpus, bound) {
            pieces if bound.count > 1 && !pieces.is_empty() => pieces,
            _ => cores_first(cpus).into_iter().filter_map(around).collect(),
        });
        self.deal(offers.collect(), ranks, true)
    }

    /// Gives each rank `width` units of its own.
    fn place_apart(&self, topology: &Topology, width: Span, ranks: usize) -> Result<Vec<Vec<Cpu>>> {
        // A core cannot hold several, so there the ranks simply follow each other.
        let is_wide = |span: &Span| {
            !matches!(span.unit, Unit::Core | Unit::Hwthread) || self.map.ranks_per_span.is_some()
        };
        let mapped =
            topology.spans(self.map.span.filter(is_wide).unwrap_or(Unit::Machine.into()))?;
        let offers = mapped.iter().map(|cpus| cut(cpus, width)).collect();
        self.deal(offers, ranks, self.map.oversubscribes == Some(true)).with_context(|| {
            format!("cannot give {ranks} ranks {} {}s each", width.count, width.unit)
        })
    }

    /// Takes a set for each rank from what the mapped spans offer: from each span in turn, or
    /// under `ppr` several from one before the next.
    fn deal(
        &self,
        offers: Vec<Vec<Vec<Cpu>>>,
        ranks: usize,
        reuses: bool,
    ) -> Result<Vec<Vec<Cpu>>> {
        let order: Vec<_> = match self.map.ranks_per_span {
            Some(quota) => {
                let quota = quota as usize;
                let most = |sets: &[_]| if reuses { quota } else { quota.min(sets.len()) };
                let taken = offers.iter().flat_map(|sets| sets.iter().cycle().take(most(sets)));
                taken.take(ranks).collect()
            }
            None => {
                let rounds = 0..offers.iter().map(Vec::len).max().unwrap_or(0);
                rounds.flat_map(|n| offers.iter().filter_map(move |sets| sets.get(n))).collect()
            }
        };
        let room = order.len();
        ensure!(
            room >= ranks || reuses && room > 0,
            "the mapping has room for {room} on this host"
        );
        Ok(order.into_iter().cycle().take(ranks).cloned().collect())
    }
}

impl Plan {
    /// The CPUs of the host's `index`th rank, if it is to be bound.
    pub(super) fn cpus(&self, index: u32) -> Option<CpuSet> {
        let mut set = CpuSet::new();
        let cpus = self.sets.get(index as usize).filter(|_| self.topology.is_this_system)?;
        cpus.iter().for_each(|cpu| set.set(cpu.id));
        Some(set)
    }

    /// How many CPUs the job may use.
    pub(super) fn usable_cpus(&self) -> Option<u32> {
        Some(self.topology.cpus.len() as u32).filter(|&n| n > 0 && self.topology.is_this_system)
    }

    /// What to tell the user of the host's `index`th rank, if anything.
    pub(super) fn report(&self, index: u32, rank: u32, host: &str) -> Option<String> {
        let is_real = self.topology.is_this_system;
        if !self.is_reported {
            let warning = "warning: hwloc describes another machine, so no rank is bound";
            return (index == 0 && !is_real && !self.sets.is_empty()).then(|| warning.into());
        }
        let Some(cpus) = self.sets.get(index as usize) else {
            return Some(format!("rank {rank} on {host} is not bound"));
        };
        Some(format!(
            "rank {rank} on {host} {} bound to socket {}, core {}: CPU {}",
            if is_real { "is" } else { "would be" },
            numbers(cpus, Unit::Socket),
            numbers(cpus, Unit::Core),
            CpuList(cpus.iter().map(|cpu| cpu.id).collect())
        ))
    }
}

/// Divides the cores, or the hardware threads if the cores are too few.
fn share(cpus: &[Cpu], ranks: usize) -> Vec<Vec<Cpu>> {
    let cores = group(cpus, Unit::Core);
    let units = if ranks <= cores.len() { cores } else { group(cpus, Unit::Hwthread) };
    let start = |rank| rank * units.len() / ranks;
    (0..ranks).map(|rank| units[start(rank)..start(rank + 1)].concat()).collect()
}

fn listed(topology: &Topology, sets: &[Vec<usize>], ranks: usize) -> Result<Vec<Vec<Cpu>>> {
    let find = |id: &usize| {
        let cpu = topology.cpus.iter().find(|cpu| cpu.id == *id).copied();
        cpu.with_context(|| format!("the binding has CPU {id}, which this job may not use"))
    };
    sets.iter().cycle().take(ranks).map(|ids| ids.iter().map(find).collect()).collect()
}

/// The whole spans that lie within `cpus`.
fn cut(cpus: &[Cpu], span: Span) -> Vec<Vec<Cpu>> {
    group(cpus, span.unit).chunks_exact(span.count).map(<[_]>::concat).collect()
}

/// Every core's first thread, then every core's second.
fn cores_first(cpus: &[Cpu]) -> Vec<Cpu> {
    let threads = group(cpus, Unit::Core).into_iter().flat_map(|core| core.into_iter().enumerate());
    let mut threads: Vec<_> = threads.collect();
    threads.sort_by_key(|&(thread, _)| thread);
    threads.into_iter().map(|(_, cpu)| cpu).collect()
}
