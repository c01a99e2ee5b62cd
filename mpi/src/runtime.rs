//! The library's life. The world and every session share one Weft, which starts with the first of them.

use std::{
    io::{self, Write},
    sync::{Mutex, OnceLock},
    thread::{self, ThreadId},
    time::Duration,
};

use weft_pml::{Weft, tools::abort_status};

use crate::{
    abi::{CommHandle, constants::*},
    argument::Out,
    comm, connection, datatype,
    error::{Error, Result, fail},
    group, output,
    registry::lock,
};

/// Often all ranks abort and only one prints why. The first to abort gives that one this long.
const ABORT_DELAY: Duration = Duration::from_millis(250);
/// An abort that has not ended the process by then is blocked on the program's output.
const ABORT_LIMIT: Duration = Duration::from_secs(5);

static WEFT: OnceLock<Weft> = OnceLock::new();

/// Held while Weft starts, so that `MPI_Initialized` in another thread need not wait for that.
static STARTING: Mutex<()> = Mutex::new(());

static LIFE: Mutex<Life> =
    Mutex::new(Life { world: World::Unborn, sessions: 0, ended: false, process: 0 });

#[derive(Clone, Copy)]
struct Life {
    world: World,
    sessions: usize,
    /// Weft has been finalized. A launcher lets a process join its job only once.
    ended: bool,
    /// A forked child inherits the exit handler, and must not act for the rank.
    process: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum World {
    Unborn,
    Running { main: ThreadId, level: i32 },
    Finalized,
}

#[inline(always)]
pub(crate) fn weft() -> Result<&'static Weft> {
    WEFT.get().ok_or_else(not_initialized)
}

#[cold]
fn not_initialized() -> Error {
    Error::new(ERR_OTHER, "MPI has not been initialized")
}

/// Says why predefined handles do not work, before `MPI_Init` and after `MPI_Finalize`.
pub(crate) fn check_running() -> Result<()> {
    running().map(drop)
}

fn running() -> Result<(ThreadId, i32)> {
    match lock(&LIFE).world {
        World::Unborn => Err(not_initialized()),
        World::Running { main, level } => Ok((main, level)),
        World::Finalized => fail!(ERR_OTHER, "MPI has been finalized"),
    }
}

fn start() -> Result<&'static Weft> {
    let _alone = lock(&STARTING);
    if lock(&LIFE).ended {
        fail!(ERR_OTHER, "MPI has been finalized, and cannot start again in this process");
    }
    if WEFT.get().is_none() {
        check_one_abi()?;
        output::unbuffer();
        weft_pml::raw::name_calls_by(crate::inspection::calling_function);
        let weft = crate::tool::start_weft()?;
        datatype::define_predefined()?;
        group::define_empty();
        #[cfg(abi = "mpich")]
        crate::abi::prepare_bindings();
        WEFT.get_or_init(|| weft);
        lock(&LIFE).process = std::process::id();
        // SAFETY: the library is linked so that it is never unloaded.
        unsafe { libc::atexit(end_at_exit) };
    }
    weft()
}

/// The loader would send the calls of a part that was built for another ABI here.
fn check_one_abi() -> Result<()> {
    for other in OTHER_SONAMES {
        // SAFETY: with `RTLD_NOLOAD` it only looks.
        if !unsafe { libc::dlopen(other.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.is_null() {
            let other = other.to_string_lossy();
            fail!(
                ERR_OTHER,
                "the program needs both {SONAME} and {other}: build all of it with one MPI"
            );
        }
    }
    Ok(())
}

/// Finalizes Weft if nothing uses it.
fn end() -> Result<()> {
    let mut life = lock(&LIFE);
    if life.ended || life.sessions != 0 || matches!(life.world, World::Running { .. }) {
        return Ok(());
    }
    life.ended = true;
    drop(life);
    connection::close_ports();
    Ok(weft()?.finalize()?)
}

/// Another session may follow the last one at any time, so a program without `MPI_Finalize` leaves its job here.
extern "C" fn end_at_exit() {
    if lock(&LIFE).process == std::process::id()
        && let Ok(Err(error)) = std::panic::catch_unwind(end)
    {
        abort(1, &format!("leaving the job: {error}"));
    }
}

pub(crate) fn open_session() -> Result<()> {
    start()?;
    lock(&LIFE).sessions += 1;
    Ok(())
}

pub(crate) fn close_session() {
    lock(&LIFE).sessions -= 1;
}

pub(crate) fn init(level: i32) -> Result<()> {
    if lock(&LIFE).world != World::Unborn {
        fail!(ERR_OTHER, "MPI can be initialized only once");
    }
    comm::define_world_and_self(start()?);
    lock(&LIFE).world = World::Running { main: thread::current().id(), level };
    Ok(())
}

pub(crate) fn is_thread_level(level: i32) -> bool {
    [THREAD_SINGLE, THREAD_FUNNELED, THREAD_SERIALIZED, THREAD_MULTIPLE].contains(&level)
}

/// Every level works alike: the PML takes real locks once a second thread calls.
pub(crate) fn init_thread(required: i32, provided: Out<i32>) -> Result<()> {
    if !is_thread_level(required) {
        fail!(ERR_ARG, "{required} is not a thread level");
    }
    init(required)?;
    provided.give(required)
}

pub(crate) fn finalize() -> Result<()> {
    running()?;
    for handle in [COMM_SELF, COMM_WORLD] {
        comm::object(handle)?.attributes.clear(handle)?;
    }
    let world = std::mem::replace(&mut lock(&LIFE).world, World::Finalized);
    // The handlers must outlive a failure, to hear of it.
    end().inspect_err(|_| lock(&LIFE).world = world)?;
    comm::retire_world_and_self();
    Ok(())
}

pub(crate) fn initialized(flag: Out<i32>) -> Result<()> {
    flag.give(lock(&LIFE).world != World::Unborn)
}

pub(crate) fn finalized(flag: Out<i32>) -> Result<()> {
    flag.give(lock(&LIFE).world == World::Finalized)
}

pub(crate) fn query_thread(provided: Out<i32>) -> Result<()> {
    provided.give(running()?.1)
}

pub(crate) fn is_thread_main(flag: Out<i32>) -> Result<()> {
    flag.give(running()?.0 == thread::current().id())
}

/// `MPI_Abort`, which ends the whole job whatever the communicator.
pub(crate) fn abort_job(_comm: CommHandle, code: i32) -> Result<()> {
    abort(code, &format!("MPI_Abort was called with the code {code}"))
}

pub(crate) fn abort(code: i32, message: &str) -> ! {
    _ = thread::Builder::new().spawn(move || {
        thread::sleep(ABORT_LIMIT);
        exit_now(code)
    });
    let rank = WEFT.get().map(|weft| format!("rank {}: ", weft.rank())).unwrap_or_default();
    _ = io::stderr().write_all(format!("weft: {rank}{message}\n").as_bytes());
    // Never unlocked, so that no other thread can finalize or exit with success meanwhile.
    let life = lock(&LIFE);
    output::flush_for_abort();
    let Some(weft) = WEFT.get().filter(|_| !life.ended) else { exit_now(code) };
    if weft.size() > 1 {
        thread::sleep(ABORT_DELAY);
    }
    weft.abort_unflushed(code, "")
}

fn exit_now(code: i32) -> ! {
    // SAFETY: ends the process without running exit handlers, which may call MPI.
    unsafe { libc::_exit(abort_status(code).into()) }
}
