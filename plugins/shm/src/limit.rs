//! The system's limits: how near they are, and which one to raise when a call has failed.

use rustix::{
    io::Errno,
    process::{Resource, getrlimit},
};
use std::{fs, path::Path};

/// The limit on open files.
pub(crate) fn descriptors() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Whether `more` bytes are under half of the free memory, and `total` bytes under half of what
/// every control group around this process allows.
pub(crate) fn can_spare(more: usize, total: usize) -> bool {
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
    let number = |text: &str| text.split_whitespace().next()?.parse::<usize>().ok();
    let (machine, groups) = (read("/proc/meminfo".as_ref()), read("/proc/self/cgroup".as_ref()));
    let free_kib = machine.split_once("MemAvailable:").and_then(|(_, rest)| number(rest));
    let groups = groups.lines().filter_map(|line| line.split_once(":/"));
    let groups = groups.filter(|(kind, _)| *kind == "0:" || kind.contains("memory"));
    let mut limits = groups.flat_map(|(_, group)| Path::new(group).ancestors()).flat_map(|group| {
        let root = Path::new("/sys/fs/cgroup");
        // Version 2, and version 1.
        [
            root.join(group).join("memory.max"),
            root.join("memory").join(group).join("memory.limit_in_bytes"),
        ]
    });
    free_kib.is_some_and(|free| more >> 10 <= free / 2)
        && limits.all(|file| number(&read(&file)).is_none_or(|limit| total <= limit / 2))
}

/// Says that `action` failed, and which limit stood in the way.
#[cold]
pub(crate) fn explain(action: &str, error: Errno) -> String {
    let advice = match error {
        Errno::MFILE => {
            format!("all {} file descriptors are in use; raise `ulimit -n`", descriptors())
        }
        Errno::TOOMANYREFS => format!(
            "over {} descriptors wait for ranks that are busy; raise `ulimit -n`",
            descriptors()
        ),
        Errno::NFILE => "the system is out of open files; raise fs.file-max".to_owned(),
        Errno::FBIG => "it is over the limit on a file's size; raise `ulimit -f`".to_owned(),
        Errno::NOMEM | Errno::NOSPC | Errno::NOBUFS => {
            "out of memory; raise the job's memory limit, `ulimit -v` or vm.max_map_count"
                .to_owned()
        }
        other => other.to_string(),
    };
    format!("cannot {action}: {advice}")
}
