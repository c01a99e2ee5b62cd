//! Opens a transport to see whether its settings work, which only the transport can tell.

use anyhow::{Result, bail};
use std::sync::Arc;
use weft_pml::tools::{self, Component, Directory, Module, Plugin, Selection, Settings};

/// Gives the transport's modules, or why a job goes on without it. It is an error if a job would
/// stop, or if the user's settings are what turns the transport off.
pub(super) fn open(
    plugin: &Plugin,
    settings: &Settings,
    directory: Directory,
) -> Result<Result<Vec<Module>, String>> {
    let name = &plugin.name;
    let component = match (&plugin.selection, &plugin.component) {
        (Selection::LeftOut(why), _) => return Ok(Err(why.clone())),
        (_, Some(Ok(component))) => component,
        (_, Some(Err(fault))) => return Ok(Err(fault.to_string())),
        (_, None) => return Ok(Err("it is not loaded".into())),
    };
    let open = |component: &Component, directory| {
        tools::open_component(name, component, settings, &Arc::new(directory))
    };
    let opened = open(component, directory)?;
    let Err(why) = &opened else { return Ok(opened) };
    if let Some(suspects) = tools::suspect_settings(plugin)
        && open(&component.with_defaults()?, Directory::alone())?.is_ok()
    {
        bail!("{name} does not open with {suspects}: {why}");
    }
    if let Selection::Named(origin) = &plugin.selection {
        bail!("{origin}: cannot open the transport {name:?}: {why}");
    }
    Ok(opened)
}
