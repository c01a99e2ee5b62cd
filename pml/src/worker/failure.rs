//! Endpoints, modules and peers that fail. Every request that needs a failed peer fails.

use super::{Claimed, Matching, Protocol, Worker};
use crate::{
    Error, clock,
    logging::note,
    offload::Claim,
    process::Members,
    process::{Addressed, PeerId},
    rail::Traffic,
    request::{Slot, State},
    transport::ModuleId,
};
use weft_abi::raw;

impl Worker {
    pub(super) fn endpoint_failed(
        &mut self,
        module: ModuleId,
        peer: PeerId,
        failure: u32,
        cause: &str,
    ) {
        let traffic = self.protocol.host().map_or_else(Traffic::default, |(host, _)| {
            let channel = host.channels_mut().open(peer);
            Traffic { has_sent: channel.has_sent(), progress: channel.progress() }
        });
        self.rails.failed(&mut self.modules, (module, peer), failure, cause, traffic);
        self.act_on_rail_events();
    }

    pub(super) fn rail_down(&mut self, peer: PeerId, module: ModuleId, may_have_lost_frames: bool) {
        self.modules.disconnect(module, peer, &mut self.protocol);
        if let Some((host, requests)) = self.protocol.host() {
            host.rail_down(requests, peer, module);
            if may_have_lost_frames {
                host.report_loss(requests, peer);
            }
        }
        self.rails.retry(&mut self.modules, peer, clock::now());
    }

    pub(super) fn module_failed(&mut self, module: ModuleId, cause: &str) {
        self.modules.retire(module);
        let users = self.rails.users_of(module);
        for &peer in &users {
            self.modules.disconnect(module, peer, &mut self.protocol);
        }
        // A plugin that has crashed returns nothing and never comes to rest. Then we cannot
        // tell what it held.
        let has_crashed = self.modules[module].arm() == 0;
        for peer in users {
            if has_crashed {
                self.fail_peer(
                    peer,
                    peer.failed(format_args!("{}: {cause}", self.modules[module].label())),
                );
            } else {
                self.endpoint_failed(module, peer, raw::FAILURE_UNREACHABLE, cause);
            }
        }
    }

    /// Ends all traffic with a peer, for good.
    pub(crate) fn fail_peer(&mut self, peer: PeerId, error: Error) {
        if self.protocol.failures.of(peer).is_some() {
            return;
        }
        let is_later = self.directory.roster().is_later(peer);
        let error = if is_later { self.end_of_later_peer(peer, error) } else { error };
        self.protocol.failures.record(peer, &error);
        if !self.is_finalizing {
            note!(Info, "{error}");
            // This job can end well, whatever becomes of another.
            if !is_later {
                self.liveness.note_death(&error);
            }
        }
        self.rails.give_up(peer);
        if let Some(tally) = &mut self.tally {
            tally.note_failure(peer);
        }
        // No transport touches a buffer for the peer after this.
        for module in self.modules.ids() {
            self.modules.disconnect(module, peer, &mut self.protocol);
        }
        if let Some((host, requests)) = self.protocol.host() {
            host.cut_off(requests, &mut self.modules, peer, &error);
        }
        for slot in self.requests().slots() {
            if self.requests()[slot].peer() == peer {
                self.requests().abandon(slot, &error);
            }
            self.fail_if_hopeless(slot);
        }
    }

    /// Why an operation will never be matched, if that is so.
    #[inline]
    pub(super) fn blocking_failure(&self, operation: &Addressed) -> Option<Error> {
        let failures = Some(&self.protocol.failures).filter(|failures| !failures.is_empty())?;
        failures.blocking(operation, self.directory.roster().me(), &self.communicators)
    }

    /// Ends a request that waits for a match which cannot come.
    #[inline]
    pub(super) fn fail_if_hopeless(&mut self, slot: Slot) {
        let request = &self.protocol.requests[slot];
        if matches!(request.state(), State::Posted | State::Offloaded | State::Queued | State::Sent)
            && let Some(error) = self.blocking_failure(&request.addressed())
        {
            self.requests().mark_hopeless(slot, error);
            self.cancel_unmatched(slot);
        }
    }

    /// Drops the offloaded messages of collectives that a death has failed. Their senders cannot
    /// cancel them, and would wait for ever.
    pub(super) fn drop_failed_collectives(&mut self) {
        while let Some(claim) = self.claim_failed_collective() {
            self.discard_claimed(Claimed::Offload(claim));
        }
    }

    fn claim_failed_collective(&mut self) -> Option<Claim> {
        let Protocol { matching: Matching::Offload(offload), failures, .. } = &*self.protocol
        else {
            return None;
        };
        failures.iter().next()?;
        if self.is_finalizing {
            // No collective is to come, and its communicator may be freed and forgotten.
            return offload.claim_any_collective(&mut self.modules);
        }
        let has_failed =
            |members: &Members| failures.iter().any(|(peer, _)| members.includes(peer));
        let mut contexts = self.communicators.select(has_failed).into_iter();
        contexts.find_map(|context| offload.claim_collective(&mut self.modules, context))
    }
}
