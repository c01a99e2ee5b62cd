//! Rails that come up, fail and return.
//!
//! A failed rail is closed and tried again, ever less often. With none up, every other rail is
//! tried too. The peer is dead once that has gone on for a quarter of `pml.peer_timeout`, and
//! every rail has failed again since. An attempt that a busy peer leaves unanswered never fails.

use super::{Link, NO_MODULE, Rail};
use crate::{
    engine::{Engine, Stage},
    logging::note,
    progress::clock,
    wire::{Control, Words, kind},
};
use log::Level;
use std::time::{Duration, Instant};
use weft_abi::raw;

/// A rail that stays up this long has its earlier failures forgiven.
const STEADY: Duration = Duration::from_secs(1);

impl Engine {
    pub(super) fn rail_connected(&mut self, module: u8, rank: u32) {
        self.pace.activate(&self.modules, module);
        if !self.route(rank) {
            return self.bid_farewell(module, rank);
        }
        self.core.greet(rank);
        // A reliable rail is up from our own connect on, which a peer that only sends never needs.
        if self.is_reliable(module) {
            self.core.peer(rank).rail(module);
            return;
        }
        self.modules[usize::from(module)].connect(rank);
        let rail = self.core.peer(rank).rail(module);
        (rail.link, rail.up_since) = (Link::Up, Some(clock::now()));
        if rail.failures != 0 {
            note!(Info, "{} to rank {rank} is up again", self.rail_name(module));
        }
        self.engage(rank);
        self.choose_rails(rank);
    }

    /// A peer that we have given up must not wait for us.
    fn bid_farewell(&mut self, module: u8, rank: u32) {
        if self.core.native.is_none() {
            let module = &mut self.modules[usize::from(module)];
            module.connect(rank);
            module.send_with(
                rank,
                0,
                &Words::new(kind::FAREWELL, 0, 0).stamp(0, 0, false),
                0,
                0,
                |_| {},
            );
        }
    }

    pub(super) fn rail_failed(&mut self, module: u8, rank: u32, failure: u32, cause: &str) {
        if rank == raw::EVERY_PEER {
            return self.module_failed(module, cause);
        }
        if !self.route(rank) {
            return self.disconnect(module, rank);
        }
        let cause = format!("{}: {cause}", self.rail_name(module));
        let reliable = self.is_reliable(module);
        let peer = self.core.peer(rank);
        let lost_unkept_frames = !peer.retains && peer.control == module && peer.sent != 0;
        let heard_reliably = reliable && failure == raw::FAILURE_BROKEN;
        if failure == raw::FAILURE_EXITED
            || lost_unkept_frames
            || heard_reliably
            || self.core.native.is_some()
        {
            return self.declare_dead(rank, &cause);
        }
        self.disconnect(module, rank);
        self.core.abort_pulls(rank, Some(module));

        let (now, quiet) = (clock::now(), self.stage != Stage::Running);
        let gone = reliable || self.pace.is_retired(module.into());
        let peer = self.core.peer(rank);
        peer.retains |= peer.rails[0].module == module;
        let rail = peer.rail(module);
        let was_up = rail.link == Link::Up;
        if rail.up_since.take().is_some_and(|since| now - since > STEADY) {
            rail.failures = 0;
        }
        // It may have failed at any time since the last poll, and be well again by now.
        (rail.failures, rail.down_at) = (rail.failures + 1, self.timers.attended());
        let failures = rail.failures;
        let retry = now + self.timers.pause_after(failures);
        self.core.peer(rank).rail(module).link = if gone { Link::Gone } else { Link::Down(retry) };
        self.timers.retry(rank, retry);
        self.choose_rails(rank);

        let peer = self.core.peer(rank);
        let stranded = peer.control == NO_MODULE;
        if let Some((_, latest)) = &mut peer.outage {
            latest.clone_from(&cause);
        } else if stranded {
            self.timers.attend(now);
            peer.outage = Some((self.timers.attended(), cause.clone()));
            for rail in peer.rails.iter_mut().filter(|rail| matches!(rail.link, Link::Down(_))) {
                rail.link = Link::Down(now);
            }
        }
        let level = if !quiet && (was_up || (failures == 1 && stranded)) {
            Level::Warn
        } else {
            Level::Debug
        };
        note!(level, "lost a rail to rank {rank}, {cause}");
        if was_up && !reliable {
            self.core.queue_control(rank, Control::RailLost, None);
            self.core.recover_stream(rank);
        }
        self.retry_rails(rank, now);
    }

    /// Connects the rails whose time has come, or gives the peer up.
    pub(super) fn retry_rails(&mut self, rank: u32, now: Instant) {
        let peer = self.core.peer(rank);
        if peer.failure.is_some() {
            return;
        }
        let grace_ends = peer.outage.as_ref().map(|(since, _)| *since + self.timers.grace);
        let last_try = grace_ends.map(|end| now + end.saturating_sub(self.timers.attended()));
        let is_hopeless = |rail: &Rail| match rail.link {
            Link::Down(_) => grace_ends.is_some_and(|end| rail.down_at >= end),
            Link::Gone => true,
            Link::Unused | Link::Connecting | Link::Up => false,
        };
        for position in 0..peer.rails.len() {
            let rail = &mut self.core.peer(rank).rails[position];
            let module = rail.module;
            match rail.link {
                Link::Unused if self.pace.is_retired(module.into()) => rail.link = Link::Gone,
                Link::Unused if grace_ends.is_some() => self.connect(module, rank),
                Link::Down(retry) if !is_hopeless(rail) => {
                    match last_try.map_or(retry, |last_try| retry.min(last_try)) {
                        due if due <= now => self.connect(module, rank),
                        due => self.timers.retry(rank, due),
                    }
                }
                _ => {}
            }
        }
        self.choose_rails(rank);
        let peer = self.core.peer(rank);
        let hopeless = peer.rails.iter().all(is_hopeless);
        if let Some((_, cause)) = peer.outage.take_if(|_| hopeless) {
            self.declare_dead(rank, &format!("its last rail is gone, {cause}"));
        }
    }

    fn module_failed(&mut self, module: u8, cause: &str) {
        self.pace.retire(module);
        let uses = |peer: &super::Peer| {
            peer.rails.iter().any(|rail| rail.module == module && rail.link != Link::Unused)
        };
        let ranks: Vec<u32> =
            self.core.peers.iter().filter(|(_, peer)| uses(peer)).map(|(rank, _)| rank).collect();
        for &rank in &ranks {
            self.disconnect(module, rank);
        }
        // A plugin that has crashed returns nothing and never comes to rest. Then we cannot
        // tell what it held.
        let clean = self.modules[usize::from(module)].arm() != 0;
        for rank in ranks {
            if clean {
                self.rail_failed(module, rank, raw::FAILURE_UNREACHABLE, cause);
            } else {
                self.declare_dead(rank, &format!("{}: {cause}", self.rail_name(module)));
            }
        }
    }

    pub(super) fn disconnect(&mut self, module: u8, rank: u32) {
        // SAFETY: the table points at the core, which nothing else borrows during the call.
        self.with_upcalls(module, |module, upcalls| unsafe { module.disconnect(rank, upcalls) });
    }
}
