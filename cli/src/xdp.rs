//! `weft xdp serve`: hands AF_XDP sockets to the members of a group.

use anyhow::{Context, Result, anyhow};
use rustix::{fs::Mode, process::umask};
use std::{
    ffi::{CString, OsStr},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    process::ExitCode,
};
use weft_xdp_socket::{DEFAULT_SERVER, Server};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Serve this host's ranks until a signal comes. Whoever is served can send any Ethernet frame
    Serve {
        /// The group whose members are served, by name or number
        #[arg(long)]
        group: String,
        /// Where to listen. Ranks look at transport.xdp.server
        #[arg(long, value_name = "PATH", default_value = OsStr::from_bytes(DEFAULT_SERVER.to_bytes()))]
        socket: PathBuf,
        /// Let a card write straight into a rank's memory, on a queue that is out of its RSS table.
        /// The rank sees whatever else is ever steered to that queue
        #[arg(long)]
        zero_copy: bool,
    },
}

pub(crate) fn main(Command::Serve { group, socket, zero_copy }: Command) -> Result<ExitCode> {
    let id = group_id(&group)
        .with_context(|| format!("there is no group {group:?}: make it with `groupadd`"))?;
    let stop = crate::daemon::prepare()?;
    // The group must reach the socket through its folder.
    umask(Mode::WGRP | Mode::WOTH);
    let mut server = Server::open(&socket, id).map_err(|why| anyhow!(why))?;
    server.zero_copy = zero_copy;
    eprintln!("weft: serving the group {group} at {}", socket.display());
    server.run(stop)?;
    Ok(ExitCode::SUCCESS)
}

fn group_id(name: &str) -> Option<u32> {
    let text = CString::new(name).ok()?;
    // SAFETY: no other thread runs, so the entry stays as it is while it is read.
    let entry = unsafe { libc::getgrnam(text.as_ptr()).as_ref() };
    entry.map(|entry| entry.gr_gid).or(name.parse().ok().filter(|&id| id != u32::MAX))
}
