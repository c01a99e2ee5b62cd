//! Files that a command writes at its end.

use anyhow::{Context, Result};
use std::path::Path;
use weft_pml::tools;

/// Finds out before a long job whether `path` can be written, and leaves it as it was.
pub(crate) fn check_writable(path: &Path) -> Result<()> {
    tools::check_writable(path).with_context(|| format!("cannot write {}", path.display()))
}
