//! `weft bench`: transports side by side between two ranks, or every link between more.
//!
//! Read [`Testbed`] first, which is where the ranks run, and then [`Plan`], which is what they do.

mod compare;
mod contender;
mod control;
mod deadline;
mod links;
mod load;
mod nested;
mod page;
mod results;
mod runner;
mod table;
mod testbed;
mod trial;

pub(crate) use contender::Contender;
pub(crate) use load::Disturbed;
pub(crate) use results::{Test, quantile};
pub(crate) use testbed::{RankFlags, Testbed};
pub(crate) use trial::{Case, Effort, Plan};

use anyhow::{Context, Result, ensure};
use results::Results;
use std::{fs::File, io::Write, path::PathBuf, process::ExitCode, time::Duration};

const SIZES: [usize; 6] = [8, 64, 1 << 10, 8 << 10, 64 << 10, 1 << 20];
const LARGEST_SIZE: u64 = 1 << 30;
const DEEPEST_QUEUE: i64 = 1 << 20;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Transports or plugin files [default: every selected transport that opens; with more than
    /// two ranks, the one that each pair would use]
    #[arg(value_name = "TRANSPORT", value_delimiter = ',')]
    contenders: Vec<String>,
    /// What to measure [default: everything; with more than two ranks, latency and bandwidth]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    tests: Vec<Test>,
    /// Message sizes, up to 1 GiB [default: 8,64,1KiB,8KiB,64KiB,1MiB; with more than two ranks,
    /// 8 for latency and rate, and else 1MiB]
    #[arg(long, value_delimiter = ',', value_parser = size)]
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
    /// With more than two ranks, a link is slow if it is this many times worse than its like
    #[arg(long, value_name = "FACTOR", value_parser = factor, default_value_t = 2.0)]
    slow_factor: f64,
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
    ranks: RankFlags,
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

fn factor(text: &str) -> Result<f64> {
    let factor = text.parse().ok().filter(|factor: &f64| factor.is_finite() && *factor > 1.0);
    factor.context("write a number above 1, such as 1.5")
}

impl Args {
    fn plan(&self, every_pair: bool) -> Plan {
        let tests = match &self.tests[..] {
            [] if every_pair => &[Test::Latency, Test::Bandwidth],
            [] => <Test as clap::ValueEnum>::value_variants(),
            tests => tests,
        };
        let sizes = |test| match test {
            Test::Depth => self.depths.iter().map(|&depth| depth as usize).collect(),
            _ if !self.sizes.is_empty() => self.sizes.clone(),
            _ if !every_pair => SIZES.to_vec(),
            Test::Latency | Test::Rate => vec![8],
            _ => vec![1 << 20],
        };
        let mut cases: Vec<Case> = tests
            .iter()
            .flat_map(|&test| sizes(test).into_iter().map(move |size| Case { test, size }))
            .collect();
        cases.sort();
        cases.dedup();
        let effort = if every_pair { Effort::EVERY_PAIR } else { Effort::ONE_PAIR };
        Plan { cases, time: self.time, touch: false, max_load: None, effort }
    }

    fn measure(&self, testbed: &Testbed) -> Result<Results> {
        let every_pair = testbed.control().filter(|_| testbed.size() > 2);
        let contenders = if every_pair.is_some() && self.contenders.is_empty() {
            vec![Contender::as_configured(&self.flags)]
        } else {
            testbed.choose(&self.contenders, &self.flags)?
        };
        let (plan, ranks) = (self.plan(every_pair.is_some()), testbed.members());
        let mut results = Results::new(&contenders, ranks)?;
        match every_pair {
            Some(control) => {
                let survey = links::Survey::new(control, ranks, &plan)?;
                results.links = Some(survey.run(&contenders, self.passes, self.slow_factor)?);
            }
            None => results.add_rows(&plan, &testbed.measure(&contenders, &plan, self.passes)?),
        }
        Ok(results)
    }

    fn bench(&self, testbed: &Testbed) -> Result<ExitCode> {
        if !testbed.reports() {
            return self.measure(testbed).map(|_| ExitCode::SUCCESS);
        }
        type Render = fn(&Results) -> Result<String>;
        let formats: [(_, Render); 3] =
            [(&self.json, Results::to_json), (&self.csv, table::csv), (&self.html, page::html)];
        let outputs = formats.iter().filter_map(|(path, render)| Some((path.as_ref()?, render)));
        // A bad path shows before the measuring does, and an old file stays until there is a new one.
        for (path, _) in outputs.clone() {
            crate::output_file::check_writable(path)?;
        }
        let results = self.measure(testbed)?;
        for (path, render) in outputs {
            let text = render(&results)?;
            File::create(path)
                .and_then(|mut file| file.write_all(text.as_bytes()))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        std::io::stdout().write_all(table::text(&results).as_bytes())?;
        let is_whole = results.links.is_none_or(|links| links.failed.is_empty());
        Ok(if is_whole { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    match args.command {
        Some(Command::Compare(args)) => compare::main(args),
        Some(Command::Worker { plan }) => runner::worker(&plan),
        None => Testbed::run(&args.ranks, &args.flags, |testbed| args.bench(testbed)),
    }
}
