//! `weft inspect`: what the ranks of a running job are waiting for.

mod ask;
mod findings;
mod jobs;
mod text;
mod time_limit;
mod words;

pub(crate) use time_limit::{describe_jobs_of, describe_own_job_at, time_to_ask};

use std::{
    io::{Write, stdout},
    process::ExitCode,
    time::Duration,
};
use text::Detail;

/// Raised only when a field of the JSON changes its meaning or goes away.
const FORMAT: u32 = 1;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The job's launcher or one of its ranks; not needed if you have one job on this host
    pid: Option<u32>,
    /// How long a rank has to answer, such as 500ms
    #[arg(long, value_name = "TIME", value_parser = time, default_value = "2s")]
    wait: Duration,
    /// Show every rank in full, with every request and message
    #[arg(long)]
    all: bool,
    /// Ask only the ranks on this host, so that the job makes no new connection
    #[arg(long)]
    local: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn time(text: &str) -> Result<Duration, &'static str> {
    let nanoseconds = weft_conf::parse_duration(text).filter(|&time| time > 0);
    nanoseconds.map(Duration::from_nanos).ok_or("expected a time with a unit, such as 2s")
}

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let jobs = args.pid.map_or_else(|| Ok(vec![jobs::only()?]), jobs::of)?;
    let ask = if args.local { ask::ask_here } else { ask::ask_all };
    let answers = jobs.iter().map(|addresses| (addresses[0], ask(addresses, args.wait)));
    let mut out = stdout().lock();
    if args.json {
        let mut reports = answers.map(|(job, ranks)| {
            serde_json::json!({
                "format": FORMAT, "launcher": job.launcher, "size": job.size, "ranks": ranks,
                "findings": findings::find(&ranks),
            })
        });
        let mut report = reports.next().unwrap_or_default();
        report["others"] = reports.collect();
        writeln!(out, "{report:#}")?;
    } else {
        let detail = if args.all { Detail::ALL } else { Detail::USUAL };
        for (index, (job, ranks)) in answers.enumerate() {
            if index != 0 {
                writeln!(out)?;
            }
            text::write_job(&mut out, &job, &ranks, detail)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
