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
#[derive(clap::Args, Default)]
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
        let transports = self.transports.iter().map(|list| format!("transports={list}"));
        transports.chain(self.set.iter().cloned()).fold(sources, Sources::set)
    }
}
