//! Sessions of performance variables. Weft's own counters never stop, so a handle keeps differences.

use std::sync::Mutex;

use super::{
    check_initialized,
    handles::Handles,
    pointer::{self, required},
    pvar::{self, Variable},
};
use crate::{
    abi::{PVAR_ALL_HANDLES, constants::*},
    argument::Address,
    error::{Result, fail},
    registry::lock,
};

static SESSIONS: Mutex<Handles<Handles<Meter>>> = Mutex::new(Handles::new(T_ERR_INVALID_SESSION));

/// What a handle stands for.
struct Meter {
    index: usize,
    /// What it had counted when it was last started, stopped or set.
    sum: usize,
    /// The variable's value at that moment, if it runs.
    running_from: Option<usize>,
}

impl Meter {
    fn read(&self, now: usize) -> usize {
        self.sum.wrapping_add(self.running_from.map_or(0, |then| now.saturating_sub(then)))
    }

    fn set(&mut self, sum: usize, now: usize) {
        // Another thread may have brought a later sample first.
        (self.sum, self.running_from) = (sum, self.running_from.map(|then| then.max(now)));
    }

    fn start(&mut self, now: usize) {
        self.running_from.get_or_insert(now);
    }

    fn stop(&mut self, now: usize) {
        (self.sum, self.running_from) = (self.read(now), None);
    }
}

fn with_meter(
    session: usize,
    handle: usize,
    action: impl FnOnce(&mut Meter, &Variable) -> Result<()>,
) -> Result<()> {
    let variables = pvar::sample()?;
    let mut sessions = lock(&SESSIONS);
    let meter = sessions.get(session)?.get(handle)?;
    action(meter, &variables[meter.index])
}

/// Changes one handle, which gives `refusal` if it is a level's.
fn change(
    session: usize,
    handle: usize,
    refusal: i32,
    action: impl FnOnce(&mut Meter, usize) -> Result<()>,
) -> Result<()> {
    with_meter(session, handle, |meter, variable| {
        if variable.is_level() {
            fail!(refusal, "a level is continuous and read-only");
        }
        action(meter, variable.value())
    })
}

/// As [`change`], and for `MPI_T_PVAR_ALL_HANDLES` changes all of the session's but the levels'.
fn change_any(
    session: usize,
    handle: usize,
    refusal: i32,
    action: fn(&mut Meter, usize),
) -> Result<()> {
    if handle != PVAR_ALL_HANDLES {
        return change(session, handle, refusal, |meter, now| {
            action(meter, now);
            Ok(())
        });
    }
    let variables = pvar::sample()?;
    for meter in lock(&SESSIONS).get(session)?.all() {
        // Another thread may have added a variable, and a handle of it, since the sample.
        if let Some(variable) = variables.get(meter.index).filter(|it| !it.is_level()) {
            action(meter, variable.value());
        }
    }
    Ok(())
}

pub(crate) fn create(session: *mut usize) -> Result<()> {
    check_initialized()?;
    required(session)?.give(lock(&SESSIONS).insert(Handles::new(T_ERR_INVALID_HANDLE)))
}

pub(crate) fn free(session: *mut usize) -> Result<()> {
    check_initialized()?;
    let session = required(session)?;
    lock(&SESSIONS).remove(session.get())?;
    session.give(T_PVAR_SESSION_NULL)
}

pub(super) fn free_all() {
    lock(&SESSIONS).clear();
}

pub(crate) fn allocate(
    session: usize,
    index: i32,
    handle: *mut usize,
    count: *mut i32,
) -> Result<()> {
    pointer::at(&pvar::sample()?, index)?;
    let (handle, count) = (required(handle)?, required(count)?);
    let meter = Meter { index: index as usize, sum: 0, running_from: None };
    handle.set(lock(&SESSIONS).get(session)?.insert(meter));
    count.give(1)
}

pub(crate) fn free_handle(session: usize, handle: *mut usize) -> Result<()> {
    check_initialized()?;
    let handle = required(handle)?;
    lock(&SESSIONS).get(session)?.remove(handle.get())?;
    handle.give(T_PVAR_HANDLE_NULL)
}

pub(crate) fn start(session: usize, handle: usize) -> Result<()> {
    change_any(session, handle, T_ERR_PVAR_NO_STARTSTOP, Meter::start)
}

pub(crate) fn stop(session: usize, handle: usize) -> Result<()> {
    change_any(session, handle, T_ERR_PVAR_NO_STARTSTOP, Meter::stop)
}

pub(crate) fn reset(session: usize, handle: usize) -> Result<()> {
    change_any(session, handle, T_ERR_PVAR_NO_WRITE, |meter, now| meter.set(0, now))
}

pub(crate) fn read(session: usize, handle: usize, buffer: Address) -> Result<()> {
    with_meter(session, handle, |meter, variable| {
        let now = variable.value();
        buffer.out::<usize>("buf")?.give(if variable.is_level() { now } else { meter.read(now) })
    })
}

pub(crate) fn read_and_reset(session: usize, handle: usize, buffer: Address) -> Result<()> {
    change(session, handle, T_ERR_PVAR_NO_WRITE, |meter, now| {
        buffer.out::<usize>("buf")?.set(meter.read(now));
        meter.set(0, now);
        Ok(())
    })
}

pub(crate) fn write(session: usize, handle: usize, buffer: Address) -> Result<()> {
    change(session, handle, T_ERR_PVAR_NO_WRITE, |meter, now| {
        meter.set(buffer.out("buf")?.get(), now);
        Ok(())
    })
}
