//! `weft completions` and `weft manual`: what shells and man(1) need to know of the command.

use crate::run::mpiexec;
use anyhow::{Context, Result};
use std::{io::Write, path::PathBuf, process::ExitCode};

#[derive(clap::Args)]
pub(crate) struct CompletionsArgs {
    /// The shell that will read them
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub(crate) struct ManualArgs {
    /// Where to write weft.1, a page for each subcommand, mpiexec.1 and mpirun.1
    folder: PathBuf,
}

pub(crate) fn completions(args: CompletionsArgs, mut command: clap::Command) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "weft", &mut script);
    std::io::stdout().write_all(&script).context("cannot write the completions")?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn pages(args: ManualArgs, command: clap::Command) -> Result<ExitCode> {
    let write =
        |name| std::fs::write(args.folder.join(format!("{name}.1")), mpiexec::man_page(name));
    clap_mangen::generate_to(command, &args.folder)
        .and_then(|()| mpiexec::NAMES.into_iter().try_for_each(write))
        .with_context(|| format!("cannot write the manual in {}", args.folder.display()))?;
    Ok(ExitCode::SUCCESS)
}
