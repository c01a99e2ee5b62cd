//! Spawning through Weft's own launcher.
//!
//! Each new job has a launcher to itself, `weft spawned`, whose standard input is a socket to the
//! process that spawns. `weft run` starts it for a rank, and a process whose launcher cannot spawn,
//! or that has none, starts it itself. The [`SpawnOrders`] go one way. Back come [`STARTED`] and
//! later how the job ended, or else why it cannot start.

use super::{Launch, SpawnOrders, Spawned, Watch, is_runnable, spawn_error};
use crate::{Result, process::own_file, traps::spawn_unseen};
use rustix::{
    io::Errno,
    net::{RecvFlags, SendFlags, recv, send},
};
use std::{
    env,
    io::{self, Read},
    net::Shutdown,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    process::Command,
    sync::mpsc,
};

/// No text begins with it.
const STARTED: u8 = 0;
/// Comes first in the orders, so that another release does not misread them.
const RELEASE: &str = concat!(env!("CARGO_PKG_VERSION"), ":");

impl SpawnOrders {
    /// For [`decode`](Self::decode).
    pub(crate) fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, Vec::from(RELEASE)).expect("the orders are plain data")
    }

    /// Reads what the process that spawns has sent.
    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        let orders = bytes.strip_prefix(RELEASE.as_bytes()).map(postcard::from_bytes);
        orders.and_then(Result::ok).ok_or_else(|| {
            let weft = env::current_exe().unwrap_or_default();
            io::Error::other(format!("{} is of another release than the program", weft.display()))
        })
    }
}

/// The launcher's end of the socket. What it says is lost if the other end has been dropped.
pub struct SpawnChannel(UnixStream);

impl SpawnChannel {
    /// The subcommand of `weft` that runs a spawned job.
    pub const SUBCOMMAND: &str = "spawned";

    /// Takes over the socket.
    pub fn new(socket: OwnedFd) -> Self {
        Self(socket.into())
    }

    /// Waits for the orders.
    pub fn orders(&self) -> io::Result<SpawnOrders> {
        let mut bytes = Vec::new();
        (&self.0).read_to_end(&mut bytes)?;
        SpawnOrders::decode(&bytes)
    }

    /// Says that every rank has been started.
    pub fn report_start(&self) {
        let _ = send_all(&self.0, &[STARTED]);
    }

    /// Says why the job cannot start or, if it has, how it ended.
    pub fn report_end(self, text: &str) {
        let _ = send_all(&self.0, text.as_bytes());
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

/// The spawning process's end of the socket, with what has come through it.
pub(super) struct Report {
    socket: UnixStream,
    text: Vec<u8>,
}

impl Report {
    pub(super) fn ending(&mut self) -> Option<String> {
        let mut buffer = [0; 256];
        loop {
            match recv(&self.socket, &mut buffer, RecvFlags::DONTWAIT) {
                Ok((length @ 1.., _)) => self.text.extend(&buffer[..length]),
                Err(Errno::AGAIN | Errno::INTR) => return None,
                _ if self.text.is_empty() => return Some("its launcher was killed".into()),
                _ => return Some(String::from_utf8_lossy(&self.text).into()),
            }
        }
    }
}

/// Launches a job through the `weft spawned` that `start` gives the socket to.
pub(in super::super) fn launch(
    orders: SpawnOrders,
    start: impl FnOnce(OwnedFd) -> Result<()>,
) -> Result<Launch> {
    let (mut socket, theirs) =
        UnixStream::pair().map_err(|error| spawn_error(format_args!("cannot spawn: {error}")))?;
    start(theirs.into())?;
    Ok(Box::new(move || {
        // A launcher that refuses does not read on, and its answer says more than this error.
        let _ = send_all(&socket, &orders.encode()).and_then(|()| socket.shutdown(Shutdown::Write));
        let mut answer = vec![0];
        if socket.read_exact(&mut answer).is_err() {
            return Err(spawn_error("cannot spawn: the launcher gave no answer"));
        }
        if answer == [STARTED] {
            return Ok(Spawned(Watch::Launcher(Report { socket, text: Vec::new() })));
        }
        let _ = socket.read_to_end(&mut answer);
        Err(spawn_error(format_args!("cannot spawn: {}", String::from_utf8_lossy(&answer))))
    }))
}

/// Launches a job on this host, with no help from the launcher above.
pub(in super::super) fn launch_here(orders: SpawnOrders) -> Result<Spawned> {
    launch(orders, start_launcher)?()
}

/// Starts `weft spawned` as a child of this process, with a thread that lives only to reap it.
fn start_launcher(socket: OwnedFd) -> Result<()> {
    let weft = find_weft()?;
    let mut command = Command::new(&weft);
    command.arg(SpawnChannel::SUBCOMMAND).stdin(socket);
    let (tell, told) = mpsc::channel();
    let reaper = spawn_unseen("weft-spawned", move || {
        let child = command.spawn();
        drop(command);
        match child {
            Ok(mut child) => drop((tell.send(Ok(())), child.wait())),
            Err(error) => drop(tell.send(Err(error))),
        }
    });
    let started = reaper.and_then(|_| told.recv().map_err(io::Error::other)?);
    started.map_err(|error| spawn_error(format_args!("cannot run {}: {error}", weft.display())))
}

/// The `weft` that prepared this rank, or the one that belongs with this code, or the one on `PATH`.
pub(super) fn find_weft() -> Result<PathBuf> {
    let launcher = weft_conf::Sources::from_env().launcher().map(Path::to_owned);
    let home = own_file().and_then(|file| Some(file.parent()?.to_owned()));
    let near = home.iter().flat_map(|home| {
        // Cargo's layout, and an installation's.
        let layouts = [("deps", ".."), ("examples", ".."), ("lib", "../bin")];
        let layouts = layouts.into_iter().chain([("lib/weft", "../../bin"), ("", "")]);
        layouts.filter(|(end, _)| home.ends_with(end)).map(|(_, folder)| home.join(folder))
    });
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = near.chain(env::split_paths(&path).filter(|folder| folder.is_absolute()));
    let mut all = launcher.into_iter().chain(folders.map(|it| it.join("weft")));
    all.find(|it| is_runnable(it)).ok_or_else(|| {
        spawn_error(
            "spawning needs the command `weft`, which is neither installed with Weft's library nor \
             on PATH",
        )
    })
}

/// Unlike `write_all`, it raises no `SIGPIPE`, which would end a C program.
fn send_all(socket: &UnixStream, mut rest: &[u8]) -> io::Result<()> {
    while !rest.is_empty() {
        match send(socket, rest, SendFlags::NOSIGNAL) {
            Err(Errno::INTR) => {}
            sent => rest = &rest[sent?..],
        }
    }
    Ok(())
}
