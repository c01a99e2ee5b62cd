//! The files that tests run: what cargo built, and C programs.

use crate::run_command;
use std::{
    env,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::Command,
};

/// The top of the source tree.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is in a workspace")
}

/// `target/<profile>`.
pub(crate) fn build_dir() -> PathBuf {
    let test_binary = env::current_exe().expect("the test binary has a path");
    test_binary.ancestors().nth(2).expect("the test binary is in target/<profile>/deps").into()
}

/// A file that `cargo build` left in `target/<profile>`.
pub fn artifact(name: &str) -> PathBuf {
    let path = build_dir().join(name);
    assert!(path.exists(), "{} is missing: run `cargo build` first", path.display());
    path
}

/// A directory that is removed when the value is dropped.
pub fn scratch_dir() -> tempfile::TempDir {
    tempfile::tempdir().expect("a temporary directory can be made")
}

/// The `weft` command, out of reach of the user's own configuration.
pub fn weft_command() -> Command {
    weft_command_within(&[])
}

/// As [`weft_command`], started through another program if `wrapper` names one.
pub(crate) fn weft_command_within(wrapper: &[OsString]) -> Command {
    let mut words = wrapper.iter().cloned().chain([artifact("weft").into()]);
    let mut command = Command::new(words.next().expect("there is at least `weft`"));
    command.args(words);
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"WEFT_") && name != "WEFT_LOG" {
            command.env_remove(name);
        }
    }
    command.env("XDG_CONFIG_HOME", build_dir().join("no-configuration"));
    command
}

/// Compiles `source`, which is absolute or relative to the repository, into `output`.
/// `flags` come last, so they may name libraries.
pub fn compile_c(
    source: impl AsRef<Path>,
    output: impl AsRef<Path>,
    flags: impl IntoIterator<Item = impl AsRef<OsStr>>,
) {
    let mut compiler = Command::new(env::var_os("CC").unwrap_or_else(|| "cc".into()));
    compiler.args(["-O1", "-Wall", "-Werror"]).arg(repository().join(source));
    run_command(compiler.arg("-o").arg(output.as_ref()).args(flags)).assert_success();
}
