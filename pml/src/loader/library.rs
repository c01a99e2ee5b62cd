//! Loads a plugin's file, once it is known to be fit for loading.

use super::component::{self, Declared};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use object::{NativeEndian, ReadCache, elf::FileHeader64, read::elf::FileHeader};
use std::{
    error::Error,
    fs::{self, File},
    mem::ManuallyDrop,
    os::unix::fs::PermissionsExt,
    path::Path,
};
use weft_abi::raw;

/// Why a plugin did not load. The text begins with its file.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    /// This host lacks a library that the plugin needs.
    #[error("{0}")]
    MissingLibrary(String),
    /// The file is no plugin, does not fit this host's ABI, or cannot be trusted.
    #[error("{0}")]
    Refused(String),
}

/// Loads the plugin at the absolute `path`, for good.
pub(super) fn open(path: &Path, name: &str) -> Result<Declared, Fault> {
    let located = |why: String| format!("{}: {why}", path.display());
    let refuse = |why| Fault::Refused(located(why));
    let real = fs::canonicalize(path).map_err(|error| refuse(error.to_string()))?;
    check_writers(path, &real).and_then(|()| check_whole(&real)).map_err(refuse)?;

    // SAFETY: the file is one that the user or the site installed as a plugin, so its
    // initialisers are trusted as the program's own are.
    let library =
        unsafe { Library::open(Some(&real), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
            let why = error.source().map_or_else(|| error.to_string(), ToString::to_string);
            match why.strip_prefix(&format!("{}: ", real.display())) {
                Some(own) => refuse(format!("cannot load it: {own}")),
                // The dynamic linker's message begins with the object at fault.
                None => Fault::MissingLibrary(located(format!("it needs {why}"))),
            }
        })?;
    // Never unloaded: it may have started threads or installed handlers.
    let library = ManuallyDrop::new(library);
    // SAFETY: the ABI gives this symbol this type.
    let entry = unsafe { library.get::<raw::Entry>(raw::ENTRY_SYMBOL) }.map_err(|_| {
        refuse(format!("not a Weft plugin: it does not export {:?}", raw::ENTRY_SYMBOL))
    })?;
    // SAFETY: the entry gives null or a descriptor that lives as long as the library.
    unsafe { component::declare(entry(), name) }.map_err(refuse)
}

/// Whoever can change the file, or swap it or a folder above it, could run code in every job.
fn check_writers(path: &Path, real: &Path) -> Result<(), String> {
    const OTHERS_WRITE: u32 = 0o002;
    const STICKY: u32 = 0o1000;
    let paths = [real, path];
    for path in &paths[..if real == path { 1 } else { 2 }] {
        for (depth, part) in path.ancestors().enumerate() {
            let mode = fs::metadata(part).map_err(|error| error.to_string())?.permissions().mode();
            // In a sticky folder such as /tmp, others can add a plugin but not swap a subfolder.
            if mode & OTHERS_WRITE != 0 && (depth < 2 || mode & STICKY == 0) {
                let part = part.display();
                return Err(format!("refused, because every user can write to {part} (chmod o-w)"));
            }
        }
    }
    Ok(())
}

/// The dynamic linker would wait on a pipe, and die of SIGBUS on a half-copied library.
fn check_whole(path: &Path) -> Result<(), String> {
    let metadata = fs::metadata(path).map_err(|error| error.to_string())?;
    let no_library = || "not a Weft plugin: it is not a shared library".to_owned();
    if !metadata.is_file() {
        return Err(no_library());
    }
    let file =
        ReadCache::new(File::open(path).map_err(|error| format!("cannot read it: {error}"))?);
    let elf = FileHeader64::<NativeEndian>::parse(&file).map_err(|_| no_library())?;
    // Linkers put the section table last.
    let table_len = u64::from(elf.e_shnum(NativeEndian)) * u64::from(elf.e_shentsize(NativeEndian));
    let end = elf.e_shoff(NativeEndian).saturating_add(table_len);
    if end > metadata.len() {
        return Err(format!("it is cut short: {} of {end} bytes", metadata.len()));
    }
    Ok(())
}
