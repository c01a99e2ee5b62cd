//! `weft plugin new`: writes a working transport, with its own copy of the contract and the SDK.

use anyhow::{Context, ensure};
use include_dir::{Dir, include_dir};
use std::{fs, path::PathBuf, process::ExitCode};
use weft_abi::raw::{ABI_MAJOR, ABI_MINOR};

const LONGEST_NAME: usize = 64;

/// Each file's path in the new folder, and its text.
type Files = &'static [(&'static str, &'static str)];

const C_FILES: Files = &[
    ("Makefile", include_str!("../../templates/c/Makefile")),
    ("README.md", include_str!("../../templates/c/README.md")),
    ("plugin.c", include_str!("../../templates/c/plugin.c")),
    ("include/weft_plugin.h", include_str!("../../../abi/include/weft_plugin.h")),
];

const RUST_FILES: Files = &[
    ("Cargo.toml", include_str!("../../templates/rust/manifest.toml")),
    ("src/lib.rs", include_str!("../../templates/rust/lib.rs")),
    ("README.md", include_str!("../../templates/rust/README.md")),
    ("weft/LICENSE", include_str!("../../../LICENSE")),
    ("weft/abi/Cargo.toml", include_str!("../../../abi/Cargo.toml")),
    ("weft/plugins/sdk/Cargo.toml", include_str!("../../../plugins/sdk/Cargo.toml")),
    ("weft/valgrind/Cargo.toml", include_str!("../../../valgrind/Cargo.toml")),
    ("weft/valgrind/src/lib.rs", include_str!("../../../valgrind/src/lib.rs")),
];

const RUST_SOURCES: [(&str, Dir<'_>); 2] = [
    ("weft/abi/src", include_dir!("$CARGO_MANIFEST_DIR/../abi/src")),
    ("weft/plugins/sdk/src", include_dir!("$CARGO_MANIFEST_DIR/../plugins/sdk/src")),
];

/// Weft's own manifest, from which the three crates take their versions, with just those as members.
fn sdk_workspace() -> anyhow::Result<String> {
    let mut manifest: toml::Table = include_str!("../../../Cargo.toml").parse()?;
    manifest.remove("profile");
    let workspace = manifest.get_mut("workspace").and_then(toml::Value::as_table_mut);
    let workspace = workspace.context("Weft's manifest is a workspace's")?;
    workspace.remove("default-members");
    workspace.insert("members".into(), vec!["abi", "plugins/sdk", "valgrind"].into());
    Ok(manifest.to_string())
}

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
        Language::Rust => (RUST_FILES, "cargo build --release", "target/release/"),
        Language::C => (C_FILES, "make", ""),
    };
    for &(path, text) in files {
        let path = folder.join(path);
        let text =
            text.replace("@NAME@", &name).replace("@ABI@", &format!("{ABI_MAJOR}.{ABI_MINOR}"));
        fs::create_dir_all(path.parent().unwrap_or(&folder))
            .and_then(|()| fs::write(&path, text))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    if let Language::Rust = lang {
        let copy = |(path, sources): &(&str, Dir<'_>)| {
            fs::create_dir_all(folder.join(path)).and_then(|()| sources.extract(folder.join(path)))
        };
        fs::write(folder.join("weft/Cargo.toml"), sdk_workspace()?)
            .and_then(|()| RUST_SOURCES.iter().try_for_each(copy))
            .with_context(|| format!("cannot write {}", folder.join("weft").display()))?;
    }
    let plugin = format!("{built_in}libweft_plugin_{name}.so");
    println!("Made the transport {name:?} in {}. There, run:", folder.display());
    println!("  {build}\n  weft plugin check {plugin}\n  weft bench --transports ./{plugin}");
    Ok(ExitCode::SUCCESS)
}
