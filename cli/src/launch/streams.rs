//! Where the ranks' input comes from, and where their output goes.

use anyhow::{Context, Error, Result, bail};
use rustix::{
    fs::{fstat, stat},
    stdio,
};
use serde::{Deserialize, Serialize};
use std::{
    fmt,
    fs::{self, File},
    os::{fd::OwnedFd, unix::fs::OpenOptionsExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    str::FromStr,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Streams {
    pub input: Input,
    /// Begins each line of a rank's output.
    pub tag: Option<Pattern>,
    /// Take the standard output and the standard error, in place of the launcher's.
    pub files: [Option<Pattern>; 2],
    /// What goes to a file goes to the launcher's stream too.
    pub copies: bool,
    /// A rank's standard error is its standard output.
    pub merges: bool,
    /// The files are another job's too, and are not emptied.
    pub appends: bool,
}

impl Streams {
    /// Empties the files that a rank may share with others. Do so before any rank starts.
    pub(super) fn create_shared_files(&self, writer: Writer) -> Result<()> {
        let mut shared = self.files.iter().flatten().filter(|pattern| !pattern.names_the_rank());
        shared
            .try_for_each(|pattern| open(pattern.expand(writer).as_ref(), !self.appends).map(drop))
    }

    /// Opens the file for a rank's standard output (0) or error (1), if it has one.
    pub(super) fn open(&self, stream: usize, writer: Writer) -> Result<Option<(PathBuf, File)>> {
        let Some(pattern) = &self.files[stream] else { return Ok(None) };
        let path = PathBuf::from(pattern.expand(writer));
        let file = open(&path, pattern.names_the_rank() && !self.appends)?;
        Ok(Some((path, file)))
    }

    /// Points this process's output at a rank's files, where no launcher of ours forwards it.
    pub(super) fn redirect(&self, writer: Writer) -> Result<()> {
        if let Some(target) = self.target(0, writer)? {
            stdio::dup2_stdout(target)?;
        }
        if self.merges {
            stdio::dup2_stderr(stdio::stdout())?;
        } else if let Some(target) = self.target(1, writer)? {
            stdio::dup2_stderr(target)?;
        }
        Ok(())
    }

    /// A stream's file or, if the launcher is to get a copy, a pipe to tee(1).
    fn target(&self, stream: usize, writer: Writer) -> Result<Option<OwnedFd>> {
        let Some((path, file)) = self.open(stream, writer)? else { return Ok(None) };
        if !self.copies {
            return Ok(Some(file.into()));
        }
        let original = [stdio::stdout(), stdio::stderr()][stream].try_clone_to_owned()?;
        let mut tee = Command::new("tee");
        tee.args(["-a", "--"]).arg(path).stdin(Stdio::piped()).stdout(original);
        Ok(tee.spawn().context("cannot run tee")?.stdin.map(OwnedFd::from))
    }
}

/// Every writer appends, so that those that share a file overwrite nothing.
fn open(path: &Path, empties: bool) -> Result<File> {
    let mut options = File::options();
    options.write(true).create(true).truncate(empties).custom_flags(libc::O_APPEND);
    let made = path.parent().map_or(Ok(()), fs::create_dir_all);
    made.and_then(|()| options.open(path))
        .with_context(|| format!("cannot write the output to {}", path.display()))
}

/// The ranks that get the launcher's standard input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Input {
    Rank(u32),
    All,
    None,
}

impl Input {
    pub(super) fn is_for(self, rank: u32) -> bool {
        self == Self::All || self == Self::Rank(rank)
    }

    /// `None` if the launcher's own input is `/dev/null`, as in a batch job.
    pub(super) fn unless_empty(self) -> Self {
        match (fstat(stdio::stdin()), stat("/dev/null")) {
            (Ok(own), Ok(null)) if own.st_rdev != 0 && own.st_rdev == null.st_rdev => Self::None,
            _ => self,
        }
    }
}

impl Default for Input {
    fn default() -> Self {
        Self::Rank(0)
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rank(rank) => rank.fmt(f),
            Self::All => f.write_str("all"),
            Self::None => f.write_str("none"),
        }
    }
}

impl FromStr for Input {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_lowercase().as_str() {
            "all" => Ok(Self::All),
            "none" => Ok(Self::None),
            rank => rank.parse().ok().map(Self::Rank).context("give a rank, all or none"),
        }
    }
}

/// The rank that a pattern is expanded for.
#[derive(Clone, Copy)]
pub(super) struct Writer<'a> {
    pub(super) rank: u32,
    /// The number of ranks in the job.
    pub(super) ranks: u32,
    pub(super) host: &'a str,
    pub(super) host_number: usize,
}

/// A text in which `%r` is the rank, `%R` the rank with leading zeroes, `%h` the host, `%p` the
/// host's number, `%g` Hydra's process group, which is 0, and `%%` is `%`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Pattern(String);

impl Pattern {
    /// Hydra's tag, as in `[3] `.
    pub(crate) fn rank_tag() -> Self {
        Self("[%r] ".into())
    }

    pub(super) fn text(&self) -> &str {
        &self.0
    }

    fn names_the_rank(&self) -> bool {
        let text = self.0.replace("%%", "");
        text.contains("%r") || text.contains("%R")
    }

    pub(super) fn expand(&self, writer: Writer) -> String {
        let (mut text, mut rest) = (String::new(), self.0.chars());
        let width = writer.ranks.saturating_sub(1).to_string().len();
        while let Some(next) = rest.next() {
            text += &match (next == '%').then(|| rest.next()).flatten() {
                Some('r') => writer.rank.to_string(),
                Some('R') => format!("{:0width$}", writer.rank),
                Some('h') => writer.host.into(),
                Some('p') => writer.host_number.to_string(),
                Some('g') => "0".into(),
                _ => next.into(),
            };
        }
        text
    }
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut rest = text.chars();
        while rest.any(|c| c == '%') {
            if !rest.next().is_some_and(|letter| "rRhpg%".contains(letter)) {
                bail!("a pattern may hold %r, %R, %h, %p, %g and %%, and no other %");
            }
        }
        Ok(Self(text.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_names_the_rank_and_its_host() {
        let writer = Writer { rank: 7, ranks: 101, host: "n%r", host_number: 2 };
        let pattern: Pattern = "%h/%r.%R.%p.%g.%%r".parse().unwrap();
        assert_eq!(pattern.expand(writer), "n%r/7.007.2.0.%r");
        assert!("out%".parse::<Pattern>().is_err() && "%t".parse::<Pattern>().is_err());
    }
}
