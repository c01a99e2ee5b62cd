//! Generates the entry points over one ABI. Both Fortran libraries are built from the same source by this script.

#[path = "../depend.rs"]
mod depend;

use std::{env, fs, io, path::PathBuf};

use weft_mpi_table::{Abi, fortran};

fn main() -> io::Result<()> {
    let (abi, soname) = match env!("CARGO_PKG_NAME") {
        "weft-mpifh" => (Abi::OpenMpi, Abi::OpenMpi.libraries()[1].names[0]),
        _ => (Abi::Mpich, "libweft_mpifort.so"),
    };
    println!(r#"cargo::rustc-check-cfg=cfg(abi, values("mpich", "ompi"))"#);
    println!("cargo::rustc-cfg=abi={:?}", abi.name());
    depend::link(soname, abi.soname())?;
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("entry_points.rs"), fortran::entry_points(abi))
}
