//! Finds the profilers that a preload would leave behind Weft's library.
//!
//! The loader searches breadth first, so a stand-in brings Weft's library in after what the program
//! links, but ahead of what only those libraries link.

use object::{
    Endianness, ReadCache,
    elf::FileHeader64,
    read::elf::{FileHeader, SectionHeader},
};
use std::{
    ffi::OsString,
    fs::File,
    path::{Path, PathBuf},
    process::Command,
};

/// MPICH's own bindings call `PMPI_` functions too.
const BINDINGS: [&str; 4] = ["libmpifort.", "libmpicxx.", "libmpichfort.", "libmpichcxx."];

/// The profilers that come ahead of the library called one of `mpi`, in their order. There are none
/// to preload if all are among those that the program has `linked` itself.
pub(super) fn to_preload(
    program: &Path,
    linked: &[String],
    mpi: &[&str],
    search_path: Option<OsString>,
) -> Vec<PathBuf> {
    let mut ldd = Command::new("ldd");
    ldd.arg(program)
        .env_remove("LD_PRELOAD")
        .envs(search_path.map(|path| ("LD_LIBRARY_PATH", path)));
    let listing = ldd.output().map(|output| output.stdout).unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    // A line reads "NAME => PATH (ADDRESS)", or "PATH (ADDRESS)".
    let loaded = listing.lines().filter_map(|line| {
        let library = line.trim().rsplit_once(" (").map_or(line.trim(), |(library, _)| library);
        library.split_once(" => ").or(library.starts_with('/').then_some((library, library)))
    });
    let loaded: Vec<_> = loaded.collect();
    let ahead = loaded.iter().position(|(name, _)| mpi.contains(name)).unwrap_or(0);
    let is_profiler = |(name, path): &&(&str, &str)| {
        !BINDINGS.iter().any(|binding| name.starts_with(binding)) && calls_pmpi(path) == Some(true)
    };
    let profilers: Vec<_> = loaded[..ahead].iter().filter(is_profiler).collect();
    if profilers.iter().all(|(name, _)| linked.iter().any(|linked| linked == name)) {
        return Vec::new();
    }
    profilers.into_iter().map(|(_, path)| path.into()).collect()
}

fn calls_pmpi(library: &str) -> Option<bool> {
    let file = &ReadCache::new(File::open(library).ok()?);
    let header = FileHeader64::<Endianness>::parse(file).ok()?;
    let endian = header.endian().ok()?;
    let (_, names) = header.sections(endian, file).ok()?.section_by_name(endian, b".dynstr")?;
    Some(
        names
            .data(endian, file)
            .ok()?
            .split(|&byte| byte == 0)
            .any(|name| name.starts_with(b"PMPI_")),
    )
}
