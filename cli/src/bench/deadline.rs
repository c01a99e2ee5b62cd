//! Ends the wait for a peer whose link passes some packets, but never a whole test's.
//!
//! Such a link, as one with a wrong MTU, connects again after every failure, so the PML never gives
//! it up. It does take a launcher's word that a rank has ended.

use anyhow::Result;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use std::{
    os::fd::{AsRawFd, OwnedFd, RawFd},
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};
use weft_pml::{Rank, tools::Event};

pub(super) struct Deadline {
    timer: OwnedFd,
    peer: AtomicU32,
}

/// The deadline holds until this is dropped.
pub(super) struct Armed<'deadline>(&'deadline Deadline);

impl Deadline {
    pub(super) fn new() -> Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        Ok(Self { timer: timerfd_create(TimerfdClockId::Monotonic, flags)?, peer: 0.into() })
    }

    pub(super) fn arm(&self, peer: Rank, limit: Duration) -> Result<Armed<'_>> {
        self.peer.store(peer.0, Ordering::Release);
        self.set_timer(limit).map(|()| Armed(self))
    }

    /// Is readable once the deadline has passed.
    pub(super) fn fd(&self) -> RawFd {
        self.timer.as_raw_fd()
    }

    /// The end of the peer, once, if the deadline has passed.
    pub(super) fn take_event(&self) -> Option<Event> {
        rustix::io::read(&self.timer, &mut [0u8; 8]).ok()?;
        let cause = "did not finish a test within --timeout: check the link's MTU and losses";
        Some(Event::RankEnded { rank: self.peer.load(Ordering::Acquire), cause: cause.to_owned() })
    }

    /// Zero stops it.
    fn set_timer(&self, limit: Duration) -> Result<()> {
        let once = Itimerspec { it_interval: Default::default(), it_value: limit.try_into()? };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
        Ok(())
    }
}

impl Drop for Armed<'_> {
    fn drop(&mut self) {
        // It fails only for a bad descriptor or time.
        _ = self.0.set_timer(Duration::ZERO);
    }
}
