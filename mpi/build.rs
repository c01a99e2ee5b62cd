//! Generates the entry points and constants of one ABI. All three libraries are built from the same source by this script.

use std::{env, fs, io, path::PathBuf};

use weft_mpi_table::{Abi, rust};

fn main() -> io::Result<()> {
    let file = format!("lib{}.so", env!("CARGO_PKG_NAME").replace('-', "_"));
    let abi = Abi::ALL.into_iter().find(|abi| abi.libraries()[0].file == file).expect("an ABI's");
    println!("cargo::rerun-if-changed=Cargo.toml");
    println!(r#"cargo::rustc-check-cfg=cfg(abi, values("mpich", "standard", "ompi"))"#);
    println!("cargo::rustc-cfg=abi={:?}", abi.name());
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{}", abi.soname());
    // Exit handlers and the progress thread outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");

    let wide = if abi == Abi::Mpich { "src/operation/wide.c" } else { "../src/operation/wide.c" };
    println!("cargo::rerun-if-changed={wide}");
    cc::Build::new().file(wide).compile("wide");

    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("constants.rs"), rust::constants(abi))?;
    fs::write(out.join("entry_points.rs"), rust::entry_points(abi))
}
