//! Reads the configuration, and loads the transports that it may select.

mod algorithms;
mod component;
mod discovery;
mod library;
mod selection;
mod settings;

pub(crate) use algorithms::{Algorithm, CollectiveKind, Rule, Rules};
pub use component::Component;
pub(crate) use component::Wrapped;
pub use library::Fault;
pub use selection::Selection;
pub(crate) use settings::ProgressThread;
pub use settings::Settings;

use crate::{Error, ErrorKind, Result};
use discovery::{Candidates, Source};
use std::{path::PathBuf, sync::Arc};
use weft_abi::raw;
use weft_conf::{Layers, Origin, Setting, Sources, fold};

/// A checked configuration, and the plugins that were found.
pub struct Loaded {
    /// The PML's own settings.
    pub settings: Settings,
    /// The parameters that belong to no transport, with their origins.
    pub parameters: Vec<Setting>,
    /// Every transport that was found, by name.
    pub plugins: Vec<Plugin>,
    /// The configuration files that were read, weakest first.
    pub files: Vec<PathBuf>,
    /// The folders that were searched for plugins, strongest first.
    pub folders: Vec<PathBuf>,
    /// Transports that have settings which no loaded plugin could check, with the first place.
    pub unchecked: Vec<(String, Origin)>,
    /// The `WEFT_*` variables that are no settings, and were passed over.
    pub foreign_variables: Vec<String>,
    /// What the user should know, though the job can go on.
    pub warnings: Vec<String>,
}

impl Loaded {
    /// The parameters that belong to no transport, then those of each that is loaded.
    pub fn all_parameters(&self) -> impl Iterator<Item = &Setting> {
        let components = self.plugins.iter().filter_map(|it| it.component.as_ref()?.as_ref().ok());
        self.parameters.iter().chain(components.flat_map(Component::parameters))
    }
}

/// A transport that was found.
pub struct Plugin {
    /// The name that selects it.
    pub name: String,
    /// Its file, unless it is linked in.
    pub file: Option<PathBuf>,
    /// Whether a job may use it.
    pub selection: Selection,
    /// What loading it gave, or `None` if there was no call to load it.
    pub component: Option<Result<Component, Fault>>,
}

impl Plugin {
    /// The error that this plugin ends a job with, if it does. One that only lacks a library, as
    /// on a host without that hardware, is passed over unless it was asked for by name.
    pub fn fatal_fault(&self) -> Option<Error> {
        let fault = self.component.as_ref()?.as_ref().err()?;
        let name = &self.name;
        let message = match (&self.selection, fault) {
            (Selection::Named(origin), _) => {
                format!("{origin}: cannot load the transport {name:?}: {fault}")
            }
            (Selection::Default, Fault::Refused(_)) => {
                format!(
                    "{fault}; mend or remove it, or leave it out with transports = [\"^{name}\"]"
                )
            }
            _ => return None,
        };
        Some(Error::new(ErrorKind::Plugin, message))
    }
}

/// Checks the configuration and loads the transports that a job may select. `linked` are
/// transports in this process, beside the built-in ones.
pub fn load(sources: &Sources, linked: &[(String, &'static raw::Descriptor)]) -> Result<Loaded> {
    let loaded = gather(sources, linked, false)?;
    loaded.plugins.iter().find_map(Plugin::fatal_fault).map_or(Ok(loaded), Err)
}

/// As [`load`], for tools that describe a host: it loads every plugin, selected or not, and
/// leaves their faults in the result.
pub fn survey(sources: &Sources) -> Result<Loaded> {
    gather(sources, &[], true)
}

fn gather(
    sources: &Sources,
    linked: &[(String, &'static raw::Descriptor)],
    load_all: bool,
) -> Result<Loaded> {
    let layers = sources.read()?;
    let transports = layers.resolve(selection::param())?;
    let plugin_path = layers.resolve(discovery::param())?;
    let (settings, own) = Settings::resolve(&layers)?;
    let mut warnings = Vec::new();
    let folders = discovery::folders(&plugin_path, sources.launcher(), &mut warnings);
    let mut found = discovery::candidates(&folders, linked);
    let chosen = selection::select(&transports, &mut found);
    let parameters: Vec<_> = [transports, plugin_path].into_iter().chain(own).collect();

    let mut plugins = Vec::new();
    for name in found.keys() {
        let Ok(selections) = &chosen else { break };
        plugins.push(prepare(name, &found, selections[name].clone(), &layers, load_all)?);
    }
    // A misspelt key comes first, since it may be why a transport was not found.
    let components = plugins.iter().filter_map(|plugin| plugin.component.as_ref()?.as_ref().ok());
    let all = parameters.iter().chain(components.flat_map(Component::parameters_with_wrapped));
    let declared: Vec<_> = all.map(|setting| &setting.param).collect();
    let names: Vec<_> = found.keys().map(String::as_str).collect();
    let unchecked = layers.check_names(&declared, &names)?;
    // So may a folder that could not be searched.
    chosen
        .map_err(|error| warnings.iter().fold(Error::from(error), |error, it| error.noting(it)))?;
    let foreign_variables = layers.foreign_variables(&declared);
    let files = layers.files().to_vec();
    Ok(Loaded {
        settings,
        parameters,
        plugins,
        files,
        folders,
        unchecked,
        foreign_variables,
        warnings,
    })
}

fn prepare(
    name: &str,
    found: &Candidates,
    selection: Selection,
    layers: &Layers,
    load_all: bool,
) -> Result<Plugin> {
    let file = match &found[name].source {
        Source::File(path) => Some(path.clone()),
        Source::Linked(_) => None,
    };
    let mut plugin = Plugin { name: name.to_owned(), file, selection, component: None };
    if load_all || !matches!(plugin.selection, Selection::LeftOut(_)) {
        let is_named = load_all || plugin.selection != Selection::Default;
        let component = load_component(&[name], found, layers)?;
        plugin.component = Some(component.map(|component| Component { is_named, ..component }));
    }
    Ok(plugin)
}

/// Loads the last of `chain`, in which each transport wraps the next, and those that it wraps.
fn load_component(
    chain: &[&str],
    found: &Candidates,
    layers: &Layers,
) -> Result<Result<Component, Fault>> {
    let name = chain[chain.len() - 1];
    let declared = match &found[name].source {
        Source::File(path) => library::open(path, name),
        // SAFETY: whoever links a descriptor in vouches for it, as a plugin's file does.
        Source::Linked(descriptor) => unsafe { component::declare(*descriptor, name) }
            .map_err(|why| Fault::Refused(format!("the linked transport {name:?}: {why}"))),
    };
    let component = match declared {
        Ok(declared) => declared.configure(name, layers)?,
        Err(fault) => return Ok(Err(fault)),
    };
    let mut wrapped = Vec::new();
    for (param, setting) in component.transport_parameters() {
        let (key, inner) = (&setting.param.key, fold(&setting.items().concat()));
        let loaded = if chain.contains(&&*inner) {
            Err(format!("{inner:?} would wrap itself"))
        } else if !found.contains_key(&inner) {
            Err(selection::why_missing(&inner, found))
        } else {
            let loaded = load_component(&[chain, &[&inner]].concat(), found, layers)?;
            loaded.map(Arc::new).map_err(|fault| fault.to_string())
        };
        let component = loaded.map_err(|why| format!("{key} ({}): {why}", setting.origin));
        wrapped.push(Wrapped { param, name: inner, component });
    }
    Ok(Ok(Component { wrapped, ..component }))
}

impl From<weft_conf::Error> for Error {
    fn from(error: weft_conf::Error) -> Self {
        Self::new(ErrorKind::Config, error)
    }
}
