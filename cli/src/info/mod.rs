//! `weft info`: what this host has, and how it is configured.

mod mpi;
mod options;
mod report;
mod text;

use report::Report;
use std::{
    io::{Write, stdout},
    process::ExitCode,
};
use weft_pml::tools;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    flags: crate::config::Flags,
    /// Open the transports as a job on several hosts does, and not on loopback alone
    #[arg(long)]
    cluster: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let directory =
        if args.cluster { tools::Directory::alone_on_network() } else { tools::Directory::alone() };
    let sources = args.flags.sources();
    let (loaded, layers) = (tools::survey(&sources)?, sources.read()?);
    let of_launcher = weft_conf::launcher::params().into_iter().map(|param| layers.resolve(param));
    let report = Report::gather(&loaded, &of_launcher.collect::<Result<Vec<_>, _>>()?, directory)?;
    let mut out = stdout().lock();
    if args.json {
        writeln!(out, "{:#}", serde_json::to_value(&report)?)?;
    } else {
        text::write(&mut out, &report)?;
    }
    Ok(ExitCode::SUCCESS)
}
