//! The system's limits: which one to raise when a call has failed.

use rustix::{
    io::Errno,
    process::{Resource, getrlimit},
};

/// The limit on open files.
pub(crate) fn descriptors() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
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
