//! `weft config check`.

use std::{
    io::{Write, stdout},
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
};
use weft_conf::Sources;
use weft_pml::tools::{self, Directory, Plugin};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Files to check, on top of the system's and the user's
    files: Vec<PathBuf>,
    #[command(flatten)]
    flags: super::Flags,
    /// Apply the sections for this host instead, and open no device
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
}

pub(super) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let mut sources = args.files.iter().fold(args.flags.sources(), Sources::file);
    if let Some(host) = &args.host {
        sources = sources.host(host);
    }
    // Every plugin is loaded, so that the sections of those left out are checked too.
    let loaded = tools::survey(&sources)?;
    if let Some(error) = loaded.plugins.iter().find_map(Plugin::fatal_fault) {
        return Err(error.into());
    }
    let mut notes = Vec::new();
    let verdict = if let Some(host) = &args.host {
        loaded.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        format!("The configuration is valid for {host}.")
    } else {
        let opened = tools::open(&loaded, &Arc::new(Directory::alone()))?;
        notes
            .extend(opened.unusable.iter().map(|(name, why)| format!("{name} is not used: {why}")));
        let names: Vec<_> = opened.addresses().into_iter().map(|(name, _)| name).collect();
        anyhow::ensure!(!names.is_empty(), "no transport is left: {}", notes.join("; "));
        if loaded.settings.native_matching {
            tools::tag_matcher(&opened.modules, &opened.unusable)?;
        }
        let unopened = loaded.plugins.iter().filter(|plugin| !names.contains(&plugin.name));
        let suspects: Vec<_> = unopened
            .filter(|plugin| tools::suspect_settings(plugin).is_some())
            .map(|plugin| plugin.name.as_str())
            .collect();
        let finding = if suspects.is_empty() {
            "The configuration is valid".to_owned()
        } else {
            format!("Jobs would run without {}, whose settings may be wrong", suspects.join(", "))
        };
        format!("{finding}. Transports, best first: {}.", names.join(", "))
    };
    let mut out = stdout().lock();
    for file in &loaded.files {
        writeln!(out, "read {}", file.display())?;
    }
    for (name, origin) in &loaded.unchecked {
        writeln!(
            out,
            "note: {origin}: the keys of {name:?} are unchecked: this host cannot load it"
        )?;
    }
    for note in notes {
        writeln!(out, "note: {note}")?;
    }
    writeln!(out, "{verdict}")?;
    Ok(ExitCode::SUCCESS)
}
