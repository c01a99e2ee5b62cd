//! What the commands that serve ranks have in common.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::{io, os::unix::net::UnixStream};

/// Allows as many descriptors as it can, since each rank costs some. Gives a socket that becomes
/// readable when a signal asks the process to end.
pub(crate) fn prepare() -> io::Result<UnixStream> {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let (stop, signalled) = UnixStream::pair()?;
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::low_level::pipe::register(signal, signalled.try_clone()?)?;
    }
    Ok(stop)
}
