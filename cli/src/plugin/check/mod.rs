//! `weft plugin check`: the conformance kit.
//!
//! The `conductor` runs each of the `scenarios` in fresh processes. In each of them a `session`
//! drives the plugin as a host would, and a `ledger` holds every upcall against the `rule`s.

mod channel;
mod conductor;
mod ledger;
mod network;
mod pattern;
mod rank;
mod rule;
mod scenarios;
mod session;
mod watchdog;

pub(super) use rank::{Args as RankArgs, main as rank_main};

use anyhow::{Context, bail};
use channel::Verdict;
use conductor::Conductor;
use rule::{Rule, Stop};
use scenarios::SCENARIOS;
use std::{path::PathBuf, process::ExitCode};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The plugin's file
    #[arg(required_unless_present = "list")]
    path: Option<PathBuf>,
    /// Run only the scenario for this rule
    #[arg(long = "rule", value_name = "RULE")]
    rules: Vec<String>,
    /// Print the rules
    #[arg(long)]
    list: bool,
    /// Go on after a broken rule
    #[arg(long)]
    keep_going: bool,
    /// The longest wait for any one thing
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    time_limit: u64,
    /// Start each process through this program, which finds its number in PMI_RANK and may move
    /// it into another network namespace
    #[arg(long, value_name = "PROGRAM")]
    under: Option<PathBuf>,
    /// Run every scenario in network namespaces, beside this shell command on the host 10.199.0.1.
    /// It is ready once it has written a line to its standard error
    #[arg(long, value_name = "COMMAND", conflicts_with = "under")]
    daemon: Option<String>,
    #[command(flatten)]
    flags: crate::config::Flags,
}

pub(super) fn main(args: &Args) -> anyhow::Result<ExitCode> {
    let Some(path) = args.path.as_ref().filter(|_| !args.list) else {
        Rule::ALL.iter().for_each(|rule| println!("{:<20} {}", rule.name(), rule.statement()));
        return Ok(ExitCode::SUCCESS);
    };
    let names: Vec<_> = SCENARIOS.iter().map(|scenario| scenario.rule.name()).collect();
    if let Some(unknown) = args.rules.iter().find(|rule| !names.contains(&rule.as_str())) {
        bail!("no scenario is named {unknown:?}; there are: {}", names.join(", "));
    }
    path.metadata().with_context(|| format!("cannot check {}", path.display()))?;
    let sources = args.flags.sources();
    let conductor = Conductor {
        plugin: std::path::absolute(path)?,
        sources,
        time_limit: args.time_limit,
        under: args.under.clone(),
        daemon: args.daemon.clone(),
    };

    let (mut passed, mut skipped, mut broken) = (0, 0, Vec::new());
    'all: for (index, scenario) in SCENARIOS.iter().enumerate() {
        let name = scenario.rule.name();
        if !args.rules.is_empty() && !args.rules.iter().any(|rule| rule == name) {
            continue;
        }
        for module in 0.. {
            let Verdict { outcome, modules } = conductor.run(index, module)?;
            let on = modules.get(module).filter(|_| modules.len() > 1);
            let label = on.map_or_else(|| name.to_owned(), |module| format!("{name} on {module}"));
            match outcome {
                Ok(()) => {
                    passed += 1;
                    println!("ok       {label}");
                }
                Err(Stop::Skipped(why)) => {
                    skipped += 1;
                    println!("skipped  {label}: {why}");
                }
                Err(Stop::Unusable(why)) => bail!("{why}"),
                Err(Stop::Broken(rule, how)) => {
                    println!("FAILED   {label}");
                    println!("         broken rule {}: {}", rule.name(), rule.statement());
                    println!("         {how}");
                    if !broken.contains(&rule.name()) {
                        broken.push(rule.name());
                    }
                    if !args.keep_going {
                        break 'all;
                    }
                }
            }
            if module + 1 >= modules.len() {
                break;
            }
        }
    }
    if broken.is_empty() {
        println!("{}: {passed} passed, {skipped} skipped", path.display());
        return Ok(ExitCode::SUCCESS);
    }
    println!("{} breaks: {}", path.display(), broken.join(", "));
    Ok(ExitCode::FAILURE)
}
