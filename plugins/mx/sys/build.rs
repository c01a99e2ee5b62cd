//! Finds UCX with pkg-config, and generates the bindings from its own headers.

use std::{env, error::Error, path::PathBuf};

const HEADERS: &str = "
#include <ucp/api/ucp.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>
";

fn main() -> Result<(), Box<dyn Error>> {
    let ucx = pkg_config::Config::new().atleast_version("1.12").probe("ucx").map_err(|error| {
        eprintln!("{error}");
        "UCX was not found: install libucx-dev, or put its ucx.pc on PKG_CONFIG_PATH"
    })?;
    bindgen::Builder::default()
        .header_contents("weft_ucx.h", HEADERS)
        .clang_args(ucx.include_paths.iter().map(|path| format!("-I{}", path.display())))
        .allowlist_function(
            "ucp_.*|ucs_status_string|ucs_log_push_handler|ucs_debug_disable_signal",
        )
        .allowlist_type("ucp_.*")
        .allowlist_var("UCP_.*")
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new().rerun_on_header_files(false)))
        .generate()?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("bindings.rs"))?;
    Ok(())
}
