//! Errors for what has run out, which name the limit to raise.

use crate::{Error, ErrorKind, Result};
use rustix::{
    event::{EventfdFlags, eventfd},
    io::Errno,
    process::{Resource, getrlimit},
};

/// Enough to read the configuration and to open the built-in transports.
const DESCRIPTORS_TO_START: usize = 16;

/// Starting without them could pass over a file or a transport, and give another cause or none.
pub(crate) fn check_descriptors() -> Result<()> {
    let trial: Result<Vec<_>, _> =
        (0..DESCRIPTORS_TO_START).map(|_| eventfd(0, EventfdFlags::CLOEXEC)).collect();
    let limit = match trial {
        Err(Errno::MFILE) => "`ulimit -n`",
        Err(Errno::NFILE) => "fs.file-max",
        _ => return Ok(()),
    };
    let message =
        format!("starting needs {DESCRIPTORS_TO_START} free file descriptors; raise {limit}");
    Err(Error::new(ErrorKind::Limit, message))
}

/// `len` bytes could not be had.
#[cold]
pub(crate) fn no_memory(len: usize) -> Error {
    let limits = [(Resource::As, "-v"), (Resource::Data, "-d")];
    let advice = limits.into_iter().find_map(|(resource, option)| {
        Some(format!("raise `ulimit {option}` from {} KiB", getrlimit(resource).current? >> 10))
    });
    let advice = advice.as_deref().unwrap_or("the machine has too little memory");
    Error::new(ErrorKind::Limit, format_args!("cannot allocate {len} bytes: {advice}"))
}
