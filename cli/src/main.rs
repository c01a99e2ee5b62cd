//! The `weft` command: the launcher and the tools.

use clap::{Parser, Subcommand};
use std::process::ExitCode;

mod bench;
mod config;

mod info;

mod launch;
mod output_file;
mod run;
mod tune;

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
    /// List the transports, their devices, and every parameter with its origin
    Info(info::Args),
    /// Check or convert configuration files
    Config(config::Args),
    /// Measure transports side by side
    Bench(bench::Args),
    /// Measure the protocol thresholds on this machine, and write them as a configuration
    Tune(tune::Args),
}

impl Command {
    fn execute(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => run::main(args),
            Self::Info(args) => info::main(args),
            Self::Config(args) => config::main(args),
            Self::Bench(args) => bench::main(args),
            Self::Tune(args) => tune::main(args),
        }
    }
}

fn main() -> ExitCode {
    weft_conf::init_logging(None);
    Cli::parse().command.execute().unwrap_or_else(|error| {
        eprintln!("weft: {error:#}");
        let interrupted = error.downcast_ref::<launch::Interrupted>();
        interrupted.map_or(ExitCode::FAILURE, |signal| ExitCode::from(128 + signal.0 as u8))
    })
}
