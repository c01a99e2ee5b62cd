//! `weft run`: starts the ranks of one machine.

pub(crate) mod mpiexec;

use crate::launch::{Bind, Job, MAX_RANKS, Preload, Unit};
use anyhow::{Context, Result, ensure};
use std::{ffi::OsString, path::PathBuf, process::ExitCode, time::Duration};

/// The exit status after `--timeout`, as timeout(1) has it.
const TIMED_OUT: u8 = 124;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of ranks
    #[arg(short = 'n', long, value_name = "N", default_value_t = 1, allow_negative_numbers = true)]
    #[arg(overrides_with = "ranks")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_RANKS)))]
    ranks: u32,
    #[command(flatten)]
    flags: crate::config::Flags,
    /// Print which transport each pair of ranks uses, and why each other one lost
    #[arg(long)]
    explain: bool,
    /// Set a variable for the ranks
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(OsString, OsString)>,
    /// The ranks' working directory
    #[arg(long, value_name = "DIR")]
    wdir: Option<PathBuf>,
    /// Let the other ranks go on when one fails
    #[arg(long)]
    keep_going: bool,
    /// Use every interface, for ranks that the program moves into other network namespaces
    #[arg(long)]
    beyond_loopback: bool,
    /// Begin each line of output with its rank
    #[arg(long, overrides_with = "tag_output")]
    tag_output: bool,
    /// How to bind ranks to CPUs, when there are enough [default: as --map, or share]
    #[arg(long, value_enum, value_name = "HOW")]
    bind: Option<Bind>,
    /// Place each rank on the next of these [default: as --bind]
    #[arg(long, value_enum, value_name = "UNIT")]
    map: Option<Unit>,
    /// Which of Weft's MPI libraries to load ahead of the program's own
    #[arg(long, value_enum, value_name = "ABI", default_value_t)]
    preload: Preload,
    /// End the job after this many seconds
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// The seconds between asking ranks to end and killing them
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "2")]
    grace: Duration,
    /// The program and its arguments. To pass it a lone `:`, put `--` before the program
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

fn variable(text: &str) -> Result<(OsString, OsString)> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).context("write it as NAME=VALUE")
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

/// Other launchers read a lone `:` as the start of another program.
fn check_one_program(command: &[OsString]) -> Result<()> {
    // The command ends the line, and clap drops a `--` before it.
    let is_literal = std::env::args_os().rev().nth(command.len()).is_some_and(|word| word == "--");
    ensure!(
        is_literal || !command.iter().any(|word| word == ":"),
        "a job runs one program: in place of `:`, choose by $PMI_RANK in a script; \
         if the `:` is an argument, put `--` before the program"
    );
    Ok(())
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    check_one_program(&args.command)?;
    ensure!(
        args.map.is_none() || args.bind != Some(Bind::Share),
        "--bind share places the ranks itself: leave out --map, or bind to a core"
    );
    let mut job = Job {
        args: args.command[1..].to_vec(),
        env: args.env,
        directory: args.wdir,
        sources: args.flags.sources(),
        keep_going: args.keep_going,
        beyond_loopback: args.beyond_loopback,
        bind: args.bind.or(args.map.map(Bind::from)).unwrap_or_default(),
        map: args.map,
        tag_output: args.tag_output,
        preload: args.preload,
        timeout: args.timeout,
        grace: args.grace,
        ..Job::new(args.ranks, &args.command[0])
    };
    if args.explain {
        job.sources = job.sources.set("pml.explain=true");
    }
    // One error before any rank starts, in place of one from each rank.
    weft_pml::tools::load(&job.sources, &[])?;
    let outcome = job.run()?;
    let first_failure = outcome.failures.first().map_or(0, |failure| failure.code);
    Ok(ExitCode::from(if outcome.timed_out { TIMED_OUT } else { first_failure }))
}
