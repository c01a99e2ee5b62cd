//! Epochs and flushes.

use weft_pml::{
    Lock,
    raw::{Completion, Locking},
};

use super::{WINDOWS, rank, with};
use crate::{
    abi::{GroupHandle, WinHandle, constants::*},
    argument::Out,
    error::{Result, fail},
    group,
};

/// Programs pass assertions that belong to other calls, so only unknown ones are refused.
#[inline(always)]
fn locking(assertions: i32) -> Result<Locking> {
    if assertions & !(MODE_NOCHECK | MODE_NOSTORE | MODE_NOPUT | MODE_NOPRECEDE | MODE_NOSUCCEED)
        != 0
    {
        fail!(ERR_ASSERT, "{assertions:#x} holds an assertion that MPI does not have");
    }
    Ok(if assertions & MODE_NOCHECK == 0 { Locking::Checked } else { Locking::Unchecked })
}

pub(crate) fn fence(assertions: i32, window: WinHandle) -> Result<()> {
    let window = WINDOWS.get(window)?;
    locking(assertions)?;
    Ok(window.raw.fence(assertions & MODE_NOSUCCEED == 0)?)
}

pub(crate) fn post(origins: GroupHandle, assertions: i32, window: WinHandle) -> Result<()> {
    Ok(WINDOWS.get(window)?.raw.post(&*group::get(origins)?, locking(assertions)?)?)
}

pub(crate) fn start(targets: GroupHandle, assertions: i32, window: WinHandle) -> Result<()> {
    Ok(WINDOWS.get(window)?.raw.start(&*group::get(targets)?, locking(assertions)?)?)
}

pub(crate) fn complete(window: WinHandle) -> Result<()> {
    Ok(WINDOWS.get(window)?.raw.complete()?)
}

pub(crate) fn wait(window: WinHandle) -> Result<()> {
    Ok(WINDOWS.get(window)?.raw.wait()?)
}

pub(crate) fn test(window: WinHandle, flag: Out<i32>) -> Result<()> {
    flag.give(WINDOWS.get(window)?.raw.test()?)
}

pub(crate) fn lock(kind: i32, target: i32, assertions: i32, window: WinHandle) -> Result<()> {
    let (window, locking) = (WINDOWS.get(window)?, locking(assertions)?);
    let kind = match kind {
        LOCK_SHARED => Lock::Shared,
        LOCK_EXCLUSIVE => Lock::Exclusive,
        _ => fail!(ERR_LOCKTYPE, "{kind} is neither MPI_LOCK_SHARED nor MPI_LOCK_EXCLUSIVE"),
    };
    if target == PROC_NULL { Ok(()) } else { Ok(window.raw.lock(rank(target), kind, locking)?) }
}

pub(crate) fn unlock(target: i32, window: WinHandle) -> Result<()> {
    let window = WINDOWS.get(window)?;
    if target == PROC_NULL { Ok(()) } else { Ok(window.raw.unlock(rank(target))?) }
}

pub(crate) fn lock_all(assertions: i32, window: WinHandle) -> Result<()> {
    Ok(WINDOWS.get(window)?.raw.lock_all(locking(assertions)?)?)
}

pub(crate) fn unlock_all(window: WinHandle) -> Result<()> {
    Ok(WINDOWS.get(window)?.raw.unlock_all()?)
}

#[inline(always)]
pub(crate) fn flush(completion: Completion, target: i32, window: WinHandle) -> Result<()> {
    with(
        window,
        #[inline(always)]
        |window| {
            if target == PROC_NULL { Ok(()) } else { Ok(window.flush(rank(target), completion)?) }
        },
    )
}

pub(crate) fn flush_all(completion: Completion, window: WinHandle) -> Result<()> {
    with(window, |window| Ok(window.flush_all(completion)?))
}

pub(crate) fn sync(window: WinHandle) -> Result<()> {
    Ok(WINDOWS.get(window)?.raw.sync()?)
}
