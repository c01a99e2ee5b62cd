//! Gives a stand-in its soname, and its dependency on Weft's library.

use std::{env, io, path::PathBuf};

fn main() -> io::Result<()> {
    let (soname, library) = match env!("CARGO_PKG_NAME") {
        "weft-preload-mpi" => ("libmpi.so.12", "libweft_mpi.so"),
        "weft-preload-mpich" => ("libmpich.so.12", "libweft_mpi.so"),
        "weft-preload-ompi" => ("libmpi.so.40", "libweft_mpi_ompi.so"),
        _ => ("libmpi_abi.so.1", "libweft_mpi_abi.so"),
    };
    // The linker records a dependency by its soname, and the real library's is the stand-in's own.
    let namesake = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join(library);
    let mut compiler = cc::Build::new().get_compiler().to_command();
    compiler.args(["-shared", "-xc", "/dev/null", &format!("-Wl,-soname,{library}"), "-o"]);
    if !compiler.arg(&namesake).status()?.success() {
        return Err(io::Error::other(format!("{compiler:?} failed")));
    }

    println!("cargo::rerun-if-changed=Cargo.toml");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{soname}");
    println!("cargo::rustc-cdylib-link-arg=-Wl,--enable-new-dtags,-rpath,$ORIGIN,--no-as-needed");
    println!("cargo::rustc-cdylib-link-arg={}", namesake.display());
    Ok(())
}
