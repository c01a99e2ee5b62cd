//! Sessions, with the two process sets that the standard requires.

use std::sync::Mutex;

use weft_pml::Group;

use crate::{
    abi::{ErrhandlerHandle, GroupHandle, InfoHandle, SessionHandle, constants::*},
    argument::{Out, Text, TextOut},
    error::{
        Result, fail,
        handler::{Handler, Target},
    },
    group, info,
    registry::{Ref, Registry, lock},
    runtime,
    transfer::buffered::Attachment,
};

const PROCESS_SETS: [&str; 2] = ["mpi://WORLD", "mpi://SELF"];

/// Whichever a program asks for, it gets the last.
const THREAD_LEVELS: [&str; 4] =
    ["MPI_THREAD_SINGLE", "MPI_THREAD_FUNNELED", "MPI_THREAD_SERIALIZED", "MPI_THREAD_MULTIPLE"];

struct Session {
    handler: Mutex<Handler>,
    buffer: Attachment,
}

static SESSIONS: Registry<SessionHandle, Session> = Registry::new();

pub(crate) fn init(
    hints: InfoHandle,
    handler: ErrhandlerHandle,
    out: Out<SessionHandle>,
) -> Result<()> {
    if let Some(level) = info::hint(hints, "thread_level")?
        && !THREAD_LEVELS.iter().any(|known| known.as_bytes() == level)
    {
        let level = String::from_utf8_lossy(&level).into_owned();
        fail!(ERR_OTHER, "the thread_level {level:?} is none of {}", THREAD_LEVELS.join(", "));
    }
    let handler = Mutex::new(Handler::new(handler, Target::Session)?);
    runtime::open_session()?;
    out.give(SESSIONS.insert(Session { handler, buffer: Attachment::default() })?)
}

pub(crate) fn finalize(handle: Out<SessionHandle>) -> Result<()> {
    buffer(handle.get())?.release()?;
    SESSIONS.remove(handle.get())?;
    runtime::close_session();
    handle.give(SESSION_NULL)
}

pub(crate) fn buffer(session: SessionHandle) -> Result<Ref<Attachment>> {
    Ok(SESSIONS.get(session)?.map(|session| &session.buffer))
}

pub(crate) fn handler(session: SessionHandle) -> Result<Handler> {
    Ok(lock(&SESSIONS.get(session)?.handler).clone())
}

pub(crate) fn set_handler(session: SessionHandle, handler: ErrhandlerHandle) -> Result<()> {
    let _old = std::mem::replace(
        &mut *lock(&SESSIONS.get(session)?.handler),
        Handler::new(handler, Target::Session)?,
    );
    Ok(())
}

pub(crate) fn get_info(session: SessionHandle, out: Out<InfoHandle>) -> Result<()> {
    SESSIONS.get(session)?;
    info::give([("thread_level", "MPI_THREAD_MULTIPLE"), info::MEMORY_KINDS], out)
}

pub(crate) fn set_count(session: SessionHandle, hints: InfoHandle, count: Out<i32>) -> Result<()> {
    SESSIONS.get(session)?;
    info::check_hints(hints)?;
    count.give(PROCESS_SETS.len() as i32)
}

pub(crate) fn nth_set(
    session: SessionHandle,
    hints: InfoHandle,
    n: i32,
    room: Out<i32>,
    out: TextOut,
) -> Result<()> {
    SESSIONS.get(session)?;
    info::check_hints(hints)?;
    let Some(name) = PROCESS_SETS.get(n as usize) else {
        fail!(ERR_ARG, "there is no process set {n}")
    };
    out.write(name, room.get())?;
    room.give(name.len() as i32 + 1)
}

fn members(session: SessionHandle, name: Text) -> Result<Group> {
    SESSIONS.get(session)?;
    process_set(&name.get()?)
}

pub(crate) fn process_set(name: &str) -> Result<Group> {
    let weft = runtime::weft()?;
    match PROCESS_SETS.iter().position(|known| known.eq_ignore_ascii_case(name)) {
        Some(0) => Ok(weft.world().group().clone()),
        Some(_) => Ok(weft.self_comm().group().clone()),
        None => fail!(ERR_ARG, "there is no process set {name:?}, only {PROCESS_SETS:?}"),
    }
}

pub(crate) fn set_info(session: SessionHandle, name: Text, out: Out<InfoHandle>) -> Result<()> {
    info::give([("mpi_size", members(session, name)?.len().to_string().as_str())], out)
}

pub(crate) fn set_group(session: SessionHandle, name: Text, out: Out<GroupHandle>) -> Result<()> {
    group::give(members(session, name)?, Some(buffer(session)?.clone()), out)
}
