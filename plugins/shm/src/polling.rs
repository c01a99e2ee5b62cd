//! Progress: reading the rings, and looking at everything else less often.

use crate::{
    frame::Invitation,
    inlet::Notice,
    mailbox::MAIL,
    module::{BELL, ShmModule},
    sleep::SHORT_SLEEP,
};
use rustix::event::{Timespec, epoll};
use std::{
    mem::MaybeUninit,
    time::{Duration, Instant},
};
use weft_abi::{Failure, Upcalls};

const SWEEP_INTERVAL: Duration = Duration::from_millis(10);

impl ShmModule {
    /// Reads each hot inlet that has an entry, from the one at `index` on.
    #[inline(never)]
    pub(crate) fn read_from(&mut self, mut index: usize, upcalls: &mut Upcalls<'_>) {
        loop {
            let inlet = &mut self.poll_set.inlets[index];
            let peer = inlet.peer;
            if inlet.read_baton(|frames| upcalls.deliver(peer, frames)) {
                if let Some(outlet) = self.outlet(peer) {
                    outlet.receive_baton();
                }
            } else if !inlet.read_inline(|frames| upcalls.deliver(peer, frames)) {
                self.read_and_release(index, upcalls);
            } else if inlet.ring.release(false) {
                self.wake(peer);
            }
            let Some(next) = self.poll_set.next_ready(index + 1) else { break };
            index = next;
        }
        if self.armed {
            self.disarm();
        }
    }

    #[inline(never)]
    fn read_and_release(&mut self, index: usize, upcalls: &mut Upcalls<'_>) {
        let peer = self.poll_set.inlets[index].peer;
        match self.read_indirect(index, upcalls) {
            Ok(invitation) => {
                if self.poll_set.inlets[index].ring.release(invitation.is_none()) {
                    self.wake(peer);
                }
                invitation.and_then(|invitation| self.help(index, &invitation));
            }
            Err(cause) => self.fail(peer, Failure::Broken, &cause),
        }
    }

    /// Acts on an entry that refers to other memory, but only returns an invitation.
    pub(crate) fn read_indirect(
        &mut self,
        index: usize,
        upcalls: &mut Upcalls<'_>,
    ) -> Result<Option<Invitation>, String> {
        let inlet = &mut self.poll_set.inlets[index];
        let peer = inlet.peer;
        let holding = &mut self.endpoints.get_mut(peer).expect("an inlet has its endpoint").holding;
        match inlet.read_indirect(holding, |frames| upcalls.deliver(peer, frames))? {
            Some(Notice::Invitation(invitation)) => return Ok(Some(invitation)),
            // SAFETY: the entry has not been released.
            Some(Notice::Piece(piece, data)) => unsafe { self.receive_piece(peer, piece, data) },
            None => {}
        }
        Ok(None)
    }

    /// All of `progress` but the polling of hot rings.
    #[inline(never)]
    pub(crate) fn attend(&mut self, upcalls: &mut Upcalls<'_>, thorough: bool) -> bool {
        if self.is_down {
            return false;
        }
        let mut worked = std::mem::take(&mut self.may_unpark);
        if worked {
            self.unpark(upcalls);
        }
        if thorough {
            self.look_around(upcalls);
        } else if self.poll_set.has_cold() {
            self.poll_set.sample_cold();
        }
        worked |= self.advance_stagings();
        self.advance_shared_gets();
        worked |= self.report_completions(upcalls);
        worked |= self.report_news(upcalls);
        self.needs_attention = !self.shared_gets.is_empty() || !self.stagings.is_empty();
        worked
    }

    /// Looks at the sources that cost a system call or a walk over all peers.
    fn look_around(&mut self, upcalls: &mut Upcalls<'_>) {
        let now = Instant::now();
        let (mut has_mail, mut sweeps) = (false, now >= self.swept_at + SWEEP_INTERVAL);
        let mut events = [MaybeUninit::uninit(); 64];
        let ready = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default()));
        for event in ready.iter().flat_map(|(ready, _)| ready.iter()) {
            match event.data.u64() {
                MAIL => has_mail = true,
                BELL => {
                    self.doorbell.silence();
                    sweeps = true;
                }
                peer => self.note_exit(peer as u32),
            }
        }
        if has_mail {
            self.collect_mail(upcalls);
        }
        if sweeps {
            self.swept_at = now;
            self.sweep();
        }
        if !self.unposted.is_empty() && now >= self.reposted_at + SHORT_SLEEP {
            self.reposted_at = now;
            // What stops one ring mostly stops the next, so end at the first that goes back.
            while let Some(peer) = self.unposted.pop_front() {
                self.post_ring(peer);
                if self.unposted.back() == Some(&peer) {
                    break;
                }
            }
        }
        for inlet in self.poll_set.hot() {
            let endpoint = self.endpoints.get_mut(inlet.peer);
            if let Some(outlet) = endpoint.and_then(|endpoint| endpoint.outlet.as_mut()) {
                outlet.pick_up_baton();
            }
        }
        self.poll_set.cool_idle();
        self.poll_set.heat_ready();
    }
}
