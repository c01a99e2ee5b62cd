//! `weft config`: checks and converts configuration files.

mod check;
mod import;
mod mapping;
mod mca;
mod mca_flags;
mod run_settings;
mod trial;

pub(crate) use mca_flags::McaFlags;
pub(crate) use run_settings::RunSettings;

use std::{path::PathBuf, process::ExitCode};
use weft_conf::Sources;
use weft_pml::Builder;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check the configuration as a job would, without running one
    Check(check::Args),
    /// Convert the transport settings of an Open MPI mca-params.conf, to standard output
    Import(import::Args),
}

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::Check(args) => check::main(args),
        Command::Import(args) => import::main(args),
    }
}

/// The flags that add to the configuration.
#[derive(clap::Args, Clone, Default)]
pub(crate) struct Flags {
    /// Read this file, after the system's and the user's
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Use these transports, or with ^ all but these
    #[arg(long, value_name = "A,B")]
    transports: Option<String>,
    /// Set a parameter, above every file and variable
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl Flags {
    pub(crate) fn sources(&self) -> Sources {
        self.sources_above(&[])
    }

    /// With further settings, as `KEY=VALUE`, which beat files and variables but not the flags.
    pub(crate) fn sources_above(&self, settings: &[String]) -> Sources {
        let sources = self.config.iter().fold(Sources::from_env(), Sources::file);
        let sources = settings.iter().fold(sources, Sources::set);
        self.settings().fold(sources, Sources::set)
    }

    /// With one more `--set`.
    pub(crate) fn set(mut self, setting: impl Into<String>) -> Self {
        self.set.push(setting.into());
        self
    }

    /// For a job of a tool's own, which must not replace the report of the user's.
    pub(crate) fn unreported(&self) -> Self {
        self.clone().set("pml.report=")
    }

    /// For making this process a rank.
    pub(crate) fn builder(&self) -> Builder {
        let builder = self.config.iter().fold(Builder::default(), Builder::config);
        self.settings().fold(builder, Builder::set)
    }

    fn settings(&self) -> impl Iterator<Item = String> {
        let transports = self.transports.iter().map(|list| format!("transports={list}"));
        transports.chain(self.set.iter().cloned())
    }
}
