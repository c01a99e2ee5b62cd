//! The facts that `weft info` prints. These structs are its JSON format.

use super::{mpi::Mpi, options::Options};
use crate::launch::mpi_library::library_folder;
use serde::Serialize;
use std::{path::Path, sync::Arc};
use weft_abi::raw;
use weft_conf::{Kind, Setting, Value};
use weft_pml::tools::{self, Directory, Loaded, Plugin, Selection};

/// Raised only when a field changes its meaning or goes away.
const FORMAT: u32 = 1;

/// Each flag, its name, and what it means to a user.
const FEATURES: &[(u64, &str, &str)] = &[
    (raw::FEATURE_CANNOT_FAIL, "reliable", "fails only when a process ends"),
    (raw::FEATURE_CONNECTS_AT_ONCE, "connects_at_once", "connects without waiting for the peer"),
    (raw::FEATURE_MEMORY_COPY, "memory_copy", "copies frames through memory"),
    (raw::FEATURE_LATER_PEERS, "later_peers", "can serve peers of other jobs"),
    (raw::FEATURE_RETRANSMITS, "retransmits", "repeats lost packets itself"),
    (raw::FEATURE_YIELDS_BULK, "yields_bulk", "leaves long messages to a wider transport"),
    (raw::FEATURE_GET, "get", "reads a peer's memory"),
    (raw::FEATURE_PUT, "put", "writes a peer's memory"),
    (raw::FEATURE_FREE_REGISTRATION, "free_registration", "registers memory at no cost"),
    (
        raw::FEATURE_LASTING_REGISTRATION,
        "lasting_registration",
        "registers memory for every peer at once",
    ),
    (raw::FEATURE_ALLOCATE, "allocate", "allocates fast memory"),
    (raw::FEATURE_COALESCE, "coalesce", "coalesces small sends"),
    (raw::FEATURE_INTEGER_ONLY, "integer_only", "uses no floating point"),
    (raw::FEATURE_TAGGED, "tagged", "matches tags itself"),
    (raw::FEATURE_TAGGED_CANCEL_SEND, "tagged_cancel_send", "cancel a send"),
    (raw::FEATURE_TAGGED_PARTIAL, "tagged_partial", "deliver the start of a truncated message"),
    (raw::FEATURE_TAGGED_BOUNDED, "tagged_bounded", "bound the memory of unexpected messages"),
];
const OF_NATIVE_MATCHING: u64 =
    raw::FEATURE_TAGGED_CANCEL_SEND | raw::FEATURE_TAGGED_PARTIAL | raw::FEATURE_TAGGED_BOUNDED;

#[derive(Serialize)]
pub(super) struct Report {
    format: u32,
    pub(super) version: &'static str,
    pub(super) abi: String,
    pub(super) build: Options,
    pub(super) mpi: Mpi,
    pub(super) files: Vec<String>,
    pub(super) plugin_folders: Vec<String>,
    pub(super) warnings: Vec<String>,
    pub(super) transports: Vec<Transport>,
    pub(super) parameters: Vec<Parameter>,
}

#[derive(Serialize)]
pub(super) struct Transport {
    pub(super) name: String,
    /// None if it is built in.
    pub(super) file: Option<String>,
    pub(super) version: Option<String>,
    pub(super) abi: Option<String>,
    /// Why the configuration keeps jobs from it.
    pub(super) left_out: Option<String>,
    /// Why it does not load, or has no module.
    pub(super) unusable: Option<String>,
    /// Being unusable, it keeps jobs from starting.
    pub(super) stops_jobs: bool,
    pub(super) modules: Vec<Module>,
}

#[derive(Serialize)]
pub(super) struct Module {
    pub(super) name: String,
    pub(super) priority: i32,
    pub(super) latency_ns: u32,
    pub(super) bandwidth_mb_per_s: u64,
    pub(super) max_fragment: usize,
    pub(super) inline_size: usize,
    pub(super) eager_limit: usize,
    /// None without `get`, as is `max_transfer`.
    pub(super) zero_copy_min: Option<usize>,
    max_transfer: Option<usize>,
    features: Vec<&'static str>,
    #[serde(skip)]
    pub(super) features_in_words: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Parameter {
    pub(super) key: String,
    #[serde(rename = "type")]
    pub(super) kind: String,
    /// Sizes are in bytes and times in nanoseconds.
    value: serde_json::Value,
    /// The value as it is written in a file.
    pub(super) text: Option<String>,
    pub(super) origin: String,
    default: Option<String>,
    range: Option<[i64; 2]>,
    variable: String,
    pub(super) help: String,
}

impl Report {
    pub(super) fn gather(
        loaded: &Loaded,
        of_launcher: &[Setting],
        directory: Directory,
    ) -> anyhow::Result<Self> {
        let directory = Arc::new(directory);
        let transports =
            loaded.plugins.iter().map(|plugin| Transport::open(plugin, loaded, &directory));
        let unchecked = (loaded.unchecked.iter()).map(|(name, origin)| {
            format!("{origin}: the settings of {name:?} have no effect here")
        });
        Ok(Self {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION"),
            abi: format!("{}.{}", raw::ABI_MAJOR, raw::ABI_MINOR),
            build: Options::find(loaded),
            mpi: library_folder().map(|it| Mpi::find(&it)).unwrap_or_default(),
            files: loaded.files.iter().map(shown).collect(),
            plugin_folders: loaded.folders.iter().map(shown).collect(),
            warnings: loaded
                .warnings
                .iter()
                .cloned()
                .chain(unchecked)
                .chain(crate::cards::advice(loaded))
                .collect(),
            transports: transports.collect::<anyhow::Result<_>>()?,
            parameters: loaded.all_parameters().chain(of_launcher).map(Parameter::new).collect(),
        })
    }
}

fn shown(path: impl AsRef<Path>) -> String {
    path.as_ref().display().to_string()
}

impl Transport {
    fn open(plugin: &Plugin, loaded: &Loaded, directory: &Arc<Directory>) -> anyhow::Result<Self> {
        let mut transport = Self {
            name: plugin.name.clone(),
            file: plugin.file.as_ref().map(shown),
            version: None,
            abi: None,
            left_out: match &plugin.selection {
                Selection::LeftOut(why) => Some(why.clone()),
                Selection::Named(_) | Selection::Default => None,
            },
            unusable: None,
            stops_jobs: plugin.fatal_fault().is_some(),
            modules: Vec::new(),
        };
        match &plugin.component {
            Some(Ok(component)) => {
                let raw::Preamble { abi_major, abi_minor, .. } = component.descriptor.preamble;
                transport.version = Some(component.version.clone());
                transport.abi = Some(format!("{abi_major}.{abi_minor}"));
                match tools::open_component(&plugin.name, component, &loaded.settings, directory)? {
                    Ok(modules) => transport.modules = modules.iter().map(Module::new).collect(),
                    Err(why) => {
                        transport.unusable = Some(why);
                        transport.stops_jobs = matches!(plugin.selection, Selection::Named(_));
                    }
                }
            }
            Some(Err(fault)) => transport.unusable = Some(fault.to_string()),
            None => {}
        }
        Ok(transport)
    }
}

impl Module {
    fn new(module: &tools::Module) -> Self {
        let it = module.capabilities;
        let has = |flag| it.features & flag != 0;
        let in_words = |&(flag, _, words): &(u64, &str, &str)| {
            if flag & OF_NATIVE_MATCHING == 0 {
                return has(flag).then(|| words.to_owned());
            }
            let can = if has(flag) { "can" } else { "cannot" };
            has(raw::FEATURE_TAGGED).then(|| format!("when it matches, {can} {words}"))
        };
        Self {
            name: module.name.clone(),
            priority: it.priority,
            latency_ns: it.latency_ns,
            bandwidth_mb_per_s: it.bandwidth_mbps,
            max_fragment: it.max_fragment,
            inline_size: it.inline_size,
            eager_limit: it.eager_limit,
            zero_copy_min: has(raw::FEATURE_GET).then_some(it.zero_copy_min),
            max_transfer: has(raw::FEATURE_GET).then_some(it.max_transfer),
            features: FEATURES.iter().filter(|it| has(it.0)).map(|it| it.1).collect(),
            features_in_words: FEATURES.iter().filter_map(in_words).collect(),
        }
    }
}

impl Parameter {
    fn new(setting: &Setting) -> Self {
        let param = &setting.param;
        let is_number = matches!(param.kind, Kind::Integer | Kind::Size | Kind::Duration);
        Self {
            key: param.key.clone(),
            kind: param.kind.to_string(),
            value: match &setting.value {
                Some(Value::Bool(flag)) => (*flag).into(),
                Some(Value::Text(text)) => text.as_str().into(),
                Some(Value::List(items)) => items.as_slice().into(),
                _ => setting.number().into(),
            },
            text: setting.value.as_ref().map(Value::to_string),
            origin: setting.origin.to_string(),
            default: param.default.clone(),
            range: is_number.then_some([*param.range.start(), *param.range.end()]),
            variable: param.variable(),
            help: param.help.clone(),
        }
    }
}
