//! Opening and closing epochs, and completing accesses.

use super::Window;
use crate::{
    Context, Error, ErrorKind, Group, Lock, Mode, Rank, Result, Status, Tag,
    buffer::Buffer,
    process::PeerId,
    raw::{self, RequestId},
    request::Call,
    rma::{Stage, Turn},
    runtime::Interest,
};
use std::{
    cell::Cell,
    sync::atomic::{
        Ordering::{Relaxed, SeqCst},
        fence,
    },
};

/// Payloads have the tags below these.
const POSTED: Tag = Tag(2);
const COMPLETED: Tag = Tag(3);
/// One in so many calls that need no progress makes some, since a program may loop on them.
const QUIET_CALLS: u32 = 256;

thread_local! {
    /// This thread's last lock, in any window, while it may not have been granted.
    static LATE_LOCK: Cell<Option<(Context, PeerId)>> = const { Cell::new(None) };
}

/// Where accesses are to be complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// The origin's buffers are free.
    Local,
    /// They have had their effect at the target too.
    Remote,
}

/// Whether a lock is really taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locking {
    /// It is.
    Checked,
    /// The program knows that no one holds a lock, or will ask for one, that conflicts.
    Unchecked,
}

/// Passive targets.
impl Window {
    /// Opens an epoch on `target`. The lock on a part that is not mapped is asked for with the first
    /// access, so that a short epoch takes one round trip. A flush waits until it is held.
    #[inline]
    pub fn lock(&self, target: Rank, kind: Lock, locking: Locking) -> Result<()> {
        let kind = (locking == Locking::Checked).then_some(kind);
        self.keep_lock_order()?;
        self.part(target).and_then(|_| self.epochs.lock(target, kind))?;
        let acquired = match (kind, &self.control) {
            (None, _) => Ok(()),
            (Some(kind), Some(control)) => control.lock(self, target, kind),
            (Some(kind), None) => self
                .engine(|access| access.lock(self.peer(target), kind))
                .and_then(|()| self.await_lock_if_mapped(target))
                .map(|()| LATE_LOCK.set(Some(self.name(target)))),
        };
        acquired.inspect_err(|_| _ = self.epochs.unlock(target))
    }

    pub(super) fn name(&self, target: Rank) -> (Context, PeerId) {
        (self.comm.context(), self.peer(target))
    }

    /// Programs avoid deadlock by the order of their locks, so none is asked for before the last is held.
    #[inline]
    fn keep_lock_order(&self) -> Result<()> {
        let Some((window, peer)) = LATE_LOCK.take() else { return Ok(()) };
        self.perform(|access| access.await_lock(window, peer))
    }

    /// Loads and stores cannot wait behind a message.
    fn await_lock_if_mapped(&self, target: Rank) -> Result<()> {
        if self.part(target)?.base.is_none() && target != self.comm.rank() {
            return Ok(());
        }
        self.reach(target, Stage::Locked).inspect_err(|_| _ = self.reach(target, Stage::Unlocked))
    }

    #[inline]
    fn reach(&self, target: Rank, stage: Stage) -> Result<()> {
        self.perform(|access| access.complete(self.peer(target), stage))
    }

    /// Every link is waited for, whichever fails.
    fn reach_all(&self, stage: Stage) -> Result<()> {
        let mut outcome = Ok(());
        loop {
            let (turns, mut is_done) =
                (self.engine(|access| Ok(access.complete_all(stage)))?, true);
            for turn in turns {
                let ended = turn.and_then(|turn| self.await_turn(turn));
                is_done &= ended != Ok(false);
                outcome = outcome.and(ended.map(drop));
            }
            if is_done {
                return outcome;
            }
        }
    }

    /// Completes the accesses to `target`, and closes its epoch, even if that fails.
    #[inline]
    pub fn unlock(&self, target: Rank) -> Result<()> {
        let kind = self.part(target).and_then(|_| self.epochs.unlock(target))?;
        fence(SeqCst);
        let Some(control) = &self.control else {
            LATE_LOCK.set(LATE_LOCK.get().filter(|&late| late != self.name(target)));
            return self.reach(target, Stage::Unlocked);
        };
        kind.into_iter().for_each(|kind| control.unlock(self, target, kind));
        self.tend(Some(target))
    }

    /// Opens an epoch with a shared lock on every member.
    pub fn lock_all(&self, locking: Locking) -> Result<()> {
        let kind = (locking == Locking::Checked).then_some(Lock::Shared);
        self.keep_lock_order()?;
        self.epochs.lock_all(kind)?;
        let Some(kind) = kind else { return Ok(()) };
        let Some(control) = &self.control else {
            let locked = self.engine(|access| access.lock_all());
            let locked = locked
                .and_then(|()| self.ranks().try_for_each(|rank| self.await_lock_if_mapped(rank)));
            return locked.inspect_err(|_| _ = self.unlock_all());
        };
        self.ranks().try_for_each(|target| {
            control.lock(self, target, kind).inspect_err(|_| {
                (0..target.0).for_each(|held| control.unlock(self, Rank(held), kind));
                _ = self.epochs.unlock_all();
            })
        })
    }

    fn ranks(&self) -> impl Iterator<Item = Rank> + use<> {
        (0..self.comm.size()).map(Rank)
    }

    /// Completes every access, and closes the epoch of [`lock_all`](Self::lock_all).
    pub fn unlock_all(&self) -> Result<()> {
        let kind = self.epochs.unlock_all()?;
        fence(SeqCst);
        let Some(control) = &self.control else { return self.reach_all(Stage::Unlocked) };
        kind.into_iter()
            .for_each(|kind| self.ranks().for_each(|target| control.unlock(self, target, kind)));
        self.tend(None)
    }

    /// Completes the accesses to a locked `target`.
    #[inline(always)]
    pub fn flush(&self, target: Rank, completion: Completion) -> Result<()> {
        self.part(target).and_then(|_| self.epochs.check_locked(Some(target)))?;
        fence(SeqCst);
        if self.control.is_some() {
            self.tend(Some(target))
        } else {
            self.flush_link(target, completion)
        }
    }

    #[inline(never)]
    fn flush_link(&self, target: Rank, completion: Completion) -> Result<()> {
        let stage = if completion == Completion::Local { Stage::Sent } else { Stage::Locked };
        self.reach(target, stage).and_then(|()| self.tend(None))
    }

    /// Completes the accesses to every locked target.
    pub fn flush_all(&self, completion: Completion) -> Result<()> {
        self.epochs.check_locked(None)?;
        let stage = match completion {
            Completion::Local => Stage::Sent,
            // That would ask every member that has ever been accessed.
            Completion::Remote if self.epochs.locks_all() => Stage::Applied,
            Completion::Remote => Stage::Locked,
        };
        self.complete_all(stage).and_then(|()| self.tend(None))
    }

    fn complete_all(&self, stage: Stage) -> Result<()> {
        fence(SeqCst);
        if self.control.is_some() { Ok(()) } else { self.reach_all(stage) }
    }

    /// Waits until the buffers of the accesses to `target` so far are free, even if it fails.
    pub(crate) fn await_buffers(&self, target: Rank) -> Result<()> {
        if self.control.is_some() {
            return Ok(());
        }
        self.reach(target, Stage::Copied).inspect_err(|_| {
            let (window, peer) = self.name(target);
            self.comm.weft().runtime().wait_until(Interest::Other, |worker| {
                (worker.access(window, |access| Ok(access.has_buffers(peer))) != Ok(true))
                    .then_some(())
            });
        })
    }

    /// A request that ends when the buffers of the accesses to `target` so far are free.
    pub fn request(&self, target: Rank) -> Result<RequestId> {
        let weft = self.comm.weft();
        if self.control.is_none()
            && target != Rank::NULL
            && let Turn::After(request) = self.part(target).and_then(|_| {
                self.engine(|access| access.complete(self.peer(target), Stage::Copied))
            })?
        {
            return Ok(request);
        }
        self.tend(None)?;
        let request = raw::manual(weft)?;
        raw::complete(weft, request, Status { context: self.comm.context(), ..Status::default() })
            .map(|()| request)
    }

    /// Orders this process's loads and stores with the accesses to its part.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        fence(SeqCst);
        // Those accesses may be waiting for progress.
        if self.control.is_some() { self.tend(None) } else { self.comm.weft().progress() }
    }

    /// Makes progress now and then, and fails once `target` is known to have failed.
    #[inline(always)]
    fn tend(&self, target: Option<Rank>) -> Result<()> {
        let calls = self.quiet_calls.load(Relaxed);
        self.quiet_calls.store(calls.wrapping_sub(1), Relaxed);
        if calls == 0 { self.tend_now(target) } else { Ok(()) }
    }

    #[cold]
    #[inline(never)]
    fn tend_now(&self, target: Option<Rank>) -> Result<()> {
        let weft = self.comm.weft();
        let is_open = weft.progress();
        let peer = target.map(|target| self.peer(target));
        let (failure, is_well) = weft
            .runtime()
            .with(|worker| (worker.first_failure(peer.into_iter()), worker.failures().is_empty()));
        self.quiet_calls.store(if is_well { QUIET_CALLS } else { 0 }, Relaxed);
        failure.map_or(is_open, |(_, error)| Err(error))
    }
}

/// Active targets.
impl Window {
    /// Completes every member's accesses. Collective.
    pub fn fence(&self, opens_another: bool) -> Result<()> {
        self.epochs.fence(opens_another).and_then(|()| self.end_fence_epoch())
    }

    pub(super) fn end_fence_epoch(&self) -> Result<()> {
        // The others wait for this member, whether or not its accesses have failed.
        self.complete_all(Stage::Applied).and(self.comm.barrier())
    }

    fn members(&self, group: &Group) -> Result<Vec<Rank>> {
        let stranger = |number| {
            let it = self.comm.weft().runtime().directory().label(PeerId::from_index(number));
            Error::new(ErrorKind::Rank, format_args!("{it} is in the group, but not in the window"))
        };
        group
            .iter()
            .map(|rank| self.comm.group().rank_of(rank).ok_or_else(|| stranger(rank)))
            .collect()
    }

    fn notify(&self, ranks: &[Rank], tag: Tag) -> Result<()> {
        let tell = |&rank: &Rank| {
            let to = self.comm.destination(rank, tag)?;
            self.comm.weft().runtime().with(|worker| {
                worker
                    .send(to, Buffer::EMPTY, Mode::Standard, Call::Alone)
                    .map(|slot| worker.requests().discard(slot))
            })
        };
        first_error(ranks.iter().map(tell))
    }

    /// Lets `origins` access this member's part until they have all completed. If it is unchecked,
    /// the program itself keeps them from starting too soon, and they must start unchecked too.
    pub fn post(&self, origins: &Group, locking: Locking) -> Result<()> {
        let origins = self.epochs.check_unexposed().and_then(|()| self.members(origins))?;
        // SAFETY: the buffer is empty.
        let listen =
            |&origin: &Rank| unsafe { raw::irecv(&self.comm, Buffer::EMPTY, origin, COMPLETED) };
        self.epochs.expose(origins.iter().map(listen).collect::<Result<_>>()?);
        fence(SeqCst);
        if locking == Locking::Checked { self.notify(&origins, POSTED) } else { Ok(()) }
    }

    /// Opens an epoch on `targets`, once each has posted.
    pub fn start(&self, targets: &Group, locking: Locking) -> Result<()> {
        let targets = self.members(targets)?;
        self.epochs.start(&targets)?;
        let hear = |&target: &Rank| self.comm.recv(&mut [0u8; 0], target, POSTED).map(drop);
        first_error(targets.iter().filter(|_| locking == Locking::Checked).map(hear))
    }

    /// Completes the accesses since [`start`](Self::start), and closes its epoch.
    pub fn complete(&self) -> Result<()> {
        let targets = self.epochs.complete()?;
        self.complete_all(Stage::Applied).and(self.notify(&targets, COMPLETED))
    }

    /// Waits until every origin of [`post`](Self::post) has completed.
    pub fn wait(&self) -> Result<()> {
        let hear = |request| raw::wait(self.comm.weft(), request)?.into_result().map(drop);
        first_error(self.epochs.end_exposure()?.into_iter().map(hear))
    }

    /// As [`wait`](Self::wait), if that would not have to. Says whether so.
    pub fn test(&self) -> Result<bool> {
        let weft = self.comm.weft();
        let receives = weft.progress().and_then(|()| self.epochs.end_exposure())?;
        let is_over =
            receives.iter().all(|&request| raw::state(weft, request) != Ok(raw::State::Active));
        self.epochs.expose(receives);
        if is_over { self.wait().map(|()| true) } else { Ok(false) }
    }
}

/// Unlike `try_for_each`, it goes on after an error, since the other members wait for their turn.
fn first_error(outcomes: impl Iterator<Item = Result<()>>) -> Result<()> {
    outcomes.reduce(Result::and).unwrap_or(Ok(()))
}
