//! Which accesses and calls a window's open epochs allow.

use crate::{Error, ErrorKind, Lock, Rank, Result, request::RequestId};
use std::sync::{
    Mutex, MutexGuard, PoisonError,
    atomic::{AtomicBool, AtomicU8, Ordering::Relaxed},
};

/// This process's access epochs, with the locks that it really holds.
#[derive(Default)]
enum Access {
    #[default]
    None,
    /// On so many targets.
    Locks(usize),
    LockAll(Option<Lock>),
    Started(Vec<Rank>),
}

/// What an access needs to know of that.
const NOTHING: u8 = 0;
const FENCED: u8 = 1;
const MARKED: u8 = 2;
const EVERYONE: u8 = 3;

/// How an epoch is open on one target.
const CLOSED: u8 = 0;
const STARTED: u8 = 1;
const UNCHECKED: u8 = 2;
const SHARED: u8 = 3;
const EXCLUSIVE: u8 = 4;

#[derive(Default)]
struct State {
    access: Access,
    /// The last fence has opened an epoch.
    is_fenced: bool,
    /// A receive for each origin that has yet to complete.
    exposure: Option<Vec<RequestId>>,
}

pub(super) struct Epochs {
    allows: AtomicU8,
    marks: Box<[AtomicU8]>,
    /// There has been an access that the next fence must complete.
    awaits_fence: AtomicBool,
    state: Mutex<State>,
}

#[cold]
fn refusal(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Epoch, cause)
}

impl Epochs {
    pub(super) fn new(members: usize) -> Self {
        let (allows, awaits_fence, state) = Default::default();
        Self { allows, marks: (0..members).map(|_| CLOSED.into()).collect(), awaits_fence, state }
    }

    #[inline]
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline(always)]
    fn mark(&self, target: Rank) -> &AtomicU8 {
        &self.marks[target.0 as usize]
    }

    #[inline]
    fn set(&self, state: &mut State, access: Access) -> Access {
        let allows = match access {
            Access::None if state.is_fenced => FENCED,
            Access::None => NOTHING,
            Access::LockAll(_) => EVERYONE,
            Access::Locks(_) | Access::Started(_) => MARKED,
        };
        // Any other epoch ends the fence's.
        state.is_fenced = allows == FENCED;
        self.allows.store(allows, Relaxed);
        std::mem::replace(&mut state.access, access)
    }

    #[inline(always)]
    pub(super) fn admit(&self, target: Rank) -> Result<()> {
        match self.allows.load(Relaxed) {
            EVERYONE => {}
            MARKED if self.mark(target).load(Relaxed) != CLOSED => {}
            FENCED => self.awaits_fence.store(true, Relaxed),
            _ => {
                return Err(refusal(format_args!(
                    "no epoch is open on rank {target}: lock it, start it, or call a fence"
                )));
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn locks_all(&self) -> bool {
        self.allows.load(Relaxed) == EVERYONE
    }

    /// With no target, any lock will do.
    #[inline(always)]
    pub(super) fn check_locked(&self, target: Option<Rank>) -> Result<()> {
        match target {
            _ if self.locks_all() => Ok(()),
            Some(target) if self.mark(target).load(Relaxed) >= UNCHECKED => Ok(()),
            Some(target) => Err(refusal(format_args!("rank {target} is not locked"))),
            None if matches!(self.state().access, Access::Locks(_)) => Ok(()),
            None => Err(refusal("no rank is locked")),
        }
    }

    fn check_no_access(&self, state: &State) -> Result<()> {
        match state.access {
            Access::None if self.awaits_fence.load(Relaxed) => {
                Err(refusal("accesses wait for the next fence"))
            }
            Access::None => Ok(()),
            Access::Locks(_) => Err(refusal("a rank is still locked")),
            Access::LockAll(_) => Err(refusal("every rank is still locked")),
            Access::Started(_) => Err(refusal("an epoch has been started, and not completed")),
        }
    }

    pub(super) fn check_idle(&self) -> Result<()> {
        let state = self.state();
        self.check_no_access(&state).and_then(|()| check_unexposed(&state))
    }

    pub(super) fn fence(&self, opens_another: bool) -> Result<()> {
        let mut state = self.state();
        check_unexposed(&state)?;
        self.awaits_fence.store(false, Relaxed);
        self.check_no_access(&state)?;
        state.is_fenced = opens_another;
        self.set(&mut state, Access::None);
        Ok(())
    }

    #[inline]
    pub(super) fn lock(&self, target: Rank, kind: Option<Lock>) -> Result<()> {
        let mut state = self.state();
        let count = match state.access {
            Access::Locks(_) if self.mark(target).load(Relaxed) != CLOSED => {
                return Err(refusal(format_args!("rank {target} is locked already")));
            }
            Access::Locks(count) => count,
            _ => self.check_no_access(&state).map(|()| 0)?,
        };
        self.mark(target).store(
            kind.map_or(UNCHECKED, |kind| if kind == Lock::Shared { SHARED } else { EXCLUSIVE }),
            Relaxed,
        );
        self.set(&mut state, Access::Locks(count + 1));
        Ok(())
    }

    /// Gives the lock that must be released.
    #[inline]
    pub(super) fn unlock(&self, target: Rank) -> Result<Option<Lock>> {
        let (mut state, mark) = (self.state(), self.mark(target).load(Relaxed));
        let (Access::Locks(count), UNCHECKED..) = (&state.access, mark) else {
            return Err(refusal(format_args!("rank {target} is not locked on its own")));
        };
        let rest = if *count == 1 { Access::None } else { Access::Locks(count - 1) };
        self.mark(target).store(CLOSED, Relaxed);
        self.set(&mut state, rest);
        Ok((mark != UNCHECKED).then_some(if mark == SHARED {
            Lock::Shared
        } else {
            Lock::Exclusive
        }))
    }

    pub(super) fn lock_all(&self, kind: Option<Lock>) -> Result<()> {
        let mut state = self.state();
        self.check_no_access(&state).map(|()| _ = self.set(&mut state, Access::LockAll(kind)))
    }

    pub(super) fn unlock_all(&self) -> Result<Option<Lock>> {
        let mut state = self.state();
        let Access::LockAll(kind) = state.access else {
            return Err(refusal("the ranks are not all locked"));
        };
        self.set(&mut state, Access::None);
        Ok(kind)
    }

    pub(super) fn start(&self, targets: &[Rank]) -> Result<()> {
        let mut state = self.state();
        self.check_no_access(&state)?;
        targets.iter().for_each(|&target| self.mark(target).store(STARTED, Relaxed));
        self.set(&mut state, Access::Started(targets.to_vec()));
        Ok(())
    }

    /// Gives the targets that were started.
    pub(super) fn complete(&self) -> Result<Vec<Rank>> {
        let mut state = self.state();
        let Access::Started(targets) = &mut state.access else {
            return Err(refusal("no epoch has been started"));
        };
        let targets = std::mem::take(targets);
        targets.iter().for_each(|&target| self.mark(target).store(CLOSED, Relaxed));
        self.set(&mut state, Access::None);
        Ok(targets)
    }

    pub(super) fn check_unexposed(&self) -> Result<()> {
        check_unexposed(&self.state())
    }

    pub(super) fn expose(&self, receives: Vec<RequestId>) {
        self.state().exposure = Some(receives);
    }

    pub(super) fn end_exposure(&self) -> Result<Vec<RequestId>> {
        self.state().exposure.take().ok_or_else(|| refusal("the window has not been posted"))
    }
}

fn check_unexposed(state: &State) -> Result<()> {
    if state.exposure.is_some() {
        Err(refusal("the window has been posted, and not waited for"))
    } else {
        Ok(())
    }
}
