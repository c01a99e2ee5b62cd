//! `weft tune`: finds where each protocol takes over between two ranks.

use crate::bench::{Case, Contender, Disturbed, Effort, Plan, RankFlags, Test, Testbed, quantile};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::{
    fmt::Write as _, io::Write as _, path::PathBuf, process::ExitCode, sync::Arc, time::Duration,
};
use weft_abi::raw::FEATURE_GET;
use weft_conf::format_size;
use weft_pml::tools::{self, Directory};

const SIZES: std::ops::RangeInclusive<u32> = 8..=21;
const NEVER: usize = 1 << 40;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Transports or plugin files [default: every selected transport that opens]
    #[arg(value_name = "TRANSPORT", value_delimiter = ',')]
    transports_to_tune: Vec<String>,
    /// Write the configuration to this new file [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How often to measure each protocol
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=1000), default_value_t = 5)]
    passes: u32,
    /// Refuse if other work keeps a rank from its CPU for more than this share of the time
    #[arg(long, value_name = "PERCENT", default_value_t = 20)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=100))]
    max_load: u8,
    #[command(flatten)]
    ranks: RankFlags,
    #[command(flatten)]
    flags: crate::config::Flags,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    Testbed::run(&args.ranks, &args.flags, |testbed| tune_all(testbed, &args))
}

fn tune_all(testbed: &Testbed, args: &Args) -> Result<ExitCode> {
    let ranks = testbed.size();
    ensure!(ranks == 2, "tuning takes two ranks, and the launcher has started {ranks}");
    if let Some(path) = args.output.as_ref().filter(|_| testbed.reports()) {
        ensure!(
            !path.exists(),
            "{} exists, and tuning would replace all of it; name a new file",
            path.display()
        );
        crate::output_file::check_writable(path)?;
    }
    let place = match testbed.two_hosts() {
        Some([first, second]) => format!("the hosts {first:?} and {second:?}"),
        None => "two ranks of one machine".to_owned(),
    };
    let mut config = format!("# Protocol thresholds, measured by `weft tune` between {place}.\n");
    let contenders = testbed.choose(&args.transports_to_tune, &args.flags)?;
    if let Some(name) = contenders.iter().find_map(|it| it.name.strip_suffix(" #2")) {
        bail!("a configuration has one section for {name:?}, so tune one build of it at a time");
    }
    for contender in contenders {
        tune(testbed, &contender, args, &mut config).map_err(|error| {
            match error.downcast_ref::<Disturbed>() {
                Some(disturbed) => anyhow!(
                    "{} is too busy to tune: {disturbed}, and --max-load is {}%; \
                     nothing was written. Run it where two cores are idle",
                    if testbed.two_hosts().is_some() { "one of the hosts" } else { "this machine" },
                    args.max_load
                ),
                None => error,
            }
        })?;
    }
    match &args.output {
        _ if !testbed.reports() => {}
        Some(path) => std::fs::write(path, config)
            .with_context(|| format!("cannot write {}", path.display()))?,
        None => std::io::stdout().write_all(config.as_bytes())?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Times a ping-pong of buffers that are really written and read, with each protocol forced.
fn tune(testbed: &Testbed, contender: &Contender, args: &Args, config: &mut String) -> Result<()> {
    let modules = testbed.open_modules(&contender.flags)?;
    let (name, capabilities) = (&modules[0].transport, modules[0].capabilities);
    // A limit that only loopback can carry would stop every job on several hosts.
    let network = Arc::new(Directory::alone_on_network());
    let between_hosts = tools::open(&tools::load(&contender.flags.sources(), &[])?, &network);
    let largest_eager = (modules.iter())
        .chain(between_hosts.iter().flat_map(|opened| &opened.modules))
        .map(|module| tools::longest_eager(&module.capabilities))
        .min()
        .unwrap_or(0);
    drop(between_hosts);
    let (name, can_get) = (name.clone(), capabilities.features & FEATURE_GET != 0);
    // The measuring may need what they hold, such as a card's queue.
    drop(modules);
    // Two hosts may have different cards.
    let both = testbed.share((largest_eager, can_get))?;
    let largest_eager = both.iter().fold(largest_eager, |least, (limit, _)| least.min(*limit));
    let is_bare =
        name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter));
    let section =
        format!("transport.{}", if is_bare { name.clone() } else { serde_json::to_string(&name)? });
    let forced = |protocol: &str, eager_limit: usize, zero_copy_min: usize| Contender {
        name: format!("{name}, {protocol}"),
        flags: contender
            .flags
            .clone()
            // A rank that slept, or shared its core with a thread, would seem to be disturbed.
            .set("pml.sleep_after=1h")
            .set("pml.progress_thread=false")
            .set(format!("{section}.eager_limit={eager_limit}"))
            .set(format!("{section}.zero_copy_min={zero_copy_min}")),
    };
    let mut protocols = vec![forced("eager", largest_eager, NEVER), forced("pipelined", 0, NEVER)];
    if both.iter().all(|(_, can_get)| *can_get) {
        protocols.push(forced("zero copy", 0, 0));
    }
    let sizes: Vec<usize> = SIZES.map(|power| 1 << power).collect();
    let cases = sizes.iter().map(|&size| Case { test: Test::Latency, size }).collect();
    let time = Duration::from_millis(10);
    let plan =
        Plan { cases, time, touch: true, max_load: Some(args.max_load), effort: Effort::ONE_PAIR };
    let samples = testbed.measure(&protocols, &plan, args.passes)?;
    let times: Vec<Vec<f64>> = samples
        .iter()
        .map(|cases| cases.iter().map(|passes| quantile(&passes.concat(), 0.5)).collect())
        .collect();

    writeln!(
        config,
        "\n[{section}]\n# Microseconds: eager, pipelined{}",
        if times.len() > 2 { ", zero copy" } else { "" }
    )?;
    for (position, &size) in sizes.iter().enumerate() {
        let time = |(protocol, times): (usize, &Vec<f64>)| match protocol {
            0 if size > largest_eager => format!("{:>10}", "-"),
            _ => format!("{:>10.2}", times[position]),
        };
        writeln!(
            config,
            "# {:>8}{}",
            format_size(size as u64),
            times.iter().enumerate().map(time).collect::<String>()
        )?;
    }
    let mut rendezvous = times[1].clone();
    if let Some(zero_copy) = times.get(2) {
        let from = crossover(&rendezvous, zero_copy);
        rendezvous[from..].copy_from_slice(&zero_copy[from..]);
        writeln!(
            config,
            "zero_copy_min = \"{}\"",
            format_size(sizes.get(from).copied().unwrap_or(NEVER) as u64)
        )?;
    }
    let possible = sizes.partition_point(|&size| size <= largest_eager);
    // Programs count on small messages being eager, so the first size always is.
    let eager = crossover(&times[0][..possible], &rendezvous[..possible]).max(1);
    Ok(writeln!(config, "eager_limit = \"{}\"", format_size(sizes[eager - 1] as u64))?)
}

/// The position from which `large` should replace `small`. Every size counts alike, so one noisy
/// figure does not decide.
fn crossover(small: &[f64], large: &[f64]) -> usize {
    let cost = |from: &usize| {
        small[..*from].iter().chain(&large[*from..]).map(|time| time.ln()).sum::<f64>()
    };
    (0..=small.len()).min_by(|one, other| cost(one).total_cmp(&cost(other))).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::crossover;

    #[test]
    fn one_noisy_size_does_not_move_the_threshold() {
        assert_eq!(crossover(&[1.0, 2.1, 1.5, 8.0, 16.0], &[2.0, 2.0, 3.0, 4.0, 8.0]), 3);
        assert_eq!(crossover(&[1.0, 2.0], &[3.0, 3.0]), 2);
        assert_eq!(crossover(&[4.0, 5.0], &[3.0, 3.0]), 0);
    }
}
