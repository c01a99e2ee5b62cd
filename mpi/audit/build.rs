//! Builds the module, with the list of Weft's libraries, and puts it where Cargo puts those.

use std::{env, fs, io, path::PathBuf};

use weft_mpi_table::{Abi, Library};

const MODULE: &str = "libweft_mpi_audit.so";
const SUPPRESSIONS: &str = "weft_audit.supp";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=audit.c");
    println!("cargo::rerun-if-changed={SUPPRESSIONS}");
    let rows = Library::all().flat_map(|(abi, Library { file, names })| {
        names.iter().map(move |name| format!("{{{name:?}, {file:?}, {:?}}},\n", abi.soname()))
    });
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("libraries.h"), rows.collect::<String>())?;

    let mut compiler = cc::Build::new().get_compiler().to_command();
    compiler.args(["-shared", "-ffreestanding", "-fno-stack-protector", "-nostartfiles"]);
    compiler.args(["-Wl,--as-needed", "audit.c", "-I"]).arg(&out);
    compiler.arg(format!("-DMODULE={MODULE:?}"));
    compiler.arg(format!("-DABIS={:?}", Abi::ALL.map(Abi::soname).join(", ")));
    if !compiler.arg("-o").arg(out.join(MODULE)).status()?.success() {
        return Err(io::Error::other(format!("{compiler:?} failed")));
    }
    let profile = out.ancestors().nth(3).expect("OUT_DIR is PROFILE/build/CRATE/out");
    fs::copy(SUPPRESSIONS, profile.join(SUPPRESSIONS))?;
    fs::rename(out.join(MODULE), profile.join(MODULE))
}
