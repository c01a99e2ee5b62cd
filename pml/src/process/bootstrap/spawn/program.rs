//! A program to spawn, as the caller names it and as a launcher gets it.

use super::spawn_error;
use crate::Result;
use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};
use std::{
    env,
    ffi::{OsStr, OsString},
    net::IpAddr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// One of the programs of a job that is to be spawned.
///
/// ```
/// use weft_pml::Program;
///
/// let workers = Program::new("./worker").args(["--steps", "10"]).ranks(4).hint("wdir", "/tmp");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Program {
    command: OsString,
    args: Vec<OsString>,
    ranks: u32,
    hints: Vec<(String, OsString)>,
}

/// A [`Program`] that has been found and checked.
#[derive(Serialize, Deserialize)]
pub struct FoundProgram {
    /// Absolute.
    pub path: OsString,
    /// Without the program's own name.
    pub args: Vec<OsString>,
    /// May be 0.
    pub ranks: u32,
    /// The working directory, which is absolute.
    pub directory: OsString,
    /// Added to the ranks' environment.
    pub variables: Vec<(OsString, OsString)>,
    /// Each with its slots. The ranks fill them in order, and go round again. There may be none.
    pub hosts: Vec<(String, u32)>,
}

impl Program {
    /// One rank of `command`. A bare name is looked for on this process's `PATH`, and then, as a
    /// relative path is, from this process's working directory.
    pub fn new(command: impl AsRef<OsStr>) -> Self {
        Self { command: command.as_ref().into(), args: Vec::new(), ranks: 1, hints: Vec::new() }
    }

    /// Adds arguments. No shell reads them.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Sets how many ranks run it.
    pub fn ranks(self, ranks: u32) -> Self {
        Self { ranks, ..self }
    }

    /// Sets one of MPI's hints. Other keys than these are ignored:
    ///
    /// | Key | Value |
    /// |---|---|
    /// | `wdir` | The working directory, in place of this process's |
    /// | `path` | Folders in which to look for the command first, joined by `:` |
    /// | `host`, `hosts` | The hosts to run on, as `HOST[:SLOTS],...` |
    /// | `env` | Variables to set, one `NAME=VALUE` on each line |
    pub fn hint(mut self, key: &str, value: impl AsRef<OsStr>) -> Self {
        self.hints.push((key.into(), value.as_ref().into()));
        self
    }

    /// How many ranks run it.
    pub fn rank_count(&self) -> u32 {
        self.ranks
    }

    pub(super) fn find(&self) -> Result<FoundProgram> {
        self.resolve().map_err(|why| {
            spawn_error(format_args!("cannot spawn {}: {why}", self.command.display()))
        })
    }

    fn resolve(&self) -> Result<FoundProgram, String> {
        let mut words = self.args.iter().map(OsString::as_os_str).chain(self.value_of("env"));
        if words.any(|word| word.as_bytes().contains(&0)) {
            return Err("an argument or a hint holds a zero byte".into());
        }
        let here = env::current_dir()
            .map_err(|error| format!("cannot tell the working directory: {error}"))?;
        let directory = self.value_of("wdir").map_or(here.clone(), |wdir| here.join(wdir));
        if !directory.is_dir() {
            return Err(format!("the hint wdir names {}: no such directory", directory.display()));
        }
        Ok(FoundProgram {
            path: self.search(&here, &directory)?.into(),
            args: self.args.clone(),
            ranks: self.rank_count(),
            directory: directory.into(),
            variables: self.variables()?,
            hosts: self.hosts()?,
        })
    }

    fn value_of(&self, key: &str) -> Option<&OsStr> {
        let value = self.hints.iter().rfind(|hint| hint.0 == key).map(|hint| &*hint.1);
        value.filter(|value| !value.is_empty())
    }

    fn search(&self, here: &Path, directory: &Path) -> Result<PathBuf, &'static str> {
        let is_bare = !self.command.as_bytes().contains(&b'/');
        let search_path = env::var_os("PATH").filter(|_| is_bare);
        let lists = self.value_of("path").into_iter().chain(search_path.as_deref());
        let folders = lists.flat_map(env::split_paths).chain([here.into(), directory.into()]);
        let mut paths = folders.map(|folder| here.join(folder).join(&self.command));
        match (paths.find(|path| is_runnable(path)), here.join(&self.command)) {
            (Some(path), _) => Ok(path.components().collect()),
            _ if self.command.is_empty() => Err("the command is empty"),
            (_, local) if local.is_dir() => Err("it is a directory"),
            (_, local) if local.exists() => Err("it is not executable"),
            _ if is_bare => Err("no such program on PATH"),
            _ => Err("no such file"),
        }
    }

    fn hosts(&self) -> Result<Vec<(String, u32)>, String> {
        let list = self.value_of("host").or(self.value_of("hosts")).unwrap_or_default();
        let entry = |word: &str| {
            let (name, slots) = match word.rsplit_once(':') {
                Some((name, slots)) if !is_host_name(word) => (name, slots.parse().unwrap_or(0)),
                _ => (word, 1),
            };
            (is_host_name(name) && slots > 0)
                .then(|| (name.to_owned(), slots))
                .ok_or_else(|| format!("the hint host has {word:?}, which is not HOST[:SLOTS]"))
        };
        let list = list.to_string_lossy();
        list.split(',').map(str::trim).filter(|word| !word.is_empty()).map(entry).collect()
    }

    fn variables(&self) -> Result<Vec<(OsString, OsString)>, String> {
        let lines = self.value_of("env").unwrap_or_default().as_bytes().split(|&it| it == b'\n');
        let text = |bytes| OsStr::from_bytes(bytes).to_owned();
        (lines.zip(1..).filter(|(line, _)| !line.trim_ascii().is_empty()))
            .map(|(line, number)| match line.iter().position(|&byte| byte == b'=') {
                Some(at @ 1..) => Ok((text(&line[..at]), text(&line[at + 1..]))),
                _ => Err(format!("line {number} of the hint env is not NAME=VALUE")),
            })
            .collect()
    }
}

/// Whether `name` is a host's name or address. It reaches ssh's command line, where it must be
/// neither an option nor code.
pub fn is_host_name(name: &str) -> bool {
    let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        && name.len() <= 255;
    is_name || name.parse::<IpAddr>().is_ok()
}

/// Whether `path` is a file that this user may execute.
pub fn is_runnable(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}
