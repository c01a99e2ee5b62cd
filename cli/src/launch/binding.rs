//! Which CPUs each rank may use.

use rustix::thread::{CpuSet, sched_getaffinity};

/// How ranks are bound. With fewer CPUs than ranks, none is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Bind {
    /// Share out all cores, which leaves room for a rank's threads
    #[default]
    Share,
    /// One core each, side by side
    #[value(alias = "hwthread")]
    Core,
    /// Leave it to the kernel
    None,
}

/// One set per rank, or none at all, from the CPUs that this process may use.
pub(super) fn plan(bind: Bind, ranks: u32) -> Vec<CpuSet> {
    let set_of = |cpus: Vec<usize>| {
        let mut set = CpuSet::new();
        cpus.into_iter().for_each(|cpu| set.set(cpu));
        set
    };
    divide(bind, &allowed_cores(), ranks as usize).into_iter().map(set_of).collect()
}

/// The hardware threads of each core, package by package.
fn allowed_cores() -> Vec<Vec<usize>> {
    let Ok(allowed) = sched_getaffinity(None) else { return Vec::new() };
    let first_number = |cpu: usize, file: &str| {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/{file}");
        std::fs::read_to_string(path).ok()?.split([',', '-', '\n']).next()?.parse::<usize>().ok()
    };
    let core_of = |cpu| {
        let package = first_number(cpu, "physical_package_id");
        (package, first_number(cpu, "thread_siblings_list").unwrap_or(cpu))
    };
    let mut cpus: Vec<_> = (0..CpuSet::MAX_CPU)
        .filter(|&cpu| allowed.is_set(cpu))
        .map(|cpu| (core_of(cpu), cpu))
        .collect();
    cpus.sort_unstable();
    cpus.chunk_by(|a, b| a.0 == b.0).map(|core| core.iter().map(|cpu| cpu.1).collect()).collect()
}

fn divide(bind: Bind, cores: &[Vec<usize>], ranks: usize) -> Vec<Vec<usize>> {
    let threads: Vec<_> = cores.iter().flatten().map(|&cpu| vec![cpu]).collect();
    let units = if ranks <= cores.len() { cores } else { &threads };
    if bind == Bind::None || ranks > units.len() {
        return Vec::new();
    }
    if bind == Bind::Core && ranks <= cores.len() {
        return cores[..ranks].to_vec();
    }
    let start = |rank| rank * units.len() / ranks;
    (0..ranks).map(|rank| units[start(rank)..start(rank + 1)].concat()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_get_whole_cores_then_threads_then_nothing() {
        let cores = [vec![0, 4], vec![1, 5], vec![2, 6], vec![3, 7]];
        assert_eq!(divide(Bind::Share, &cores, 2), [[0, 4, 1, 5], [2, 6, 3, 7]]);
        assert_eq!(divide(Bind::Core, &cores, 2), [[0, 4], [1, 5]]);
        assert_eq!(divide(Bind::Core, &cores, 8), [[0], [4], [1], [5], [2], [6], [3], [7]]);
        assert!(divide(Bind::Share, &cores, 9).is_empty());
        assert!(divide(Bind::None, &cores, 2).is_empty());
    }
}
