//! `weft inspect`: what the ranks of a running job are waiting for.

mod ask;
mod findings;
mod text;

use std::{
    io::{Write, stdout},
    process::ExitCode,
    time::Duration,
};

/// Raised only when a field of the JSON changes its meaning or goes away.
const FORMAT: u32 = 1;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The job's launcher or one of its ranks; not needed if you have one job on this host
    pid: Option<u32>,
    /// How long a rank has to answer, such as 500ms
    #[arg(long, value_name = "TIME", value_parser = time, default_value = "2s")]
    wait: Duration,
    /// List every request and message, and not just the first ten of each rank
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn time(text: &str) -> Result<Duration, &'static str> {
    let nanoseconds = weft_conf::parse_duration(text).filter(|&time| time > 0);
    nanoseconds.map(Duration::from_nanos).ok_or("expected a time with a unit, such as 2s")
}

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let addresses = ask::find_job(args.pid)?;
    let (launcher, size) = (addresses[0].launcher, addresses[0].size);
    let ranks = ask::ask_all(&addresses, args.wait);
    let findings = findings::find(&ranks, size);
    let mut out = stdout().lock();
    if args.json {
        let report = serde_json::json!({
            "format": FORMAT, "launcher": launcher, "size": size, "ranks": ranks, "findings": findings,
        });
        writeln!(out, "{report:#}")?;
    } else {
        writeln!(out, "Job {launcher}: {} of its {size} ranks found on this host", ranks.len())?;
        let most = if args.all { usize::MAX } else { 10 };
        ranks.iter().try_for_each(|rank| text::write_rank(&mut out, rank, most))?;
        writeln!(out, "\nFindings")?;
        if findings.is_empty() {
            writeln!(out, "  no wait cycle and no near miss")?;
        }
        findings.iter().try_for_each(|finding| writeln!(out, "  {}", finding.text))?;
    }
    Ok(ExitCode::SUCCESS)
}
