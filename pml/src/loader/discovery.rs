//! Finds transports, without loading any.

use crate::process::own_file;
use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};
use weft_abi::raw;
use weft_conf::{Kind, Param, Setting, fold};

const DEFAULT_PREFIX: &str = "libweft_plugin_";
const OPTIONAL_PREFIX: &str = "libweft_optional_";

pub(super) enum Source {
    File(PathBuf),
    Linked(&'static raw::Descriptor),
}

pub(super) struct Candidate {
    pub(super) source: Source,
    /// Used only when asked for by name.
    pub(super) optional: bool,
}

pub(super) type Candidates = BTreeMap<String, Candidate>;

pub(super) fn param() -> Param {
    Param::new("plugin_path", Kind::Paths, "Folders to search for plugins, before Weft's own.")
        .default("")
}

/// The folders to search, strongest first: those configured, then Weft's own.
pub(super) fn folders(
    plugin_path: &Setting,
    launcher: Option<&Path>,
    warnings: &mut Vec<String>,
) -> Vec<PathBuf> {
    let origin = &plugin_path.origin;
    let mut folders: Vec<_> = plugin_path.items().iter().map(|item| origin.locate(item)).collect();
    for folder in &folders {
        if let Err(error) = fs::read_dir(folder) {
            warnings.push(format!("{origin}: cannot search {}: {error}", folder.display()));
        }
    }
    for home in own_file().as_deref().into_iter().chain(launcher).filter_map(Path::parent) {
        let installed = home.parent().map(|prefix| prefix.join("lib/weft"));
        for folder in [home.to_owned()].into_iter().chain(installed) {
            if !folders.contains(&folder) && folder.is_dir() {
                folders.push(folder);
            }
        }
    }
    folders
}

/// One candidate per name: one that the program linked in, or else the first file, or else the
/// built-in one.
pub(super) fn candidates(
    folders: &[PathBuf],
    linked: &[(String, &'static raw::Descriptor)],
) -> Candidates {
    let link = |descriptor| Candidate { source: Source::Linked(descriptor), optional: false };
    let mut found: Candidates = linked.iter().map(|(name, it)| (fold(name), link(it))).collect();
    for folder in folders {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut plugins: Vec<_> = entries
            .filter_map(|entry| Some((classify(&entry.file_name())?, entry.path())))
            .collect();
        plugins.sort();
        for ((name, optional), path) in plugins {
            found.entry(name).or_insert(Candidate { source: Source::File(path), optional });
        }
    }
    for (name, descriptor) in BUILT_IN {
        found.entry((*name).to_owned()).or_insert(link(descriptor));
    }
    found
}

/// The transport's name and whether it is optional, if the file is named as a plugin is.
fn classify(file: &OsStr) -> Option<(String, bool)> {
    let stem = file.to_str()?.strip_suffix(".so")?;
    let optional = stem.strip_prefix(OPTIONAL_PREFIX);
    let name = optional.or(stem.strip_prefix(DEFAULT_PREFIX)).filter(|name| !name.is_empty())?;
    Some((fold(name), optional.is_some()))
}

/// The name of the transport in a file that the user pointed at, however the file is named.
pub(super) fn name_of(path: &Path) -> String {
    classify(path.file_name().unwrap_or_default()).map(|(name, _)| name).unwrap_or_else(|| {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        fold(stem.strip_prefix("lib").unwrap_or(&stem))
    })
}

static BUILT_IN: &[(&str, &raw::Descriptor)] = &[
    #[cfg(feature = "builtin")]
    ("shm", &weft_shm::DESCRIPTOR),
    #[cfg(feature = "builtin")]
    ("tcp", &weft_tcp::DESCRIPTOR),
];
