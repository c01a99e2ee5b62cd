//! Signals between ranks that do not pass through Weft, and so make no progress.

use std::{env, fs, path::PathBuf, thread, time::Duration};

/// A directory that lasts for one launch.
pub(crate) const FLAGS_VARIABLE: &str = "_WEFT_TEST_FLAGS";

/// A flag that any rank of a [`Job`](crate::Job) may raise, once.
pub struct Flag(PathBuf);

impl Flag {
    /// The flag called `name`.
    pub fn new(name: impl std::fmt::Display) -> Self {
        let directory = env::var_os(FLAGS_VARIABLE).expect("only ranks have flags");
        Self(PathBuf::from(directory).join(name.to_string()))
    }

    /// Raises it.
    pub fn raise(&self) {
        fs::write(&self.0, "").expect("the directory is writable");
    }

    /// Whether a rank has raised it.
    pub fn is_raised(&self) -> bool {
        self.0.exists()
    }

    /// Sleeps until one has.
    pub fn wait(&self) {
        while !self.is_raised() {
            thread::sleep(Duration::from_millis(1));
        }
    }
}
