//! The `weft` command: the launcher and the tools.

use clap::{CommandFactory, Parser, Subcommand};
use std::{io, process::ExitCode};

mod bench;
mod cards;
mod config;
mod daemon;

mod explain;

mod info;
mod inspect;

mod launch;
mod manual;
mod output_file;
mod plugin;
mod relay;

mod run;
mod tune;
mod xdp;

/// Starts and examines jobs that use Weft, a messaging layer for parallel programs.
#[derive(Parser)]
#[command(name = "weft", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a job
    Run(Box<run::Args>),
    /// List the transports, their devices, and every parameter with its origin
    Info(info::Args),
    /// Check or convert configuration files
    Config(config::Args),
    /// Make or check a transport plugin
    Plugin(plugin::Args),
    /// Measure transports side by side, or under a launcher every link of a job
    Bench(bench::Args),
    /// Measure the protocol thresholds between two ranks, and write them as a configuration
    Tune(tune::Args),
    /// Show which transport each pair of ranks would use, and why
    Explain(explain::Args),
    /// Show what the ranks of a running job are waiting for
    Inspect(inspect::Args),
    /// Run a gateway for ranks that cannot reach each other
    #[command(subcommand)]
    Relay(relay::Command),
    /// Give the xdp transport's bypass to users without privilege
    #[command(subcommand)]
    Xdp(xdp::Command),
    /// Print the completions for a shell
    Completions(manual::CompletionsArgs),
    /// Write the man pages
    Manual(manual::ManualArgs),
    /// Become a rank of a job that was handed over to the site's launcher
    #[command(hide = true)]
    Rank,
    /// Run a job that a rank spawns
    #[command(hide = true)]
    Spawned,
    /// Run one rank of a job that is spawned through another launcher
    #[command(hide = true)]
    Keep,
}

impl Command {
    fn execute(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => run::main(*args),
            Self::Info(args) => info::main(args),
            Self::Config(args) => config::main(args),
            Self::Plugin(args) => plugin::main(args),
            Self::Bench(args) => bench::main(args),
            Self::Tune(args) => tune::main(args),
            Self::Explain(args) => explain::main(args),
            Self::Inspect(args) => inspect::main(args),
            Self::Relay(command) => relay::main(command),
            Self::Xdp(command) => xdp::main(command),
            Self::Completions(args) => manual::completions(args, Cli::command()),
            Self::Manual(args) => manual::pages(args, Cli::command()),
            Self::Rank => match launch::become_rank()? {},
            Self::Spawned => launch::run_spawned(),
            Self::Keep => launch::keep_rank(),
        }
    }
}

fn main() -> ExitCode {
    weft_conf::init_logging(None);
    let result = match run::mpiexec::name() {
        Some(name) => run::mpiexec::main(name),
        None => Cli::parse().command.execute(),
    };
    result.unwrap_or_else(|error| {
        // A reader such as `head` has seen enough: end as SIGPIPE would, without a word.
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::from(128 + libc::SIGPIPE as u8);
        }
        eprintln!("weft: {error:#}");
        let interrupted = error.downcast_ref::<launch::Interrupted>();
        interrupted.map_or(ExitCode::FAILURE, |signal| signal.code().into())
    })
}
