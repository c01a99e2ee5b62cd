//! `weft config import`: from Open MPI's `mca-params.conf`.

use super::mca::{Converted, convert, parse};
use std::{
    collections::BTreeMap,
    io::{Write, stdout},
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
};
use weft_conf::{Sources, Value};
use weft_pml::tools::{self, Directory};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Open MPI's file, such as /etc/openmpi/openmpi-mca-params.conf
    file: PathBuf,
}

pub(super) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let mca = parse(&args.file, &weft_conf::read_text(&args.file)?)?;
    let mut in_order: Vec<_> = mca.iter().collect();
    in_order.sort_by_key(|(_, (line, _))| line);

    let mut sections: BTreeMap<String, BTreeMap<String, String>> = BTreeMap::new();
    let mut unmapped = Vec::new();
    for (name, (line, value)) in in_order {
        match convert(name, value, &mca).and_then(accepted_here) {
            Ok(settings) => {
                for (key, value) in settings {
                    let (section, leaf) = key.rsplit_once('.').unwrap_or(("", &key));
                    let entry = format!("{value}  # from {name}");
                    sections.entry(section.into()).or_default().insert(leaf.into(), entry);
                }
            }
            Err(why) => {
                let line = format!("line {line}: {name} = {value}: {why}");
                unmapped.push(line.replace(char::is_control, " "));
            }
        }
    }

    let mut out = stdout().lock();
    writeln!(out, "# Converted from Open MPI's settings.")?;
    for (section, entries) in sections {
        if !section.is_empty() {
            writeln!(out, "\n[{section}]")?;
        }
        entries.iter().try_for_each(|(leaf, entry)| writeln!(out, "{leaf} = {entry}"))?;
    }
    if !unmapped.is_empty() {
        writeln!(out, "\n# Not converted:")?;
        unmapped.iter().try_for_each(|line| writeln!(out, "#   {line}"))?;
        let (missed, all) = (unmapped.len(), mca.len());
        eprintln!("weft: {missed} of {all} settings were not converted; the output lists them");
    }
    Ok(ExitCode::SUCCESS)
}

/// Refuses a value that this host's plugin would refuse, such as too large an eager limit.
fn accepted_here(settings: Vec<(String, Value)>) -> Converted {
    let directory = Arc::new(Directory::alone());
    for (key, value) in settings.iter().filter(|(key, _)| key.starts_with("transport.")) {
        let set = format!("{key}={value}");
        tools::load(&Sources::new().set(&set), &[])
            .and_then(|loaded| tools::open(&loaded, &directory))
            .map_err(|error| error.to_string().replace(&format!("--set {set}: "), ""))?;
    }
    Ok(settings)
}
