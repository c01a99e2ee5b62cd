//! Finds libfabric with pkg-config, and generates the bindings from its own headers.

use bindgen::callbacks::{IntKind, ParseCallbacks};
use std::{env, error::Error, path::PathBuf};

const HEADERS: &str = "
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
// libfabric 2 has moved this field into a union.
enum { FI_DATA_PROGRESS_OFFSET = offsetof(struct fi_domain_attr, data_progress) };
";

/// Gives each family of constants the type of the fields that take it.
#[derive(Debug)]
struct Widths;

impl ParseCallbacks for Widths {
    fn int_macro(&self, name: &str, value: i64) -> Option<IntKind> {
        // libfabric 2 has flags of 64 bits among the registration modes.
        let is_mode = name.starts_with("FI_MR_") && i32::try_from(value).is_ok();
        let is_int = is_mode || name == "FI_EAGAIN" || name == "FI_ECANCELED";
        Some(if is_int { IntKind::I32 } else { IntKind::U64 })
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut search = pkg_config::Config::new();
    let found = search.atleast_version("1.17").cargo_metadata(false).probe("libfabric").map_err(|error| {
        eprintln!("{error}");
        "libfabric was not found: install libfabric-dev, or put its libfabric.pc on PKG_CONFIG_PATH"
    })?;
    bindgen::Builder::default()
        .header_contents("weft_ofi.h", HEADERS)
        .clang_args(found.include_paths.iter().map(|path| format!("-I{}", path.display())))
        .allowlist_type("fid?_.*")
        .allowlist_var("FI_.*")
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .parse_callbacks(Box::new(Widths))
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new().rerun_on_header_files(false)))
        .generate()?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("bindings.rs"))?;
    Ok(())
}
