//! The configurations that are measured side by side.

use super::Testbed;
use crate::config::Flags;
use anyhow::{Context, Result, ensure};
use weft_pml::tools;

/// A configuration to measure.
pub(crate) struct Contender {
    pub name: String,
    pub flags: Flags,
}

impl Contender {
    /// Leaves each pair of ranks the transport that a program would get.
    pub(super) fn as_configured(flags: &Flags) -> Self {
        Self { name: "default".to_owned(), flags: flags.unreported() }
    }

    /// One for each of `named`, or else for each selected transport that opens on this host.
    pub(super) fn list(named: &[String], flags: &Flags, testbed: &Testbed) -> Result<Vec<Self>> {
        let mut named = named.to_vec();
        if named.is_empty() {
            let loaded = tools::load(&flags.sources(), &[])?;
            for module in testbed.open_modules(flags)? {
                let file = loaded
                    .plugins
                    .iter()
                    .find(|plugin| plugin.name == module.transport)
                    .and_then(|plugin| plugin.file.as_ref());
                named.push(
                    file.map_or(module.transport.clone(), |file| {
                        file.to_string_lossy().into_owned()
                    }),
                );
            }
            named.dedup();
            ensure!(!named.is_empty(), "no transport opens here; `weft info` says why");
        }
        let mut contenders: Vec<Self> = Vec::new();
        for selector in named {
            // A JSON list is a TOML one too, and keeps any name whole.
            let flags =
                flags.unreported().set(format!("transports={}", serde_json::json!([selector])));
            let modules = testbed
                .open_modules(&flags)
                .with_context(|| format!("cannot measure {selector:?}"))?;
            let transport = &modules
                .first()
                .with_context(|| format!("{selector:?} selects no transport"))?
                .transport;
            let names = (1..).map(|copy| {
                if copy == 1 { transport.clone() } else { format!("{transport} #{copy}") }
            });
            let name = names
                .into_iter()
                .find(|name| contenders.iter().all(|other| other.name != *name))
                .unwrap_or_default();
            contenders.push(Self { name, flags });
        }
        Ok(contenders)
    }
}
