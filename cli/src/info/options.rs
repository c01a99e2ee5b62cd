//! How this copy of Weft was built.

use object::{
    Endianness, ReadCache,
    elf::FileHeader64,
    read::elf::{FileHeader, SectionHeader},
};
use serde::Serialize;
use std::{env, fs::File};
use weft_conf::OWN_TRANSPORTS;
use weft_pml::tools::Loaded;

#[derive(Serialize)]
pub(super) struct Options {
    /// A debug build checks more, and is several times slower.
    pub(super) profile: &'static str,
    pub(super) architecture: &'static str,
    pub(super) compilers: Vec<String>,
    /// Weft's own that are here.
    pub(super) transports: Vec<&'static str>,
    pub(super) transports_left_out: Vec<&'static str>,
}

impl Options {
    pub(super) fn find(loaded: &Loaded) -> Self {
        let is_here = |name: &&str| loaded.plugins.iter().any(|plugin| plugin.name == *name);
        let (transports, transports_left_out) =
            OWN_TRANSPORTS.iter().map(|transport| transport.0).partition(is_here);
        Self {
            profile: if cfg!(debug_assertions) { "debug" } else { "release" },
            architecture: env::consts::ARCH,
            compilers: compilers().unwrap_or_default(),
            transports,
            transports_left_out,
        }
    }
}

/// The notes that they have left in this executable, unless it was stripped of them.
fn compilers() -> Option<Vec<String>> {
    let file = ReadCache::new(File::open(env::current_exe().ok()?).ok()?);
    let elf = FileHeader64::<Endianness>::parse(&file).ok()?;
    let endian = elf.endian().ok()?;
    let (_, section) = elf.sections(endian, &file).ok()?.section_by_name(endian, b".comment")?;
    let notes = String::from_utf8_lossy(section.data(endian, &file).ok()?);
    let is_compiler = |note: &&str| !note.is_empty() && !note.starts_with("Linker");
    Some(notes.split('\0').filter(is_compiler).map(String::from).collect())
}
