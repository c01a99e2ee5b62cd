//! Which CPUs each rank may use.

use rustix::thread::{CpuSet, sched_getaffinity};

/// How ranks are bound. With fewer CPUs than ranks, none is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Bind {
    /// Share out all cores, which leaves room for a rank's threads
    #[default]
    Share,
    /// One hardware thread each
    Hwthread,
    /// One core each
    Core,
    /// A whole socket each, which ranks may share
    #[value(alias = "package")]
    Socket,
    /// Leave it to the kernel
    None,
}

/// A part of the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Unit {
    Hwthread,
    Core,
    #[value(alias = "package")]
    Socket,
}

impl From<Unit> for Bind {
    fn from(unit: Unit) -> Self {
        match unit {
            Unit::Hwthread => Self::Hwthread,
            Unit::Core => Self::Core,
            Unit::Socket => Self::Socket,
        }
    }
}

/// The hardware threads of one core.
type Core = Vec<usize>;

/// One set per rank, or none at all, from the CPUs that this process may use.
pub(super) fn plan(bind: Bind, map: Option<Unit>, ranks: u32) -> Vec<CpuSet> {
    let set_of = |cpus: Vec<usize>| {
        let mut set = CpuSet::new();
        cpus.into_iter().for_each(|cpu| set.set(cpu));
        set
    };
    divide(bind, map, &allowed_sockets(), ranks as usize).into_iter().map(set_of).collect()
}

fn allowed_sockets() -> Vec<Vec<Core>> {
    let Ok(allowed) = sched_getaffinity(None) else { return Vec::new() };
    let first_number = |cpu: usize, file: &str| {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/{file}");
        std::fs::read_to_string(path).ok()?.split([',', '-', '\n']).next()?.parse::<usize>().ok()
    };
    let locate = |cpu| {
        let socket = first_number(cpu, "physical_package_id");
        (socket, first_number(cpu, "thread_siblings_list").unwrap_or(cpu), cpu)
    };
    let mut cpus: Vec<_> =
        (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).map(locate).collect();
    cpus.sort_unstable();
    let sockets = cpus.chunk_by(|a, b| a.0 == b.0).map(|socket| {
        let cores = socket.chunk_by(|a, b| a.1 == b.1);
        cores.map(|core| core.iter().map(|cpu| cpu.2).collect()).collect()
    });
    sockets.collect()
}

fn divide(bind: Bind, map: Option<Unit>, sockets: &[Vec<Core>], ranks: usize) -> Vec<Vec<usize>> {
    let cores = sockets.concat();
    let threads: Vec<_> = cores.iter().flatten().map(|&cpu| vec![cpu]).collect();
    let has_enough_cores = ranks <= cores.len();
    let unit = match bind {
        _ if ranks > threads.len() => return Vec::new(),
        Bind::None => return Vec::new(),
        Bind::Share => return share(if has_enough_cores { &cores } else { &threads }, ranks),
        Bind::Hwthread => Unit::Hwthread,
        Bind::Core => Unit::Core,
        Bind::Socket => Unit::Socket,
    };
    let around = |(socket, core, thread): (usize, usize, usize)| match unit {
        Unit::Socket => sockets[socket].concat(),
        Unit::Core if has_enough_cores => sockets[socket][core].clone(),
        Unit::Core | Unit::Hwthread => vec![sockets[socket][core][thread]],
    };
    places(map.unwrap_or(unit), sockets).into_iter().take(ranks).map(around).collect()
}

fn share(units: &[Vec<usize>], ranks: usize) -> Vec<Vec<usize>> {
    let start = |rank| rank * units.len() / ranks;
    (0..ranks).map(|rank| units[start(rank)..start(rank + 1)].concat()).collect()
}

/// The socket, core and thread of every CPU, in an order in which each is on the next `unit`.
fn places(unit: Unit, sockets: &[Vec<Core>]) -> Vec<(usize, usize, usize)> {
    let mut places = Vec::new();
    for (socket, cores) in sockets.iter().enumerate() {
        for (core, threads) in cores.iter().enumerate() {
            places.extend((0..threads.len()).map(|thread| (socket, core, thread)));
        }
    }
    places.sort_by_key(|&(socket, core, thread)| match unit {
        Unit::Hwthread => (socket, core, thread),
        Unit::Core => (thread, socket, core),
        Unit::Socket => (thread, core, socket),
    });
    places
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On two sockets of two cores of two threads.
    fn bound(bind: Bind, map: Option<Unit>, ranks: usize) -> Vec<Vec<usize>> {
        divide(bind, map, &[vec![vec![0, 4], vec![1, 5]], vec![vec![2, 6], vec![3, 7]]], ranks)
    }

    #[test]
    fn ranks_get_whole_cores_then_threads_then_nothing() {
        assert_eq!(bound(Bind::Share, None, 2), [[0, 4, 1, 5], [2, 6, 3, 7]]);
        assert_eq!(bound(Bind::Share, None, 8), [[0], [4], [1], [5], [2], [6], [3], [7]]);
        assert_eq!(bound(Bind::Core, None, 2), [[0, 4], [1, 5]]);
        assert_eq!(bound(Bind::Core, None, 6), [[0], [1], [2], [3], [4], [5]]);
        assert!(bound(Bind::Share, None, 9).is_empty());
        assert!(bound(Bind::None, None, 2).is_empty());
    }

    #[test]
    fn the_map_places_a_rank_and_the_binding_widens_its_place() {
        let (first, second) = ([0, 4, 1, 5], [2, 6, 3, 7]);
        assert_eq!(bound(Bind::Socket, None, 3), [first, second, first]);
        assert_eq!(bound(Bind::Socket, Some(Unit::Core), 3), [first, first, second]);
        assert_eq!(bound(Bind::Core, Some(Unit::Socket), 3), [[0, 4], [2, 6], [1, 5]]);
        assert_eq!(bound(Bind::Hwthread, None, 3), [[0], [4], [1]]);
        assert_eq!(bound(Bind::Hwthread, Some(Unit::Core), 3), [[0], [1], [2]]);
    }
}
