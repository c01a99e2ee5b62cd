//! Makes a rank load Weft's MPI library in place of the one that it was built with.
//!
//! `LD_LIBRARY_PATH` is sure to win for a program that links MPI itself and has no `DT_RPATH`. What
//! any other will load cannot be known beforehand, so it gets the audit module (`mpi/audit`), which
//! answers each request as the loader makes it.

use anyhow::{Result, ensure};
use object::{
    Endianness, ReadCache, StringTable,
    elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_STRSZ, DT_STRTAB, FileHeader64, PT_LOAD},
    read::elf::{Dyn, FileHeader, ProgramHeader},
};
use serde::{Deserialize, Serialize};
use std::{
    env,
    ffi::{OsStr, OsString},
    fs::File,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::{Path, PathBuf},
};
use weft_mpi_table::{Abi, Library};

/// How a rank comes to load Weft's MPI library where the search path is not enough.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub(crate) enum Preload {
    /// Whichever library it asks for
    #[default]
    Auto,
    /// MPICH's ABI (libmpi.so.12)
    Mpich,
    /// The MPI 5.0 standard ABI (libmpi_abi.so.1)
    Abi,
    /// Open MPI's ABI (libmpi.so.40)
    Openmpi,
    /// Set the search path only, and let a rank run on another MPI
    None,
}

const AUDIT_MODULE: &str = "libweft_mpi_audit.so";
/// Hides from Valgrind a fault of glibc's that any audit module brings out.
const SUPPRESSIONS: &str = "weft_audit.supp";
/// With an audit module, the loader sizes static thread-local storage before it has seen the
/// program's libraries. Some, such as jemalloc, need more than it then leaves.
const SPARE_STATIC_TLS: &str = "glibc.rtld.optional_static_tls=8192";
/// An Open MPI that no loader sees, such as a static one, would run as jobs of one rank. Asked for
/// this component, it fails and prints the name.
const STOP_OPEN_MPI: (&str, &str) = ("OMPI_MCA_pml", "weft_run_cannot_start_Open_MPI_itself");

/// The variables that make `program` load Weft's library, on top of those `given` to its ranks.
pub(crate) fn environment(
    preload: Preload,
    program: &Path,
    given: &[(OsString, OsString)],
) -> Result<Vec<(OsString, OsString)>> {
    let earlier = |name: &str| {
        let given = given.iter().rfind(|pair| pair.0 == name).map(|pair| pair.1.clone());
        given.or_else(|| env::var_os(name)).filter(|value| !value.is_empty())
    };
    let list = |name: &str, items: Vec<OsString>| (name.into(), items.join(OsStr::new(":")));
    let prepend =
        |name: &str, item: OsString| list(name, [item].into_iter().chain(earlier(name)).collect());
    let (needed, has_rpath) = dependencies(program).unwrap_or_default();
    let linked: Vec<_> = needed.into_iter().filter(|name| Library::stands_for(name)).collect();
    let links_mpi = !linked.is_empty();
    let chosen = match preload {
        Preload::Mpich => Some(Abi::Mpich),
        Preload::Abi => Some(Abi::Standard),
        Preload::Openmpi => Some(Abi::OpenMpi),
        Preload::Auto | Preload::None => None,
    };

    let mut variables = Vec::new();
    if preload != Preload::None {
        variables.push((STOP_OPEN_MPI.0.into(), STOP_OPEN_MPI.1.into()));
    }
    let Some(folder) = library_folder() else {
        ensure!(
            chosen.is_none() && !(links_mpi && preload == Preload::Auto),
            "{} needs an MPI library, and this `weft` has none beside it or in ../lib/weft: \
             install with `make install` or from the package",
            program.display()
        );
        return Ok(variables);
    };
    // The loader would go on without such a file, and run the other MPI.
    let present = |file: &str| {
        let path = folder.join(file);
        ensure!(path.exists(), "{} is missing: build or install all of Weft", path.display());
        Ok(path.into_os_string())
    };
    add_names(&folder);
    variables.push(prepend("LD_LIBRARY_PATH", folder.clone().into()));
    let path_wins = links_mpi && !has_rpath && linked.iter().all(|name| folder.join(name).exists());
    let has_space = folder.as_os_str().as_bytes().contains(&b' ');
    if let Some(abi) = chosen {
        // LD_PRELOAD splits at spaces, but a bare name is found on the search path.
        let mut preloads = Vec::from_iter(earlier("LD_PRELOAD"));
        for file in abi.stand_ins() {
            preloads.push(present(file).map(|path| if has_space { file.into() } else { path })?);
        }
        variables.push(list("LD_PRELOAD", preloads));
    } else if preload == Preload::Auto && !path_wins {
        let module = present(AUDIT_MODULE)?;
        // A job inside a job has it already, and the loader takes only so many.
        let audits = earlier("LD_AUDIT").unwrap_or_default();
        if !env::split_paths(&audits).any(|path| path == module) {
            variables.push(prepend("LD_AUDIT", module));
            variables.push(prepend("GLIBC_TUNABLES", SPARE_STATIC_TLS.into()));
            // Valgrind splits its options at spaces.
            let mut options = OsString::new();
            if has_space {
                options.push("--run-libc-freeres=no");
            } else {
                options.extend(["--suppressions=".into(), present(SUPPRESSIONS)?]);
            }
            options.extend([" ".into(), earlier("VALGRIND_OPTS").unwrap_or_default()]);
            variables.push(("VALGRIND_OPTS".into(), options));
        }
    }
    Ok(variables)
}

/// Where the MPI libraries are: beside this program in a build, or in an installed tree's `lib/weft`.
pub(crate) fn library_folder() -> Option<PathBuf> {
    let executable = env::current_exe().ok()?;
    let beside = executable.parent()?;
    let installed = beside.parent().map(|prefix| prefix.join("lib/weft"));
    let has_mpi = |folder: &PathBuf| folder.join(Abi::Mpich.libraries()[0].file).exists();
    [beside.to_owned()].into_iter().chain(installed).find(has_mpi)
}

/// Gives the libraries their names, which an installed tree has and Cargo's output lacks.
fn add_names(folder: &Path) {
    for (_, library) in Library::all().filter(|(_, library)| folder.join(library.file).exists()) {
        library.names.iter().for_each(|name| _ = symlink(library.file, folder.join(name)));
    }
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
    use std::{fs, mem::offset_of};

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
