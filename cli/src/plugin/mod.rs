//! `weft plugin`: tools for those who write transports.

mod check;
mod new;

use std::process::ExitCode;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a working transport to start from
    New(new::Args),
    /// Test a plugin against every rule of the contract and every capability that it claims
    Check(check::Args),
    /// One of the processes that `check` starts
    #[command(hide = true)]
    CheckRank(check::RankArgs),
}

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::New(args) => new::main(args),
        Command::Check(args) => check::main(&args),
        Command::CheckRank(args) => check::rank_main(&args),
    }
}
