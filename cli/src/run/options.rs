//! The options of `weft run`.

use crate::launch::{Bind, Hosts, Input, MAX_RANKS, Map, Pattern, Preload, Universe};
use anyhow::{Context, Result};
use std::{ffi::OsString, path::PathBuf, str::FromStr, time::Duration};

/// The options that hold for every program of the job.
#[derive(clap::Args, Default)]
pub(super) struct JobOptions {
    #[command(flatten)]
    pub(super) flags: crate::config::Flags,
    /// Print which transport each pair of ranks uses and why, and the collectives' algorithms
    #[arg(long)]
    pub(super) explain: bool,
    /// Set a variable for the ranks of every program
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    pub(super) genv: Vec<(OsString, OsString)>,
    /// Let the other ranks go on when one fails
    #[arg(long)]
    pub(super) keep_going: bool,
    /// Use every interface, for ranks that the program moves into other network namespaces
    #[arg(long)]
    pub(super) beyond_loopback: bool,
    /// Begin each line of output with its rank
    #[arg(long, overrides_with = "tag_output")]
    pub(super) tag_output: bool,
    /// The ranks that get the standard input [default: 0]
    #[arg(long, value_name = "RANK|all|none", value_parser = value::<Input>)]
    pub(super) stdin: Option<Input>,
    /// Write each rank's standard output to this file, where %r is the rank and %h the host
    #[arg(long, value_name = "PATTERN", value_parser = value::<Pattern>)]
    pub(super) stdout: Option<Pattern>,
    /// Likewise, its standard error
    #[arg(long, value_name = "PATTERN", value_parser = value::<Pattern>)]
    pub(super) stderr: Option<Pattern>,
    /// Bind each rank to a hwthread, core, l1cache, l2cache, l3cache, numa or socket, to several
    /// as in core:2, to a share of all cores, or to none [default: as --map, or share]
    #[arg(long, value_name = "HOW", value_parser = value::<Bind>)]
    pub(super) bind: Option<Bind>,
    /// Place each rank on the next such unit, or N on each with ppr:N:UNIT. :PE=N after it gives
    /// each rank N cores [default: as --bind]
    #[arg(long, value_name = "UNIT", value_parser = value::<Map>)]
    pub(super) map: Option<Map>,
    /// Use only these cores, in hwloc's logical numbers, as in 0-3,8
    #[arg(long, value_name = "LIST")]
    pub(super) cpu_set: Option<String>,
    /// Print each rank's CPUs
    #[arg(long)]
    pub(super) report_bindings: bool,
    /// Which of Weft's MPI libraries to load ahead of the program's own
    #[arg(long, value_enum, value_name = "ABI", default_value_t)]
    pub(super) preload: Preload,
    /// MPI_UNIVERSE_SIZE, by which programs judge how many ranks to spawn. If it is given, they may
    /// spawn on all the hosts [default: the slots of the hosts that have ranks, or the cores]
    #[arg(long, value_name = "N|system|infinite", value_parser = value::<Universe>)]
    pub(super) universe_size: Option<Universe>,
    /// End the job after this many seconds
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub(super) timeout: Option<Duration>,
    /// The seconds between asking ranks to end and killing them [default: 2]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub(super) grace: Option<Duration>,
}

/// A program, with the options that are its own.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Options of one program")]
pub(super) struct ProgramOptions {
    /// The number of ranks [default: the hosts' slots, or 1]
    #[arg(short = 'n', long, value_name = "N", allow_negative_numbers = true)]
    #[arg(overrides_with = "ranks")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_RANKS)))]
    pub(super) ranks: Option<u32>,
    /// Set a variable for the ranks
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    pub(super) env: Vec<(OsString, OsString)>,
    /// The ranks' working directory
    #[arg(long, value_name = "DIR")]
    pub(super) wdir: Option<PathBuf>,
    /// Run on these hosts, through the site's launcher if any is not this one
    #[arg(long, value_name = "HOST[:SLOTS],...", value_parser = value::<Hosts>)]
    pub(super) host: Vec<Hosts>,
    /// Run on the hosts of this file. The first program's file serves the others too
    #[arg(long, value_name = "FILE")]
    pub(super) hostfile: Option<PathBuf>,
    /// The program and its arguments. After a lone `:` comes another, with its own options. To
    /// pass `:` as an argument, put `--` before the program
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments, help_heading = None)]
    pub(super) command: Vec<OsString>,
    /// Of the launcher's variables, the ranks inherit only these.
    #[arg(skip)]
    pub(super) inherits: Option<Inherited>,
    /// Folders in which to look for the program first.
    #[arg(skip)]
    pub(super) path: Vec<PathBuf>,
}

impl ProgramOptions {
    pub(super) fn has_options(&self) -> bool {
        let Self { ranks, env, wdir, host, hostfile, inherits, path, command: _ } = self;
        let any_set = ranks.is_some() || wdir.is_some() || hostfile.is_some() || inherits.is_some();
        any_set || !(env.is_empty() && host.is_empty() && path.is_empty())
    }
}

/// Which of the launcher's variables the ranks get.
#[derive(Clone)]
pub(super) enum Inherited {
    All,
    Only(Vec<OsString>),
}

/// Keeps an error's causes, which clap would drop.
fn value<T: FromStr<Err = anyhow::Error>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error| format!("{error:#}"))
}

fn variable(text: &str) -> Result<(OsString, OsString)> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).context("write it as NAME=VALUE")
}

pub(super) fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
