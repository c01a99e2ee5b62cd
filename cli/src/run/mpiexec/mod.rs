//! The command under the names `mpiexec` and `mpirun`, which takes Hydra's and Open MPI's flags.
//!
//! The table in [`flags`] drives the parser, `--help` and the man page.

mod flags;
mod help;
mod line;
mod words;

pub(crate) use help::man_page;

use anyhow::Result;
use line::Line;
use std::{
    ffi::OsString,
    io::{Write, stdout},
    path::Path,
    process::ExitCode,
};
use words::Item;

pub(crate) const NAMES: [&str; 2] = ["mpiexec", "mpirun"];

/// The name that this process was started by, if it is one of [`NAMES`].
pub(crate) fn name() -> Option<&'static str> {
    let path = std::env::args_os().next()?;
    NAMES.into_iter().find(|name| Path::new(&path).ends_with(name))
}

pub(crate) fn main(name: &'static str) -> Result<ExitCode> {
    let items = words::read(std::env::args_os().skip(1))?;
    let mut own = Vec::<OsString>::new();
    for item in &items {
        let text = match item {
            Item::Help => help::text(name),
            Item::Version => format!("weft {}\n", env!("CARGO_PKG_VERSION")),
            Item::Own(words) => {
                own.extend_from_slice(words);
                continue;
            }
            Item::Flag(_) | Item::Program(_) => continue,
        };
        stdout().write_all(text.as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut line = Line::new(super::parse(name, &own));
    for item in items {
        match item {
            Item::Flag(given) => given.apply(&mut line)?,
            Item::Program(command) => line.end_program(command),
            Item::Own(_) | Item::Help | Item::Version => {}
        }
    }
    super::request::Request { fills_cores: name == "mpirun", ..line.finish()? }.run()
}
