//! Windows: memory that the members of a communicator access with no call by its owner.
//!
//! A part that this process has mapped is reached by loads and stores, and any other through the
//! engine's `rma` layer. Locks and accumulates have one method for a whole window: the words of a
//! `control` block if every member has mapped every part, and otherwise messages to the target.

mod access;
mod control;
mod create;
mod epoch;
mod synchronize;

pub use access::Place;
pub use create::Memory;
pub use synchronize::{Completion, Locking};

use crate::{
    Comm, Error, ErrorKind, Rank, Result,
    process::PeerId,
    raw,
    rma::{Access, Combiners, Turn},
    runtime::Interest,
    segment::Segment,
    worker::Worker,
};
use control::Control;
use epoch::Epochs;
use std::{
    ptr::NonNull,
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
};

/// A window, with MPI's epochs. Any thread may use it.
///
/// # Safety
/// A buffer given to an access must stay valid, and be left alone, until a call has completed it.
pub struct Window {
    /// A duplicate of the program's, for barriers, payloads and the notices of epochs.
    comm: Comm,
    parts: Box<[Part]>,
    /// It is there if every member has mapped every part.
    control: Option<Control>,
    epochs: Epochs,
    combiners: Combiners,
    is_dynamic: bool,
    is_freed: AtomicBool,
    /// The calls that need no progress, until one makes some.
    quiet_calls: AtomicU32,
    _segment: Option<Segment>,
}

// SAFETY: its pointers are into memory that is lent to it or that it owns. Its members order their
// accesses by its epochs.
unsafe impl Send for Window {}
// SAFETY: as above.
unsafe impl Sync for Window {}

/// One member's memory.
struct Part {
    /// Where this process has it mapped.
    base: Option<NonNull<u8>>,
    len: usize,
    /// The bytes in one unit of a displacement.
    unit: usize,
}

impl Window {
    /// Its members. The communicator is the window's own, and not for sending on.
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    /// A member's part, with its unit of displacement, if this process has it mapped.
    pub fn mapped(&self, rank: Rank) -> Result<Option<(NonNull<[u8]>, usize)>> {
        let part = self.part(rank)?;
        Ok(part.base.map(|base| (NonNull::slice_from_raw_parts(base, part.len), part.unit)))
    }

    /// Adds memory to a dynamic window.
    ///
    /// # Safety
    /// It must stay valid until it is detached, or the window is gone.
    pub unsafe fn attach(&self, data: *mut u8, len: usize) -> Result<()> {
        let start = data.expose_provenance();
        self.comm.weft().runtime().with(|worker| {
            // SAFETY: the caller's.
            worker.with_windows(|windows, _| unsafe {
                windows.attach(self.comm.context(), start..start.saturating_add(len))
            })
        })
    }

    /// Takes out the memory that was attached at `data`.
    pub fn detach(&self, data: *const u8) -> Result<()> {
        self.comm.weft().runtime().with(|worker| {
            worker.with_windows(|windows, _| windows.detach(self.comm.context(), data.addr()))
        })
    }

    /// Whether [`free`](Self::free) would find an epoch open.
    pub fn check_idle(&self) -> Result<()> {
        self.epochs.check_idle()
    }

    /// Ends every member's use of it. Collective. Unless an epoch is open, it is freed even if
    /// this fails. Memory that it has allocated goes when it is dropped.
    pub fn free(&self) -> Result<()> {
        if self.is_freed.load(Relaxed) {
            return Ok(());
        }
        self.check_idle()?;
        let agreed = self.end_fence_epoch();
        self.forget(agreed.is_ok());
        agreed
    }

    /// Waits until the engine has let go of the window's memory, and of the program's buffers.
    fn forget(&self, is_agreed: bool) {
        if !self.is_freed.swap(true, Relaxed) && self.control.is_none() {
            self.comm.weft().runtime().wait_until(Interest::Other, |worker| {
                let is_done = worker.with_windows(|windows, worker| {
                    Ok(windows.forget(worker, self.comm.context(), is_agreed))
                });
                (is_done != Ok(false)).then_some(())
            });
        }
    }

    #[inline(always)]
    fn part(&self, rank: Rank) -> Result<&Part> {
        self.parts.get(rank.0 as usize).ok_or_else(
            #[cold]
            || {
                let last = self.parts.len() - 1;
                Error::new(
                    ErrorKind::Rank,
                    format_args!(
                        "rank {rank} is out of range: this window's ranks run from 0 to {last}"
                    ),
                )
            },
        )
    }

    #[inline]
    fn peer(&self, rank: Rank) -> PeerId {
        self.comm.group().peer(rank).expect("the rank has a part")
    }

    #[inline]
    fn engine<R>(&self, action: impl FnOnce(&mut Access<'_, Worker>) -> Result<R>) -> Result<R> {
        self.comm.weft().runtime().with(|worker| worker.access(self.comm.context(), action))
    }

    /// Takes the engine's turns until the action is done.
    #[inline]
    fn perform(
        &self,
        mut action: impl FnMut(&mut Access<'_, Worker>) -> Result<Turn>,
    ) -> Result<()> {
        while !self.await_turn(self.engine(&mut action)?)? {}
        Ok(())
    }

    /// Says whether its action is done.
    #[inline(always)]
    fn await_turn(&self, turn: Turn) -> Result<bool> {
        match turn {
            Turn::Done => Ok(true),
            Turn::After(request) => self.await_request(request).map(|()| true),
            Turn::Again(request) => self.await_request(request).map(|()| false),
        }
    }

    #[inline(never)]
    fn await_request(&self, request: raw::RequestId) -> Result<()> {
        raw::wait(self.comm.weft(), request)?.into_result().map(drop)
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.forget(false);
    }
}
