//! Spawning, ports and published names.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    os::{fd::BorrowedFd, unix::ffi::OsStrExt},
    str::FromStr,
    sync::{Arc, Mutex},
    time::Duration,
};

use weft_pml::{Comm, Port, Program, Rank};

use crate::{
    abi::{CommHandle, InfoHandle, Raw, constants::*},
    argument::{Address, Array, ArrayMut, Out, Text, TextOut, length},
    comm,
    error::{Error, Result, fail},
    info,
    registry::lock,
    runtime,
};

/// This process's open ports, by name.
static PORTS: Mutex<BTreeMap<String, Arc<Port>>> = Mutex::new(BTreeMap::new());

fn parsed_hint<T: FromStr>(hints: InfoHandle, key: &str, kind: &str) -> Result<Option<T>> {
    let Some(value) = info::hint(hints, key)? else { return Ok(None) };
    let value = String::from_utf8_lossy(&value);
    match value.trim().parse() {
        Ok(value) => Ok(Some(value)),
        Err(_) => fail!(ERR_INFO_VALUE, "the hint {key} is {value:?}, which is not {kind}"),
    }
}

pub(crate) fn open_port(hints: InfoHandle, name: TextOut) -> Result<()> {
    let address = parsed_hint(hints, "ip_address", "an IP address")?;
    let number = parsed_hint(hints, "ip_port", "a TCP port")?.unwrap_or(0);
    let port = Port::open_at(runtime::weft()?, address, number)?;
    name.write(port.name(), MAX_PORT_NAME)?;
    lock(&PORTS).insert(port.name().into(), Arc::new(port));
    Ok(())
}

fn own_port(name: Text) -> Result<Arc<Port>> {
    match lock(&PORTS).get(name.get()?.trim()) {
        Some(port) => Ok(port.clone()),
        None => fail!(ERR_PORT, "this process has no open port of that name"),
    }
}

pub(crate) fn close_port(name: Text) -> Result<()> {
    let port = own_port(name)?;
    lock(&PORTS).remove(port.name());
    port.close();
    Ok(())
}

/// For finalize, so that no caller waits for a process that cannot accept any more.
pub(crate) fn close_ports() {
    lock(&PORTS).clear();
}

/// Runs one of the collectives below. `arguments` reads those that count at the root alone. If they
/// are bad, the root still takes part, with none, so that the other members get an error too.
fn rooted<T>(
    (root, comm, out): (i32, CommHandle, Out<CommHandle>),
    arguments: impl FnOnce() -> Result<T>,
    meet: impl FnOnce(&Comm, Rank, Option<&T>) -> weft_pml::Result<Comm>,
) -> Result<()> {
    let (original, root) = (comm::object(comm)?, Rank(root as u32));
    let comm = original.comm()?;
    let arguments = (comm.rank() == root).then(arguments).transpose();
    let made = meet(comm, root, arguments.as_ref().ok().and_then(Option::as_ref));
    arguments?;
    original.give_child(Some(made?), None, out)
}

pub(crate) fn accept(
    name: Text,
    hints: InfoHandle,
    root: i32,
    comm: CommHandle,
    out: Out<CommHandle>,
) -> Result<()> {
    let port = || info::check_hints(hints).and_then(|()| own_port(name));
    rooted((root, comm, out), port, |comm, root, port| comm.accept(port.map(Arc::as_ref), root))
}

pub(crate) fn connect(
    name: Text,
    hints: InfoHandle,
    root: i32,
    comm: CommHandle,
    out: Out<CommHandle>,
) -> Result<()> {
    let arguments = || {
        let seconds = parsed_hint(hints, "timeout", "a whole number of seconds")?;
        Ok((name.get()?, seconds.map_or(Comm::CONNECT_TIMEOUT, Duration::from_secs)))
    };
    rooted((root, comm, out), arguments, |comm, root, given| {
        let (name, timeout) = given.cloned().unwrap_or_default();
        comm.connect_to_port(&name, root, timeout)
    })
}

pub(crate) fn join(socket: i32, out: Out<CommHandle>) -> Result<()> {
    if socket < 0 {
        fail!(ERR_ARG, "{socket} is not a descriptor");
    }
    // SAFETY: the program keeps it open during the call, and a closed one is only an error.
    let joined = runtime::weft()?.join(unsafe { BorrowedFd::borrow_raw(socket) })?;
    comm::object(COMM_SELF)?.give_child(Some(joined), None, out)
}

fn program(command: Text, words: Array<Text>, ranks: i32, hints: InfoHandle) -> Result<Program> {
    let Ok(ranks) = u32::try_from(ranks) else { fail!(ERR_ARG, "maxprocs is {ranks}") };
    let words = words.until_null()?.into_iter().map(OsStr::from_bytes);
    let program = Program::new(OsStr::from_bytes(command.bytes()?)).args(words).ranks(ranks);
    let hints = if hints == INFO_NULL { Vec::new() } else { info::pairs(hints)? };
    Ok(hints.iter().fold(program, |program, (key, value)| {
        program.hint(&String::from_utf8_lossy(key), OsStr::from_bytes(value))
    }))
}

/// `programs` gives the root's, and how many ranks they have.
fn launch(
    place: (i32, CommHandle, Out<CommHandle>),
    codes: ArrayMut<i32>,
    programs: impl FnOnce() -> Result<Vec<Program>>,
) -> Result<()> {
    // Only the root knows how many codes there are, unless the job has started.
    let mut ranks = 0;
    let outcome = rooted(place, programs, |comm, root, programs| {
        let programs = programs.map_or(&[][..], Vec::as_slice);
        ranks = programs.iter().map(|program| program.rank_count() as usize).sum();
        comm.spawn(programs, root).inspect(|children| ranks = children.remote_size() as usize)
    });
    if codes.address() != ERRCODES_IGNORE {
        codes.slice(ranks)?.fill(if outcome.is_ok() { SUCCESS } else { ERR_SPAWN });
    }
    outcome
}

#[allow(clippy::too_many_arguments, reason = "they are the standard's")]
pub(crate) fn spawn(
    command: Text,
    words: Array<Text>,
    ranks: i32,
    hints: InfoHandle,
    root: i32,
    comm: CommHandle,
    out: Out<CommHandle>,
    codes: ArrayMut<i32>,
) -> Result<()> {
    launch((root, comm, out), codes, || Ok(vec![program(command, words, ranks, hints)?]))
}

#[allow(clippy::too_many_arguments, reason = "they are the standard's")]
pub(crate) fn spawn_multiple(
    count: i32,
    commands: Array<Text>,
    lines: Address,
    ranks: Array<i32>,
    hints: Array<Raw<InfoHandle>>,
    root: i32,
    comm: CommHandle,
    out: Out<CommHandle>,
    codes: ArrayMut<i32>,
) -> Result<()> {
    launch((root, comm, out), codes, || {
        let count = length(count).map_err(|error| Error::new(ERR_ARG, error))?;
        let (commands, ranks, hints) =
            (commands.slice(count)?, ranks.slice(count)?, hints.slice(count)?);
        let has_words = lines != Address::NULL;
        let lines = lines.array_of::<Array<Text>>().slice(if has_words { count } else { 0 })?;
        let words = |index| lines.get(index).copied().unwrap_or(Address::NULL.array_of());
        (0..count).map(|at| program(commands[at], words(at), ranks[at], hints[at].get())).collect()
    })
}

pub(crate) fn publish(service: Text, hints: InfoHandle, port: Text) -> Result<()> {
    info::check_hints(hints)?;
    Ok(runtime::weft()?.publish(&service.get()?, &port.get()?)?)
}

pub(crate) fn unpublish(service: Text, hints: InfoHandle, port: Text) -> Result<()> {
    info::check_hints(hints)?;
    Ok(runtime::weft()?.unpublish(&service.get()?, &port.get()?)?)
}

pub(crate) fn look_up(service: Text, hints: InfoHandle, port: TextOut) -> Result<()> {
    info::check_hints(hints)?;
    port.write(runtime::weft()?.look_up(&service.get()?)?, MAX_PORT_NAME).map(drop)
}
