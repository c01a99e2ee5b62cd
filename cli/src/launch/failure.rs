//! The ways in which a rank or a job ends badly.

use std::{fmt, os::unix::process::ExitStatusExt, process::ExitStatus};
use weft_pml::tools::abort_status;

/// A rank that failed.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub rank: u32,
    /// Worded to follow "rank N".
    pub cause: String,
    /// The exit status that stands for it, as a shell would give.
    pub code: u8,
}

impl Failure {
    pub(super) fn new(rank: u32, cause: impl Into<String>) -> Self {
        Self { rank, cause: cause.into(), code: 1 }
    }

    pub(super) fn from_status(rank: u32, status: ExitStatus) -> Option<Self> {
        let (cause, code) = match status.signal() {
            Some(signal) => (format!("was killed by {}", describe(signal)), 128 + signal),
            None => status.code().map(|code| (format!("exited with status {code}"), code))?,
        };
        (code != 0).then_some(Self { rank, cause, code: code as u8 })
    }

    pub(super) fn aborted(rank: u32, code: i32) -> Self {
        let cause = format!("aborted the job with code {code}");
        Self { rank, cause, code: abort_status(code) }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} {}", self.rank, self.cause)
    }
}

/// The launcher got this signal, and has ended the job.
#[derive(Debug, thiserror::Error)]
#[error("the job was ended by {}", describe(self.0))]
pub(crate) struct Interrupted(pub i32);

impl Interrupted {
    /// The exit status that stands for it.
    pub(crate) fn code(&self) -> u8 {
        128 + self.0 as u8
    }
}

fn describe(signal: i32) -> String {
    match signal_hook::low_level::signal_name(signal) {
        Some(name) => format!("signal {signal} ({name})"),
        None => format!("signal {signal}"),
    }
}
