//! One of a job's programs, and the command that starts a rank of it.

use super::{Job, is_runnable, mpi_library};
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use std::{
    env,
    ffi::{OsStr, OsString},
    io,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::{Path, PathBuf, absolute},
    process::Command,
};

/// Set as Hydra sets it, so that a Fortran rank that is killed has lost none of its output.
const GFORTRAN_UNBUFFERED: &str = "GFORTRAN_UNBUFFERED_PRECONNECTED";

/// A program as the user gave it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Program {
    pub ranks: u32,
    pub name: OsString,
    pub args: Vec<OsString>,
    /// Added to the ranks' environment.
    pub env: Vec<(OsString, OsString)>,
    /// The launcher's variables that the ranks do not inherit.
    pub unset: Vec<OsString>,
    pub directory: Option<PathBuf>,
    /// It is looked for in `directory` before the launcher's own.
    pub is_in_directory: bool,
}

/// A program that has been found, with all that makes it use Weft.
#[derive(Serialize, Deserialize)]
pub(super) struct Executable {
    pub(super) ranks: u32,
    path: OsString,
    pub(super) name: OsString,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    pub(super) unset: Vec<OsString>,
    directory: Option<OsString>,
}

impl Executable {
    /// `number` is its place among the job's programs.
    pub(super) fn new(number: usize, program: &Program, job: &Job) -> Result<Self> {
        let path = absolute(find_program(
            &program.name,
            program.directory.as_deref().filter(|_| program.is_in_directory),
        )?)?;
        let mut env = job.sources.to_env();
        if env::var_os(GFORTRAN_UNBUFFERED).is_none() {
            env.push((GFORTRAN_UNBUFFERED.into(), "y".into()));
        }
        env.push((
            weft_pml::tools::Directory::APPLICATION_VARIABLE.into(),
            number.to_string().into(),
        ));
        env.extend(program.env.iter().cloned());
        env.extend(mpi_library::environment(job.preload, &path, &program.env)?);
        let directory = program.directory.as_ref().map(absolute).transpose()?;
        Ok(Self {
            ranks: program.ranks,
            path: path.into(),
            name: program.name.clone(),
            args: program.args.clone(),
            env,
            unset: program.unset.clone(),
            directory: directory.map(OsString::from),
        })
    }

    /// The program that `rank` runs.
    pub(super) fn of_rank(all: &[Self], rank: u32) -> Option<&Self> {
        let mut end = 0;
        all.iter().find(|executable| {
            end += executable.ranks;
            rank < end
        })
    }

    /// Fails unless this host has the working directory.
    pub(super) fn check_directory(&self) -> Result<()> {
        match self.directory.as_ref().filter(|directory| !Path::new(directory).is_dir()) {
            Some(directory) => bail!("cannot run in {}: no such directory", directory.display()),
            None => Ok(()),
        }
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.arg0(&self.name).args(&self.args);
        for name in &self.unset {
            command.env_remove(name);
        }
        command.envs(self.env.iter().map(|(name, value)| (name, value)));
        if let Some(directory) = &self.directory {
            command.current_dir(directory).env("PWD", directory);
        }
        command
    }

    /// Says why the command did not start.
    pub(super) fn explain(&self, error: io::Error) -> anyhow::Error {
        if error.kind() == io::ErrorKind::NotFound && Path::new(&self.path).exists() {
            return anyhow::anyhow!(
                "its interpreter does not exist (does the `#!` line end in CRLF?)"
            );
        }
        error.into()
    }
}

/// Where a rank stands in its job and on its host.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub(super) rank: u32,
    pub(super) ranks: u32,
    pub(super) local_rank: u32,
    pub(super) local_ranks: u32,
}

impl Position {
    /// The variables that tell it to a script: Hydra's, and if asked for, Open MPI's too.
    pub(super) fn variables(
        self,
        as_open_mpi: bool,
    ) -> impl Iterator<Item = (&'static str, String)> {
        let numbers = [self.rank, self.ranks, self.local_rank, self.local_ranks];
        let hydra = ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"];
        let open_mpi = as_open_mpi.then_some([
            "OMPI_COMM_WORLD_RANK",
            "OMPI_COMM_WORLD_SIZE",
            "OMPI_COMM_WORLD_LOCAL_RANK",
            "OMPI_COMM_WORLD_LOCAL_SIZE",
        ]);
        let names = hydra.into_iter().chain(open_mpi.into_iter().flatten());
        names.zip(numbers.into_iter().cycle().map(|number| number.to_string()))
    }
}

/// Looks as a shell does, and then in `directory` and the working directory, as other MPI launchers do.
fn find_program(name: &OsStr, directory: Option<&Path>) -> Result<PathBuf> {
    let (local, shown) = (Path::new(".").join(name), name.display());
    let is_bare = !name.as_bytes().contains(&b'/');
    let search_path = env::var_os("PATH").filter(|_| is_bare);
    let on_path = search_path.iter().flat_map(env::split_paths).map(|folder| folder.join(name));
    match on_path
        .chain(directory.map(|it| it.join(name)))
        .chain([local.clone()])
        .find(|path| is_runnable(path))
    {
        Some(path) => Ok(path),
        None if local.is_dir() => bail!("cannot run {shown}: it is a directory"),
        None if local.exists() => bail!("cannot run {shown}: it is not executable"),
        None if is_bare => bail!("cannot run {shown}: no such program on PATH"),
        None => bail!("cannot run {shown}: no such file"),
    }
}
