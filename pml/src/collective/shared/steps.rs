//! How the members keep in step: meetings of all, waits for one, and the waking of sleepers.
//!
//! Steps are numbered, and a member shows that it has taken one by storing its number. A member
//! that has waited long asks to be woken, and receives an empty message. So it sleeps, fails and
//! shows in `weft inspect` as in any other collective.

use super::{
    super::Schedule,
    area::{Area, Count, RADIX_BITS},
};
use crate::{
    Comm, Error, ErrorKind, Mode, Rank, Status, Tag,
    raw::{self, Buffer},
    worker::Worker,
};
use std::{
    iter::StepBy,
    ops::Range,
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release, SeqCst},
        fence,
    },
};

/// A rank takes the low bits of a word.
const RANK_BITS: u32 = 10;
const _: () = assert!(super::MOST_MEMBERS <= 1 << RANK_BITS);

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Barrier,
    Broadcast,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
}

/// What the members must agree on: the length, the kind of collective and its root.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Call(u64);

impl Call {
    /// That of a member which knows that they do not.
    const SPOILED: Self = Self(u64::MAX);
    const LEN_SHIFT: u32 = RANK_BITS + 3;

    #[inline]
    pub(super) fn new(kind: Kind, root: u32, len: usize) -> Self {
        Self((len as u64) << Self::LEN_SHIFT | (kind as u64) << RANK_BITS | u64::from(root))
    }

    #[cold]
    fn mismatch(self, theirs: Self, member: u32) -> Error {
        let [ours, len] = [self, theirs].map(|call| call.0 >> Self::LEN_SHIFT);
        let (kind, what) = if theirs == Self::SPOILED {
            (ErrorKind::Count, format!(", as rank {member} has found"))
        } else if (self.0 ^ theirs.0).trailing_zeros() < Self::LEN_SHIFT {
            (ErrorKind::Root, format!(": rank {member} has called another, or names another root"))
        } else {
            let kind = if len > ours { ErrorKind::Truncated } else { ErrorKind::Count };
            (kind, format!(" on a length: rank {member} gives {len} bytes, and this one {ours}"))
        };
        Error::new(kind, format_args!("the members of a collective disagree{what}"))
    }
}

/// One level of a meeting, as a member sees it whose group has all arrived.
pub(super) struct Level {
    pub meeting: u64,
    pub number: u32,
    /// Those who speak for the parts of the group, in rank order.
    pub members: StepBy<Range<u32>>,
    /// The group is the whole communicator, and every member sees it.
    pub is_top: bool,
}

/// One member's part in one collective.
pub(in crate::collective) struct Steps<'a, 's> {
    pub(super) s: &'a mut Schedule<'s>,
    pub(super) area: &'a Area,
    pub(super) rank: u32,
    pub(super) size: u32,
    /// Once all have come to its meeting, nothing can put this member out of step.
    pub(super) has_one_meeting: bool,
    comm: &'a Comm,
    breakdowns: Option<&'a Count>,
    /// The last step that it has shown, or 0 once it has woken those who sleep for that.
    unannounced: u64,
}

impl<'a, 's> Steps<'a, 's> {
    #[inline]
    pub(super) fn new(
        s: &'a mut Schedule<'s>,
        comm: &'a Comm,
        area: &'a Area,
        breakdowns: &'a Count,
    ) -> Self {
        let (rank, size, breakdowns) = (comm.rank().0, comm.size(), Some(breakdowns));
        Self { s, area, rank, size, has_one_meeting: false, comm, breakdowns, unannounced: 0 }
    }

    #[inline]
    pub(in crate::collective) fn barrier(mut self) {
        self.meet(Call::new(Kind::Barrier, 0, 0));
    }

    pub(super) fn is_oversubscribed(&self) -> bool {
        self.comm.is_oversubscribed()
    }

    /// Waits for all members. Says whether they agree on the call, which all of them find alike.
    #[inline]
    pub(super) fn meet(&mut self, call: Call) -> bool {
        self.meet_by_levels(call, |_, _| {})
    }

    /// As `meet`. The first member of each group goes on to the next level, after `gather`.
    #[inline]
    pub(super) fn meet_by_levels(
        &mut self,
        call: Call,
        mut gather: impl FnMut(&mut Schedule, Level),
    ) -> bool {
        let Self { area, rank, size, .. } = *self;
        let levels = area.layout.levels;
        let (meeting, first) = (area.meetings.add(1), area.steps.add(levels.into()) + 1);
        for number in 0..levels {
            let (step, stride) = (first + u64::from(number), 1 << (number * RADIX_BITS));
            if rank & (stride - 1) == 0 && !self.s.has_failed() {
                let (slot, _) = area.slot(meeting, number, rank);
                slot.call.store(if self.s.is_sound() { call } else { Call::SPOILED }.0, Relaxed);
                self.show(&slot.stamp, step);
            }
            if number == 0 {
                // Any collective makes progress, and lets held sends go.
                self.comm.weft().runtime().with(Worker::poll);
            }
            let (is_top, span) = (number + 1 == levels, stride << RADIX_BITS);
            if !is_top && rank & (span - 1) != 0 {
                continue;
            }
            let start = rank & !(span - 1);
            let members = (start..size.min(start + span)).step_by(stride as usize);
            for member in members.clone().filter(|&member| member != rank) {
                let (slot, _) = area.slot(meeting, number, member);
                if self.wait(member, &slot.stamp, step) {
                    let theirs = Call(slot.call.load(Relaxed));
                    if theirs != call {
                        self.s.fail(call.mismatch(theirs, member));
                    }
                }
            }
            if self.s.is_sound() {
                self.breakdowns.take_if(|_| is_top && self.has_one_meeting);
                gather(self.s, Level { meeting, number, members, is_top });
            }
        }
        self.s.is_sound()
    }

    /// Takes a step between two meetings, and waits until `member` has taken it too.
    pub(super) fn step_after(&mut self, member: u32) -> bool {
        let (area, step) = (self.area, self.area.steps.add(1) + 1);
        self.show(area.progress(self.rank), step);
        self.wait(member, area.progress(member), step)
    }

    #[inline]
    fn show(&mut self, word: &AtomicU64, step: u64) {
        word.store(step, Release);
        self.unannounced = step;
    }

    /// Waits until `member` has shown `step` in `word`. Says whether it has.
    #[inline]
    fn wait(&mut self, member: u32, word: &AtomicU64, step: u64) -> bool {
        let is_shown = || word.load(Acquire) >= step;
        is_shown()
            || self.comm.weft().runtime().poll_until(is_shown)
            || self.wait_longer(member, step, &is_shown)
    }

    #[inline(never)]
    fn wait_longer(&mut self, member: u32, step: u64, is_shown: &dyn Fn() -> bool) -> bool {
        self.wake_sleepers();
        if self.s.has_failed() || self.comm.weft().runtime().wait_awake(is_shown) {
            return is_shown();
        }
        let (sleepers, wakeup) = (self.area.sleepers(), self.area.wakeup(self.rank));
        wakeup.store(step << RANK_BITS | u64::from(member), Relaxed);
        sleepers.fetch_add(1, Release);
        fence(SeqCst);
        // Whoever takes the request back decides whether a message is sent.
        if !is_shown() || wakeup.swap(0, Relaxed) == 0 {
            // SAFETY: there is no buffer.
            let woken =
                unsafe { raw::recv_internal(self.comm, Buffer::EMPTY, Rank(member), Tag::WAKEUP) };
            if let Err(error) = woken.and_then(Status::into_result) {
                self.s.fail(error);
            }
        }
        sleepers.fetch_sub(1, Relaxed);
        is_shown()
    }

    /// The fence waits for the step's line, so this is put off until the member waits or leaves.
    #[inline]
    fn wake_sleepers(&mut self) {
        let step = std::mem::take(&mut self.unannounced);
        fence(SeqCst);
        if self.area.sleepers().load(Acquire) != 0 {
            self.wake_up_to(step);
        }
    }

    #[cold]
    fn wake_up_to(&mut self, step: u64) {
        for member in 0..self.size {
            let is_due = |request: u64| {
                request & ((1 << RANK_BITS) - 1) == u64::from(self.rank)
                    && (1..=step).contains(&(request >> RANK_BITS))
            };
            let wakeup = self.area.wakeup(member);
            if wakeup.fetch_update(Relaxed, Relaxed, |it| is_due(it).then_some(0)).is_ok() {
                let (to, mode) = (Rank(member), Mode::Standard);
                // SAFETY: there is no buffer.
                let sent =
                    unsafe { raw::send_internal(self.comm, Buffer::EMPTY, to, Tag::WAKEUP, mode) };
                sent.unwrap_or_else(|error| self.s.fail(error));
            }
        }
    }
}

impl Drop for Steps<'_, '_> {
    #[inline]
    fn drop(&mut self) {
        self.wake_sleepers();
        if let Some(breakdowns) = self.breakdowns
            && (self.s.has_failed() || std::thread::panicking())
        {
            breakdowns.add(1);
        }
    }
}
