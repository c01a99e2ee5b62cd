//! Generates the entry points and constants of one ABI. Both libraries are built from the same source by this script.

use std::{env, fs, io, path::PathBuf};

use weft_mpi_table::{Abi, rust};

fn main() -> io::Result<()> {
    let abi = if env!("CARGO_PKG_NAME") == "weft-mpi-abi" { Abi::Standard } else { Abi::Mpich };
    println!("cargo::rerun-if-changed=Cargo.toml");
    println!("cargo::rustc-check-cfg=cfg(standard_abi)");
    if abi == Abi::Standard {
        println!("cargo::rustc-cfg=standard_abi");
    }
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{}", abi.soname());
    // Exit handlers and the progress thread outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");

    let wide =
        if abi == Abi::Standard { "../src/operation/wide.c" } else { "src/operation/wide.c" };
    println!("cargo::rerun-if-changed={wide}");
    cc::Build::new().file(wide).compile("wide");

    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("constants.rs"), rust::constants(abi))?;
    fs::write(out.join("entry_points.rs"), rust::entry_points(abi))
}
