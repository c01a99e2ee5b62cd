//! `weft config check`.

use super::{RunSettings, mapping::INTERFACES, trial};
use anyhow::{Result, bail, ensure};
use std::{
    cmp::Reverse,
    io::{Write, stdout},
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
};
use weft_conf::Sources;
use weft_pml::tools::{self, Directory, Loaded, Plugin, Selection};

/// The transports that, opened on loopback, behave here as they do on any other host.
const PORTABLE: [&str; 2] = ["shm", "tcp"];

#[derive(clap::Args)]
pub(super) struct Args {
    /// Files to check, on top of the system's and the user's
    files: Vec<PathBuf>,
    #[command(flatten)]
    flags: super::Flags,
    /// Apply the sections for this host instead, and open only shm and tcp, on loopback
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
}

pub(super) fn main(args: Args) -> Result<ExitCode> {
    let mut sources = args.files.iter().fold(args.flags.sources(), Sources::file);
    if let Some(host) = &args.host {
        sources = sources.host(host);
    }
    // Every plugin is loaded, so that the sections of those left out are checked too.
    let loaded = tools::survey(&sources)?;
    if let Some(error) = loaded.plugins.iter().find_map(Plugin::fatal_fault) {
        return Err(error.into());
    }
    RunSettings::read(&sources)?;
    let mut notes = Vec::new();
    if !loaded.foreign_variables.is_empty() {
        let names = loaded.foreign_variables.join(", ");
        notes.push(format!("variables that are no settings are passed over: {names}"));
    }
    for (name, origin) in &loaded.unchecked {
        notes.push(format!(
            "{origin}: the keys of {name:?} are unchecked: this host cannot load it"
        ));
    }
    let verdict = match &args.host {
        Some(host) => {
            check_elsewhere(&loaded, &mut notes)?;
            format!("The configuration is valid for {host}, if it has the devices that are named.")
        }
        None => {
            let names = check_here(&loaded, &mut notes)?.join(", ");
            notes.extend(unmatched_interfaces(&loaded, &sources)?);
            format!("The configuration is valid. Transports, best first: {names}.")
        }
    };
    let mut out = stdout().lock();
    for file in &loaded.files {
        writeln!(out, "read {}", file.display())?;
    }
    for note in notes {
        writeln!(out, "note: {note}")?;
    }
    writeln!(out, "{verdict}")?;
    Ok(ExitCode::SUCCESS)
}

/// Opens every selected transport, and names those that a job would have, best first.
fn check_here(loaded: &Loaded, notes: &mut Vec<String>) -> Result<Vec<String>> {
    if let Some(warning) = loaded.warnings.first() {
        bail!("{warning}");
    }
    let (mut modules, mut unusable) = (Vec::new(), Vec::new());
    for plugin in &loaded.plugins {
        // On loopback, a transport passes over the networks that its settings name, and may carry
        // longer eager messages.
        let is_configured = tools::suspect_settings(plugin).is_some();
        let has_limit = matches!(&plugin.component, Some(Ok(it)) if it.eager_limit.value.is_some());
        let job = if is_configured || has_limit {
            Directory::alone_on_network()
        } else {
            Directory::alone()
        };
        match trial::open(plugin, &loaded.settings, job)? {
            Ok(opened) => modules.extend(opened),
            Err(why) => {
                let untried = if is_configured { ", so its values are untried" } else { "" };
                notes.push(format!("{} is not used{untried}: {why}", plugin.name));
                unusable.push((plugin.name.clone(), why));
            }
        }
    }
    ensure!(!modules.is_empty(), "no transport is left: {}", notes.join("; "));
    if loaded.settings.native_matching {
        tools::tag_matcher(&modules, &unusable)?;
    }
    let mut transports: Vec<_> = modules.chunk_by(|a, b| a.transport == b.transport).collect();
    transports.sort_by_key(|all| Reverse(all.iter().map(|it| it.capabilities.priority).max()));
    Ok(transports.iter().map(|all| all[0].transport.clone()).collect())
}

/// Opens only the transports whose faults here would be faults on another host too.
fn check_elsewhere(loaded: &Loaded, notes: &mut Vec<String>) -> Result<()> {
    notes.extend(loaded.warnings.iter().cloned());
    let (portable, others): (Vec<_>, Vec<_>) =
        selected(loaded).partition(|it| PORTABLE.contains(&it.name.as_str()));
    let mut modules = Vec::new();
    for plugin in portable {
        modules
            .extend(trial::open(plugin, &loaded.settings, Directory::alone())?.unwrap_or_default());
    }
    if loaded.settings.native_matching && others.is_empty() {
        tools::tag_matcher(&modules, &[])?;
    }
    Ok(())
}

/// A note for each of tcp's interfaces that matches nothing. It may be a slip that costs a rail,
/// or be meant for other hosts.
fn unmatched_interfaces(loaded: &Loaded, sources: &Sources) -> Result<Vec<String>> {
    let components = selected(loaded).filter_map(|plugin| plugin.component.as_ref()?.as_ref().ok());
    let mut settings = components.flat_map(|component| component.set_by_user());
    let Some(list) = settings.find(|it| it.param.key == INTERFACES) else { return Ok(Vec::new()) };
    let (exclusions, items): (Vec<_>, Vec<_>) =
        list.items().iter().map(String::as_str).partition(|item| item.starts_with('^'));
    let directory = Arc::new(Directory::alone_on_network());
    let mut notes = Vec::new();
    for item in items {
        let alone = format!("{INTERFACES}={item},{}", exclusions.join(","));
        let narrowed = tools::load(&sources.clone().set(alone), &[])?;
        let tcp = narrowed.plugins.iter().find(|plugin| plugin.name == "tcp");
        if let Some(Some(Ok(tcp))) = tcp.map(|plugin| &plugin.component)
            && tools::open_component("tcp", tcp, &loaded.settings, &directory)?.is_err()
        {
            notes.push(format!("{}: no interface here matches {item:?}", list.origin));
        }
    }
    Ok(notes)
}

fn selected(loaded: &Loaded) -> impl Iterator<Item = &Plugin> {
    loaded.plugins.iter().filter(|plugin| !matches!(plugin.selection, Selection::LeftOut(_)))
}
