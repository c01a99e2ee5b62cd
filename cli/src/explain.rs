//! `weft explain`: starts a job that only works out its routes and its algorithms.

use crate::launch::{Job, MAX_RANKS};
use anyhow::{Context, Result, ensure};
use std::{
    io::{Write, stderr, stdout},
    process::ExitCode,
};
use weft_pml::{
    Rank, Tag, Weft,
    tools::{self, Algorithms, Routes, name_ranks},
};

/// Raised only when a field of the JSON changes its meaning or goes away.
const FORMAT: u32 = 1;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of ranks
    #[arg(short = 'n', long, value_name = "N", default_value_t = 2)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_RANKS)))]
    ranks: u32,
    #[command(flatten)]
    flags: crate::config::Flags,
    /// Be one rank of a job that srun or mpiexec starts, configured by files and variables
    #[arg(long, conflicts_with_all = ["ranks", "config", "transports", "set"])]
    as_rank: bool,
    /// Be a rank of this command's own job, which leaves the exit status to the command
    #[arg(long, hide = true)]
    worker: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What one rank has found, or all. It is the JSON format.
#[derive(serde::Serialize, serde::Deserialize)]
struct Findings {
    format: u32,
    ranks: Vec<Routes>,
    /// Those of the world, which rank 0 gives for all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    collectives: Option<Algorithms>,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    if !args.as_rank {
        return report(&run_job(&args)?, &args);
    }
    let weft = args.flags.unreported().builder().init()?;
    if weft.rank().0 == 0 && !args.worker {
        advise(&tools::load(&args.flags.sources(), &[])?)?;
    }
    try_relayable_routes(&weft)?;
    let collectives = (weft.rank().0 == 0).then(|| Algorithms::of(&weft.world())).transpose()?;
    let findings = Findings { format: FORMAT, ranks: vec![Routes::of(&weft)?], collectives };
    let status = report(&findings, &args)?;
    // Finalizing waits until all have printed, since a launcher ends the job when one rank fails.
    weft.finalize()?;
    Ok(status)
}

/// Only trying shows whether a NAT or a firewall is in the way. So two ranks that could be relayed,
/// which both know, exchange a message.
fn try_relayable_routes(weft: &Weft) -> Result<()> {
    let (world, mut sends) = (weft.world(), Vec::new());
    for peer in (0..weft.size()).map(Rank) {
        let route = weft.route(peer)?;
        let is_relayable = route.candidates.iter().any(|it| it.transport == "relay" && it.reaches);
        if is_relayable && route.transport() != Some("shm") {
            sends.push((peer, world.isend(vec![0u8], peer, Tag(0))?));
        }
    }
    for (peer, send) in sends {
        // A failure shows in the route.
        let _ = (world.recv(&mut [0u8], peer, Tag(0)), send.wait());
    }
    Ok(())
}

fn advise(loaded: &tools::Loaded) -> std::io::Result<()> {
    crate::cards::advice(loaded).map_or(Ok(()), |advice| writeln!(stderr(), "Note: {advice}"))
}

fn report(findings: &Findings, args: &Args) -> Result<ExitCode> {
    let (all, mut text) = (&findings.ranks[..], String::new());
    if args.json {
        text = format!("{}\n", serde_json::to_string(findings)?);
    } else if let [first, _, ..] = all
        && all.iter().all(|it| it.groups.len() == 1 && it.groups[0].route == first.groups[0].route)
    {
        let ranks: Vec<_> = all.iter().map(|routes| routes.rank).collect();
        first.groups[0].route.describe(&mut text, &format!("between {}", name_ranks(&ranks)))?;
    } else {
        text.extend(all.iter().map(Routes::to_string));
    }
    text.extend(findings.collectives.iter().filter(|_| !args.json).map(Algorithms::to_string));
    stdout().write_all(text.as_bytes())?;
    let reached = all.iter().flat_map(|it| &it.groups).all(|it| it.route.transport().is_some());
    Ok(if reached || args.worker { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn run_job(args: &Args) -> Result<Findings> {
    let sources = args.flags.sources();
    // Here, a bad configuration gives one error and not one for each rank.
    advise(&tools::load(&sources, &[])?)?;
    let worker = Job::of_weft(args.ranks, &["explain", "--as-rank", "--worker", "--json"])?;
    let job = Job { sources, capture: true, ..worker };
    let outcome = job.run()?;
    stderr().write_all(&outcome.stderr)?;
    ensure!(outcome.failures.is_empty(), "a job with this configuration does not start");
    let (mut all, mut collectives) = (Vec::new(), None);
    // A plugin's library may print too.
    for line in String::from_utf8_lossy(&outcome.stdout).lines().filter(|it| it.starts_with('{')) {
        let answer: Findings =
            serde_json::from_str(line).context("a rank's answer is malformed")?;
        all.extend(answer.ranks);
        collectives = collectives.or(answer.collectives);
    }
    ensure!(all.len() == args.ranks as usize, "{} of {} ranks answered", all.len(), args.ranks);
    all.sort_by_key(|routes| routes.rank);
    Ok(Findings { format: FORMAT, ranks: all, collectives })
}
