//! `weft run`, and the same command under the names `mpiexec` and `mpirun`.
//!
//! Either command line is read into a [`Request`], which becomes the job.

pub(crate) mod mpiexec;
mod options;
mod request;

use anyhow::{Context, Result, ensure};
use clap::FromArgMatches;
use options::{JobOptions, ProgramOptions};
use request::Request;
use std::{env, ffi::OsString, process::ExitCode};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    job: JobOptions,
    #[command(flatten)]
    first: ProgramOptions,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let mut request = Request { job: args.job, ..Request::default() };
    let (mut program, mut words) = (args.first, Vec::from_iter(env::args_os()));
    loop {
        // The command ends the words, and clap has dropped a `--` before it.
        let is_literal = words.iter().rev().nth(program.command.len()).is_some_and(|it| it == "--");
        let colon = program.command.iter().position(|word| word == ":").filter(|_| !is_literal);
        let Some(colon) = colon else { break };
        words = program.command.split_off(colon);
        ensure!(colon > 0 && words.len() > 1, "{LONE_COLON}");
        request.programs.push(program);
        program = parse("weft run ... :", &words[1..]);
    }
    request.programs.push(program);
    request.run()
}

const LONE_COLON: &str = "a `:` stands between two programs; \
    if it is an argument, put `--` before the program";

/// Reads one group of options, and exits as clap does if they are malformed.
fn parse<Options: clap::Args + FromArgMatches>(name: &'static str, words: &[OsString]) -> Options {
    let command = Options::augment_args(clap::Command::new(name).no_binary_name(true));
    Options::from_arg_matches(&command.get_matches_from(words)).unwrap_or_else(|error| error.exit())
}

/// Reads one of the variables of other launchers.
fn variable<T>(name: &str, parse: fn(&str) -> Result<T>) -> Result<Option<T>> {
    let value = env::var_os(name).filter(|value| !value.is_empty());
    let parse = |value: OsString| {
        let parsed = value.to_str().context("it is not UTF-8").and_then(parse);
        parsed.with_context(|| format!("{name}={}", value.display()))
    };
    value.map(parse).transpose()
}
