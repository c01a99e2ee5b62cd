//! Compiles the modules with `FC` or gfortran. Without a compiler they are left out.

use std::{env, fs, io, path::PathBuf, process::Command};

use weft_mpi_table::fortran;

const LIBRARY: &str = "libweft_mpi_modules.so";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-env-changed=FC");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let folder =
        out.ancestors().nth(3).expect("OUT_DIR is PROFILE/build/CRATE/out").join("fortran");
    let is_native = env::var_os("HOST") == env::var_os("TARGET");
    let Some(compiler) = env::var("FC").ok().or(is_native.then(|| "gfortran".into())) else {
        return Ok(());
    };
    let said = Command::new(&compiler).arg("--version").output().map(|output| output.stdout);
    let said = String::from_utf8_lossy(said.as_deref().unwrap_or_default()).into_owned();
    // The library reads descriptors in gfortran's layout.
    let Some(version) = said.lines().next().filter(|line| line.starts_with("GNU Fortran")) else {
        println!(
            "cargo::warning=the Fortran modules are left out: {compiler} is missing, or is not gfortran"
        );
        // Cargo takes a missing file for a changed one, so the next build looks again.
        println!("cargo::rerun-if-changed={}", out.join("missing").display());
        return Ok(());
    };

    fs::create_dir_all(&folder)?;
    let source = out.join("modules.f90");
    fs::write(&source, fortran::modules())?;
    let mut command = Command::new(&compiler);
    command.current_dir(&folder).args(["-O2", "-fPIC", "-shared", "-Wl,--as-needed"]).arg(source);
    if !command.args([&format!("-Wl,-soname,{LIBRARY}"), "-o", LIBRARY]).status()?.success() {
        return Err(io::Error::other(format!("{command:?} failed")));
    }
    fs::write(folder.join("modules-compiler.txt"), format!("{version}\n{compiler}\n"))
}
