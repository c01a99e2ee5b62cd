//! Opens the loaded transports, and wraps their modules.

mod capabilities;
mod host;
mod masking;
mod memcheck;
mod module;
mod modules;
mod port;
mod upcalls;

pub use capabilities::longest_eager;
pub use module::Module;
pub(crate) use modules::{ModuleId, Modules};
pub(crate) use port::{Answer, Follows, Port, TagPort};
pub(crate) use upcalls::{Recipient, Upcalls};

use crate::{
    Error, ErrorKind, Result,
    loader::{Component, Loaded, Plugin, Selection, Settings},
    logging::note,
    process::{Directory, Rating, Ratings},
};
use host::HostTable;
use std::{cmp::Reverse, sync::Arc};
use weft_abi::raw;

/// The open modules of one rank.
pub struct Transports {
    /// By priority, best first. One transport's modules are adjacent, lowest latency first.
    pub modules: Vec<Module>,
    /// The name of every other transport that was found, and why it has no module.
    pub unusable: Vec<(String, String)>,
}

impl Transports {
    /// Those of the best module, and of the best that does not copy through memory.
    pub(crate) fn ratings(&self) -> Ratings {
        let mut all = self.modules.iter().map(|module| module.capabilities);
        let rate = |it: raw::Capabilities| Rating {
            latency_ns: it.latency_ns,
            bandwidth: it.bandwidth_mbps,
        };
        let (usual, local) = (Ratings::default(), all.clone().next().map(rate));
        let is_network = |it: &raw::Capabilities| it.features & raw::FEATURE_MEMORY_COPY == 0;
        Ratings {
            local: local.unwrap_or(usual.local),
            shares_memory: all.clone().next().is_some_and(|it| !is_network(&it)),
            network: all.find(is_network).map_or(usual.network, rate),
        }
    }

    /// What to publish: each transport's addresses, in the order that it opened its modules.
    pub fn addresses(&self) -> Vec<(String, Vec<Vec<u8>>)> {
        let publish = |modules: &[Module]| {
            let mut modules: Vec<_> = modules.iter().collect();
            modules.sort_by_key(|module| module.index);
            let addresses = modules.iter().map(|module| module.address.clone()).collect();
            (modules[0].transport.clone(), addresses)
        };
        self.modules.chunk_by(|a, b| a.transport == b.transport).map(publish).collect()
    }
}

/// Opens every selected transport. One that was asked for by name must open.
pub fn open(loaded: &Loaded, directory: &Arc<Directory>) -> Result<Transports> {
    // Once per job is enough for what every rank would say.
    let level = if directory.rank() == 0 { log::Level::Warn } else { log::Level::Info };
    loaded.warnings.iter().for_each(|warning| note!(level, "{warning}"));

    let (mut opened, mut unusable) = (Vec::new(), Vec::new());
    for plugin in &loaded.plugins {
        let name = &plugin.name;
        let outcome = match (&plugin.selection, &plugin.component) {
            (Selection::LeftOut(why), _) => Err(why.clone()),
            (_, Some(Ok(component))) => {
                open_component(name, component, &loaded.settings, directory)?
            }
            (_, Some(Err(fault))) => Err(fault.to_string()),
            (_, None) => Err("it is not loaded".to_owned()),
        };
        match (outcome, &plugin.selection) {
            (Ok(modules), _) => opened.push(modules),
            (Err(why), Selection::Named(origin)) => {
                let message = format!("{origin}: cannot open the transport {name:?}: {why}");
                return Err(Error::new(ErrorKind::Plugin, message));
            }
            (Err(why), _) => {
                match suspect_settings(plugin)
                    .filter(|_| !is_unneeded(plugin, &why, loaded, directory))
                {
                    Some(set) => note!(level, "not using {name}: {why}; check {set}"),
                    None => note!(Info, "not using {name}: {why}"),
                }
                unusable.push((name.clone(), why));
            }
        }
    }
    // Stable, so that every rank breaks a tie the same way: by name.
    opened.sort_by_key(|modules| Reverse(modules.iter().map(|it| it.capabilities.priority).max()));
    Ok(Transports { modules: opened.into_iter().flatten().collect(), unusable })
}

/// A transport may stay closed in a job on one host. If it does so with its defaults too, and for
/// the same reason, then the user's settings are not at fault.
fn is_unneeded(plugin: &Plugin, why: &str, loaded: &Loaded, directory: &Arc<Directory>) -> bool {
    let Some(Ok(component)) = plugin.component.as_ref().filter(|_| directory.loopback_only())
    else {
        return false;
    };
    let reopen = |plain| open_component(&plugin.name, &plain, &loaded.settings, directory).ok();
    let with_defaults = component.with_defaults().ok().and_then(reopen);
    with_defaults.is_some_and(|outcome| outcome.is_err_and(|same| same == why))
}

/// The place of the best module that matches tags, which native matching needs.
pub fn tag_matcher(modules: &[Module], unusable: &[(String, String)]) -> Result<usize> {
    let matches_tags = |module: &Module| module.capabilities.features & raw::FEATURE_TAGGED != 0;
    modules.iter().position(matches_tags).ok_or_else(|| {
        let reasons: String =
            unusable.iter().map(|(name, why)| format!("; {name}: {why}")).collect();
        let message = format!(
            "pml.matching is \"native\", but no selected transport matches tags; name one that does in \"transports\"{reasons}"
        );
        Error::new(ErrorKind::Config, message)
    })
}

/// The user's settings that may be why a selected transport did not open, each with its place.
pub fn suspect_settings(plugin: &Plugin) -> Option<String> {
    if matches!(plugin.selection, Selection::LeftOut(_)) {
        return None;
    }
    let component = plugin.component.as_ref()?.as_ref().ok()?;
    let set: Vec<_> =
        component.set_by_user().map(|it| format!("{} ({})", it.param.key, it.origin)).collect();
    (!set.is_empty()).then(|| set.join(", "))
}

/// Opens one transport, selected or not. Gives its modules, lowest latency first, or its reason
/// for having none. A setting that its modules cannot honour is an error.
pub fn open_component(
    name: &str,
    component: &Component,
    settings: &Settings,
    directory: &Arc<Directory>,
) -> Result<Result<Vec<Module>, String>> {
    let table = component.descriptor;
    let host = HostTable::new((name, name), component, settings, directory);
    let handles = match host.open(&table.v1_0) {
        Ok(handles) => handles,
        Err(why) => return Ok(Err(why)),
    };
    // SAFETY: each handle has just come from this table's `open`, with this host.
    let adopt = |(index, &handle)| unsafe { Module::adopt(name, index, handle, table, &host) };
    // All are adopted before any is judged, so that all are closed.
    let adopted: Vec<_> = handles.iter().enumerate().map(adopt).collect();
    let mut modules = match adopted.into_iter().collect::<Result<Vec<_>, _>>() {
        Ok(modules) => modules,
        Err(why) => {
            note!(Warn, "the transport {name:?} breaks the plugin contract: {why}");
            return Ok(Err(why));
        }
    };
    for module in &mut modules {
        capabilities::apply_overrides(&mut module.capabilities, component)?;
        note!(Info, "opened {name} on {}, priority {}", module.name, module.capabilities.priority);
    }
    modules.sort_by_key(|module| module.capabilities.latency_ns);
    Ok(Ok(modules))
}
