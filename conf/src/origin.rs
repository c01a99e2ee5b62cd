//! Where a value came from, and errors that name that place.

use std::{
    fmt,
    path::{Path, PathBuf},
};

/// The result of reading or checking a configuration.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The place where something was written.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// Nobody set it.
    Default,
    /// A file as a whole.
    File(PathBuf),
    /// A line of a file, counted from 1.
    Line(PathBuf, usize),
    /// An environment variable.
    Variable(String),
    /// A `--set`, with its argument.
    Flag(String),
}

impl Origin {
    /// An error at this place.
    pub fn error(&self, message: impl fmt::Display) -> Error {
        Error { origin: self.clone(), message: message.to_string() }
    }

    /// Makes a path that was written here absolute. One in a file starts at the file's folder,
    /// so that it means the same wherever a job is started.
    pub fn locate(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = match self {
            Self::File(file) | Self::Line(file, _) => file.with_file_name("").join(path),
            _ => path.as_ref().to_owned(),
        };
        std::path::absolute(&path).unwrap_or(path)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Line(path, line) => write!(f, "{}:{line}", path.display()),
            Self::Variable(name) => write!(f, "variable {name}"),
            Self::Flag(argument) => write!(f, "--set {argument}"),
        }
    }
}

/// A fault in the configuration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{origin}: {message}")]
#[non_exhaustive]
pub struct Error {
    /// Where it is.
    pub origin: Origin,
    /// What is wrong, and what to do.
    pub message: String,
}
