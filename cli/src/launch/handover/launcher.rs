//! Finds the site's launcher.

use crate::launch::{Slots, hosts::is_in_slurm, is_runnable};
use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use std::{
    env,
    ffi::OsString,
    fmt,
    path::{Path, PathBuf},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Launcher {
    Srun,
    Hydra,
    Prterun,
}

impl Launcher {
    const ALL: [Self; 3] = [Self::Srun, Self::Hydra, Self::Prterun];

    /// No other launcher has these names, as many have `mpiexec`.
    fn file_name(self) -> &'static str {
        match self {
            Self::Srun => "srun",
            Self::Hydra => "mpiexec.hydra",
            Self::Prterun => "prterun",
        }
    }

    /// Holds the rank of a process that it starts.
    pub(super) fn rank_variable(self) -> &'static str {
        match self {
            Self::Srun => "SLURM_PROCID",
            Self::Hydra => "PMI_RANK",
            Self::Prterun => "PMIX_RANK",
        }
    }

    /// The launcher that `choice` names, and its path if that is given.
    fn named(choice: &str) -> Result<Option<(Self, Option<&Path>)>> {
        let (path, name) = (Path::new(choice), choice.to_lowercase());
        let by_file = Self::ALL.into_iter().find(|it| Path::new(&name).ends_with(it.file_name()));
        Ok(match by_file {
            Some(launcher) if path.is_absolute() => Some((launcher, Some(path))),
            Some(launcher) if !name.contains('/') => Some((launcher, None)),
            _ if name == "hydra" => Some((Self::Hydra, None)),
            _ if name == "auto" => None,
            _ => bail!(
                "the launcher is auto, srun, hydra, prterun, or the full path of a file called \
                 srun, mpiexec.hydra or prterun, not {choice:?}"
            ),
        })
    }

    /// Checks a value of `run.launcher`.
    pub(crate) fn check_choice(choice: &str) -> Result<()> {
        Self::named(choice).map(drop)
    }

    fn find(self) -> Option<PathBuf> {
        let folders = env::var_os("PATH").unwrap_or_default();
        env::split_paths(&folders).map(|it| it.join(self.file_name())).find(|it| is_foreign(it))
    }
}

impl fmt::Display for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Hydra { "Hydra" } else { self.file_name() })
    }
}

/// Whether `path` is a program, and no link to a `weft`.
fn is_foreign(path: &Path) -> bool {
    is_runnable(path) && path.canonicalize().is_ok_and(|target| !target.ends_with("weft"))
}

/// What the user and the site have said of the launcher.
#[derive(Default)]
pub(crate) struct Preferences {
    /// The value of `run.launcher`.
    pub choice: Option<String>,
    /// Words for one launcher's command line.
    pub options: Vec<(Launcher, Vec<OsString>)>,
    /// The interface by which other hosts reach this one, which only Hydra needs to be told.
    pub interface: Option<OsString>,
    /// The hosts that the job is to spawn on, if it asks for any.
    pub universe: Vec<Slots>,
}

impl Preferences {
    pub(super) fn choose(&self) -> Result<(Launcher, PathBuf)> {
        let choice = self.choice.as_deref().unwrap_or("auto");
        if let Some((launcher, path)) = Launcher::named(choice)? {
            let found = match path {
                Some(path) => is_foreign(path).then(|| path.into()),
                None => launcher.find(),
            };
            let path =
                found.with_context(|| format!("cannot find {choice}, which run.launcher names"));
            return Ok((launcher, path?));
        }
        let mut order = Vec::from_iter(Launcher::ALL);
        order.retain(|&launcher| launcher != Launcher::Srun || is_in_slurm());
        // `srun` cannot spawn.
        order.sort_by_key(|&launcher| launcher == Launcher::Srun && !self.universe.is_empty());
        order.sort_by_key(|launcher| !self.options.iter().any(|(it, _)| it == launcher));
        order.into_iter().find_map(|launcher| Some((launcher, launcher.find()?))).context(
            "it needs mpiexec.hydra or prterun on PATH, or srun inside a Slurm job, or the path \
             of one in the setting run.launcher",
        )
    }

    /// The words for `launcher`. Those for another are reported.
    pub(super) fn options_for(&self, launcher: Launcher) -> Vec<OsString> {
        let (own, others): (Vec<_>, Vec<_>) = self.options.iter().partition(|it| it.0 == launcher);
        for (meant, words) in others {
            let words = words.join(" ".as_ref()).display().to_string();
            eprintln!(
                "weft: warning: `{words}` is for {meant}, and has no effect under {launcher}"
            );
        }
        let interface = self.interface.iter().filter(|_| launcher == Launcher::Hydra);
        let interface = interface.flat_map(|name| ["-iface".into(), name.clone()]);
        own.into_iter().flat_map(|(_, words)| words.clone()).chain(interface).collect()
    }
}
