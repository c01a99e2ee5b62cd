//! The `weft` command: the launcher and the tools.

use clap::{Parser, Subcommand};
use std::process::ExitCode;

mod run;

/// Starts and examines jobs that use Weft, a messaging layer for parallel programs.
#[derive(Parser)]
#[command(name = "weft", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a job on this machine
    Run(run::Args),
}

impl Command {
    fn execute(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => run::main(args),
        }
    }
}

fn main() -> ExitCode {
    Cli::parse().command.execute().unwrap_or_else(|error| {
        eprintln!("weft: {error:#}");
        ExitCode::FAILURE
    })
}
