//! `weft bench`: transports side by side, between two ranks of this machine.

mod compare;
mod load;
mod page;
mod results;
mod runner;
mod table;
mod worker;

pub(crate) use load::Disturbed;
pub(crate) use results::{Test, quantile};
pub(crate) use runner::{Contender, measure, open_modules};
pub(crate) use worker::{Case, Plan};

use anyhow::{Context, Result, ensure};
use results::Results;
use std::{fs::File, io::Write, path::PathBuf, process::ExitCode, time::Duration};

const LARGEST_SIZE: u64 = 1 << 30;
const DEEPEST_QUEUE: i64 = 1 << 20;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Transports or plugin files [default: every selected transport that opens]
    #[arg(value_name = "TRANSPORT", value_delimiter = ',')]
    contenders: Vec<String>,
    /// What to measure [default: everything]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    tests: Vec<Test>,
    /// Message sizes, up to 1 GiB
    #[arg(long, value_delimiter = ',', value_parser = size, default_value = "8,64,1KiB,8KiB,64KiB,1MiB")]
    sizes: Vec<usize>,
    /// Posted receives, for the depth test
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..=DEEPEST_QUEUE), default_value = "64,1024,8192")]
    depths: Vec<u32>,
    /// How often to go round the transports
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=1000), default_value_t = 5)]
    passes: u32,
    /// The time for one test at one size, in each pass
    #[arg(long, value_parser = time, default_value = "20ms")]
    time: Duration,
    /// Write the results as JSON, which `weft bench compare` reads
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write them as CSV
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write them as one HTML page, with plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    flags: crate::config::Flags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show what changed beyond the noise between two JSON results
    Compare(compare::Args),
    #[command(hide = true)]
    Worker { plan: String },
}

fn size(text: &str) -> Result<usize> {
    let bytes = weft_conf::parse_size(text).context("write a size such as 8, 64KiB or 1MiB")?;
    ensure!(bytes <= LARGEST_SIZE, "the limit is 1 GiB");
    Ok(bytes as usize)
}

fn time(text: &str) -> Result<Duration> {
    weft_conf::parse_duration(text)
        .map(Duration::from_nanos)
        .context("write a time such as 20ms or 1s")
}

impl Args {
    fn plan(&self) -> Plan {
        let tests = if self.tests.is_empty() {
            <Test as clap::ValueEnum>::value_variants()
        } else {
            &self.tests
        };
        let depths: Vec<usize> = self.depths.iter().map(|&depth| depth as usize).collect();
        let sizes = |test| if test == Test::Depth { &depths } else { &self.sizes };
        let mut cases: Vec<Case> = tests
            .iter()
            .flat_map(|&test| sizes(test).iter().map(move |&size| Case { test, size }))
            .collect();
        cases.sort();
        cases.dedup();
        Plan { cases, time: self.time, touch: false, max_load: None }
    }
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    match args.command {
        Some(Command::Compare(args)) => return compare::main(args),
        Some(Command::Worker { plan }) => return worker::main(&plan),
        None => {}
    }
    let contenders = Contender::choose(&args.contenders, &args.flags)?;
    type Render = fn(&Results) -> Result<String>;
    let formats: [(_, Render); 3] =
        [(&args.json, Results::to_json), (&args.csv, table::csv), (&args.html, page::html)];
    let outputs: Vec<_> =
        formats.into_iter().filter_map(|(path, render)| Some((path.as_ref()?, render))).collect();
    // A bad path shows before the measuring does, and an old file stays until there is a new one.
    for (path, _) in &outputs {
        crate::output_file::check_writable(path)?;
    }
    let plan = args.plan();
    let samples = measure(&contenders, &plan, args.passes)?;
    let results = Results::new(&contenders, &plan, &samples)?;
    for (path, render) in outputs {
        let text = render(&results)?;
        File::create(path)
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    std::io::stdout().write_all(table::text(&results).as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
