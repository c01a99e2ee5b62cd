//! Makes an MPI binary load Weft's library in place of the one that it was built with.
//!
//! `LD_LIBRARY_PATH` is enough for most. It loses to a `DT_RPATH`, and to a program that opens a
//! library by its path, so those get a preload. Preloading always would have to guess the ABI.
//!
//! What is preloaded is a stand-in (`mpi/preload`), since the library itself would come ahead of
//! a profiler that the program links.

use super::{Job, profilers, spawn::find_program};
use anyhow::{Result, bail, ensure};
use object::{
    Endianness, ReadCache, StringTable,
    elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_STRSZ, DT_STRTAB, FileHeader64, PT_LOAD},
    read::elf::{Dyn, FileHeader, ProgramHeader},
};
use std::{
    env,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::Read,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::{Path, PathBuf},
};

/// Which of Weft's MPI libraries is loaded in place of the program's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Preload {
    /// Decide from the program's file
    #[default]
    Auto,
    /// MPICH's ABI (libmpi.so.12)
    Mpich,
    /// The MPI 5.0 standard ABI (libmpi_abi.so.1)
    Abi,
    /// Neither
    None,
}

struct Library {
    file: &'static str,
    /// What binaries ask for.
    names: &'static [&'static str],
    /// One for each name.
    stand_ins: &'static [&'static str],
}

const MPICH: Library = Library {
    file: "libweft_mpi.so",
    names: &["libmpi.so.12", "libmpich.so.12"],
    stand_ins: &["libweft_preload_mpi.so", "libweft_preload_mpich.so"],
};
const STANDARD: Library = Library {
    file: "libweft_mpi_abi.so",
    names: &["libmpi_abi.so.1"],
    stand_ins: &["libweft_preload_mpi_abi.so"],
};
const OPEN_MPI: &str = "libmpi.so.40";

/// How many words of a command line or a script may name the real program behind a wrapper.
const WORDS_EXAMINED: usize = 256;
const SCRIPT_EXAMINED: u64 = 16 << 10;

pub(super) fn environment(job: &Job, program: &Path) -> Result<Vec<(OsString, OsString)>> {
    let earlier = |name: &str| {
        let given = job.env.iter().rfind(|pair| pair.0 == name).map(|pair| pair.1.clone());
        given.or_else(|| env::var_os(name)).filter(|value| !value.is_empty())
    };
    let (wanted, must_preload) = match job.preload {
        Preload::Auto => judge(program, &job.args, &earlier("LD_PRELOAD").unwrap_or_default())?,
        Preload::Mpich => (Some(&MPICH), true),
        Preload::Abi => (Some(&STANDARD), true),
        Preload::None => (None, false),
    };
    let Some(folder) = folder() else {
        ensure!(
            wanted.is_none(),
            "{} needs an MPI library, and this `weft` has none beside it or in ../lib/weft: \
             install with `make install` or from the package",
            job.program.display()
        );
        return Ok(Vec::new());
    };
    let linked = [MPICH, STANDARD].map(|library| link(&folder, &library)) == [true; 2];
    let list = |name: &str, items: Vec<OsString>| (name.into(), items.join(OsStr::new(":")));
    let search_path = [folder.clone().into()].into_iter().chain(earlier("LD_LIBRARY_PATH"));
    let mut variables = vec![list("LD_LIBRARY_PATH", search_path.collect())];
    if must_preload || (wanted.is_some() && !linked) {
        // LD_PRELOAD splits at spaces, but a bare name is found on the search path.
        let has_space = folder.as_os_str().as_bytes().contains(&b' ');
        let mut preloads = Vec::from_iter(earlier("LD_PRELOAD"));
        for profiler in hidden_profilers(program, &job.args, earlier("LD_LIBRARY_PATH")) {
            ensure!(
                !profiler.as_os_str().as_bytes().iter().any(|byte| b": ".contains(byte)),
                "the profiler {} must be preloaded, but its path has a space or a colon: \
                 link the program itself with it",
                profiler.display()
            );
            preloads.push(profiler.into());
        }
        for file in wanted.unwrap_or(&MPICH).stand_ins {
            let path = folder.join(file);
            // The loader would go on without it, and run the other MPI.
            ensure!(path.exists(), "{} is missing: build or install all of Weft", path.display());
            preloads.push(if has_space { file.into() } else { path.into() });
        }
        variables.push(list("LD_PRELOAD", preloads));
    }
    Ok(variables)
}

fn folder() -> Option<PathBuf> {
    let executable = env::current_exe().ok()?;
    let beside = executable.parent()?;
    let installed = beside.parent().map(|prefix| prefix.join("lib/weft"));
    [beside.to_owned()].into_iter().chain(installed).find(|folder| folder.join(MPICH.file).exists())
}

/// Gives `library` its names, which an installed tree has and Cargo's output lacks.
fn link(folder: &Path, library: &Library) -> bool {
    let is_there = |name: &Path| {
        let _ = symlink(library.file, name);
        name.is_symlink() || name.exists()
    };
    !folder.join(library.file).exists()
        || library.names.iter().all(|name| is_there(&folder.join(name)))
}

/// The library that the job is seen to need, and whether only a preload is sure to win.
fn judge(
    program: &Path,
    args: &[OsString],
    preloaded: &OsStr,
) -> Result<(Option<&'static Library>, bool)> {
    let mut loads_unseen = false;
    for path in candidates(program, args) {
        let Some((needed, has_rpath)) = dependencies(&path) else { continue };
        if let Some(library) = library_among(&needed) {
            return Ok((Some(library), has_rpath));
        }
        if path == program && needed.iter().any(|name| name == OPEN_MPI) {
            bail!(
                "{} was built for Open MPI ({OPEN_MPI}), whose ABI Weft does not have: \
                 build it with Weft's or MPICH's mpicc",
                path.display()
            );
        }
        let name = path.file_name().unwrap_or_default().as_bytes();
        loads_unseen |= has_rpath || name.starts_with(b"python") || name.starts_with(b"julia");
    }
    // A profiler that the user preloads may be all that links an MPI library.
    let preloaded = preloaded.as_bytes().split(|byte| b": ".contains(byte));
    let linked = preloaded
        .filter_map(|path| dependencies(Path::new(OsStr::from_bytes(path))))
        .find_map(|(needed, has_rpath)| Some((library_among(&needed)?, has_rpath)));
    Ok(match linked {
        Some((library, has_rpath)) => (Some(library), has_rpath || loads_unseen),
        None => (None, loads_unseen),
    })
}

/// The profilers that only a library of the program's links.
fn hidden_profilers(
    program: &Path,
    args: &[OsString],
    search_path: Option<OsString>,
) -> Vec<PathBuf> {
    let names = [MPICH.names, STANDARD.names].concat();
    let with_rpath = candidates(program, args).find_map(|path| {
        dependencies(&path).filter(|&(_, has_rpath)| has_rpath).map(|(needed, _)| (path, needed))
    });
    with_rpath.map_or_else(Vec::new, |(path, needed)| {
        profilers::to_preload(&path, &needed, &names, search_path)
    })
}

fn library_among(needed: &[String]) -> Option<&'static Library> {
    let is_needed = |name: &&str| needed.iter().any(|needed| needed == name);
    [&STANDARD, &MPICH].into_iter().find(|library| library.names.iter().any(is_needed))
}

/// The program, then the programs that its arguments name, then those that their scripts name.
fn candidates(program: &Path, args: &[OsString]) -> impl Iterator<Item = PathBuf> {
    let programs_in = |text: &[u8]| -> Vec<PathBuf> {
        text.split(|byte| b" \t\r\n;&|()\"'!".contains(byte))
            .filter(|word| !word.is_empty())
            .take(WORDS_EXAMINED)
            .filter_map(|word| find_program(OsStr::from_bytes(word)).ok())
            .collect()
    };
    let line = args.join(OsStr::new(" "));
    let scripts = [program.to_owned()].into_iter().chain(args.first().map(PathBuf::from));
    let texts = [line.into_encoded_bytes()].into_iter().chain(scripts.filter_map(script));
    [program.to_owned()].into_iter().chain(texts.flat_map(move |text| programs_in(&text)))
}

fn script(path: PathBuf) -> Option<Vec<u8>> {
    fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
    let mut text = Vec::new();
    File::open(path).ok()?.take(SCRIPT_EXAMINED).read_to_end(&mut text).ok()?;
    text.starts_with(b"#!").then_some(text)
}

/// The libraries that a 64-bit ELF file needs, and whether it has a `DT_RPATH` in force.
///
/// Like the loader, this reads segments only: a file may have been stripped of its sections.
fn dependencies(path: &Path) -> Option<(Vec<String>, bool)> {
    let file = &ReadCache::new(File::open(path).ok()?);
    let header = FileHeader64::<Endianness>::parse(file).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, file).ok()?;
    let entries = segments.iter().find_map(|it| it.dynamic(endian, file).ok()?)?;
    let tagged = |tag| entries.iter().filter(move |entry| entry.tag(endian) == tag);
    let value = |tag| tagged(tag).next().map(|entry| entry.val(endian));
    let address = value(DT_STRTAB)?;
    let start = segments.iter().filter(|it| it.p_type(endian) == PT_LOAD).find_map(|it| {
        let (offset, len) = it.file_range(endian);
        offset.checked_add(address.checked_sub(it.p_vaddr(endian)).filter(|&at| at < len)?)
    })?;
    let strings = StringTable::lazy(file, start, start.checked_add(value(DT_STRSZ)?)?);
    let names = tagged(DT_NEEDED).filter_map(|entry| entry.string(endian, strings).ok());
    let has_rpath = value(DT_RPATH).is_some() && value(DT_RUNPATH).is_none();
    Some((names.map(|name| String::from_utf8_lossy(name).into_owned()).collect(), has_rpath))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::mem::offset_of;

    fn needed_by(bytes: &[u8]) -> Option<Vec<String>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        dependencies(file.path()).map(|(needed, _)| needed)
    }

    #[test]
    fn a_program_stripped_of_its_sections_still_shows_what_it_needs() {
        let mut program = fs::read("/bin/sh").unwrap();
        program[offset_of!(libc::Elf64_Ehdr, e_shoff)..][..8].fill(0);
        program[offset_of!(libc::Elf64_Ehdr, e_shnum)..size_of::<libc::Elf64_Ehdr>()].fill(0);
        assert!(needed_by(&program).unwrap().iter().any(|name| name == "libc.so.6"));
    }

    #[test]
    fn a_script_or_a_cut_program_shows_nothing() {
        let program = fs::read("/bin/sh").unwrap();
        for bytes in [b"#!/bin/sh\n", &program[..0], &program[..100], &program[..4096]] {
            assert_eq!(needed_by(bytes), None);
        }
    }
}
