//! The CPUs that a job may use, and the parts of the machine that each lies in.

use super::{
    hwloc::Hwloc,
    policy::{CpuList, Span, Unit},
};
use anyhow::{Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity};
use std::collections::HashMap;

/// In the order of the enum.
const UNITS: [Unit; 8] = [
    Unit::Hwthread,
    Unit::Core,
    Unit::L1Cache,
    Unit::L2Cache,
    Unit::L3Cache,
    Unit::Numa,
    Unit::Socket,
    Unit::Machine,
];

/// A hardware thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cpu {
    /// The kernel's number.
    pub(super) id: usize,
    units: [Option<usize>; UNITS.len()],
}

impl Cpu {
    /// The number of the `unit` that it lies in, if the machine has such units.
    pub(super) fn number(&self, unit: Unit) -> Option<usize> {
        self.units[unit as usize]
    }
}

pub(super) struct Topology {
    /// Neighbours are next to each other, unless the user has listed them otherwise.
    pub(super) cpus: Vec<Cpu>,
    /// False for a machine that is only described, where nothing can be bound.
    pub(super) is_this_system: bool,
}

impl Topology {
    /// Knows of cores and sockets only, but needs no library and reads two files a CPU.
    pub(super) fn from_sysfs() -> Self {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let first_number = |cpu: usize, file: &str| {
            let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/{file}");
            std::fs::read_to_string(path).ok()?.split([',', '-', '\n']).next()?.parse().ok()
        };
        let locate = |cpu| {
            let socket = first_number(cpu, "physical_package_id").unwrap_or(0);
            (socket, first_number(cpu, "thread_siblings_list").unwrap_or(cpu), cpu)
        };
        let mut places: Vec<_> =
            (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).map(locate).collect();
        places.sort_unstable();
        let mut cpus = Vec::new();
        for (core, threads) in places.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)).enumerate() {
            for &(socket, _, id) in threads {
                let units = UNITS.map(|unit| match unit {
                    Unit::Hwthread => Some(cpus.len()),
                    Unit::Core => Some(core),
                    Unit::Socket => Some(socket),
                    Unit::Machine => Some(0),
                    _ => None,
                });
                cpus.push(Cpu { id, units });
            }
        }
        Self { cpus, is_this_system: true }
    }

    pub(super) fn from_hwloc() -> Result<Self> {
        let hwloc = Hwloc::load()?;
        let numbers = UNITS.map(|unit| {
            let mut units = hwloc.units(unit);
            match unit {
                Unit::Core if units.is_empty() => units = hwloc.units(Unit::Hwthread),
                Unit::Socket if units.is_empty() => units = hwloc.units(Unit::Machine),
                _ => {}
            }
            // Of the NUMA nodes that share CPUs, such as plain and fast memory, the first counts.
            let pairs = units.into_iter().enumerate().rev();
            let pairs = pairs.flat_map(|(n, cpus)| cpus.into_iter().map(move |cpu| (cpu, n)));
            pairs.collect::<HashMap<_, _>>()
        });
        let (is_this_system, allowed) = (hwloc.is_this_system(), sched_getaffinity(None)?);
        let cpus = (hwloc.units(Unit::Hwthread).into_iter().flatten())
            .filter(|&id| !is_this_system || (id < CpuSet::MAX_CPU && allowed.is_set(id)))
            .map(|id| Cpu { id, units: numbers.each_ref().map(|of| of.get(&id).copied()) });
        Ok(Self { cpus: cpus.collect(), is_this_system })
    }

    /// Keeps only the `unit`s that are listed, in the list's order.
    pub(super) fn keep(&mut self, unit: Unit, list: &CpuList) -> Result<()> {
        let usable = numbers(&self.cpus, unit);
        for number in &list.0 {
            ensure!(
                usable.0.contains(number),
                "the list of CPUs has {unit} {number}, but this job may use only {usable}"
            );
        }
        let place = |cpu: &Cpu| list.0.iter().position(|&it| Some(it) == cpu.number(unit));
        self.cpus.retain(|cpu| place(cpu).is_some());
        self.cpus.sort_by_key(place);
        Ok(())
    }

    /// The CPUs of each span. Units that are left over form none, unless there is no other.
    pub(super) fn spans(&self, span: Span) -> Result<Vec<Vec<Cpu>>> {
        let units = group(&self.cpus, span.unit);
        ensure!(!units.is_empty(), "there is no {} on this machine for the job", span.unit);
        Ok(units.chunks_exact(span.count.min(units.len())).map(<[_]>::concat).collect())
    }
}

/// Sorts `cpus` into their units, which keep the order in which they first appear.
pub(super) fn group(cpus: &[Cpu], unit: Unit) -> Vec<Vec<Cpu>> {
    let (mut groups, mut places) = (Vec::<Vec<Cpu>>::new(), HashMap::new());
    for cpu in cpus {
        let Some(number) = cpu.number(unit) else { continue };
        let place = *places.entry(number).or_insert(groups.len());
        groups.resize_with(places.len(), Vec::new);
        groups[place].push(*cpu);
    }
    groups
}

/// The numbers of the units that `cpus` lie in.
pub(super) fn numbers(cpus: &[Cpu], unit: Unit) -> CpuList {
    CpuList(cpus.iter().filter_map(|cpu| cpu.number(unit)).collect())
}
