//! For build scripts: makes a library depend on another of Weft's, which Cargo may not have built yet.

use std::{env, io, path::PathBuf};

/// Gives the library its `soname`, and a dependency on the one called `needed`, which is beside it.
pub(crate) fn link(soname: &str, needed: &str) -> io::Result<()> {
    // The linker records a dependency by its soname, so an empty library will do.
    let namesake = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join(needed);
    let mut compiler = cc::Build::new().get_compiler().to_command();
    compiler.args(["-shared", "-xc", "/dev/null", &format!("-Wl,-soname,{needed}"), "-o"]);
    if !compiler.arg(&namesake).status()?.success() {
        return Err(io::Error::other(format!("{compiler:?} failed")));
    }

    println!("cargo::rerun-if-changed=Cargo.toml");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{soname}");
    println!("cargo::rustc-cdylib-link-arg=-Wl,--enable-new-dtags,-rpath,$ORIGIN,--no-as-needed");
    println!("cargo::rustc-cdylib-link-arg={}", namesake.display());
    Ok(())
}
