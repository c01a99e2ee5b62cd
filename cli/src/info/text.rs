//! `weft info` for people.

use super::{
    mpi::Mpi,
    options::Options,
    report::{Module, Report, Transport},
};
use std::io::{Result, Write};
use weft_conf::{format_duration, format_size};

pub(super) fn write(out: &mut impl Write, report: &Report) -> Result<()> {
    let list = |items: &[String]| if items.is_empty() { "none".into() } else { items.join(", ") };
    writeln!(out, "Weft {}, plugin ABI {}", report.version, report.abi)?;
    writeln!(out, "Configuration files: {}", list(&report.files))?;
    writeln!(out, "Plugin folders: {}", list(&report.plugin_folders))?;
    for warning in &report.warnings {
        writeln!(out, "Note: {warning}")?;
    }

    write_build(out, &report.build)?;
    write_mpi(out, &report.mpi)?;

    writeln!(out, "\nTransports")?;
    report.transports.iter().try_for_each(|transport| write_transport(out, transport))?;

    writeln!(out, "\nParameters")?;
    for it in &report.parameters {
        match &it.text {
            Some(value) => writeln!(out, "  {} = {value}  ({}; {})", it.key, it.kind, it.origin)?,
            None => writeln!(out, "  {}  ({}; unset: the transport's own)", it.key, it.kind)?,
        }
        writeln!(out, "      {}", it.help)?;
    }
    Ok(())
}

fn write_build(out: &mut impl Write, build: &Options) -> Result<()> {
    writeln!(out, "\nBuild\n  {}, for {}", build.profile, build.architecture)?;
    build.compilers.iter().try_for_each(|compiler| writeln!(out, "  {compiler}"))?;
    writeln!(out, "  with {}", build.transports.join(", "))?;
    if !build.transports_left_out.is_empty() {
        writeln!(out, "  without {}", build.transports_left_out.join(", "))?;
    }
    Ok(())
}

fn write_mpi(out: &mut impl Write, mpi: &Mpi) -> Result<()> {
    writeln!(out, "\nMPI")?;
    if mpi.abis.is_empty() {
        return writeln!(out, "  no library is installed beside this command");
    }
    for abi in &mpi.abis {
        let level = abi.level.as_ref().map_or("unusable".into(), |level| format!("MPI {level}"));
        let names = abi.loaded_as.join(", ");
        writeln!(out, "  {level} in the {} ABI, as {names}  ({})", abi.name, abi.file)?;
        abi.unusable.iter().try_for_each(|why| writeln!(out, "    {why}"))?;
    }
    writeln!(out, "  bindings: {}", mpi.bindings.join(", "))?;
    mpi.fortran_compiler.iter().try_for_each(|it| writeln!(out, "  Fortran modules for {it}"))
}

fn write_transport(out: &mut impl Write, transport: &Transport) -> Result<()> {
    write!(out, "  {}", transport.name.escape_debug())?;
    if let (Some(version), Some(abi)) = (&transport.version, &transport.abi) {
        write!(out, " {version}, ABI {abi}")?;
    }
    writeln!(out, "  ({})", transport.file.as_deref().unwrap_or("built in"))?;
    if let Some(why) = &transport.left_out {
        writeln!(out, "    not selected: {why}")?;
    }
    if let Some(why) = &transport.unusable {
        let effect = if transport.stops_jobs { ", and jobs will not start" } else { "" };
        writeln!(out, "    unusable{effect}: {why}")?;
    }
    transport.modules.iter().try_for_each(|module| write_module(out, module))
}

fn write_module(out: &mut impl Write, module: &Module) -> Result<()> {
    let size = |bytes: usize| format_size(bytes as u64);
    writeln!(
        out,
        "    {}: priority {}, rated at {} and {} MB/s",
        module.name,
        module.priority,
        format_duration(module.latency_ns.into()),
        module.bandwidth_mb_per_s,
    )?;
    write!(
        out,
        "      inline to {}, eager to {}, fragments of {}",
        size(module.inline_size),
        size(module.eager_limit),
        size(module.max_fragment),
    )?;
    match module.zero_copy_min {
        Some(least) => writeln!(out, ", zero copy from {}", size(least))?,
        None => writeln!(out)?,
    }
    module.features_in_words.iter().try_for_each(|words| writeln!(out, "      - {words}"))
}
