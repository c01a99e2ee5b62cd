//! `weft bench compare`: what changed beyond the noise.

use super::{
    results::{ENOUGH_PASSES, Results, Row, Test},
    table::{align, figure, printable},
};
use anyhow::{Result, ensure};
use std::{collections::BTreeMap, io::Write, path::PathBuf, process::ExitCode};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The earlier results
    before: PathBuf,
    /// The later results
    after: PathBuf,
    /// Changes of less than this many percent count as noise
    #[arg(long, value_name = "PERCENT", default_value_t = 5)]
    threshold: u8,
}

/// The change in percent, if every pass of one run lies beyond every pass of the other.
fn change(before: &Row, after: &Row, threshold: f64) -> Option<f64> {
    let above = |high: &Row, low: &Row| {
        high.passes.iter().all(|high| low.passes.iter().all(|low| high > low))
    };
    let difference = after.median - before.median;
    // Overlap is a percentage already, and often 0.
    let percent =
        if before.test == Test::Overlap { difference } else { 100.0 * difference / before.median };
    (percent.abs() >= threshold && (above(before, after) || above(after, before)))
        .then_some(percent)
}

pub(super) fn main(args: Args) -> Result<ExitCode> {
    let (before, after) = (Results::read(&args.before)?, Results::read(&args.after)?);
    // One transport against another is a comparison too.
    let by_name = before.transports.len() > 1 || after.transports.len() > 1;
    let key = |(ranks, row): (_, &Row)| {
        (if by_name { row.transport.clone() } else { String::new() }, ranks, row.test, row.size)
    };
    let earlier: BTreeMap<_, _> = before.all_rows().map(|it| (key(it), it.1)).collect();
    let pairs: Vec<(_, &Row, &Row)> =
        after.all_rows().filter_map(|it| Some((it.0, *earlier.get(&key(it))?, it.1))).collect();
    ensure!(
        !pairs.is_empty(),
        "{} and {} have no transport, test and size in common",
        args.before.display(),
        args.after.display()
    );

    let mut lines = vec![
        ["transport", "test", "size", "before", "after", "unit", "change", ""]
            .map(str::to_owned)
            .to_vec(),
    ];
    for (ranks, old, new) in &pairs {
        if let Some(percent) = change(old, new, args.threshold.into()) {
            let verdict =
                if (percent < 0.0) == new.test.lower_is_better() { "better" } else { "worse" };
            let link = ranks.map_or(String::new(), |(from, to)| format!(", rank {from} to {to}"));
            let what =
                [new.transport.clone() + &link, new.test.name(), new.test.size_label(new.size)];
            let how = [
                figure(old.median),
                figure(new.median),
                new.unit.clone(),
                format!("{percent:+.0}%"),
                verdict.to_owned(),
            ];
            lines.push(what.into_iter().chain(how).collect());
        }
    }
    let mut out = std::io::stdout().lock();
    if lines.len() > 1 {
        writeln!(out, "{}", align(&lines))?;
    }
    writeln!(out, "{} of {} rows changed beyond the noise.", lines.len() - 1, pairs.len())?;
    let unpaired =
        before.all_rows().chain(after.all_rows()).count().saturating_sub(2 * pairs.len());
    if unpaired != 0 {
        writeln!(out, "{unpaired} rows are in one file only.")?;
    }
    if pairs.iter().any(|(_, old, new)| old.passes.len().min(new.passes.len()) < ENOUGH_PASSES) {
        writeln!(out, "With fewer than {ENOUGH_PASSES} passes, the noise is underestimated.")?;
    }
    if before.place() != after.place() {
        writeln!(out, "The machines differ: {:?} and {:?}.", before.place(), after.place())?;
    } else if before.links.is_some() && before.ranks != after.ranks {
        writeln!(out, "The ranks are on other hosts.")?;
    }
    for (old, new) in before
        .transports
        .iter()
        .filter_map(|old| Some((old, after.transports.iter().find(|new| new.name == old.name)?)))
    {
        for (key, was) in &old.config {
            if let Some(is) = new.config.get(key).filter(|is| *is != was && key != "transports") {
                let line = format!("For {}, {key} was {was} and is {is}.", new.name);
                writeln!(out, "{}", printable(&line))?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}
