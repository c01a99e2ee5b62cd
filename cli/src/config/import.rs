//! `weft config import`: from Open MPI's `mca-params.conf`.

use super::{
    RunSettings,
    mapping::{Converted, INTERFACES, caveat, convert},
    mca::parse,
    trial,
};
use std::{
    collections::BTreeMap,
    io::{Write, stdout},
    path::PathBuf,
    process::ExitCode,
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

    // By section and key: the value, and the settings that it came from.
    let mut sections: BTreeMap<String, BTreeMap<String, (Value, Vec<&str>)>> = BTreeMap::new();
    let (mut doubtful, mut needless, mut unmapped) = (Vec::new(), Vec::new(), Vec::new());
    for (name, (line, value)) in in_order {
        let source = format!("line {line}: {name} = {value}").replace(char::is_control, " ");
        match convert(name, value, &mca).and_then(accepted_here) {
            Ok(settings) if settings.is_empty() => needless.push(source),
            Ok(settings) => {
                doubtful.extend(caveat(name, value, &mca).map(|why| format!("{source}: {why}")));
                for (key, value) in settings {
                    let (section, leaf) = key.rsplit_once('.').unwrap_or(("", &key));
                    let entry = sections.entry(section.into()).or_default().entry(leaf.into());
                    entry.or_insert((value, Vec::new())).1.push(name);
                }
            }
            Err(why) => unmapped
                .push(format!("{source}: {}", why.to_string().replace(char::is_control, " "))),
        }
    }

    let mut out = stdout().lock();
    writeln!(out, "# Converted from Open MPI's settings.")?;
    for (section, entries) in sections {
        if !section.is_empty() {
            writeln!(out, "\n[{section}]")?;
        }
        for (leaf, (value, names)) in entries {
            writeln!(out, "{leaf} = {value}  # from {}", names.join(", "))?;
        }
    }
    for (title, lines) in
        [("To check", &doubtful), ("Not needed", &needless), ("Not converted", &unmapped)]
    {
        if !lines.is_empty() {
            writeln!(out, "\n# {title}:")?;
            lines.iter().try_for_each(|line| writeln!(out, "#   {line}"))?;
        }
    }
    doubtful.iter().for_each(|line| eprintln!("weft: check {line}"));
    if !unmapped.is_empty() {
        let (missed, all) = (unmapped.len(), mca.len());
        eprintln!("weft: {missed} of {all} settings were not converted; the output lists them");
    }
    Ok(ExitCode::SUCCESS)
}

/// Refuses a value that the launcher or this host's plugin would refuse, such as too large an eager limit.
fn accepted_here(settings: Vec<(String, Value)>) -> Converted {
    for (key, value) in
        settings.iter().filter(|(key, _)| key.starts_with("transport.") || key.starts_with("run."))
    {
        let set = format!("{key}={value}");
        try_setting(key, &set).map_err(|error| {
            let message = error.to_string();
            message.replace(&format!("--set {set}: "), "").replace(&format!(" (--set {set})"), "")
        })?;
    }
    Ok(settings)
}

fn try_setting(key: &str, set: &str) -> anyhow::Result<()> {
    let sources = Sources::new().set(set);
    RunSettings::read(&sources)?;
    let loaded = tools::load(&sources, &[])?;
    // Whether a port is free or a card is there says nothing of the hosts that the file is for.
    if key == INTERFACES || key.ends_with(".eager_limit") {
        for plugin in loaded.plugins.iter().filter(|it| key.split('.').nth(1) == Some(&it.name)) {
            let _modules = trial::open(plugin, &loaded.settings, Directory::alone())?;
            if key != INTERFACES {
                // Between hosts, the limit may be lower.
                let _modules =
                    trial::open(plugin, &loaded.settings, Directory::alone_on_network())?;
            }
        }
    }
    Ok(())
}
