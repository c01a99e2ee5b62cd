//! `weft plugin new`: writes a working transport, with its own copy of the contract.

use anyhow::{Context, ensure};
use std::{fs, path::PathBuf, process::ExitCode};
use weft_abi::raw::{ABI_MAJOR, ABI_MINOR};

const LONGEST_NAME: usize = 64;

/// Each file's path in the new folder, and its text.
type Files = &'static [(&'static str, &'static str)];

const C_FILES: Files = &[
    ("Makefile", include_str!("../../templates/c/Makefile")),
    ("plugin.c", include_str!("../../templates/c/plugin.c")),
    ("include/weft_plugin.h", include_str!("../../../abi/include/weft_plugin.h")),
];

const RUST_FILES: Files = &[
    ("Cargo.toml", include_str!("../../templates/rust/manifest.toml")),
    ("src/lib.rs", include_str!("../../templates/rust/lib.rs")),
    ("weft-abi/Cargo.toml", include_str!("../../templates/rust/abi-manifest.toml")),
    ("weft-abi/LICENSE", include_str!("../../../LICENSE")),
];

macro_rules! abi_sources {
    ($($path:literal)*) => {
        &[$((concat!("weft-abi/src/", $path), include_str!(concat!("../../../abi/src/", $path)))),*]
    };
}

const ABI_SOURCES: Files = abi_sources!(
    "lib.rs"
    "plugin/export.rs" "plugin/host.rs" "plugin/mod.rs" "plugin/module.rs" "plugin/peer_table.rs"
    "plugin/upcalls.rs"
    "raw/descriptor.rs" "raw/host.rs" "raw/mod.rs" "raw/module.rs" "raw/optional.rs"
    "raw/upcalls.rs"
);

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Rust,
    C,
}

#[derive(clap::Args)]
pub(super) struct Args {
    /// The transport's name: lower-case letters, digits and underscores
    name: String,
    /// The language to write it in
    #[arg(long, value_enum, ignore_case = true, default_value = "rust")]
    lang: Language,
    /// The folder to make [default: ./NAME]
    #[arg(long, value_name = "FOLDER")]
    path: Option<PathBuf>,
}

pub(super) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let Args { name, lang, path } = args;
    ensure!(
        name.len() <= LONGEST_NAME
            && name.starts_with(|first: char| first.is_ascii_lowercase())
            && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')),
        "{name:?} cannot name a transport: use up to {LONGEST_NAME} lower-case letters, digits \
         and underscores, starting with a letter"
    );
    let folder = path.unwrap_or_else(|| PathBuf::from(&name));
    let is_taken =
        folder.read_dir().map_or(folder.exists(), |mut entries| entries.next().is_some());
    ensure!(!is_taken, "{} exists and is not an empty folder", folder.display());

    let (files, build, built_in) = match lang {
        Language::Rust => {
            ([RUST_FILES, ABI_SOURCES].concat(), "cargo build --release", "target/release/")
        }
        Language::C => (C_FILES.to_vec(), "make", ""),
    };
    for (path, text) in files {
        let path = folder.join(path);
        let text =
            text.replace("@NAME@", &name).replace("@ABI@", &format!("{ABI_MAJOR}.{ABI_MINOR}"));
        fs::create_dir_all(path.parent().unwrap_or(&folder))
            .and_then(|()| fs::write(&path, text))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let plugin = format!("{built_in}libweft_plugin_{name}.so");
    println!("Made the transport {name:?} in {}. There, run:", folder.display());
    println!("  {build}\n  weft plugin check {plugin}\n  weft bench --transports ./{plugin}");
    Ok(ExitCode::SUCCESS)
}
