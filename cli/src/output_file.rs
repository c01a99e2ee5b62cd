//! Files that a command writes at its end.

use anyhow::{Context, Result};
use std::{fs, path::Path};

/// Finds out before a long job whether `path` can be written, and leaves it as it was.
pub(crate) fn check_writable(path: &Path) -> Result<()> {
    let existed = path.symlink_metadata().is_ok();
    let opened = fs::File::options().append(true).create(true).open(path);
    let checked = opened.and_then(|_| if existed { Ok(()) } else { fs::remove_file(path) });
    checked.with_context(|| format!("cannot write {}", path.display()))
}
